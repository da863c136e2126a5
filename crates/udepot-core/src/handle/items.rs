//! What scans, ranges, backups and readers give, on each kind of handle.

use std::fmt::{self, Debug, Formatter};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_lite::stream::{self, Boxed, BoxedLocal, StreamExt};

use crate::Result;

/// A stream of results, from a [`Store`](crate::Store). It keeps the store open.
#[must_use = "it does nothing until it is polled"]
pub struct Items<T>(pub(super) Boxed<Result<T>>);

/// A stream of results, from a [`LocalStore`](crate::LocalStore). It keeps the store open.
#[must_use = "it does nothing until it is polled"]
pub struct LocalItems<T>(pub(super) BoxedLocal<Result<T>>);

/// An iterator over results, from a [`BlockingStore`](crate::BlockingStore). It keeps the store
/// open.
#[must_use = "it does nothing until it is iterated"]
pub struct BlockingItems<T>(pub(super) Boxed<Result<T>>);

/// Turns a stream of several items at a time into a stream of single items.
pub(super) fn flatten<I, T>(
    batches: impl Stream<Item = Result<Vec<Result<I>>>> + Unpin,
    convert: fn(I) -> T,
) -> impl Stream<Item = Result<T>> + Unpin {
    let items =
        batches.flat_map(|batch| stream::iter(batch.unwrap_or_else(|error| vec![Err(error)])));
    items.map(move |item| item.map(convert))
}

macro_rules! stream {
    ($($name:ident)*) => {$(
        impl<T> Stream for $name<T> {
            type Item = Result<T>;

            fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
                self.0.as_mut().poll_next(context)
            }
        }
    )*};
}

macro_rules! debug {
    ($($name:ident)*) => {$(
        impl<T> Debug for $name<T> {
            fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
                formatter.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

stream!(Items LocalItems);
debug!(Items LocalItems BlockingItems);

impl<T> Iterator for BlockingItems<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        // Most items are ready, and blocking would allocate for each.
        futures_util::FutureExt::now_or_never(self.0.next())
            .unwrap_or_else(|| pollster::block_on(self.0.next()))
    }
}
