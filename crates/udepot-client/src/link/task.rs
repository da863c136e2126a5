//! The task of one link: it connects when there is something to send, and keeps the time.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::dial::{Connection, Dialer};
use super::inbox::Inbox;
use super::requests::{Pending, Requests};
use super::steering::Steering;
use super::wire::Wire;
use crate::Error;

/// The pause after a failure doubles, from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(500)];
/// The pause before requests that were refused as unavailable are sent again.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

struct Task {
    inbox: Inbox,
    /// Whether every handle has been dropped.
    is_orphan: bool,
    requests: Requests,
    /// While it is set, it is due no later than any deadline.
    timer: Pin<Box<Sleep>>,
    is_timer_set: bool,
    timeout: Duration,
    /// Why there is no connection.
    trouble: Option<Error>,
    pause: Duration,
    /// Set while there are refused requests.
    retry_timer: Option<Pin<Box<Sleep>>>,
}

pub(super) async fn run(dialer: Dialer, timeout: Duration, queue: UnboundedReceiver<Pending>) {
    let (requests, timer) =
        (Requests::new(dialer.label.clone(), dialer.identity.clone()), Box::pin(sleep(timeout)));
    let mut task = Task {
        inbox: Inbox::new(queue, timeout),
        is_orphan: false,
        requests,
        timer,
        is_timer_set: false,
        timeout,
        trouble: None,
        pause: Duration::ZERO,
        retry_timer: None,
    };
    loop {
        while task.requests.is_empty() {
            let Some(pending) = poll_fn(|context| task.inbox.poll_next(context)).await else {
                return;
            };
            task.requests.push_unless_close(pending);
        }
        let trouble = match task.meanwhile(dialer.dial(timeout, None), None).await {
            Ok(connection) => {
                task.trouble = None;
                let Err(cause) = task.serve(&dialer, connection).await else { return };
                let cause = Arc::new(cause);
                task.requests.disconnect(&cause);
                task.trouble = Some(dialer.unreachable(cause));
                None
            }
            Err(error) => {
                task.requests.refuse(&error);
                task.trouble = Some(error.clone());
                Some(error)
            }
        };
        // A connection that has served is made again at once.
        let pause = task.pause.mul_f32(0.5 + fastrand::f32() / 2.0);
        task.pause = (2 * task.pause).clamp(PAUSES[0], PAUSES[1]);
        task.meanwhile(sleep_until(Instant::now() + pause), trouble.as_ref()).await;
    }
}

impl Task {
    /// Ends once nobody is left to ask, or a connection has failed.
    async fn serve(&mut self, dialer: &Dialer, mut connection: Connection) -> io::Result<()> {
        loop {
            let Connection { mut wire, welcome, member, placed } = connection;
            self.requests.connect(welcome);
            dialer
                .identity
                .iter()
                .zip(placed)
                .for_each(|(identity, placed)| identity.observe(&placed));
            let (mut heard, mut steering) =
                (Instant::now(), Steering::new(dialer, self.timeout, member));
            let exchange = poll_fn(|context| {
                self.poll_exchange(&mut wire, &mut heard, steering.as_mut(), context)
            });
            let Some(better) = exchange.await? else { return Ok(()) };
            let cause = "the server was silent, and another member of its group answers";
            self.requests.disconnect(&Arc::new(io::Error::new(io::ErrorKind::TimedOut, cause)));
            connection = better;
        }
    }

    /// Queues the refused requests again after a pause, once every earlier write has its reply.
    fn poll_retry(&mut self, context: &mut Context<'_>) {
        if !self.requests.has_refused() {
            self.retry_timer = None;
            return;
        }
        let timer = self.retry_timer.get_or_insert_with(|| Box::pin(sleep(RETRY_PAUSE)));
        if timer.as_mut().poll(context).is_ready() && !self.requests.has_writes_in_flight() {
            self.retry_timer = None;
            // A write that timed out in flight would be uncertain, though it was refused each time.
            self.requests.give_up_refused(Instant::now() + self.timeout / 4);
            self.requests.queue_refused();
        }
    }

    /// Takes requests and keeps their time, with no connection. Those that do not wait for one get
    /// the `refusal`.
    async fn meanwhile<T>(&mut self, work: impl Future<Output = T>, refusal: Option<&Error>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            while let Poll::Ready(Some(pending)) = self.inbox.poll_next(context) {
                match refusal.filter(|_| !pending.waits) {
                    Some(error) => _ = pending.reply.send(Err(error.clone())),
                    None => self.requests.push_unless_close(pending),
                }
            }
            let done = work.as_mut().poll(context);
            if done.is_pending() {
                self.poll_deadlines(context);
            }
            done
        })
        .await
    }

    /// Returns whether the timer went off.
    fn poll_deadlines(&mut self, context: &mut Context<'_>) -> bool {
        let mut went_off = false;
        while let Some(deadline) = self.requests.next_deadline() {
            if !std::mem::replace(&mut self.is_timer_set, true) {
                self.timer.as_mut().reset(deadline);
            }
            if self.timer.as_mut().poll(context).is_pending() {
                break;
            }
            self.requests.expire(Instant::now(), self.trouble.as_ref());
            (self.is_timer_set, went_off) = (false, true);
        }
        went_off
    }

    /// Ready once nobody is left to ask, the connection has failed, or there is a better one. `heard` is
    /// when the server last answered, or last owed nothing.
    fn poll_exchange(
        &mut self,
        wire: &mut Wire,
        heard: &mut Instant,
        steering: Option<&mut Steering<'_>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<Option<Connection>>> {
        // First, so that nothing is sent on a connection that is known to be closed.
        let mut has_answered = false;
        while let Poll::Ready((id, answer)) = wire.poll_receive(context)? {
            self.requests.answer(id, answer);
            (has_answered, self.pause) = (true, Duration::ZERO);
        }
        if has_answered || !self.requests.awaits_replies() {
            *heard = Instant::now();
        }
        while !self.is_orphan
            && let Poll::Ready(next) = self.inbox.poll_next(context)
        {
            self.is_orphan = next.is_none();
            next.into_iter().for_each(|pending| self.requests.push(pending));
        }
        if self.poll_deadlines(context) && heard.elapsed() >= self.timeout {
            return Poll::Ready(Err(io::Error::new(
                io::ErrorKind::TimedOut,
                "the server has stopped answering",
            )));
        }
        self.poll_retry(context);
        if let Some(steering) = steering
            && let Poll::Ready(better) = steering.poll(&mut self.requests, *heard, context)
        {
            return Poll::Ready(Ok(Some(better)));
        }
        self.requests.check_store();
        loop {
            while wire.has_room() && self.requests.send(|id, request| wire.push(id, request)) {}
            let was_full = !wire.has_room();
            if wire.poll_send(context)?.is_pending() || !was_full {
                break;
            }
        }
        if self.is_orphan && self.requests.is_empty() {
            Poll::Ready(Ok(None))
        } else {
            Poll::Pending
        }
    }
}
