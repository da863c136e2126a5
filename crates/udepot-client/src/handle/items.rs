//! What scans, backups and readers give.

use std::fmt::{self, Debug, Formatter};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_util::stream::{BoxStream, StreamExt};

use super::block_on::block_on;
use crate::Result;

/// A stream of results, from a [`Client`](crate::Client).
#[must_use = "it does nothing until it is polled"]
pub struct Items<T>(pub(crate) BoxStream<'static, Result<T>>);

/// An iterator over results, from a [`BlockingClient`](crate::BlockingClient).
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
