//! The calls on single keys, and batches.

use bytes::Bytes;
use udepot_proto::command::{Command, Reply};

use super::target::Target;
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
        let (link, copy) = self.route(key)?;
        let fits = |bytes| check_length("value", bytes, self.cluster.max_get_bytes);
        match link.call(self.request(Command::Get { key: copy })).await {
            Ok(Reply::Value(head, data)) => fits(head.bytes).map(|()| Some(Value::new(head, data))),
            Ok(Reply::Absent) => Ok(None),
            Ok(_) => Err(Error::unexpected()),
            // A transaction has no readers.
            Err(Error::TooLarge { .. })
                if !self.view.as_ref().is_some_and(|view| view.is_transaction) =>
            {
                Box::pin(async {
                    let _turn = link.turn_for_stream().await;
                    let Some(opened) = self.open(key).await? else { return Ok(None) };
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
            let _turn = self.route(key)?.0.turn_for_stream().await;
            let mut upload = Upload::new(self, key, options)?;
            upload.append(value).await?;
            upload.finish().await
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
        loop {
            let old = self.get(key).await?;
            let current = old.as_ref().map(Value::version);
            let unchanged = current.map_or(Condition::Absent, Condition::Version);
            let written = match change(old.as_ref()) {
                Change::Keep => return Ok(current),
                Change::Delete => self.delete(key, unchanged).await.map(|_| None),
                Change::Put { options: Some(options), .. } if !options.condition.holds(current) => {
                    return Err(Error::ConditionFailed {
                        current,
                        position: 0,
                        message: "the condition does not hold".into(),
                    });
                }
                Change::Put { value, options, .. } => {
                    let options = options.or(old.as_ref().map(keeping)).unwrap_or_default();
                    self.put(key, &value, options.condition(unchanged)).await.map(Some)
                }
                other => unreachable!("the client cannot make {other:?}"),
            };
            if !matches!(written, Err(Error::ConditionFailed { .. })) {
                return written;
            }
        }
    }

    pub(crate) async fn apply(&self, batch: &Batch) -> Result<Vec<Option<Version>>> {
        check_length("batch", batch.bytes() as u64, MAX_BATCH_BYTES as u64)?;
        let mut places = batch.operations().iter().map(|one| self.cluster.ring.place_of(&one.key));
        let place = places.next().unwrap_or(0);
        if places.any(|other| other != place) {
            return Err(Error::invalid(
                "the batch's keys are on several servers: give them one hash tag",
            ));
        }
        match self.cluster.servers[place]
            .1
            .call(self.request(Command::Apply(batch.clone())))
            .await?
        {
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
