//! What scans, ranges, backups and readers give, on each kind of handle.

use std::fmt::{self, Debug, Formatter};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use futures_lite::stream::{Boxed, BoxedLocal, StreamExt};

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
pub(super) fn flatten<I: Unpin, T>(
    batches: impl Stream<Item = Result<Vec<Result<I>>>> + Unpin,
    convert: fn(I) -> T,
) -> impl Stream<Item = Result<T>> + Unpin {
    Flattened { batches, batch: Vec::new().into_iter(), convert }
}

/// Unlike `flat_map`, this stream tells how many items of its current batch are left.
struct Flattened<S, I, T> {
    batches: S,
    batch: std::vec::IntoIter<Result<I>>,
    convert: fn(I) -> T,
}

impl<S, I: Unpin, T> Stream for Flattened<S, I, T>
where
    S: Stream<Item = Result<Vec<Result<I>>>> + Unpin,
{
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        loop {
            if let Some(item) = self.batch.next() {
                return Poll::Ready(Some(item.map(self.convert)));
            }
            match ready!(self.batches.poll_next(context)) {
                Some(Ok(batch)) => self.batch = batch.into_iter(),
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
        }
    }

    /// The lower bound is the items that have been read already. The bindings take those together.
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.batch.len(), None)
    }
}

macro_rules! stream {
    ($($name:ident)*) => {$(
        impl<T> Stream for $name<T> {
            type Item = Result<T>;

            fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
                self.0.as_mut().poll_next(context)
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                self.0.size_hint()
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

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}
