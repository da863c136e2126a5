//! One of the target's queues.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use blkio::{Blkioq, ReqFlags};
use slab::Slab;

use super::memory::is_exported;
use super::session::{Offer, Pulse};
use crate::Buffer;
use crate::queue::shared::{Channel, Mailboxes};
use crate::queue::{Kind, Operation, kernel_result};

const BOUNCES: usize = 8;
const BOUNCE_BYTES: usize = 64 << 10;
/// After this long without a completion, the socket is tried.
const SILENCE: Duration = Duration::from_millis(200);
const REAPED_AT_ONCE: usize = 64;

struct Sent {
    client: usize,
    /// As much of it as was sent.
    operation: Operation,
    bounce: Option<Buffer>,
}

pub(super) struct TargetQueue {
    /// `None` once the target is gone, or the device is released.
    queue: Option<Blkioq>,
    offer: Offer,
    pulse: Pulse,
    sent: Slab<Sent>,
    /// Stand-ins for buffers that the target cannot reach, and the operations that wait for one.
    bounces: Vec<Buffer>,
    backlog: VecDeque<(usize, Operation)>,
    silent_since: Option<Instant>,
    mailboxes: Mailboxes,
}

fn gone() -> io::Error {
    io::Error::new(ErrorKind::ConnectionReset, "the vhost-user-blk target is gone")
}

impl TargetQueue {
    pub(super) fn new(queue: Blkioq, offer: Offer, pulse: Pulse) -> io::Result<Self> {
        let bounces: Vec<_> = (0..BOUNCES).map(|_| Buffer::new(BOUNCE_BYTES)).collect();
        if !bounces.iter().all(|bounce| is_exported(bounce.as_ptr())) {
            let cause = "the memory that is shared with targets is used up";
            return Err(io::Error::new(ErrorKind::OutOfMemory, cause));
        }
        let (sent, backlog, mailboxes) = Default::default();
        let queue = Some(queue);
        Ok(Self { queue, offer, pulse, sent, bounces, backlog, silent_since: None, mailboxes })
    }

    fn complete(&mut self, id: usize, result: io::Result<usize>) {
        let Sent { client, operation, bounce } = self.sent.remove(id);
        if let Some(bounce) = bounce {
            if operation.kind == Kind::Read && result.is_ok() {
                // SAFETY: the memory is the operation's until its completion is taken.
                unsafe { operation.start.copy_from_nonoverlapping(bounce.start(), operation.len) };
            }
            self.bounces.push(bounce);
            if let Some((client, next)) = self.backlog.pop_front() {
                // SAFETY: it was vouched for when it was first pushed.
                unsafe { self.push(client, next) };
            }
        }
        self.mailboxes[client].push((operation.token, result.map(|_| operation.len)));
    }

    /// Waits for what is in flight, and then fails all that follows.
    pub(super) fn drain_and_close(&mut self) {
        while !self.sent.is_empty() {
            self.turn();
            std::thread::yield_now();
        }
        self.close();
    }

    fn close(&mut self) {
        self.queue = None;
        let sent = self.sent.drain().map(|sent| (sent.client, sent.operation));
        for (client, operation) in sent.chain(self.backlog.drain(..)) {
            self.mailboxes[client].push((operation.token, Err(gone())));
        }
    }
}

impl Channel for TargetQueue {
    unsafe fn push(&mut self, client: usize, mut operation: Operation) {
        let Operation { token, kind, offset, .. } = operation;
        let Some(queue) = &mut self.queue else {
            return self.mailboxes[client].push((token, Err(gone())));
        };
        let (mut start, mut bounce) = (operation.start, None);
        operation.len = operation.len.min(match kind {
            Kind::Discard => self.offer.max_discard_bytes,
            _ => self.offer.max_transfer_bytes,
        });
        if !start.is_null() && !is_exported(start) {
            let Some(spare) = self.bounces.pop() else {
                return self.backlog.push_back((client, operation));
            };
            operation.len = operation.len.min(BOUNCE_BYTES);
            if kind != Kind::Read {
                // SAFETY: the caller vouches for the one, and the other is ours and long enough.
                unsafe { start.copy_to_nonoverlapping(spare.start(), operation.len) };
            }
            (start, bounce) = (spare.start(), Some(spare));
        }
        let (len, none) = (operation.len, ReqFlags::empty());
        let id = self.sent.insert(Sent { client, operation, bounce });
        match kind {
            Kind::Read => queue.read(offset, start, len, id, none),
            Kind::Write => queue.write(offset, start, len, id, none),
            Kind::DurableWrite => queue.write(offset, start, len, id, ReqFlags::FUA),
            Kind::Flush => queue.flush(id, none),
            Kind::Discard => queue.discard(offset, len as u64, id, none),
            Kind::Reset => queue.reset_zone(offset, id, none),
            Kind::Finish => queue.finish_zone(offset, id, none),
        }
    }

    fn turn(&mut self) -> bool {
        let mut reaped = [const { MaybeUninit::uninit() }; REAPED_AT_ONCE];
        // What the target completed before it went still counts.
        let is_gone = self.pulse.is_gone();
        while let Some(queue) = &mut self.queue {
            // Only the notification can fail, and the next turn repeats it.
            let count = queue.do_io(&mut reaped, 0, None, None).unwrap_or(0);
            if count == 0 {
                break;
            }
            self.silent_since = None;
            for completion in &reaped[..count] {
                // SAFETY: `do_io` has filled in this many.
                let blkio::Completion { user_data, ret, .. } =
                    unsafe { completion.assume_init_ref() };
                self.complete(*user_data, kernel_result((*ret).into()));
            }
        }
        if is_gone {
            self.close();
        } else if !self.sent.is_empty()
            && self.silent_since.get_or_insert_with(Instant::now).elapsed() > SILENCE
        {
            self.silent_since = None;
            self.pulse.doubt();
        }
        false
    }

    fn mailboxes(&mut self) -> &mut Mailboxes {
        &mut self.mailboxes
    }
}
