//! What scans, backups and readers give.

use std::fmt::{self, Debug, Formatter};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_util::stream::{BoxStream, StreamExt};

use crate::Result;
use crate::handle::block_on;

/// A stream of results, from a [`Client`](crate::Client).
#[must_use = "it does nothing until it is polled"]
pub struct Items<T>(pub(crate) BoxStream<'static, Result<T>>);

/// The same from a [`BlockingClient`](crate::BlockingClient), as an iterator.
#[must_use = "it does nothing until it is iterated"]
pub struct BlockingItems<T>(pub(crate) BoxStream<'static, Result<T>>);

impl<T> Stream for Items<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        self.0.poll_next_unpin(context)
    }
}

impl<T> Iterator for BlockingItems<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        block_on(self.0.next())
    }
}

impl<T> Debug for Items<T> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("Items")
    }
}

impl<T> Debug for BlockingItems<T> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("BlockingItems")
    }
}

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
