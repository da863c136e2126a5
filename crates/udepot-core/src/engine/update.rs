//! Read-modify-write, and touch: read the key, then write on condition that it is unchanged.
//!
//! The read sees writes that are decided and not yet durable, so a hot key takes many updates for
//! each flush. The reply still waits until all that it rests on has landed.

use udepot_log::record::{Header, Kind};

use super::read::Snapshot;
use super::{Engine, Port};
use crate::log::{Guard, Intent, Outcome};
use crate::{Change, Durability, Error, Expiry, Result, Value, Version};

impl Snapshot {
    fn guard(&self) -> Guard {
        Guard::Unchanged(self.live.as_ref().map(|(_, header)| (header.version(), header.expiry_ms)))
    }
}

impl Engine {
    pub(crate) async fn update(
        &self,
        port: &impl Port,
        key: &[u8],
        mut change: impl FnMut(Option<&Value>) -> Change,
    ) -> Result<Option<Version>> {
        let key = self.key(key)?;
        loop {
            self.log.lock().check_writable()?;
            let snapshot = self.snapshot(port, key, true).await?;
            let (value, old) =
                snapshot.live.as_ref().map(|(value, header)| (value, header)).unzip();
            let current = value.map(Value::version);
            let (header, value) = match change(value) {
                Change::Keep => return self.settle(&snapshot).await.map(|()| current),
                Change::Delete => (Header::new(Kind::Tombstone, &[]), bytes::Bytes::new()),
                Change::Put { options: Some(options), .. } if !options.condition.holds(current) => {
                    self.settle(&snapshot).await?;
                    return Err(Error::ConditionFailed { current });
                }
                Change::Put { value, options } => {
                    let mut header = self.header(&value, options.unwrap_or_default())?;
                    if let (None, Some(old)) = (options, old) {
                        (header.flags, header.expiry_ms) = (old.flags, old.expiry_ms);
                    }
                    (header, value)
                }
            };
            match self.write(port, key, &value, &Intent { header, guard: snapshot.guard() }).await?
            {
                Outcome::Conflict => {}
                Outcome::Stored(version) => return Ok(Some(version)),
                Outcome::Deleted { .. } | Outcome::Passed => return Ok(None),
            }
        }
    }

    pub(crate) async fn touch(&self, port: &impl Port, key: &[u8], expiry: Expiry) -> Result<bool> {
        let (key, expiry_ms) = (self.key(key)?, self.volume.clock.deadline(expiry));
        loop {
            self.log.lock().check_writable()?;
            let snapshot = self.snapshot(port, key, true).await?;
            let Some((value, old)) = &snapshot.live else {
                return self.settle(&snapshot).await.map(|()| false);
            };
            let header = Header { expiry_ms, version: Some(old.version()), ..*old };
            let intent = Intent { header, guard: snapshot.guard() };
            if !matches!(self.write(port, key, value, &intent).await?, Outcome::Conflict) {
                return Ok(true);
            }
        }
    }

    /// Waits until a reply may reveal `snapshot`.
    async fn settle(&self, snapshot: &Snapshot) -> Result<()> {
        if snapshot.is_pending && self.durability != Durability::Buffer {
            self.landing().await?;
        }
        Ok(())
    }
}
