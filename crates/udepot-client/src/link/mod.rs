//! The way to one server or replicated group: a queue of requests, and the task that has the connection.

mod connector;
mod dial;
mod identity;
mod inbox;
mod requests;
mod steering;
mod task;
mod wire;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, oneshot};
use tokio::time::Instant;
use udepot_proto::command::{Command, MoveStep, Reply, Request, ShardCommand};

pub(crate) use self::connector::{Connector, LinkOptions, ThreadEnd};
use self::dial::Dialer;
pub(crate) use self::identity::{Expected, Identity};
use self::requests::Pending;
use crate::{Error, Result};

/// The most that unanswered requests may take, with what is kept of each.
const MAX_WAITING_BYTES: usize = 256 << 20;
/// How many of a connection's streams the gets and puts of large values may take.
const MAX_OWN_STREAMS: usize = 8;
/// How many large values one link may be adopting. Each takes a stream of two connections.
const MAX_ADOPTIONS: usize = 4;
/// How many of a connection's views the calls of `get_many` may take.
const MAX_OWN_VIEWS: usize = 256;

/// A number for a stream or a view. None is used twice, so one of a lost connection is unknown on the next.
pub(crate) fn new_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

pub(crate) struct Link {
    requests: mpsc::UnboundedSender<Pending>,
    room: Arc<Semaphore>,
    own_streams: Semaphore,
    own_views: Semaphore,
    adoptions: Semaphore,
    identity: Option<Arc<Identity>>,
    timeout: Duration,
    waits: bool,
    is_group: bool,
}

/// The reply to a request that has been queued.
pub(crate) struct Promise(oneshot::Receiver<Result<Reply>>);

impl Future for Promise {
    type Output = Result<Reply>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Reply>> {
        self.0.poll_unpin(context).map(|reply| reply.unwrap_or(Err(Error::Closed)))
    }
}

fn weight(command: &Command) -> usize {
    size_of::<Pending>()
        + match command.split_view().1 {
            Command::Put { key, value: data, .. } | Command::PutRange { key, data, .. } => {
                key.len() + data.len()
            }
            Command::Range { range, .. } => {
                range.start.len() + range.end.as_ref().map_or(0, Vec::len)
            }
            Command::Get { key }
            | Command::Increment { key, .. }
            | Command::Delete { key, .. }
            | Command::Touch { key, .. } => key.len(),
            Command::Append { data, .. } | Command::Attach { module: data, .. } => data.len(),
            Command::Invoke { key, value, request } => {
                key.len() + value.as_ref().map_or(0, Bytes::len) + request.len()
            }
            Command::Apply(batch) => batch.bytes(),
            Command::Shard(command) => match &**command {
                ShardCommand::Move { key, step: MoveStep::Adopt(Some((_, value))), .. } => {
                    key.len() + value.len()
                }
                ShardCommand::Move { key, .. } => key.len(),
                _ => 0,
            },
            _ => 0,
        }
}

impl Link {
    /// The task ends once the link is dropped and all is answered.
    fn new(
        dialer: Dialer,
        timeout: Duration,
        waits: bool,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (requests, queue) = mpsc::unbounded_channel();
        let (room, own_streams) =
            (Arc::new(Semaphore::new(MAX_WAITING_BYTES)), Semaphore::new(MAX_OWN_STREAMS));
        (
            Self {
                requests,
                room,
                own_streams,
                own_views: Semaphore::new(MAX_OWN_VIEWS),
                adoptions: Semaphore::new(MAX_ADOPTIONS),
                identity: dialer.identity.clone(),
                is_group: dialer.members.len() > 1,
                timeout,
                waits,
            },
            task::run(dialer, timeout, queue),
        )
    }

    /// Queues the request at once, so requests are sent in the order of these calls. The one exception
    /// is a call that the inbox holds back, which requests from outside its transaction can pass.
    pub(crate) fn call(&self, request: Request) -> Promise {
        self.queue(request, self.waits)
    }

    /// Makes a call that does not wait for a server that is down.
    pub(crate) fn probe(&self, command: Command) -> Promise {
        self.queue(Request { pool: Bytes::new(), command }, false)
    }

    /// Fails if the link is known to lead to a wrong store.
    pub(crate) fn check_store(&self) -> Result<()> {
        self.identity().map_or(Ok(()), Identity::verdict)
    }

    /// Whether the link may lead to any of several members.
    pub(crate) fn is_group(&self) -> bool {
        self.is_group
    }

    pub(crate) fn identity(&self) -> Option<&Identity> {
        self.identity.as_deref()
    }

    fn queue(&self, request: Request, waits: bool) -> Promise {
        let (reply, promise) = oneshot::channel();
        // A stream must be closed, however busy the link is.
        let bytes = if matches!(request.command, Command::Close { .. }) {
            0
        } else {
            weight(&request.command)
        };
        match Arc::clone(&self.room).try_acquire_many_owned(bytes as u32) {
            Ok(_room) => {
                let deadline = Instant::now() + self.timeout;
                _ = self.requests.send(Pending {
                    request,
                    reply,
                    deadline,
                    waits,
                    writes_before: 0,
                    _room,
                    _in_flight: None,
                });
            }
            Err(_) => {
                let message = format!(
                    "{MAX_WAITING_BYTES} bytes of requests are waiting already: keep fewer in flight"
                );
                _ = reply.send(Err(Error::Overloaded { message }));
            }
        }
        Promise(promise)
    }

    pub(crate) async fn turn_for_view(&self) -> SemaphorePermit<'_> {
        self.own_views.acquire().await.expect("it is never closed")
    }

    pub(crate) async fn turn_for_adoption(&self) -> SemaphorePermit<'_> {
        self.adoptions.acquire().await.expect("it is never closed")
    }

    pub(crate) async fn turn_for_stream(&self) -> SemaphorePermit<'_> {
        self.own_streams.acquire().await.expect("it is never closed")
    }
}

/// The number of a stream or a view, which is closed when this is dropped.
pub(crate) struct OpenStream {
    pub(crate) link: Arc<Link>,
    pub(crate) id: u64,
}

impl OpenStream {
    pub(crate) fn new(link: Arc<Link>) -> Self {
        Self { id: new_number(), link }
    }

    pub(crate) fn call(&self, command: Command) -> Promise {
        self.link.call(Request { pool: Bytes::new(), command })
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        drop(self.call(Command::Close { stream: self.id }));
    }
}
