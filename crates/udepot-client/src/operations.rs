//! The operations on keys, and on a store as a whole.

use bytes::Bytes;
use udepot_proto::command::{Command, Reply};

use crate::error::check_length;
use crate::handle::Inner;
use crate::writer::Upload;
use crate::{
    Batch, Change, Condition, Error, Expiry, MAX_BATCH_BYTES, MAX_RECORD_VALUE_BYTES,
    MAX_VALUE_BYTES, PutOptions, Result, Stats, Value, Version,
};

pub(crate) fn stored(reply: Reply) -> Result<Version> {
    if let Reply::Stored(version) = reply { Ok(version) } else { Err(Error::unexpected()) }
}

fn found(reply: Reply) -> Result<bool> {
    match reply {
        Reply::Done => Ok(true),
        Reply::Absent => Ok(false),
        _ => Err(Error::unexpected()),
    }
}

impl Inner {
    pub(crate) async fn call_on(
        &self,
        key: &[u8],
        command: impl FnOnce(Bytes) -> Command,
    ) -> Result<Reply> {
        let (link, key) = self.route(key)?;
        link.call(self.request(command(key))).await
    }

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

    async fn put(&self, key: &[u8], value: &[u8], options: PutOptions) -> Result<Version> {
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

    async fn delete(&self, key: &[u8], condition: Condition) -> Result<bool> {
        found(self.call_on(key, |key| Command::Delete { key, condition }).await?)
    }

    async fn update(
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

    async fn apply(&self, batch: &Batch) -> Result<Vec<Option<Version>>> {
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

methods! {
    /// The key's value, if it is present. A large value is read whole into memory:
    /// [`reader`](Self::reader) streams it.
    async fn get(&self, key: impl AsRef<[u8]>) -> Option<Value> {
        self.inner.get(key.as_ref()).await
    }

    /// What [`get`](Self::get) gives for each of up to [`MAX_KEYS_PER_CALL`](crate::MAX_KEYS_PER_CALL) keys, in order. The keys
    /// of one server are read as of one moment. Each key fails on its own.
    async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Vec<Result<Option<Value>>> {
        self.inner.get_many(keys).await
    }

    /// Stores a value of any length, with no flags and no expiry, and returns its version.
    async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Version {
        self.inner.put(key.as_ref(), value.as_ref(), PutOptions::new()).await
    }

    /// As [`put`](Self::put), with a condition, an expiry or flags.
    async fn put_with(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, options: PutOptions) -> Version {
        self.inner.put(key.as_ref(), value.as_ref(), options).await
    }

    /// Overwrites up to [`MAX_RECORD_VALUE_BYTES`] of a value atomically, and returns its new
    /// version. An absent key fails the condition.
    async fn put_range(&self, key: impl AsRef<[u8]>, offset: u64, bytes: impl AsRef<[u8]>, condition: Condition) -> Version {
        check_length("range", bytes.as_ref().len() as u64, MAX_RECORD_VALUE_BYTES as u64)?;
        let data = Bytes::copy_from_slice(bytes.as_ref());
        stored(self.inner.call_on(key.as_ref(), |key| Command::PutRange { key, condition, offset, data }).await?)
    }

    /// Deletes a key, and returns whether it was present.
    async fn delete(&self, key: impl AsRef<[u8]>) -> bool {
        self.inner.delete(key.as_ref(), Condition::Always).await
    }

    /// As [`delete`](Self::delete), with a condition.
    async fn delete_if(&self, key: impl AsRef<[u8]>, condition: Condition) -> bool {
        self.inner.delete(key.as_ref(), condition).await
    }

    /// Gives a key a new expiry, and returns whether it was present. Its version stays.
    async fn touch(&self, key: impl AsRef<[u8]>, expiry: Expiry) -> bool {
        found(self.inner.call_on(key.as_ref(), |key| Command::Touch { key, expiry }).await?)
    }

    /// Changes a key atomically, by a function of its value, and returns its version afterwards.
    /// It reads and then writes on a condition, so `change` runs again whenever another write gets
    /// in between. A touch in between does not count as one.
    async fn update(&self, key: impl AsRef<[u8]>, change: impl FnMut(Option<&Value>) -> Change) -> Option<Version> {
        self.inner.update(key.as_ref(), change).await
    }

    /// Adds to the key's decimal number atomically, and returns the sum. An absent key counts as zero.
    async fn increment(&self, key: impl AsRef<[u8]>, amount: i64) -> i64 {
        self.inner.increment(key.as_ref(), amount).await
    }

    /// Carries out all of a batch or none of it, and returns the version that each operation's key
    /// has afterwards. Its keys must all be on one server: see
    /// [`Builder::hash_tag`](crate::Builder::hash_tag).
    async fn apply(&self, batch: &Batch) -> Vec<Option<Version>> {
        self.inner.apply(batch).await
    }

    /// Waits until every write that has been acknowledged survives power loss, on every server.
    async fn flush(&self) -> () {
        self.inner.call_all(Command::Flush).await
    }

    /// Makes one server's store this large.
    async fn grow(&self, capacity_bytes: u64) -> () {
        self.inner.only_link("growing")?.call(self.inner.request(Command::Grow { capacity_bytes })).await.map(drop)
    }

    /// The state and counters of one server's store.
    async fn stats(&self) -> Stats {
        match self.inner.only_link("`stats`")?.call(self.inner.request(Command::Stats)).await? {
            Reply::Stats(stats) => Ok(Stats(stats)),
            _ => Err(Error::unexpected()),
        }
    }
}
