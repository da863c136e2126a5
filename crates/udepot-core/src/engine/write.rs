//! PUT, DELETE and flush.

use std::sync::Arc;

use udepot_log::Sequence;
use udepot_log::record::{Header, Kind, Marks};

use super::{Engine, IoContext, Upload};
use crate::log::Log;
use crate::log::{Answer, Outcome, outcome};
use crate::volume::{PoolCell, Stored};
use crate::write::{Guard, Intent, Submission, Write};
use crate::{Condition, Error, PutOptions, Result, Version};

impl Outcome {
    #[inline]
    pub(crate) fn version(self) -> Version {
        let Self::Stored(version) = self else { unreachable!("a put ended in {self:?}") };
        version
    }
}

/// A put that keeps the flags, the marks and the expiry of the key's `old` record.
pub(super) fn keeping(old: Option<&Header>, guard: Guard) -> Intent {
    let (expiry_ms, flags, marks) =
        old.map(|old| (old.expiry_ms, old.flags, old.marks)).unwrap_or_default();
    Intent::new(Header { expiry_ms, flags, marks, ..Header::empty(Kind::Value) }, guard)
}

pub(super) fn deletion(guard: Guard) -> Intent {
    Intent::new(Header::empty(Kind::Tombstone), guard)
}

impl Engine {
    pub(crate) async fn put(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        value: &[u8],
        options: PutOptions,
    ) -> Result<Version> {
        if value.len() > self.volume.budget.record_bytes {
            let written =
                Box::pin(self.put_any(io, pool, (key, None), value, self.intent(options)));
            return written.await.map(Outcome::version);
        }
        // The write is gone by the first await, so that it adds nothing to the future's size.
        let answer = self.submit(io, pool, Write::new(key, value, self.intent(options)))?;
        match answer.await {
            Ok(Ok(outcome)) => Ok(outcome.version()),
            Ok(Err(error)) => Err(error),
            Err(_) => Err(Error::Closed),
        }
    }

    pub(crate) async fn delete(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        condition: Condition,
    ) -> Result<bool> {
        let written =
            self.write(io, pool, Write::new(key, &[], deletion(Guard::Condition(condition))));
        match written.await? {
            Outcome::Deleted { existed } => Ok(existed),
            other => unreachable!("a delete ended in {other:?}"),
        }
    }

    pub(crate) async fn flush(&self) -> Result<()> {
        self.log().check_writable()?;
        self.log().make_durable(false).await
    }

    /// Waits until the next versions lie above `version`. If numbering must skip for that, it goes
    /// `margin` further.
    pub(crate) async fn pass_version(&self, version: Sequence, margin: u64) -> Result<()> {
        if self.log().peek(|log| log.has_passed(version)) {
            return Ok(());
        }
        self.log().with(|log| log.skip_to(Sequence(version.0 + margin)));
        let is_over = |log: &mut Log| match log.health().check_running() {
            Ok(()) => log.has_passed(version).then_some(Ok(())),
            failure => Some(failure),
        };
        self.log().until(is_over).await
    }

    /// A put with these options.
    #[inline]
    pub(crate) fn intent(&self, options: PutOptions) -> Intent {
        let PutOptions { condition, expiry, flags, is_stale, is_claimed, version, .. } = options;
        let header = Header {
            expiry_ms: self.volume.clock.deadline(expiry),
            flags,
            marks: Marks { is_stale, is_claimed },
            version: Some(version.into()).filter(|&version| version != 0),
            ..Header::empty(Kind::Value)
        };
        Intent::new(header, Guard::Condition(condition))
    }

    /// Puts a value of any length. `seen` is the key's record, if the caller has read it.
    pub(super) async fn put_any(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        (key, seen): (&[u8], Option<Stored>),
        value: &[u8],
        intent: Intent,
    ) -> Result<Outcome> {
        if value.len() <= self.volume.budget.record_bytes {
            let written = self.write(io, pool, Write::new(key, value, intent).after_reading(seen));
            return written.await;
        }
        Box::pin(async {
            let mut upload = Upload::new(self, pool, key)?;
            upload.write(io, value).await?;
            upload.finish(io, intent).await
        })
        .await
    }

    /// Submits the write of one record.
    #[inline]
    pub(super) fn write<I: IoContext>(
        &self,
        io: &I,
        pool: &Arc<PoolCell>,
        write: Write<'_>,
    ) -> impl Future<Output = Result<Outcome>> + use<I> {
        let answer = self.submit(io, pool, write);
        async { outcome(answer?).await }
    }

    #[inline]
    fn submit(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        write: Write<'_>,
    ) -> Result<Answer> {
        self.check_key(&write.key)?;
        self.writes.submit(io.caller(), pool, &Submission::Write(write))
    }
}
