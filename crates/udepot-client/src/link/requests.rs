//! The requests that have no reply yet, and what becomes of each when time runs out or the
//! connection breaks. It does no I/O.
//!
//! A request counts as sent from when it is encoded. A write that was sent is never sent again,
//! unless a replicated group has *refused* it as unavailable, which says that nothing was done. While
//! any request is refused, nothing new is sent, so that the writes keep their order.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::Instant;
use udepot_proto::command::{
    Answer, ClusterCommand, Command, Reply, Request, ShardCommand, Welcome,
};

use super::identity::Identity;
use crate::{Error, Result};

pub(super) struct Pending {
    pub(super) request: Request,
    pub(super) reply: oneshot::Sender<Result<Reply>>,
    /// A later request has a later one.
    pub(super) deadline: Instant,
    /// Whether it outlasts a failure to connect.
    pub(super) waits: bool,
    /// How many writes had been acknowledged when it was sent.
    pub(super) writes_before: u64,
    pub(super) _room: OwnedSemaphorePermit,
    pub(super) _in_flight: Option<InFlight>,
}

/// Reports the end of a transaction's call, however it ends.
pub(super) struct InFlight {
    pub(super) view: u64,
    pub(super) report_end: mpsc::UnboundedSender<u64>,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        _ = self.report_end.send(self.view);
    }
}

/// The number of the stream or the view that the command opens.
fn opened_by(command: &Command) -> Option<u64> {
    match command.split_view().1 {
        Command::OpenSnapshot { view } | Command::Begin { view } => Some(*view),
        Command::Read { .. }
        | Command::Append { .. }
        | Command::Finish { .. }
        | Command::Next { .. }
        | Command::Close { .. } => None,
        command => command.stream(),
    }
}

/// Whether a refused request can be sent again by itself. Other calls follow one on a view, or a step
/// of a stream, without waiting for its reply.
fn stands_alone(command: &Command) -> bool {
    match command {
        Command::OpenSnapshot { .. }
        | Command::Begin { .. }
        | Command::InView { .. }
        | Command::Commit { .. }
        | Command::Rollback { .. }
        | Command::Restart { .. } => false,
        command => command.stream() == opened_by(command),
    }
}

/// Whether the command may go to a store that has failed its [`Identity`] check.
fn suits_any_store(command: &Command) -> bool {
    match command {
        Command::Shard(command) => {
            matches!(**command, ShardCommand::Placement | ShardCommand::Place { .. })
        }
        command => matches!(command, Command::Close { .. }),
    }
}

#[derive(Default)]
pub(super) struct Requests {
    server: Arc<str>,
    identity: Option<Arc<Identity>>,
    /// Requests to send again, by the ids that they had.
    refused: BTreeMap<u64, Pending>,
    /// The latest refusal, until a request succeeds.
    refusal: Option<Error>,
    /// The highest id of a write that has ended in any other way than a refusal.
    last_write: u64,
    /// Whether nothing may be sent, as the link is about to change its connection.
    is_held: bool,
    /// The streams and views that are open on the connection.
    open: HashSet<u64>,
    leader_query: LeaderQuery,
    /// The id of the link's own read of the placement, until that is answered.
    placement_query: Option<u64>,
    queued: VecDeque<Pending>,
    sent: BTreeMap<u64, Pending>,
    /// Streams whose `Close` has run out of time in the queue, and must still be sent.
    closing: Vec<u64>,
    next_id: u64,
    /// With those that have timed out.
    unanswered: u32,
    /// The latest connection's.
    welcome: Option<Welcome>,
    /// Acknowledged writes that may not be durable, and how many of them a flush has covered.
    writes: u64,
    flushed_writes: u64,
    may_have_lost_writes: bool,
    /// Flushes before this id were in flight when one was told of that.
    told_before: u64,
}

/// The link's own question of who leads the group.
#[derive(Default)]
struct LeaderQuery {
    is_due: bool,
    /// The id of the question that has no reply yet.
    id: Option<u64>,
    follows_leader: bool,
    is_led_elsewhere: bool,
}

impl Requests {
    pub(super) fn new(server: Arc<str>, identity: Option<Arc<Identity>>) -> Self {
        Self { server, identity, next_id: 1, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.sent.is_empty() && self.refused.is_empty()
    }

    pub(super) fn has_writes_in_flight(&self) -> bool {
        self.sent.values().any(|pending| pending.request.command.is_write())
    }

    pub(super) fn has_open_streams(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn has_refused(&self) -> bool {
        !self.refused.is_empty()
    }

    /// Whether the server has refused a request as unavailable, and has carried none out since.
    pub(super) fn is_refused(&self) -> bool {
        self.refusal.is_some() || self.has_refused()
    }

    pub(super) fn hold(&mut self, is_held: bool) {
        self.is_held = is_held;
    }

    pub(super) fn is_held(&self) -> bool {
        self.is_held
    }

    /// The reply counts for [`is_led_elsewhere`](Self::is_led_elsewhere) only if the link `follows_leader`.
    pub(super) fn ask_who_leads(&mut self, follows_leader: bool) {
        let query = &mut self.leader_query;
        (query.is_due, query.follows_leader) = (query.id.is_none(), follows_leader);
    }

    pub(super) fn is_led_elsewhere(&self) -> bool {
        self.leader_query.is_led_elsewhere
    }

    pub(super) fn awaits_replies(&self) -> bool {
        self.unanswered > 0
    }

    pub(super) fn push(&mut self, pending: Pending) {
        self.queued.push_back(pending);
    }

    /// The same with no connection, and so with no stream to close.
    pub(super) fn push_unless_close(&mut self, pending: Pending) {
        if !matches!(pending.request.command, Command::Close { .. }) || !self.queued.is_empty() {
            self.push(pending);
        }
    }

    /// Fails the queued requests if the connection leads to a wrong store.
    pub(super) fn check_store(&mut self) {
        let identity = self.identity.as_ref().filter(|_| !self.queued.is_empty());
        let Some(Err(error)) = identity.map(|identity| identity.verdict()) else { return };
        for pending in std::mem::take(&mut self.queued) {
            if suits_any_store(&pending.request.command) {
                self.queued.push_back(pending);
            } else {
                _ = pending.reply.send(Err(error.clone()));
            }
        }
    }

    /// Has `encode` take the next request, if the window has room for it.
    pub(super) fn send(&mut self, encode: impl FnOnce(u64, &Request)) -> bool {
        if self.welcome.is_none_or(|welcome| self.unanswered >= welcome.window.max(1)) {
            return false;
        }
        let own = |command| Request { pool: Bytes::new(), command };
        if let Some(stream) = self.closing.pop() {
            self.open.remove(&stream);
            encode(self.next_id, &own(Command::Close { stream }));
        } else if std::mem::take(&mut self.leader_query.is_due) {
            self.leader_query.id = Some(self.next_id);
            encode(self.next_id, &own(Command::Cluster(ClusterCommand::Status)));
        } else if self.is_held || self.has_refused() || self.placement_query.is_some() {
            return false;
        } else if !self.queued.is_empty()
            && self.identity.as_ref().is_some_and(|identity| identity.take_due())
        {
            self.placement_query = Some(self.next_id);
            encode(self.next_id, &own(Command::Shard(ShardCommand::Placement.into())));
        } else if let Some(pending) = self.queued.pop_front() {
            match pending.request.command {
                Command::Close { stream } => _ = self.open.remove(&stream),
                ref command => self.open.extend(opened_by(command)),
            }
            encode(self.next_id, &pending.request);
            self.sent.insert(self.next_id, Pending { writes_before: self.writes, ..pending });
        } else {
            return false;
        }
        self.next_id += 1;
        self.unanswered += 1;
        true
    }

    pub(super) fn answer(&mut self, id: u64, answer: Answer) {
        self.unanswered = self.unanswered.saturating_sub(1);
        let query = &mut self.leader_query;
        if query.id.take_if(|asked| *asked == id).is_some() {
            query.is_led_elsewhere = query.follows_leader
                && matches!(&answer, Ok(Reply::Cluster(status)) if status.leader.is_some_and(|leader| leader != status.node));
        }
        if let Some((identity, _)) =
            self.identity.as_ref().zip(self.placement_query.take_if(|asked| *asked == id))
        {
            match &answer {
                Ok(Reply::Placed(placed)) => identity.observe(placed),
                _ => identity.judge_last_reply(),
            }
        }
        let Some(pending) = self.sent.remove(&id) else { return };
        let mut result = answer.map_err(|fault| Error::of_server(fault, &self.server));
        if let Err(refusal @ Error::Unavailable { .. }) = &result {
            self.refusal = Some(refusal.clone());
            if pending.waits && stands_alone(&pending.request.command) {
                self.refused.insert(id, pending);
                return;
            }
        } else {
            self.refusal = None;
            if pending.request.command.is_write() {
                self.last_write = self.last_write.max(id);
            }
        }
        if let (Some(identity), Ok(Reply::Placed(placed))) = (&self.identity, &result) {
            identity.observe(placed);
        }
        if result.is_ok() && pending.request.command == Command::Flush {
            self.flushed_writes = self.flushed_writes.max(pending.writes_before);
            // A caller who has gone is told nothing.
            if self.may_have_lost_writes && !pending.reply.is_closed() {
                (self.may_have_lost_writes, self.told_before) = (false, self.next_id);
            }
            if id < self.told_before {
                result = Err(Error::Restarted { server: self.server.clone() });
            }
        } else if result.is_ok() && pending.request.command.is_write() {
            self.writes += u64::from(self.welcome.is_some_and(|welcome| !welcome.is_sync));
        }
        _ = pending.reply.send(result);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let oldest = [self.sent.values().next(), self.refused.values().next(), self.queued.front()];
        oldest.into_iter().flatten().map(|pending| pending.deadline).min()
    }

    fn unavailable(&self) -> Error {
        let message = format!("{} had no leader when the request arrived", self.server);
        self.refusal.clone().unwrap_or(Error::Unavailable { message })
    }

    /// Fails the refused requests whose time is up at `time`.
    pub(super) fn give_up_refused(&mut self, time: Instant) {
        for (id, pending) in std::mem::take(&mut self.refused) {
            if pending.deadline <= time {
                _ = pending.reply.send(Err(self.unavailable()));
            } else {
                self.refused.insert(id, pending);
            }
        }
    }

    /// Queues the refused requests again, ahead of all others. No write may be in flight.
    pub(super) fn queue_refused(&mut self) {
        for (id, pending) in std::mem::take(&mut self.refused).into_iter().rev() {
            let command = &pending.request.command;
            if command.is_write() && id < self.last_write {
                // It would now take effect after a write that was sent later.
                _ = pending.reply.send(Err(self.unavailable()));
            } else if opened_by(command).is_none() || !pending.reply.is_closed() {
                // The `Close` of an opening that was cancelled may have been sent already.
                self.queued.push_front(pending);
            }
        }
    }

    /// `trouble` is why there is no connection.
    pub(super) fn expire(&mut self, now: Instant, trouble: Option<&Error>) {
        let timed_out = Error::TimedOut { server: self.server.clone() };
        while let Some(oldest) =
            self.sent.first_entry().filter(|oldest| oldest.get().deadline <= now)
        {
            let (id, Pending { request, reply, .. }) = oldest.remove_entry();
            let uncertain = || Error::Uncertain {
                server: self.server.clone(),
                cause: Arc::new(io::ErrorKind::TimedOut.into()),
            };
            _ = reply.send(Err(if request.command.is_write() {
                self.last_write = self.last_write.max(id);
                uncertain()
            } else {
                timed_out.clone()
            }));
        }
        self.give_up_refused(now);
        let trouble = trouble.or(self.refusal.as_ref());
        let late = self.queued.iter().take_while(|pending| pending.deadline <= now).count();
        for Pending { request, reply, .. } in self.queued.drain(..late) {
            if let Command::Close { stream } = request.command {
                self.closing.push(stream);
            }
            _ = reply.send(Err(trouble.unwrap_or(&timed_out).clone()));
        }
    }

    pub(super) fn connect(&mut self, welcome: Welcome) {
        if self.welcome.replace(welcome).is_some_and(|old| old.run != welcome.run) {
            self.may_have_lost_writes |= self.writes > self.flushed_writes;
            self.flushed_writes = self.writes;
        }
        self.closing.clear();
        self.open.clear();
        (self.refusal, self.is_held, self.leader_query, self.placement_query) = Default::default();
    }

    pub(super) fn disconnect(&mut self, cause: &Arc<io::Error>) {
        self.unanswered = 0;
        for (id, pending) in std::mem::take(&mut self.sent) {
            if pending.request.command.is_write() {
                self.last_write = self.last_write.max(id);
                _ = pending.reply.send(Err(Error::Uncertain {
                    server: self.server.clone(),
                    cause: cause.clone(),
                }));
            } else {
                self.refused.insert(id, pending);
            }
        }
        self.queue_refused();
    }

    /// Fails the requests that do not outlast this failure to connect.
    pub(super) fn refuse(&mut self, error: &Error) {
        for pending in std::mem::take(&mut self.queued) {
            if pending.waits && matches!(error, Error::Unreachable { .. }) {
                self.queued.push_back(pending);
            } else {
                _ = pending.reply.send(Err(error.clone()));
            }
        }
    }
}
