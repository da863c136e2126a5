//! Gets that the executor carries out in two calls, with no future and no task.
//!
//! A *direct get* takes the same checks as [`Executor::execute`], and knows only their usual
//! outcomes. It *declines* a request that is no get, lacks a right or memory, or is unusual to the
//! store. That request is then executed from the start.

use std::time::Instant;

use udepot_core::{GetOutcome, GetQueue, GetStep, PendingGet};
use udepot_io::TaggedRead;
use udepot_proto::command::{Command, Reply, Request};

use super::data::{Data, head_of};
use super::edit::wins;
use super::{Answer, Budget, Client, Executor, keys};
use crate::auth::{Need, Right};
use crate::latencies::Operation;

/// What has come of the attempt to carry out a request as a direct get.
pub(crate) enum Begun {
    Answered(Answer),
    Reading(DirectGet),
    Declined,
}

/// A direct get whose read is in flight.
#[derive(Clone, Copy)]
pub(crate) struct DirectGet {
    get: PendingGet,
    start: Instant,
}

/// The key of a command that is usually no more than a get.
#[inline]
fn key_of(command: &Command) -> Option<&[u8]> {
    match command {
        Command::Get { key } => Some(key),
        Command::Fetch { key, fetch } if fetch.only_claims() => Some(key),
        _ => None,
    }
}

/// The reply to a get, or `None` if the get is unusual or has to claim the value, which is a write.
#[inline]
fn reply_to(
    queue: &GetQueue,
    client: &Client,
    Request { pool, command }: &Request,
    outcome: GetOutcome,
) -> Option<Reply<Data>> {
    let reply = match outcome {
        GetOutcome::Present(value) => {
            let head = head_of(&value);
            let claims = matches!(command, Command::Fetch { fetch, .. } if wins(fetch, &head))
                && client.pass.allows(Need::Pool(Right::Write, pool));
            (!claims).then(|| Reply::Value(head, Data::Read(value)))?
        }
        GetOutcome::Absent => Reply::Absent,
        GetOutcome::Unusual => return None,
    };
    queue.count(matches!(reply, Reply::Value(..)));
    Some(reply)
}

impl Executor {
    /// Starts a request as a direct get. Its read arrives in `queue` with this `tag`. Its latency
    /// counts from the last [`read_clock`](Self::read_clock).
    #[inline]
    pub(crate) fn begin_direct(
        &self,
        (queue, tag): (&GetQueue, usize),
        client: &Client,
        request @ Request { pool, command }: &Request,
        budget: &Budget,
    ) -> Begun {
        let Some(key) = key_of(command) else { return Begun::Declined };
        let is_allowed = client.pass.allows(Need::Pool(Right::Read, pool))
            && !self.outdated.contains(key)
            && self.gate.serves_at_once(key)
            && self.group.is_none();
        let Some(pool) = self.pools.remembered(pool).filter(|_| is_allowed) else {
            return Begun::Declined;
        };
        let start = self.clock.get();
        match queue.begin(&pool, key, keys::allowance(client.limits.get().reply_bytes, budget), tag)
        {
            GetStep::Read(get) => Begun::Reading(DirectGet { get, start }),
            GetStep::Ended(outcome) => {
                let Some(reply) = reply_to(queue, client, request, outcome) else {
                    return Begun::Declined;
                };
                self.read_clock();
                let label = (client.service, &request.pool[..], Operation::Get);
                Begun::Answered(self.conclude(Ok(reply), budget, label, start))
            }
        }
    }

    /// Answers a direct get from its read, as of the last [`read_clock`](Self::read_clock), or declines it.
    #[inline]
    pub(crate) fn finish_direct(
        &self,
        (queue, read): (&GetQueue, TaggedRead),
        DirectGet { get, start }: DirectGet,
        client: &Client,
        request: &Request,
        budget: &Budget,
    ) -> Option<Answer> {
        let answer = match queue.finish(key_of(&request.command)?, get, read) {
            Ok(outcome) => Ok(reply_to(queue, client, request, outcome)?),
            Err(error) => Err(self.faults.of_store(&error)),
        };
        Some(self.conclude(answer, budget, (client.service, &request.pool, Operation::Get), start))
    }
}
