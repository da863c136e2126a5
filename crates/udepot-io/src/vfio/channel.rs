//! The operations on one queue pair: starting them, completing them, and noticing those that are late.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;

use super::admin::Admin;
use super::bounce::{Bounce, BouncePool, MAX_BOUNCE_BYTES};
use super::dma::Region;
use super::queue_pair::{Completed, QueuePair};
use super::write_cache::WriteCache;
use crate::nvme::{self, Command, Namespace};
use crate::queue::shared::{Channel, Mailboxes};
use crate::queue::{Kind, Operation};
use crate::retry::Transient;

/// The lower bits of a command's identifier are its slot. The upper bits count commands, so that a
/// completion or an abort that comes late does not pass for that of the slot's next command.
const SLOT_BITS: u32 = 9;
const MAX_ENTRIES: usize = 1 << SLOT_BITS;
/// Commands are looked over this many times within their time-out.
const INSPECTIONS: u32 = 300;
/// A channel that has work at every turn reads the clock only once in so many turns.
const TURNS_PER_CLOCK: u8 = 64;

/// What all channels of a drive share.
pub(super) struct Common {
    pub(super) namespace: Namespace,
    /// The process's buffers, into which the drive transfers directly.
    pub(super) arena: Region,
    pub(super) write_cache: WriteCache,
    pub(super) timeout: Duration,
    pub(super) forces_writes: bool,
}

/// What only the controller can deal with, from the mildest to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    /// A command takes long enough to ask whether the controller is well.
    Slow,
    /// The command with this identifier has used up its time.
    Overdue(u16),
    /// A command has used up its time again, after its abort.
    Stuck,
    /// The drive has completed a command that is not in flight.
    Garbled,
}

#[derive(Clone, Copy)]
struct Job {
    client: usize,
    operation: Operation,
    /// For a zone report, the command that takes the place of the operation's read.
    report: Option<Command>,
}

struct InFlight {
    id: u16,
    client: usize,
    /// As much of the operation as the command has.
    operation: Operation,
    bounce: Option<Bounce>,
    /// The writes that a flush covers.
    covered: u64,
    /// When an inspection first saw the command, or had it aborted.
    since: Option<Instant>,
    is_aborted: bool,
}

/// Two threads' channels never share a cache line.
#[repr(align(128))]
pub(super) struct PairChannel {
    common: Arc<Common>,
    pair: QueuePair,
    in_flight: Slab<InFlight>,
    commands: u16,
    bounces: BouncePool,
    /// The jobs that wait for an entry of the queue, or for a bounce buffer.
    backlog: VecDeque<Job>,
    mailboxes: Mailboxes,
    busy_turns: u8,
    next_inspection: Instant,
    trouble: Option<Trouble>,
    /// Why all operations fail. Once this is set, the queue pair is not touched.
    closure: Option<Arc<str>>,
}

impl PairChannel {
    /// Creates the queue pair with this `number` in the controller.
    pub(super) fn new(admin: &mut Admin, number: u16, common: Arc<Common>) -> io::Result<Self> {
        let entries = admin.registers.max_queue_entries().clamp(2, MAX_ENTRIES);
        let pair = QueuePair::new(&mut admin.registers, number, entries)?;
        let bounces = BouncePool::new(&mut *admin.registers.function)?;
        admin.create(&pair)?;
        Ok(Self {
            common,
            pair,
            in_flight: Slab::new(),
            commands: 0,
            bounces,
            backlog: VecDeque::new(),
            mailboxes: Slab::new(),
            busy_turns: 0,
            next_inspection: Instant::now(),
            trouble: None,
            closure: None,
        })
    }

    pub(super) fn number(&self) -> u16 {
        self.pair.number
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.backlog.is_empty()
    }

    pub(super) fn take_trouble(&mut self) -> Option<Trouble> {
        self.trouble.take()
    }

    /// Adds a command that fills `page`, which fits a bounce buffer.
    ///
    /// # Safety
    /// As for [`Channel::push`], with `page` as the operation's memory.
    pub(super) unsafe fn fill(&mut self, client: usize, command: Command, page: &mut [u8]) {
        assert!(page.len() <= MAX_BOUNCE_BYTES);
        let (start, len) = (page.as_mut_ptr(), page.len());
        let operation = Operation { token: 0, kind: Kind::Read, offset: 0, start, len };
        self.admit(Job { client, operation, report: Some(command) });
    }

    /// Starts a job, or has it wait behind those that wait already.
    #[inline]
    fn admit(&mut self, job: Job) {
        if let Some(cause) = &self.closure {
            let failure = io::Error::new(ErrorKind::NotConnected, &**cause);
            self.mailboxes[job.client].push((job.operation.token, Err(failure)));
        } else if !self.backlog.is_empty() || !self.start(job) {
            self.backlog.push_back(job);
        }
    }

    /// Returns whether the job is taken care of, which it is unless it has to wait.
    #[inline]
    fn start(&mut self, Job { client, mut operation, report }: Job) -> bool {
        let Common { namespace, arena, write_cache, forces_writes, .. } = &*self.common;
        if operation.kind == Kind::Write && *forces_writes {
            operation.kind = Kind::DurableWrite;
        }
        let mut covered = 0;
        if operation.kind == Kind::Flush {
            match write_cache.begin_flush() {
                Ok(writes) if !namespace.is_needless(operation) => covered = writes,
                result => {
                    self.mailboxes[client].push((operation.token, result.map(|_| 0)));
                    return true;
                }
            }
        }
        if self.in_flight.len() + 1 == self.pair.entries {
            return false;
        }
        let command_for =
            |part: Operation| report.map_or_else(|| namespace.command(part), |own| (own, part.len));
        let mut command;
        (command, operation.len) = command_for(operation);
        let direct = arena.pointers(operation.start, operation.len);
        let (mut pointers, mut bounce) = (direct.unwrap_or_default(), None);
        match operation.kind {
            Kind::Flush | Kind::Reset | Kind::Finish => {}
            Kind::Discard => {
                let range = namespace.discard_range(operation.offset, operation.len);
                let Some((taken, to_taken)) = self.bounces.take(range.len()) else { return false };
                // SAFETY: the bounce buffer is this command's, and as long as the range.
                unsafe {
                    self.bounces.start(&taken).copy_from_nonoverlapping(range.as_ptr(), range.len())
                };
                (pointers, bounce) = (to_taken, Some(taken));
            }
            _ if direct.is_some() => {}
            kind @ (Kind::Read | Kind::Write | Kind::DurableWrite) => {
                operation.len = operation.len.min(MAX_BOUNCE_BYTES);
                let Some((taken, to_taken)) = self.bounces.take(operation.len) else {
                    return false;
                };
                if kind != Kind::Read {
                    // SAFETY: whoever pushed the operation vouches for the one, and the other is ours.
                    unsafe {
                        self.bounces
                            .start(&taken)
                            .copy_from_nonoverlapping(operation.start, operation.len)
                    };
                }
                (command, pointers, bounce) = (command_for(operation).0, to_taken, Some(taken));
            }
        }
        self.commands = self.commands.wrapping_add(1);
        // The last slot is never used, so no identifier is the reserved one, with all bits set.
        let id = self.commands << SLOT_BITS | self.in_flight.vacant_key() as u16;
        self.in_flight.insert(InFlight {
            id,
            client,
            operation,
            bounce,
            covered,
            since: None,
            is_aborted: false,
        });
        // SAFETY: the memory is the operation's or the bounce buffer's until the command is finished.
        unsafe { self.pair.push(id, command, pointers) };
        true
    }

    /// Takes the completions that the drive has written. Returns whether there were any.
    #[inline]
    fn reap(&mut self) -> bool {
        let before = self.in_flight.len();
        // A drive that completes nonsense could keep this loop going for good.
        while self.trouble != Some(Trouble::Garbled)
            && let Some(Completed { id, status, .. }) = self.pair.pop()
        {
            let slot = usize::from(id) % MAX_ENTRIES;
            if self.in_flight.get(slot).is_some_and(|command| command.id == id) {
                let command = self.in_flight.remove(slot);
                self.finish(command, nvme::outcome(status));
            } else {
                self.trouble = Some(Trouble::Garbled);
            }
        }
        self.in_flight.len() < before
    }

    /// Hands an operation back. The drive must be done with its memory.
    #[inline]
    fn finish(&mut self, command: InFlight, result: io::Result<()>) {
        let InFlight { client, operation, bounce, covered, .. } = command;
        match (operation.kind, &bounce) {
            _ if result.is_err() => {}
            // SAFETY: the memory is the operation's until its completion is taken.
            (Kind::Read, Some(bounce)) => unsafe {
                operation.start.copy_from_nonoverlapping(self.bounces.start(bounce), operation.len);
            },
            (Kind::Write, _) if self.common.namespace.has_volatile_cache => {
                self.common.write_cache.note_write();
            }
            (Kind::Flush, _) => self.common.write_cache.end_flush(covered),
            _ => {}
        }
        if let Some(bounce) = bounce {
            self.bounces.give_back(bounce);
        }
        self.mailboxes[client].push((operation.token, result.map(|()| operation.len)));
    }

    /// Looks for commands that are late. A command's time runs from the first inspection that sees
    /// it, so that starting a command needs no clock.
    #[cold]
    fn inspect(&mut self, now: Instant) {
        // This process may have been stopped since it last looked, and the drive not.
        self.reap();
        self.next_inspection = now + self.common.timeout / INSPECTIONS;
        for (_, command) in &mut self.in_flight {
            let found = match command.since.map(|since| now - since >= self.common.timeout) {
                None => {
                    command.since = Some(now);
                    continue;
                }
                Some(true) if command.is_aborted => Trouble::Stuck,
                // Each inspection has one command aborted, since a drive takes few aborts at once.
                Some(true) if self.trouble <= Some(Trouble::Slow) => {
                    (command.since, command.is_aborted) = (Some(now), true);
                    Trouble::Overdue(command.id)
                }
                Some(_) => Trouble::Slow,
            };
            self.trouble = self.trouble.max(Some(found));
        }
    }

    fn fail_in_flight(&mut self, failure: impl Fn() -> io::Error) {
        for command in std::mem::take(&mut self.in_flight).drain() {
            self.finish(command, Err(failure()));
        }
        self.trouble = None;
    }

    /// Follows the disabling of the controller. The operations that were in flight fail in a way that
    /// has them tried again. What the drive has completed since it went wrong is not trusted.
    pub(super) fn forget(&mut self, cause: &str) {
        self.pair.clear();
        let cause = format!("the drive was reset, since {cause}");
        self.fail_in_flight(|| {
            io::Error::other(Transient { cause: cause.clone(), needs_time: false })
        });
    }

    /// Creates the queue pair again, after a reset.
    pub(super) fn recreate(&self, admin: &mut Admin) -> io::Result<()> {
        admin.create(&self.pair)
    }

    /// Follows the dropping of the function. Every operation fails, now and from now on.
    pub(super) fn close(&mut self, cause: &Arc<str>) {
        self.closure = Some(cause.clone());
        self.fail_in_flight(|| io::Error::new(ErrorKind::NotConnected, &**cause));
        std::mem::take(&mut self.backlog).into_iter().for_each(|job| self.admit(job));
    }
}

impl Channel for PairChannel {
    #[inline]
    unsafe fn push(&mut self, client: usize, operation: Operation) {
        self.admit(Job { client, operation, report: None });
    }

    #[inline]
    fn turn(&mut self) -> bool {
        if self.closure.is_some() {
            return false;
        }
        let has_progressed = self.reap();
        while let Some(&job) = self.backlog.front()
            && self.start(job)
        {
            self.backlog.pop_front();
        }
        let is_fresh = self.pair.has_unannounced_commands();
        self.pair.ring();
        self.busy_turns = (self.busy_turns + 1) % TURNS_PER_CLOCK;
        if !(has_progressed || is_fresh) || self.busy_turns == 0 {
            let now = Instant::now();
            if now >= self.next_inspection {
                self.inspect(now);
            }
        }
        self.trouble.is_some()
    }

    #[inline]
    fn mailboxes(&mut self) -> &mut Mailboxes {
        &mut self.mailboxes
    }
}
