//! Reading a key for a transaction.

use std::sync::Arc;

use udepot_io::Buffer;

use crate::engine::{Engine, IoContext, Opened};
use crate::trace::reached;
use crate::volume::{PoolCell, Stage, Stored};
use crate::{Error, Result, Value};

/// A key at one moment.
pub struct Seen {
    live: Option<(Stored, Content)>,
    is_pending: bool,
}

enum Content {
    Cached(Vec<u8>),
    Read(Box<Opened>),
    /// The value was handed to the application.
    Taken,
}

impl Seen {
    /// The value's length, if the key is present.
    pub fn bytes(&self) -> Option<u64> {
        self.stored().map(|stored| stored.header.whole_bytes())
    }

    /// The value, if it is present and in one record.
    pub fn value(&self) -> Option<&[u8]> {
        match self.live.as_ref()? {
            (_, Content::Cached(value)) => Some(value),
            (stored, Content::Read(opened)) => {
                stored.header.large.is_none().then_some(&opened.head)
            }
            (_, Content::Taken) => None,
        }
    }

    /// Whether a crash could still undo this state.
    pub(super) fn is_pending(&self) -> bool {
        self.is_pending
    }

    pub(super) fn stored(&self) -> Option<&Stored> {
        self.live.as_ref().map(|(stored, _)| stored)
    }

    #[cfg(feature = "plugins")]
    pub(crate) fn opened(&self) -> Option<&Opened> {
        let (_, Content::Read(opened)) = self.live.as_ref()? else { return None };
        Some(opened)
    }

    /// Takes the whole value out, so that a transaction keeps only what its commit checks.
    pub(super) async fn take_value(
        &mut self,
        engine: &Engine,
        io: &impl IoContext,
        wants_large: bool,
    ) -> Result<Option<Value>> {
        let Some((stored, content)) = &mut self.live else { return Ok(None) };
        let value = match std::mem::replace(content, Content::Taken) {
            Content::Cached(value) => {
                let expiry_ms = engine.volume.clock.system_expiry_ms(stored.header.expiry_ms);
                expiry_ms
                    .map(|expiry_ms| Value::of(&stored.header, Buffer::copy_of(&value), expiry_ms))
            }
            Content::Read(opened) if wants_large && stored.header.large.is_some() => {
                Box::pin(opened.whole(io)).await?
            }
            Content::Read(opened) => Some(opened.into_head()),
            Content::Taken => unreachable!("a value is taken once"),
        };
        value.map(Some).ok_or(Error::Conflict)
    }
}

impl Engine {
    /// The key after all writes that were decided.
    #[inline]
    pub(crate) async fn see(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &PoolCell,
        key: &[u8],
    ) -> Result<Seen> {
        match self.recall(pool, key) {
            Some(seen) => Ok(seen),
            // In a box, the read adds nothing to the size of every transaction's future.
            None => Box::pin(self.read_decided(io, pool, key)).await,
        }
    }

    /// The key, if a transaction has written it lately.
    fn recall(&self, pool: &PoolCell, key: &[u8]) -> Option<Seen> {
        self.check_key(key).ok()?;
        let key = self.hash(pool, Stage::Decided, key).ok()??;
        let (stored, value) = self.writes.write_cache().get(key)?;
        reached("a transaction reads from the write cache", || true);
        let log = self.log();
        let is_pending = stored.header.sequence > log.applied() || log.is_pool_change_pending();
        (!self.volume.clock.has_passed(stored.header.expiry_ms))
            .then_some(Seen { live: Some((stored, Content::Cached(value))), is_pending })
    }

    async fn read_decided(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &PoolCell,
        key: &[u8],
    ) -> Result<Seen> {
        loop {
            let Some(key) = self.resolve(io, pool, Stage::Decided, key).await? else {
                return Ok(Seen { live: None, is_pending: false });
            };
            let state = self.key_state(io, key, Stage::Decided).await?;
            let is_pending = state.is_pending || self.log().is_pool_change_pending();
            let live = match state.live.map(|live| self.pin(key, live, Stage::Decided)) {
                Some(None) => continue,
                opened => {
                    opened.flatten().map(|opened| (opened.stored, Content::Read(Box::new(opened))))
                }
            };
            return Ok(Seen { live, is_pending });
        }
    }
}
