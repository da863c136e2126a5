//! The requests on their way to a link's task, where those of transactions may be held back.
//!
//! A transaction's calls may wait in the server for another transaction. So they must not fill the
//! connection's window, which that other transaction needs to finish. The excess waits here, in the
//! link's task. If it waited in the callers' futures, one that is not polled would block the others.

use std::collections::{HashMap, VecDeque};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;
use udepot_proto::command::Command;

use super::requests::{InFlight, Pending};

/// How much of a connection's window its transactions may take, beyond one call each.
const MAX_EXTRA_CALLS: usize = 256;

pub(super) struct Inbox {
    requests: UnboundedReceiver<Pending>,
    timeout: Duration,
    /// By the number of the view.
    transactions: HashMap<u64, Calls>,
    extra_calls: usize,
    /// Calls that were held back, and may go now.
    released: VecDeque<Pending>,
    /// Each call in flight sends its view's number here when it ends.
    report_end: UnboundedSender<u64>,
    ended: UnboundedReceiver<u64>,
}

/// The unanswered calls of one transaction. Some are held only while others are in flight.
#[derive(Default)]
struct Calls {
    in_flight: usize,
    held: VecDeque<Pending>,
}

impl Inbox {
    pub(super) fn new(requests: UnboundedReceiver<Pending>, timeout: Duration) -> Self {
        let ((transactions, released), (report_end, ended)) =
            (Default::default(), unbounded_channel());
        Self { requests, timeout, transactions, extra_calls: 0, released, report_end, ended }
    }

    /// The next request to send, or `None` once every handle has been dropped.
    pub(super) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Pending>> {
        while let Poll::Ready(Some(view)) = self.ended.poll_recv(context) {
            self.end_call(view);
        }
        while self.released.is_empty() {
            let Some(pending) = ready!(self.requests.poll_recv(context)) else { break };
            match pending.request.command {
                Command::Begin { view } => _ = self.transactions.insert(view, Calls::default()),
                // Nobody awaits the calls of a transaction that was dropped, and the server ends them.
                Command::Close { stream } => {
                    let calls = self.transactions.remove(&stream).unwrap_or_default();
                    self.extra_calls -= calls.in_flight.saturating_sub(1);
                }
                Command::InView { view, .. }
                | Command::Commit { view }
                | Command::Rollback { view }
                | Command::Restart { view } => {
                    if let Some(calls) = self.transactions.get_mut(&view) {
                        calls.held.push_back(pending);
                        self.release(view);
                        continue;
                    }
                }
                _ => {}
            }
            return Poll::Ready(Some(pending));
        }
        Poll::Ready(self.released.pop_front())
    }

    fn end_call(&mut self, view: u64) {
        let Some(calls) = self.transactions.get_mut(&view) else { return };
        calls.in_flight -= 1;
        self.extra_calls -= usize::from(calls.in_flight > 0);
        self.release(view);
    }

    /// Releases as many of a transaction's calls as have room. Their time-out runs from now.
    fn release(&mut self, view: u64) {
        let calls = self.transactions.get_mut(&view).expect("the transaction is open");
        while (calls.in_flight == 0 || self.extra_calls < MAX_EXTRA_CALLS)
            && let Some(pending) = calls.held.pop_front()
        {
            // A cancelled opening of a stream must not come after that stream's `Close`.
            let opens = matches!(
                pending.request.command.split_view().1,
                Command::OpenScan { .. } | Command::OpenReader { .. }
            );
            if opens && pending.reply.is_closed() {
                continue;
            }
            self.extra_calls += usize::from(calls.in_flight > 0);
            calls.in_flight += 1;
            let _in_flight = Some(InFlight { view, report_end: self.report_end.clone() });
            let deadline = Instant::now() + self.timeout;
            self.released.push_back(Pending { deadline, _in_flight, ..pending });
        }
    }
}
