//! PUT, DELETE and flush.

use std::sync::Arc;

use udepot_log::record::{Header, Kind, Marks};

use super::{Engine, IoContext, Upload, outcome};
use crate::log::{Caller, Guard, Intent, Outcome};
use crate::volume::PoolCell;
use crate::{Condition, PutOptions, Result, Version};

/// All of a put but its key and value.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub(super) expiry_ms: u64,
    pub(super) flags: u32,
    pub(super) marks: Marks,
    pub(super) version: Option<u64>,
    pub(super) guard: Guard,
}

impl Label {
    /// The write of a record that holds `value`.
    #[inline]
    pub(super) fn intent(self, value: &[u8]) -> Intent {
        let Self { expiry_ms, flags, marks, version, guard } = self;
        Intent {
            header: Header { expiry_ms, flags, marks, version, ..Header::new(Kind::Value, value) },
            guard,
            is_kept: false,
        }
    }
}

impl Outcome {
    #[inline]
    pub(crate) fn version(self) -> Version {
        let Self::Stored(version) = self else { unreachable!("a put ended in {self:?}") };
        version
    }
}

/// A put that keeps the key's flags, marks and expiry.
pub(super) fn keeping(old: Option<&Header>, guard: Guard) -> Label {
    let (expiry_ms, flags, marks) =
        old.map(|old| (old.expiry_ms, old.flags, old.marks)).unwrap_or_default();
    Label { expiry_ms, flags, marks, version: None, guard }
}

pub(super) fn deletion(guard: Guard) -> Intent {
    Intent { header: Header::new(Kind::Tombstone, &[]), guard, is_kept: false }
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
        self.store(io, pool, key, value, self.label(options)).await.map(Outcome::version)
    }

    pub(crate) async fn delete(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        condition: Condition,
    ) -> Result<bool> {
        match self.write(io, pool, key, &[], &deletion(Guard::Condition(condition))).await? {
            Outcome::Deleted { existed } => Ok(existed),
            other => unreachable!("a delete ended in {other:?}"),
        }
    }

    pub(crate) async fn flush(&self) -> Result<()> {
        let answer = self.with_log(|log| log.check_writable().and_then(|()| log.barrier(false)));
        outcome(answer?).await.map(drop)
    }

    #[inline]
    pub(crate) fn label(&self, options: PutOptions) -> Label {
        let PutOptions { condition, expiry, flags, is_stale, is_claimed, version, .. } = options;
        Label {
            expiry_ms: self.volume.clock.deadline(expiry),
            flags,
            marks: Marks { is_stale, is_claimed },
            version: Some(version.into()).filter(|&version| version != 0),
            guard: Guard::Condition(condition),
        }
    }

    /// Puts a value of any length.
    #[inline]
    pub(super) async fn store(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        value: &[u8],
        label: Label,
    ) -> Result<Outcome> {
        if value.len() <= self.volume.budget.record_bytes {
            let answer = self.write(io, pool, key, value, &label.intent(value));
            return answer.await;
        }
        Box::pin(async {
            let mut upload = Upload::new(self, pool, key)?;
            upload.write(io, value).await?;
            upload.finish(io, label).await
        })
        .await
    }

    /// Admits the write of one record.
    #[inline]
    pub(super) fn write<P: IoContext>(
        &self,
        io: &P,
        pool: &Arc<PoolCell>,
        key: &[u8],
        value: &[u8],
        intent: &Intent,
    ) -> impl Future<Output = Result<Outcome>> + use<P> {
        let answer = self.check_key(key).and_then(|()| {
            let (caller, key) = (Caller { pool, bell: io.bell() }, self.hash_for_write(pool, key));
            self.with_log(|log| log.admit(caller, key, value, intent))
        });
        async { outcome(answer?).await }
    }
}
