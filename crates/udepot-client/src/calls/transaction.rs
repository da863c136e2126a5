//! The calls that write in a transaction, and those that end it.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use udepot_proto::command::{Command, Reply};

use super::target::Target;
use crate::error::check_length;
use crate::{Error, MAX_RECORD_VALUE_BYTES, PutOptions, Result};

impl Target {
    /// Awaits a call that adds a write to the transaction.
    pub(crate) async fn write<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.view().explain(call).await;
        if matches!(result, Err(Error::TimedOut { .. })) {
            self.view().is_in_doubt.store(true, Relaxed);
        }
        result
    }

    pub(crate) async fn put_at_commit(
        &self,
        key: &[u8],
        value: &[u8],
        options: PutOptions,
    ) -> Result<()> {
        check_length("value", value.len() as u64, MAX_RECORD_VALUE_BYTES as u64)?;
        let put = |key| Command::Put { key, options, value: Bytes::copy_from_slice(value) };
        self.write(self.call_on(key, put)).await.map(drop)
    }

    /// Sends the command that `ending` makes of the view's number.
    pub(crate) async fn end(&self, ending: fn(u64) -> Command) -> Result<()> {
        let view = self.view();
        view.explain(view.number.call(ending(view.number.id))).await.map(|_: Reply| ())
    }
}
