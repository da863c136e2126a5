//! A snapshot or a transaction that a server holds for this client.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::Shared;
use udepot_proto::command::{Command, Request};

use crate::Result;
use crate::link::{Link, OpenStream, Promise};

/// The server closes the view once this is dropped, or once the connection is lost.
pub(crate) struct View {
    pub(crate) number: OpenStream,
    pub(crate) is_transaction: bool,
    opening: Shared<Promise>,
    /// Whether a write of the transaction's try has timed out, and so may or may not be part of it.
    pub(crate) is_in_doubt: AtomicBool,
}

impl View {
    /// Queues the command that `opening` makes of the view's number. Calls in the view may follow at once.
    pub(crate) fn open(link: &Arc<Link>, opening: fn(u64) -> Command) -> Arc<Self> {
        let number = OpenStream::new(Arc::clone(link));
        let command = opening(number.id);
        let is_transaction = matches!(command, Command::Begin { .. });
        let opening = link.call(Request { pool: Bytes::new(), command }).shared();
        Arc::new(Self { number, is_transaction, opening, is_in_doubt: AtomicBool::new(false) })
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
