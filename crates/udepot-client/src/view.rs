//! A snapshot or a transaction that a server holds for this client.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::Shared;
use tokio::sync::{Mutex, Semaphore};
use udepot_proto::command::{Command, Reply, Request};

use crate::Result;
use crate::link::{Link, OpenStream, Promise};

/// The server closes the view once this is dropped, or once the connection is lost.
pub(crate) struct View {
    pub(crate) number: OpenStream,
    pub(crate) is_transaction: bool,
    opening: Shared<Promise>,
    /// Whether a write of the transaction's try has timed out, and so may or may not be part of it.
    pub(crate) is_in_doubt: AtomicBool,
    /// Keeps a transaction's calls in order while they wait to be sent.
    queue: Mutex<()>,
    /// The one call that a transaction can always have in flight.
    own_call: Semaphore,
}

impl View {
    /// Queues the command that `opening` makes of the view's number. Calls in the view may follow at once.
    pub(crate) fn open(link: &Arc<Link>, opening: fn(u64) -> Command) -> Arc<Self> {
        let number = OpenStream::new(Arc::clone(link));
        let command = opening(number.id);
        let is_transaction = matches!(command, Command::Begin { .. });
        let opening = link.call(Request { pool: Bytes::new(), command }).shared();
        Arc::new(Self {
            number,
            is_transaction,
            opening,
            is_in_doubt: AtomicBool::new(false),
            queue: Mutex::new(()),
            own_call: Semaphore::new(1),
        })
    }

    /// Makes a call in the view. A transaction's calls may wait in the server for another transaction, so
    /// they must not fill the connection's window, which that other transaction needs to finish.
    pub(crate) async fn call(&self, request: Request) -> Result<Reply> {
        let link = &self.number.link;
        if !self.is_transaction {
            return link.call(request).await;
        }
        let first_in_queue = self.queue.lock().await;
        let _turn = tokio::select! {
            biased;
            own = self.own_call.acquire() => own.expect("it is never closed"),
            extra = link.turn_for_extra_call() => extra,
        };
        let reply = link.call(request);
        drop(first_in_queue);
        reply.await
    }

    /// Waits for the reply to the opening.
    pub(crate) async fn opened(&self) -> Result<()> {
        self.opening.clone().await.map(drop)
    }

    /// Awaits a call in the view. If the opening has failed, that failure says more than the call's own.
    pub(crate) async fn explain<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        match call.await {
            Err(error) => self.opened().await.and(Err(error)),
            done => done,
        }
    }
}
