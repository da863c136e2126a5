//! Queues of which a device has a fixed number, as a drive has of its queue pairs.
//!
//! Each such queue is a *channel*, and each thread is a *client* of one channel. Threads share a
//! channel only when there are more of them than channels, so its lock is usually uncontended.

use std::io;
use std::sync::Arc;
use std::task::Waker;

use slab::Slab;
use udepot_types::sync::Mutex;

use super::{Completion, Operation, Queue, read_in_parts};

/// The completions that each client of a channel has not taken yet.
pub(crate) type Mailboxes = Slab<Vec<Completion>>;

pub(crate) trait Channel {
    /// Adds an operation, whose completion goes to the mailbox of `client`.
    ///
    /// # Safety
    /// As for [`Queue::push`].
    unsafe fn push(&mut self, client: usize, operation: Operation);

    /// Tells the device of what was pushed, and puts what it has done into the mailboxes. Returns
    /// whether the channel's [`ChannelSet`] must attend to it.
    fn turn(&mut self) -> bool;

    fn mailboxes(&mut self) -> &mut Mailboxes;
}

/// The device that has the channels.
pub(crate) trait ChannelSet {
    type Channel: Channel;

    /// There is at least one.
    fn channels(&self) -> &[Mutex<Self::Channel>];

    /// Deals with trouble that a channel cannot mend alone. The caller holds no channel's lock.
    fn attend(&self, _channel: usize) {}
}

/// One thread's use of a channel.
pub(crate) struct Client<S: ChannelSet> {
    set: Arc<S>,
    channel: usize,
    mailbox: usize,
    pushed: Vec<Operation>,
    in_flight: usize,
}

impl<S: ChannelSet> Client<S> {
    /// Joins the channel with the fewest clients.
    pub(crate) fn join(set: &Arc<S>) -> Self {
        let channels = set.channels();
        let (channel, mailbox) = loop {
            let counts = channels.iter().map(|channel| channel.lock().mailboxes().len());
            let (clients, index) = counts.zip(0..).min().expect("a device has a channel");
            let mut channel = channels[index].lock();
            // Another thread may have chosen the same channel meanwhile.
            if channel.mailboxes().len() <= clients {
                break (index, channel.mailboxes().insert(Vec::new()));
            }
        };
        Self { set: set.clone(), channel, mailbox, pushed: Vec::new(), in_flight: 0 }
    }

    /// Has `push` add one operation to the channel, for this client, and polls until that completes.
    pub(crate) fn run(&mut self, push: impl FnOnce(&mut S::Channel, usize)) -> io::Result<usize> {
        push(&mut self.set.channels()[self.channel].lock(), self.mailbox);
        self.in_flight += 1;
        let mut completions = Vec::new();
        loop {
            self.turn(Waker::noop(), &mut completions);
            match completions.pop() {
                Some((_, result)) => return result,
                None => std::thread::yield_now(),
            }
        }
    }

    pub(crate) fn read_blocking(mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        read_in_parts(offset, into, |read| {
            // SAFETY: `read_in_parts` lends the memory until `run` has taken the completion.
            self.run(|channel, me| unsafe { channel.push(me, read) })
        })
    }

    #[inline]
    fn exchange(&mut self, completions: Option<&mut Vec<Completion>>) {
        let mut channel = self.set.channels()[self.channel].lock();
        for operation in self.pushed.drain(..) {
            // SAFETY: the operation was vouched for when it was pushed here.
            unsafe { channel.push(self.mailbox, operation) };
        }
        let is_troubled = channel.turn();
        if let Some(completions) = completions {
            let mailbox = &mut channel.mailboxes()[self.mailbox];
            self.in_flight -= mailbox.len();
            completions.append(mailbox);
        }
        drop(channel);
        if is_troubled {
            self.set.attend(self.channel);
        }
    }
}

impl<S: ChannelSet> Queue for Client<S> {
    unsafe fn push(&mut self, operation: Operation) {
        self.in_flight += 1;
        self.pushed.push(operation);
    }

    fn submit(&mut self) {
        self.exchange(None);
    }

    fn turn(&mut self, _: &Waker, completions: &mut Vec<Completion>) {
        self.exchange(Some(completions));
    }

    fn needs_polling(&self) -> bool {
        self.in_flight > 0
    }
}

impl<S: ChannelSet> Drop for Client<S> {
    fn drop(&mut self) {
        self.set.channels()[self.channel].lock().mailboxes().remove(self.mailbox);
    }
}
