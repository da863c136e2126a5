//! An invocation or a job as a transaction: run the layers, commit, and start over on a conflict.

use std::ops::Range;

use bytes::Bytes;
use udepot_core::extension::{Transact, Write};

use crate::error::Halt;
use crate::session::{Deadline, Input, Session};
use crate::stack::Stack;
use crate::transaction::Transaction;
use crate::{Error, Result, Stop};

pub(crate) struct Invocation<'a, H> {
    pub(crate) pool: &'a H,
    pub(crate) stack: &'a Stack,
    pub(crate) deadline: Deadline<'a>,
    pub(crate) layers: Range<usize>,
    pub(crate) input: Input<'a>,
    /// What the key is given first.
    pub(crate) value: Option<&'a [u8]>,
}

impl<'a, H: Transact> Invocation<'a, H> {
    pub(crate) async fn run(self) -> Result<Bytes> {
        let mut has_conflicted = false;
        loop {
            match self.attempt(has_conflicted).await {
                Err(Error::Conflict) if self.deadline.check().is_ok() => has_conflicted = true,
                Err(Error::Stopped { cause: Stop::Time(_), .. }) if has_conflicted => {
                    return Err(Error::Conflict);
                }
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self, has_conflicted: bool) -> Result<Bytes> {
        let mut session = self.begin(has_conflicted).await?;
        let ran = self.run_layers(&mut session).await;
        let Session { mut transaction, layer, response, jobs, turn, seat, iteration, .. } = session;
        let response = ran.and_then(|()| {
            self.stack.queue.check_room(&jobs)?;
            self.deadline.host.memory.hold(response)
        });
        let response = match response.map_err(|halt| halt.of(&self.stack.layers[layer].name)) {
            Err(error @ (Error::Conflict | Error::Stopped { cause: Stop::Time(_), .. })) => {
                return Err(error);
            }
            response => response,
        };
        // A failure counts only if what led to it was true: keys that were read at different moments
        // may not fit together.
        let commit = match (transaction.commit(response.is_ok()), &response) {
            (Err(_), Err(_)) => return response,
            (commit, _) => commit?,
        };
        let is_pending = transaction.is_pending;
        // The next run of the key sees this one's writes, and can share their flush.
        drop((transaction, iteration, turn, seat));
        if !commit.await? {
            return Err(Error::Conflict);
        }
        if is_pending {
            self.pool.site().settle().await?;
        }
        if response.is_ok() {
            self.stack.queue.add(jobs);
        }
        response
    }

    async fn begin(&self, has_conflicted: bool) -> Result<Session<'a, H>> {
        let Self { pool, stack, deadline, input, .. } = *self;
        let (mut turn, mut seat) = (None, None);
        // A job is alone in its pool, and too long for invocations to wait behind it.
        if !input.is_work {
            if has_conflicted || stack.turns.has_line(input.key) {
                let taken = Box::pin(deadline.bound(stack.turns.take(input.key))).await;
                turn = Some(taken.map_err(|_| Error::Conflict)?);
            }
            let busy = Error::Overloaded { cause: "the pool has too many invocations waiting" };
            seat = deadline.bound(stack.seats.acquire()).await.map_err(|_| busy)?.ok();
        }
        Ok(Session {
            pool,
            index: stack.index.as_ref(),
            deadline,
            transaction: Transaction::new(pool, deadline.host.memory.share()),
            layer: self.layers.start,
            response: Vec::new(),
            jobs: Vec::new(),
            iteration: None,
            turn,
            seat,
        })
    }

    async fn run_layers(&self, session: &mut Session<'a, H>) -> Result<(), Halt> {
        if let Some(value) = self.value {
            let put = Write::Put { value: value.to_vec(), is_edit: false, expiry: None };
            session.transaction.write(self.input.key, put)?;
        }
        for layer in self.layers.clone() {
            (session.layer, session.iteration) = (layer, None);
            self.stack.layers[layer].run(self.input, session).await?;
        }
        Ok(())
    }
}
