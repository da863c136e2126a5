//! PUT, DELETE and flush.

use udepot_log::record::{Header, Kind};

use super::{Engine, Port, check_length, outcome};
use crate::log::{Guard, Intent, Outcome};
use crate::volume::Key;
use crate::{Condition, MAX_VALUE_BYTES, Part, PutOptions, Result, Version};

impl Engine {
    pub(crate) async fn put(
        &self,
        port: &impl Port,
        key: &[u8],
        value: &[u8],
        options: PutOptions,
    ) -> Result<Version> {
        let key = self.key(key)?;
        let intent = Intent {
            header: self.header(value, options)?,
            guard: Guard::Condition(options.condition),
        };
        match self.write(port, key, value, &intent).await? {
            Outcome::Stored(version) => Ok(version),
            other => unreachable!("a put ended in {other:?}"),
        }
    }

    pub(crate) async fn delete(
        &self,
        port: &impl Port,
        key: &[u8],
        condition: Condition,
    ) -> Result<bool> {
        let intent = Intent {
            header: Header::new(Kind::Tombstone, &[]),
            guard: Guard::Condition(condition),
        };
        match self.write(port, self.key(key)?, &[], &intent).await? {
            Outcome::Deleted { existed } => Ok(existed),
            other => unreachable!("a delete ended in {other:?}"),
        }
    }

    pub(crate) async fn flush(&self) -> Result<()> {
        let answer = self.with_log(|log| log.check_writable().and_then(|()| log.barrier(false)));
        outcome(answer?).await.map(drop)
    }

    pub(super) fn header(&self, value: &[u8], options: PutOptions) -> Result<Header> {
        check_length(Part::Value, value, MAX_VALUE_BYTES)?;
        let expiry_ms = self.volume.clock.deadline(options.expiry);
        Ok(Header { expiry_ms, flags: options.flags, ..Header::new(Kind::Value, value) })
    }

    pub(super) async fn write(
        &self,
        port: &impl Port,
        key: Key<'_>,
        value: &[u8],
        intent: &Intent,
    ) -> Result<Outcome> {
        outcome(self.with_log(|log| log.admit(port.bell(), key, value, intent))?).await
    }
}
