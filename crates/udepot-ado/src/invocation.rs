//! An invocation or a job as a transaction: run the layers, commit, and start over on a conflict.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use udepot_core::extension::Transact;

use crate::error::Halt;
use crate::host::Host;
use crate::session::{Deadline, Input, Session};
use crate::stack::Stack;
use crate::transaction::{Transaction, fresh};
use crate::{Error, Result, Stop};

pub(crate) struct Invocation<'a, H> {
    pub(crate) pool: &'a H,
    pub(crate) stack: &'a Stack,
    pub(crate) deadline: Deadline<'a>,
    pub(crate) layers: Range<usize>,
    pub(crate) input: Input<'a>,
    /// What the key is given first.
    pub(crate) value: Option<&'a [u8]>,
    /// Whether it is on the plugins' threads.
    pub(crate) is_long: bool,
}

impl<'a, H: Transact> Invocation<'a, H> {
    /// One that runs all layers, on its caller's thread.
    pub(crate) fn of_client(
        pool: &'a H,
        stack: &'a Stack,
        deadline: Deadline<'a>,
        [key, request]: [&'a [u8]; 2],
        value: Option<&'a [u8]>,
    ) -> Self {
        let (layers, input) = (0..stack.layers.len(), Input { key, request, is_work: false });
        Self { pool, stack, deadline, layers, input, value, is_long: false }
    }

    /// `None` if it has done nothing, because it is too long for its caller's thread.
    pub(crate) async fn run(&self) -> Result<Option<Bytes>> {
        let mut has_conflicted = false;
        loop {
            match self.attempt(has_conflicted).await {
                Err(Error::Conflict) if self.deadline.check().is_ok() => {
                    has_conflicted = true;
                    // A try that finds its keys in memory waits for nothing.
                    tokio::task::yield_now().await;
                }
                Err(Error::Stopped { cause: Stop::Time { .. }, .. }) if has_conflicted => {
                    return Err(Error::Conflict);
                }
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self, has_conflicted: bool) -> Result<Option<Bytes>> {
        let mut session = self.begin(has_conflicted).await?;
        let response = self.run_layers(&mut session).await.and_then(|()| {
            self.stack.queue.check_room(&session.jobs)?;
            self.deadline.host.memory.hold(std::mem::take(&mut session.response))
        });
        let response = match response {
            Err(Halt::Long) => return Ok(None),
            Err(Halt::Changed) => return Err(Error::Conflict),
            response => response.map(Some).map_err(|halt| halt.of(session.plugin)),
        };
        // A failure counts only if what led to it was true: keys that were read at different moments
        // may not fit together.
        let commit = session
            .transaction
            .commit(response.is_ok(), session.lock.take().map(|(_, lock)| lock))?;
        let jobs = std::mem::take(&mut session.jobs);
        // The next run of the key sees this one's writes, and can share their flush.
        drop(session);
        let has_committed = if jobs.is_empty() || response.is_err() {
            commit.outcome().await?
        } else {
            // The writes go ahead even if this future is dropped, so the jobs must too.
            let queue = self.stack.queue.clone();
            let then_schedule = async move {
                commit
                    .outcome()
                    .await
                    .inspect(|&has_committed| queue.add(jobs.into_iter().filter(|_| has_committed)))
            };
            Box::pin(self.deadline.host.runner().finish(then_schedule)).await??
        };
        if !has_committed {
            return Err(Error::Conflict);
        }
        response
    }

    async fn begin(&self, has_conflicted: bool) -> Result<Session<'a, H>> {
        let Self { pool, stack, deadline, input, is_long, .. } = *self;
        let (mut lock, mut seat, mut room) = (None, None, None);
        // A job is alone in its pool, and too long for invocations to wait behind it.
        if !input.is_work {
            let takes_turns = has_conflicted || pool.site().is_contended(input.key);
            if takes_turns || is_long {
                let bytes =
                    input.key.len() + input.request.len() + self.value.map_or(0, <[u8]>::len);
                room = Some(deadline.host.room_to_wait(bytes)?);
            }
            if takes_turns {
                let taken = Box::pin(deadline.bound(pool.site().lock(input.key))).await;
                lock = Some((input.key, taken.map_err(|_| Error::Conflict)?));
            }
            let seats = &stack.seats[usize::from(is_long)];
            seat = seats.try_acquire().ok();
            if seat.is_none() {
                let busy = Error::Overloaded { cause: "the pool has too many invocations waiting" };
                seat = Box::pin(deadline.bound(seats.acquire())).await.map_err(|_| busy)?.ok();
            }
        }
        Ok(Session {
            pool,
            ordered_pool: stack.needs_order.then_some(&stack.pool),
            deadline,
            transaction: Transaction::new(pool, deadline.host.memory.share())?,
            plugin: &stack.layers[self.layers.start].name,
            is_long,
            response: Vec::new(),
            jobs: Vec::new(),
            iteration: None,
            lock,
            seat,
            _room: room,
        })
    }

    async fn run_layers(&self, session: &mut Session<'a, H>) -> Result<(), Halt> {
        if let Some(value) = self.value {
            session.transaction.write(self.input.key, fresh(value.to_vec()))?;
        }
        for layer in &self.stack.layers[self.layers.clone()] {
            (session.plugin, session.iteration) = (&layer.name, None);
            session.transaction.begin_layer();
            layer.run(self.input, session).await?;
        }
        self.deadline.check()
    }
}

/// Runs an invocation on the plugins' threads, until `at`. Dropping the future ends it.
pub(crate) async fn run_long(
    host: Arc<Host>,
    stack: Arc<Stack>,
    at: Instant,
    input: [&[u8]; 2],
    value: Option<&[u8]>,
) -> Result<Bytes> {
    let (shared, [key, request], value) =
        (host.clone(), input.map(<[u8]>::to_vec), value.map(<[u8]>::to_vec));
    let run = async move {
        let deadline = Deadline { host: &shared, at, limit: shared.options.time };
        let short = Invocation::of_client(
            &stack.pool,
            &stack,
            deadline,
            [&key, &request],
            value.as_deref(),
        );
        Invocation { is_long: true, ..short }.run().await
    };
    Ok(host.runner().offload(run).await??.expect("no run is too long for those threads"))
}
