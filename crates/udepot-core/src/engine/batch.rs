//! Applying a [`Batch`].

use std::collections::HashSet;
use std::sync::Arc;

use udepot_types::{Action, Operation};

use super::write::deletion;
use super::{Engine, IoContext, check_length};
use crate::log::{Outcome, outcome};
use crate::volume::PoolCell;
use crate::write::{Submission, Write};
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
            let intent = self.intent(*options);
            let (value, intent) = match action {
                Action::Put(value) => (&value[..], intent),
                _ => (&[][..], deletion(intent.guard)),
            };
            check_length(Part::Value, value.len() as u64, MAX_RECORD_VALUE_BYTES as u64)?;
            let is_check_only = matches!(action, Action::Require) || !written.insert(key);
            members.push(Write { is_check_only, ..Write::new(&key[..], value, intent) });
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
        writes: Vec<Write<'_>>,
    ) -> Result<Outcome> {
        let answer = self.writes.submit(io.caller(), pool, &Submission::Batch(writes.into()))?;
        outcome(answer).await
    }
}
