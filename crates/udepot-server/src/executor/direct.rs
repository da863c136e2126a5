//! Gets that the executor carries out in two calls, with no future and no task.
//!
//! A *direct get* takes the same checks as [`Executor::execute`], and knows only their usual
//! outcomes. Whatever else it meets, it declines, and the request is then executed from the start.

use std::time::Instant;

use udepot_core::{GetQueue, GetStep, PendingGet, Value};
use udepot_io::TaggedRead;
use udepot_proto::command::{Command, Reply, Request};

use super::data::{Data, head_of};
use super::edit::wins;
use super::{Answer, Budget, Client, Executor, keys};
use crate::Service;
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
    service: Service,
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

/// `None` if the command has to claim the value, which is a write.
#[inline]
fn reply_to(command: &Command, value: Option<Value>) -> Option<Reply<Data>> {
    let Some(value) = value else { return Some(Reply::Absent) };
    let head = head_of(&value);
    let claims = matches!(command, Command::Fetch { fetch, .. } if wins(fetch, &head));
    (!claims).then(|| Reply::Value(head, Data::Read(value)))
}

impl Executor {
    /// Starts a request as a direct get. Its read arrives in `queue` with this `tag`. Its latency
    /// counts from the last [`tick`](Self::tick).
    #[inline]
    pub(crate) fn begin_direct(
        &self,
        (queue, tag): (&GetQueue, usize),
        client: &Client,
        Request { pool, command }: &Request,
        budget: &Budget,
    ) -> Begun {
        let Some(key) = key_of(command) else { return Begun::Declined };
        let is_allowed =
            client.pass.allows(Need::Pool(Right::Read, pool)) && !self.outdated.contains(key);
        let Some(pool) = self.pools.remembered(pool).filter(|_| is_allowed) else {
            return Begun::Declined;
        };
        let (service, start) = (client.service, self.clock.get());
        match queue.begin(&pool, key, keys::allowance(client.limits.reply_bytes, budget), tag) {
            GetStep::Read(get) => Begun::Reading(DirectGet { get, service, start }),
            GetStep::Done(value) => reply_to(command, value).map_or(Begun::Declined, |reply| {
                self.tick();
                Begun::Answered(self.conclude(Ok(reply), budget, (service, Operation::Get), start))
            }),
            GetStep::Unusual => Begun::Declined,
        }
    }

    /// Answers a direct get from its read, as of the last [`tick`](Self::tick), or declines it.
    #[inline]
    pub(crate) fn finish_direct(
        &self,
        (queue, read): (&GetQueue, TaggedRead),
        DirectGet { get, service, start }: DirectGet,
        Request { command, .. }: &Request,
        budget: &Budget,
    ) -> Option<Answer> {
        let answer = match queue.finish(key_of(command)?, get, read) {
            Ok(value) => Ok(reply_to(command, value?)?),
            Err(error) => Err(self.faults.of_store(&error)),
        };
        Some(self.conclude(answer, budget, (service, Operation::Get), start))
    }
}
