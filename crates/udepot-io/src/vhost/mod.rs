//! The back end for a vhost-user-blk target, such as SPDK's: polled queues in shared memory, with
//! no kernel on the way to the drive. The target reads and writes our buffers in place.

mod channel;
mod claim;
mod memory;
mod session;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::task::Waker;

use udepot_types::sync::Mutex;

use crate::device::{Abilities, Access, Medium, unsuitable};
use crate::os::MAX_ALIGNMENT;
use crate::queue::{Completion, Kind, Operation, Queue};
use crate::{Backend, Doorbell};
use channel::Channel;
use claim::Claim;
use session::{Offer, Session};

pub(crate) struct VhostMedium(Arc<Target>);

struct Target {
    offer: Offer,
    /// They are dropped before the session, as they must be.
    channels: Vec<Mutex<Channel>>,
    session: Mutex<Option<(Session, Claim)>>,
}

impl VhostMedium {
    pub(crate) fn connect(path: &Path, access: Access) -> io::Result<Self> {
        let text = path.to_str().ok_or_else(|| unsuitable("a target's path must be UTF-8"))?;
        let claim = Claim::new(path)?;
        let (session, offer, queues) = Session::start(text.to_owned(), access.writes())?;
        let channel = |queue| Channel::new(queue, offer, session.pulse.clone()).map(Mutex::new);
        let channels = queues.into_iter().map(channel).collect::<io::Result<_>>()?;
        let target = Target { offer, channels, session: Mutex::new(Some((session, claim))) };
        let sector_bytes = offer.sector_bytes;
        if !sector_bytes.is_power_of_two() || !(512..=MAX_ALIGNMENT).contains(&sector_bytes) {
            return Err(unsuitable(format!(
                "its sectors have {sector_bytes} bytes, not 512 to 4096"
            )));
        }
        Ok(Self(Arc::new(target)))
    }

    /// Joins the channel with the fewest clients.
    fn client(&self) -> Client {
        let channels = &self.0.channels;
        let channel = (0..channels.len()).min_by_key(|&i| channels[i].lock().mailboxes.len());
        let channel = channel.expect("a target has a queue");
        let mailbox = channels[channel].lock().mailboxes.insert(Vec::new());
        Client { target: self.0.clone(), channel, mailbox, pushed: Vec::new(), in_flight: 0 }
    }
}

impl Medium for VhostMedium {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.offer.size_bytes)
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            block_bytes: self.0.offer.block_bytes.max(self.0.offer.sector_bytes),
            // virtio-blk has only the flush.
            has_durable_writes: false,
            discards: self.0.offer.max_discard_bytes > 0,
            is_polled: true,
            ..Abilities::raw(self.0.offer.sector_bytes)
        }
    }

    fn backend(&self) -> Backend {
        Backend::Spdk
    }

    fn read_blocking(&self, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        let (mut client, mut completions) = (self.client(), Vec::new());
        while !into.is_empty() {
            let (start, len) = (into.as_mut_ptr(), into.len());
            // SAFETY: the memory is borrowed, and left alone, until the completion is taken.
            unsafe { client.push(Operation { token: 0, kind: Kind::Read, offset, start, len }) };
            let moved = loop {
                client.turn(Waker::noop(), &mut completions);
                match completions.pop() {
                    Some((_, result)) => break result?,
                    None => std::thread::yield_now(),
                }
            };
            (offset, into) = (offset + moved as u64, &mut into[moved..]);
        }
        Ok(())
    }

    fn release(&self) {
        self.0.channels.iter().for_each(|channel| channel.lock().drain_and_close());
        self.0.session.lock().take();
    }

    fn queue(&self, _: &Doorbell) -> io::Result<Box<dyn Queue>> {
        Ok(Box::new(self.client()))
    }
}

/// One thread's use of a channel.
struct Client {
    target: Arc<Target>,
    channel: usize,
    mailbox: usize,
    pushed: Vec<Operation>,
    in_flight: usize,
}

impl Queue for Client {
    unsafe fn push(&mut self, operation: Operation) {
        self.in_flight += 1;
        self.pushed.push(operation);
    }

    fn turn(&mut self, _: &Waker, completions: &mut Vec<Completion>) {
        let mut channel = self.target.channels[self.channel].lock();
        for operation in self.pushed.drain(..) {
            // SAFETY: it was vouched for when it was pushed here.
            unsafe { channel.push(self.mailbox, operation) };
        }
        channel.turn();
        self.in_flight -= channel.mailboxes[self.mailbox].len();
        completions.append(&mut channel.mailboxes[self.mailbox]);
    }

    fn needs_polling(&self) -> bool {
        self.in_flight > 0
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.target.channels[self.channel].lock().mailboxes.remove(self.mailbox);
    }
}
