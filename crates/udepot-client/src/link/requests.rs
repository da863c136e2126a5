//! The requests that have no reply yet, and what becomes of each when time runs out or the
//! connection breaks. It does no I/O.
//!
//! A request counts as sent from when it is encoded. A write that was sent is never sent again.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::Instant;
use udepot_proto::command::{Answer, ClusterCommand, Command, Reply, Request, Welcome};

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

/// Whether it changes the store. A step of a stream or a view does not, and fails on any later connection.
fn is_write(command: &Command) -> bool {
    match command {
        Command::Cluster(command) => *command != ClusterCommand::Status,
        Command::Put { .. }
        | Command::Delete { .. }
        | Command::Touch { .. }
        | Command::PutRange { .. }
        | Command::Apply(_)
        | Command::Increment { .. }
        | Command::Commit { .. }
        | Command::SetOrdered(_)
        | Command::Fetch { .. }
        | Command::Edit { .. }
        | Command::Finish { .. }
        | Command::CreatePool { .. }
        | Command::DropPool
        | Command::Clear
        | Command::ClearAt(_)
        | Command::SetQuota { .. }
        | Command::Invoke { .. }
        | Command::Attach { .. }
        | Command::Detach { .. }
        | Command::Grow { .. } => true,
        Command::Hello { .. }
        | Command::Ping
        | Command::Stats
        | Command::LocalReads(_)
        | Command::Flush
        | Command::Get { .. }
        | Command::Range { .. }
        | Command::OpenSnapshot { .. }
        | Command::Begin { .. }
        | Command::InView { .. }
        | Command::Rollback { .. }
        | Command::Restart { .. }
        | Command::ListPools
        | Command::PoolInfo
        | Command::ListPlugins
        | Command::OpenReader { .. }
        | Command::Read { .. }
        | Command::OpenWriter { .. }
        | Command::Append { .. }
        | Command::OpenScan { .. }
        | Command::OpenStoreScan { .. }
        | Command::OpenBackup { .. }
        | Command::Next { .. }
        | Command::Close { .. } => false,
    }
}

#[derive(Default)]
pub(super) struct Requests {
    server: Arc<str>,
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

impl Requests {
    pub(super) fn new(server: Arc<str>) -> Self {
        Self { server, next_id: 1, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.sent.is_empty()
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

    /// Has `encode` take the next request, if the window has room for it.
    pub(super) fn send(&mut self, encode: impl FnOnce(u64, &Request)) -> bool {
        if self.welcome.is_none_or(|welcome| self.unanswered >= welcome.window.max(1)) {
            return false;
        }
        if let Some(stream) = self.closing.pop() {
            encode(
                self.next_id,
                &Request { pool: Bytes::new(), command: Command::Close { stream } },
            );
        } else if let Some(pending) = self.queued.pop_front() {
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
        let Some(pending) = self.sent.remove(&id) else { return };
        let mut result = answer.map_err(|fault| Error::of_server(fault, &self.server));
        if result.is_ok() && pending.request.command == Command::Flush {
            self.flushed_writes = self.flushed_writes.max(pending.writes_before);
            // A caller who has gone is told nothing.
            if self.may_have_lost_writes && !pending.reply.is_closed() {
                (self.may_have_lost_writes, self.told_before) = (false, self.next_id);
            }
            if id < self.told_before {
                result = Err(Error::Restarted { server: self.server.clone() });
            }
        } else if result.is_ok() && is_write(&pending.request.command) {
            self.writes += u64::from(self.welcome.is_some_and(|welcome| !welcome.is_sync));
        }
        _ = pending.reply.send(result);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.sent.values().next().or(self.queued.front()).map(|pending| pending.deadline)
    }

    /// `trouble` is why there is no connection.
    pub(super) fn expire(&mut self, now: Instant, trouble: Option<&Error>) {
        let timed_out = Error::TimedOut { server: self.server.clone() };
        while let Some(oldest) =
            self.sent.first_entry().filter(|oldest| oldest.get().deadline <= now)
        {
            let Pending { request, reply, .. } = oldest.remove();
            let uncertain = || Error::Uncertain {
                server: self.server.clone(),
                cause: Arc::new(io::ErrorKind::TimedOut.into()),
            };
            _ = reply.send(Err(if is_write(&request.command) {
                uncertain()
            } else {
                timed_out.clone()
            }));
        }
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
    }

    pub(super) fn disconnect(&mut self, cause: &Arc<io::Error>) {
        self.unanswered = 0;
        for pending in std::mem::take(&mut self.sent).into_values().rev() {
            if is_write(&pending.request.command) {
                _ = pending.reply.send(Err(Error::Uncertain {
                    server: self.server.clone(),
                    cause: cause.clone(),
                }));
            } else {
                self.queued.push_front(pending);
            }
        }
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
