//! A generator: a stream that is written as an async function, so that the stream can own what its
//! reads borrow.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::stream::{self, Stream};
use udepot_types::sync::Mutex;

use crate::Result;

/// The handle through which a generator's body yields items.
pub(crate) struct Outlet<T>(Arc<Mutex<Option<T>>>);

impl<T> Outlet<T> {
    /// Yields `item`, and returns when the stream is polled for the following item.
    pub(crate) async fn send(&self, item: T) {
        *self.0.lock() = Some(item);
        poll_fn(|_| if self.0.lock().is_some() { Poll::Pending } else { Poll::Ready(()) }).await;
    }
}

/// A stream of the items that `body` sends. If `body` fails, its error is the last item.
pub(crate) fn generate<T, F: Future<Output = Result<()>>>(
    body: impl FnOnce(Outlet<T>) -> F,
) -> impl Stream<Item = Result<T>> + Unpin {
    let slot = Arc::new(Mutex::new(None));
    let mut running = Some(Box::pin(body(Outlet(slot.clone()))));
    stream::poll_fn(move |context| {
        let Some(body) = &mut running else { return Poll::Ready(None) };
        let Poll::Ready(result) = body.as_mut().poll(context) else {
            return slot.lock().take().map_or(Poll::Pending, |item| Poll::Ready(Some(Ok(item))));
        };
        running = None;
        Poll::Ready(result.err().map(Err))
    })
}
