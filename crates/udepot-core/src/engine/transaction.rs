//! Optimistic transactions: read keys, then write on condition that none of them has changed.
//!
//! As in an update, the reads see what is decided, and the answer waits until that has landed.

use std::sync::Arc;

use super::write::{deletion, keeping};
use super::{Engine, IoContext, Opened, check_length, outcome};
use crate::log::{Answer, Caller, Guard, Intent, Look, Member, Outcome};
use crate::trace::reached;
use crate::volume::{PoolCell, Stage, Stored};
use crate::{Condition, Expiry, MAX_RECORD_VALUE_BYTES, Part, Result};

/// A key at one moment.
pub struct Seen {
    live: Option<(Stored, Content)>,
    is_pending: bool,
}

enum Content {
    Kept(Vec<u8>),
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
    /// How it must still be.
    pub seen: Option<&'a Seen>,
    /// What becomes of it.
    pub write: Option<&'a Write>,
}

/// A key's next state.
pub enum Write {
    /// It has a value.
    Put {
        /// At most [`MAX_RECORD_VALUE_BYTES`].
        value: Vec<u8>,
        /// Whether the flags, the marks and the expiry that were seen stay.
        is_edit: bool,
        /// A new expiry.
        expiry: Option<Expiry>,
    },
    /// It is absent.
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
            (_, Content::Kept(value)) => Some(value),
            (stored, Content::Read(opened)) => {
                stored.header.large.is_none().then_some(&opened.head)
            }
        }
    }

    /// Its flags and its version, if the key is present.
    #[cfg(feature = "simulation")]
    pub fn label(&self) -> Option<(u32, crate::Version)> {
        let header = &self.live.as_ref()?.0.header;
        Some((header.flags, header.version().into()))
    }

    /// Whether a crash could still undo it.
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
        let log = self.log.lock();
        let (stored, value) = log.kept.get(key)?;
        reached("a transaction reads a record that was kept", || true);
        let is_pending = stored.header.sequence > log.usage_table.last() || log.is_pool_pending();
        (!self.volume.clock.has_passed(stored.header.expiry_ms))
            .then(|| Seen { live: Some((stored, Content::Kept(value.to_vec()))), is_pending })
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
            let snapshot = self.snapshot(io, key, Stage::Decided).await?;
            let is_pending = snapshot.is_pending || self.log.lock().is_pool_pending();
            let live = match snapshot.live.map(|live| self.pin(key, live, Stage::Decided)) {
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
        let caller = Caller { pool, bell: io.bell() };
        // A record lands after all that was decided before it. A delete may need none.
        let is_put = |step: &Step<'_>| matches!(step.write, Some(Write::Put { .. }));
        let reveals = is_pending && !steps.iter().any(is_put);
        let answer =
            match steps {
                // Nothing changes in a store that is read-only, and its log takes no request.
                _ if self.is_read_only && steps.iter().all(|step| step.write.is_none()) => None,
                [] if !reveals => None,
                [step @ Step { write: Some(_), .. }] if !reveals => {
                    let ((value, intent), key) =
                        (self.intent(step)?, self.hash_for_write(pool, step.key));
                    Some(self.with_log(|log| {
                        log.admit_seen(caller, (key, step.stored()), value, &intent)
                    })?)
                }
                _ => {
                    let members =
                        steps.iter().map(|step| self.member(pool, step)).collect::<Result<_>>()?;
                    Some(self.with_log(|log| log.admit_batch(caller, members, reveals))?)
                }
            };
        Ok(Commit(answer))
    }

    fn member(&self, pool: &PoolCell, step: &Step<'_>) -> Result<Member> {
        let ((value, intent), key) = (self.intent(step)?, self.hash_for_write(pool, step.key));
        let mut member = Member::new(key, value, intent, step.write.is_some());
        member.seen = step.stored();
        Ok(member)
    }

    fn intent<'a>(&self, step: &Step<'a>) -> Result<(&'a [u8], Intent)> {
        self.check_key(step.key)?;
        let header = step.seen.and_then(|seen| Some(&seen.live.as_ref()?.0.header));
        let guard = match step.seen {
            Some(_) => Guard::Unchanged(header.map(Look::of)),
            None => Guard::Condition(Condition::Always),
        };
        let Some(Write::Put { value, is_edit, expiry }) = step.write else {
            return Ok((&[], deletion(guard)));
        };
        check_length(Part::Value, value.len() as u64, MAX_RECORD_VALUE_BYTES as u64)?;
        let mut label = keeping(header.filter(|_| *is_edit), guard);
        expiry.inspect(|&expiry| label.expiry_ms = self.volume.clock.deadline(expiry));
        Ok((value, Intent { is_kept: true, ..label.intent(value) }))
    }
}
