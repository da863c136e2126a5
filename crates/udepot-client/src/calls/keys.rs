//! The calls on single keys, and batches.

use std::sync::Arc;

use bytes::Bytes;
use udepot_proto::command::{Command, MoveStep, Reply};

use super::route::{Access, Route};
use super::target::{Target, checked_key};
use super::upload::{Upload, stored};
use crate::error::check_length;
use crate::{
    Batch, Change, Condition, Error, Expiry, MAX_BATCH_BYTES, MAX_RECORD_VALUE_BYTES,
    MAX_VALUE_BYTES, PutOptions, Result, Value, Version,
};

pub(crate) fn found(reply: Reply) -> Result<bool> {
    match reply {
        Reply::Done => Ok(true),
        Reply::Absent => Ok(false),
        _ => Err(Error::unexpected()),
    }
}

impl Target {
    pub(crate) async fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        let (mut route, key) = (Route::new(self, Access::Read(key))?, checked_key(key)?);
        loop {
            match self.get_by(&route, &key).await {
                Err(error) => route.recover(error).await?,
                value => return value,
            }
        }
    }

    async fn get_by(&self, route: &Route<'_>, key: &Bytes) -> Result<Option<Value>> {
        let (link, peek) = (route.link(), route.peek(key, MoveStep::Peek));
        let fits = |bytes| check_length("value", bytes, self.cluster.max_get_bytes);
        match link
            .call(peek.unwrap_or_else(|| self.request(Command::Get { key: key.clone() })))
            .await
        {
            Ok(Reply::Value(head, data)) => fits(head.bytes).map(|()| Some(Value::new(head, data))),
            Ok(Reply::Absent) => Ok(None),
            Ok(_) => Err(Error::unexpected()),
            // A transaction has no readers.
            Err(Error::TooLarge { .. })
                if !self.view.as_ref().is_some_and(|view| view.is_transaction) =>
            {
                Box::pin(async {
                    let _turn = link.turn_for_stream().await;
                    let Some(opened) = self.open_by(route, key).await? else { return Ok(None) };
                    fits(opened.head.bytes)?;
                    Ok(Some(Value::new(opened.head, opened.gather(0..opened.head.bytes).await?)))
                })
                .await
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn put(
        &self,
        key: &[u8],
        value: &[u8],
        options: PutOptions,
    ) -> Result<Version> {
        if value.len() <= MAX_RECORD_VALUE_BYTES {
            return stored(
                self.call_on(key, |key| Command::Put {
                    key,
                    options,
                    value: Bytes::copy_from_slice(value),
                })
                .await?,
            );
        }
        check_length("value", value.len() as u64, MAX_VALUE_BYTES)?;
        Box::pin(async {
            let mut route = Route::new(self, Access::Write(key))?;
            let _turn = route.link().turn_for_stream().await;
            loop {
                let mut upload = Upload::new(self, key, options)?;
                let uploaded = match upload.append(value).await {
                    Ok(()) => upload.finish().await,
                    Err(error) => Err(error),
                };
                match uploaded {
                    // A step of a rebalance ends the open writers.
                    Err(error @ Error::Interrupted { .. }) => route.recover(error).await?,
                    uploaded => return uploaded,
                }
            }
        })
        .await
    }

    pub(crate) async fn delete(&self, key: &[u8], condition: Condition) -> Result<bool> {
        found(self.call_on(key, |key| Command::Delete { key, condition }).await?)
    }

    pub(crate) async fn update(
        &self,
        key: &[u8],
        mut change: impl FnMut(Option<&Value>) -> Change,
    ) -> Result<Option<Version>> {
        let (mut route, copy) = (Route::new(self, Access::Write(key))?, checked_key(key)?);
        loop {
            let old = match self.get_by(&route, &copy).await {
                Ok(old) => old,
                Err(error) => {
                    route.recover(error).await?;
                    continue;
                }
            };
            // Each store counts its own versions, so the write must not follow the key to another store.
            let same = Self { pinned: Some(Arc::clone(route.link())), ..self.clone() };
            let current = old.as_ref().map(Value::version);
            let unchanged = current.map_or(Condition::Absent, Condition::Version);
            let written = match change(old.as_ref()) {
                Change::Keep => return Ok(current),
                Change::Delete => same.delete(key, unchanged).await.map(|_| None),
                Change::Put { options: Some(options), .. } if !options.condition.holds(current) => {
                    return Err(Error::ConditionFailed {
                        current,
                        position: 0,
                        message: "the condition does not hold".into(),
                    });
                }
                Change::Put { value, options, .. } => {
                    let options = options.or(old.as_ref().map(keeping)).unwrap_or_default();
                    same.put(key, &value, options.condition(unchanged)).await.map(Some)
                }
                other => unreachable!("the client cannot make {other:?}"),
            };
            match written {
                Err(Error::ConditionFailed { .. }) => route = Route::new(self, Access::Write(key))?,
                Err(error) => route.recover(error).await?,
                written => return written,
            }
        }
    }

    pub(crate) async fn apply(&self, batch: &Batch) -> Result<Vec<Option<Version>>> {
        check_length("batch", batch.bytes() as u64, MAX_BATCH_BYTES as u64)?;
        match self.call_routed(Access::Batch(batch), Command::Apply(batch.clone())).await? {
            Reply::Applied(versions) => Ok(versions),
            _ => Err(Error::unexpected()),
        }
    }

    pub(crate) async fn increment(&self, key: &[u8], amount: i64) -> Result<i64> {
        match self.call_on(key, |key| Command::Increment { key, amount }).await? {
            Reply::Number(number) => Ok(number),
            _ => Err(Error::unexpected()),
        }
    }
}

fn keeping(old: &Value) -> PutOptions {
    let options = PutOptions::new().expiry(old.expiry().map_or(Expiry::Never, Expiry::At));
    options.flags(old.flags()).stale(old.is_stale()).claimed(old.is_claimed())
}
