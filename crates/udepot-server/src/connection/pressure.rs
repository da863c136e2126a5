//! What becomes of a connection whose client is slow or idle while memory is short.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;

use super::stall::Stall;
use super::{Connection, Conversation, Flow};
use crate::auth::GREETING_PATIENCE;
use crate::command::{Command, Outcome, weight};
use crate::counters::Counter;
use crate::memory::{Lease, OWN_BYTES};

/// A client that reads nothing for this long gives up its later values, if others wait for memory.
const READ_PATIENCE: Duration = Duration::from_millis(25);
/// After this, divided by how many wait, it gives up those whose replies have begun.
const REPLY_PATIENCE: Duration = Duration::from_secs(1);
/// One that only trickles for this long is cut off, if others wait for what it cannot give up.
const TRICKLE_PATIENCE: Duration = Duration::from_secs(2);
/// That is divided by how many wait, up to this.
const MOST_IMPATIENCE: usize = 4;
/// How often idleness is looked for, at the least.
const IDLE_CHECK: Duration = Duration::from_secs(1);

impl<V: Conversation> Connection<'_, V> {
    /// With values that it cannot give up, it takes one more on credit: to wait could be deadlock.
    pub(super) fn poll_room_for_value(
        &mut self,
        bytes: usize,
        context: &mut Context<'_>,
    ) -> Poll<()> {
        let granted = self.values.poll_cover(self.conversation.value_bytes(), bytes, context);
        if granted.is_pending() {
            self.output.shed();
            if self.conversation.shed() > OWN_BYTES {
                return Poll::Ready(());
            }
        }
        granted
    }

    /// Reads a value again, once the client has come to it. If it has changed, the reply that has
    /// begun cannot be finished.
    #[cold]
    pub(super) fn reread(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some((key, bytes)) = self.output.missing() else { return Poll::Pending };
        if self.rereading.is_none() {
            ready!(self.poll_room_for_value(weight(bytes), context));
            let read = self.host.executor.execute(Command::Get { key }, usize::MAX);
            self.rereading = Some((read.boxed_local(), weight(bytes)));
        }
        let outcome = ready!(self.rereading.as_mut().expect("it has begun").0.poll_unpin(context));
        self.rereading = None;
        let value = if let Outcome::Found { value, .. } = outcome {
            value.into()
        } else {
            Default::default()
        };
        if !self.output.restore(value) {
            self.cut_off(Counter::SlowKicks);
        }
        Poll::Ready(())
    }

    /// Ready when it has looked at a client that keeps memory from others, or may be idle.
    pub(super) fn poll_stall(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let holds_values = self.flow == Flow::Blocked && self.values.is_held();
        let is_leasing = holds_values || self.requests.is_held();
        if !std::mem::replace(&mut self.was_leasing, is_leasing) && is_leasing {
            self.watch.excuse();
        }
        let greeting = self.conversation.is_stranger().then_some(GREETING_PATIENCE);
        let idle = self.host.idle.into_iter().chain(greeting).min();
        let period = match idle {
            _ if is_leasing => READ_PATIENCE,
            Some(idle) => IDLE_CHECK.min(idle / 4),
            None => return Poll::Pending,
        };
        let is_queued = self.values.is_waiting() || self.requests.is_waiting();
        if self.flow != Flow::Blocked
            && (is_queued || !self.conversation.is_empty() || self.rereading.is_some())
        {
            self.watch.excuse();
        }
        let Stall { silent, slow } = ready!(self.watch.poll(period, context));
        let is_overdue = |lease: &Lease<'_>| {
            slow * lease.waiters().min(MOST_IMPATIENCE) as u32 >= TRICKLE_PATIENCE
        };
        if idle.is_some_and(|idle| silent >= idle) {
            self.cut_off(Counter::IdleKicks);
        } else if self.requests.is_held() && is_overdue(&self.requests) {
            self.cut_off(Counter::SlowKicks);
        } else if slow >= READ_PATIENCE && holds_values && self.values.is_contended() {
            self.shed(slow, is_overdue(&self.values));
        }
        Poll::Ready(())
    }

    /// Gives up what it can at no risk to the client, or else everything.
    fn shed(&mut self, slow: Duration, is_overdue: bool) {
        self.has_shed = true;
        if is_overdue || !self.has_written && slow * self.values.waiters() as u32 >= REPLY_PATIENCE
        {
            self.output.shed();
        }
        if self.conversation.shed() + self.output.value_bytes() > OWN_BYTES && is_overdue {
            self.cut_off(Counter::SlowKicks);
        }
    }

    /// Ends the connection, once the requests that are whole have been carried out.
    fn cut_off(&mut self, reason: Counter) {
        if self.flow != Flow::Failed {
            self.host.tally.add(reason, 1);
        }
        (self.input_ended, self.flow, self.rereading) = (true, Flow::Failed, None);
        self.output.discard();
        _ = rustix::net::shutdown(self.socket.descriptor(), rustix::net::Shutdown::Both);
    }
}
