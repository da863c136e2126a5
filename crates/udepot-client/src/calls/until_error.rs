//! Ending a stream at its first error.

use std::pin::Pin;

use futures_util::stream::{Stream, StreamExt};

use crate::Result;

/// Ends a stream at its first error, and lets go of it there.
pub(crate) fn until_error<T, S: Stream<Item = Result<T>>>(
    items: S,
) -> impl Stream<Item = Result<T>> {
    let step = |items: Option<Pin<Box<S>>>| async {
        let mut items = items?;
        let item: Result<T> = StreamExt::next(&mut items).await?;
        let rest = item.is_ok().then_some(items);
        Some((item, rest))
    };
    futures_util::stream::unfold(Some(Box::pin(items)), step).fuse()
}
