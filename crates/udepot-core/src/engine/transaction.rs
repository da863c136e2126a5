//! Optimistic transactions: read keys, then write on condition that none of them has changed.
//!
//! As in an update, the reads see what is decided, and the answer waits until that has landed.

use std::sync::Arc;

use futures_lite::future::Boxed;

use super::write::{deletion, keeping};
use super::{Engine, Opened, Port, check_length, outcome};
use crate::log::{Caller, Guard, Look, Member, Outcome};
use crate::volume::{PoolCell, Stage};
use crate::{Expiry, MAX_RECORD_VALUE_BYTES, Part, Result};

/// A key at one moment.
pub struct Seen {
    pub(crate) opened: Option<Opened>,
    is_pending: bool,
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
        self.opened.as_ref().map(Opened::bytes)
    }

    /// The value, if it is present and in one record.
    pub fn value(&self) -> Option<&[u8]> {
        let opened = self.opened.as_ref().filter(|opened| opened.stored.header.large.is_none())?;
        Some(&opened.head)
    }

    /// Whether a crash could still undo it.
    pub fn is_pending(&self) -> bool {
        self.is_pending
    }
}

impl Engine {
    pub(crate) async fn see(
        self: &Arc<Self>,
        port: &impl Port,
        pool: &PoolCell,
        key: &[u8],
    ) -> Result<Seen> {
        loop {
            let Some(key) = self.resolve(port, pool, Stage::Decided, key).await? else {
                return Ok(Seen { opened: None, is_pending: false });
            };
            let snapshot = self.snapshot(port, key, Stage::Decided).await?;
            let is_pending = snapshot.is_pending || self.log.lock().is_pool_pending();
            match snapshot.live.map(|live| self.pin(key, live, Stage::Decided)) {
                Some(None) => {}
                opened => return Ok(Seen { opened: opened.flatten(), is_pending }),
            }
        }
    }

    /// Admits the steps now. The future gives false if a key has changed, and then nothing was written.
    pub(crate) fn commit(
        &self,
        port: &impl Port,
        pool: &Arc<PoolCell>,
        steps: Vec<Step<'_>>,
    ) -> Result<Boxed<Result<bool>>> {
        let members = steps.into_iter().map(|step| self.member(pool, step));
        let members = members.collect::<Result<Vec<_>>>()?;
        // Nothing changes in a store that is read-only, and its log takes no request.
        let is_moot =
            members.is_empty() || self.is_read_only && !members.iter().any(|member| member.writes);
        let caller = Caller { pool, bell: port.bell() };
        let answer = (!is_moot).then(|| self.with_log(|log| log.admit_batch(caller, members)));
        let answer = answer.transpose()?;
        Ok(Box::pin(async {
            let Some(answer) = answer else { return Ok(true) };
            Ok(!matches!(outcome(answer).await?, Outcome::Conflict))
        }))
    }

    fn member(&self, pool: &PoolCell, Step { key, seen, write }: Step<'_>) -> Result<Member> {
        self.check_key(key)?;
        let stored = seen.and_then(|seen| Some(seen.opened.as_ref()?.stored));
        let header = stored.as_ref().map(|stored| &stored.header);
        let guard = match seen {
            Some(_) => Guard::Unchanged(header.map(Look::of)),
            None => Guard::Condition(crate::Condition::Always),
        };
        let (value, intent) = match write {
            Some(Write::Put { value, is_edit, expiry }) => {
                check_length(Part::Value, value.len() as u64, MAX_RECORD_VALUE_BYTES as u64)?;
                let mut label = keeping(header.filter(|_| *is_edit), guard);
                expiry.inspect(|&expiry| label.expiry_ms = self.volume.clock.deadline(expiry));
                (&value[..], label.intent(value))
            }
            _ => (&[][..], deletion(guard)),
        };
        let mut member =
            Member::new(self.hash_for_write(pool, key), value, intent, write.is_some());
        (member.seen, member.is_kept) = (stored, true);
        Ok(member)
    }
}
