//! Optimistic transactions: read keys, then write on condition that none of them has changed.
//!
//! As in an update, the reads see what is decided, and the answer waits until that is applied.

use std::sync::Arc;

use super::write::{deletion, keeping};
use super::{Engine, IoContext, Opened, check_length};
use crate::log::{Answer, Outcome, outcome};
use crate::trace::reached;
use crate::volume::{PoolCell, Stage, Stored};
use crate::write::{self, Guard, Intent, ObservedVersion, Submission};
use crate::{Condition, Expiry, MAX_RECORD_VALUE_BYTES, Part, Result};

/// A key at one moment.
pub struct Seen {
    live: Option<(Stored, Content)>,
    is_pending: bool,
}

enum Content {
    Cached(Vec<u8>),
    Read(Box<Opened>),
}

/// A transaction that has its place among the writes.
#[must_use]
pub struct Commit(Option<Answer>);

impl Commit {
    /// False if a key was no longer as it was seen, and then nothing was written.
    pub async fn outcome(self) -> Result<bool> {
        let Some(answer) = self.0 else { return Ok(true) };
        let has_conflict = matches!(outcome(answer).await?, Outcome::Conflict);
        reached("a transaction meets a conflict", || has_conflict);
        Ok(!has_conflict)
    }
}

/// What a transaction does with a key.
pub struct Step<'a> {
    /// The key. No other step has it.
    pub key: &'a [u8],
    /// The state that the key must still be in.
    pub seen: Option<&'a Seen>,
    /// What becomes of the key.
    pub write: Option<&'a Write>,
}

/// A key's next state.
pub enum Write {
    /// The key has a value.
    Put {
        /// At most [`MAX_RECORD_VALUE_BYTES`].
        value: Vec<u8>,
        /// Whether the flags, the marks and the expiry that were seen stay.
        is_edit: bool,
        /// A new expiry.
        expiry: Option<Expiry>,
    },
    /// The key is absent.
    Delete,
}

impl Seen {
    /// The value's length, if the key is present.
    pub fn bytes(&self) -> Option<u64> {
        self.live.as_ref().map(|(stored, _)| stored.header.whole_bytes())
    }

    /// The value, if it is present and in one record.
    pub fn value(&self) -> Option<&[u8]> {
        match self.live.as_ref()? {
            (_, Content::Cached(value)) => Some(value),
            (stored, Content::Read(opened)) => {
                stored.header.large.is_none().then_some(&opened.head)
            }
        }
    }

    /// The key's flags and version, if the key is present.
    #[cfg(feature = "simulation")]
    pub fn label(&self) -> Option<(u32, crate::Version)> {
        let header = &self.live.as_ref()?.0.header;
        Some((header.flags, header.version().into()))
    }

    /// Whether a crash could still undo this state.
    pub fn is_pending(&self) -> bool {
        self.is_pending
    }

    pub(crate) fn opened(&self) -> Option<&Opened> {
        let (_, Content::Read(opened)) = self.live.as_ref()? else { return None };
        Some(opened)
    }
}

impl Step<'_> {
    fn stored(&self) -> Option<Stored> {
        Some(self.seen?.live.as_ref()?.0)
    }
}

impl Engine {
    /// The key, if a transaction has written it lately.
    pub(crate) fn recall(&self, pool: &PoolCell, key: &[u8]) -> Option<Seen> {
        self.check_key(key).ok()?;
        let key = self.hash(pool, Stage::Decided, key).ok()??;
        let (stored, value) = self.writes.write_cache().get(key)?;
        reached("a transaction reads from the write cache", || true);
        let log = self.log();
        let is_pending = stored.header.sequence > log.applied() || log.is_pool_change_pending();
        (!self.volume.clock.has_passed(stored.header.expiry_ms))
            .then_some(Seen { live: Some((stored, Content::Cached(value))), is_pending })
    }

    pub(crate) async fn see(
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

    pub(crate) fn commit(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        steps: &[Step<'_>],
        is_pending: bool,
    ) -> Result<Commit> {
        // A record is applied after all that its transaction has read. A delete may need no record.
        let is_put = |step: &Step<'_>| matches!(step.write, Some(Write::Put { .. }));
        let reveals = is_pending && !steps.iter().any(is_put);
        let submission = match steps {
            // Nothing changes in a store that is read-only, and its log takes no request.
            _ if self.is_read_only && steps.iter().all(|step| step.write.is_none()) => {
                return Ok(Commit(None));
            }
            [] if !reveals => return Ok(Commit(None)),
            [step @ Step { write: Some(_), .. }] if !reveals => {
                Submission::Write(self.write_of(step)?)
            }
            _ => {
                let writes = steps.iter().map(|step| self.write_of(step)).collect::<Result<_>>()?;
                Submission::Batch { writes, reveals }
            }
        };
        self.writes.submit(io.caller(), pool, &submission).map(|answer| Commit(Some(answer)))
    }

    fn write_of<'a>(&self, step: &Step<'a>) -> Result<write::Write<'a>> {
        self.check_key(step.key)?;
        let seen = step.stored();
        let header = seen.as_ref().map(|seen| &seen.header);
        let guard = match step.seen {
            Some(_) => Guard::Unchanged(header.map(ObservedVersion::of)),
            None => Guard::Condition(Condition::Always),
        };
        let (value, intent) = match step.write {
            Some(Write::Put { value, is_edit, expiry }) => {
                check_length(Part::Value, value.len() as u64, MAX_RECORD_VALUE_BYTES as u64)?;
                let mut intent = keeping(header.filter(|_| *is_edit), guard);
                expiry.inspect(|&expiry| {
                    intent.header.expiry_ms = self.volume.clock.deadline(expiry)
                });
                (&value[..], Intent { is_cached: true, ..intent })
            }
            _ => (&[][..], deletion(guard)),
        };
        let is_check_only = step.write.is_none();
        Ok(write::Write {
            is_check_only,
            ..write::Write::new(step.key, value, intent).after_reading(seen)
        })
    }
}
