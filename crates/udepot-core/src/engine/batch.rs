//! Applying a [`Batch`].

use std::collections::HashSet;
use std::sync::Arc;

use udepot_types::{Action, Operation};

use super::write::deletion;
use super::{Engine, IoContext, check_length, outcome};
use crate::log::{Caller, Member, Outcome};
use crate::volume::PoolCell;
use crate::{Batch, MAX_BATCH_BYTES, MAX_RECORD_VALUE_BYTES, Part, Result, Version};

impl Engine {
    pub(crate) async fn apply(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        batch: &Batch,
    ) -> Result<Vec<Option<Version>>> {
        check_length(Part::Batch, batch.bytes() as u64, MAX_BATCH_BYTES as u64)?;
        let (mut members, mut written) = (Vec::with_capacity(batch.len()), HashSet::new());
        for Operation { key, action, options, .. } in batch.operations().iter().rev() {
            self.check_key(key)?;
            let label = self.label(*options);
            let (value, intent) = match action {
                Action::Put(value) => (&value[..], label.intent(value)),
                _ => (&[][..], deletion(label.guard)),
            };
            check_length(Part::Value, value.len() as u64, MAX_RECORD_VALUE_BYTES as u64)?;
            let writes = !matches!(action, Action::Require) && written.insert(key);
            members.push(Member::new(self.hash_for_write(pool, key), value, intent, writes));
        }
        members.reverse();
        match self.write_together(io, pool, members).await? {
            Outcome::Batched(versions) => Ok(versions),
            other => unreachable!("a batch ended in {other:?}"),
        }
    }

    pub(super) async fn write_together(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        members: Vec<Member>,
    ) -> Result<Outcome> {
        let caller = Caller { pool, bell: io.bell() };
        outcome(self.with_log(|log| log.admit_batch(caller, members, false))?).await
    }
}
