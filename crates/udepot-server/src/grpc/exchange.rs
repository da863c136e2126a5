//! One call: its rights, its deadline and its memory, from its request to the end of its reply.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use http::{HeaderMap, Request};
use http_body::{Body, Frame};
use hyper::body::Incoming;
use prost::Message;
use send_wrapper::SendWrapper;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tonic::server::Grpc;
use tonic::{Status, Streaming};
use udepot_core::MAX_POOL_NAME_BYTES;
use udepot_proto::command::{self, Code, Command, Fault, Reply};
use udepot_proto::native::MAX_BODY_BYTES;

use super::codec::Codec;
use super::link::{Counted, Link};
use super::memory::{CallMemory, OWN_BYTES};
use super::request_body::RequestBody;
use super::status;
use crate::counters::Counter;
use crate::executor::{Answer, Budget, Client, Data, Needs};
use crate::memory::{Lease, Priority, Reservation};

/// A long reply goes to HTTP/2 in pieces of this length, so that the client's progress shows.
const PIECE_BYTES: usize = 32 << 10;
/// A call has at most one stream and one view of the executor's, which have these numbers.
pub(super) const STREAM: u64 = 0;
pub(super) const VIEW: u64 = 1;

pub(super) type Response = http::Response<ResponseBody>;
pub(super) type TonicResponse = http::Response<tonic::body::Body>;
pub(super) type Replies<O> = LocalBoxStream<'static, Result<O, Status>>;

pub(super) struct Exchange {
    pub(super) link: Rc<Link>,
    pub(super) client: Rc<Client>,
    deadline: Option<Instant>,
    memory: Rc<CallMemory>,
    /// The memory of the replies that tonic has not yet encoded.
    replies: RefCell<Vec<Reservation>>,
    /// Whether the call has opened its view, in which its reads and writes then happen.
    is_in_view: Cell<bool>,
    _call: Counted,
}

/// gRPC gives up to eight digits, and a unit.
fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

impl Exchange {
    pub(super) fn new(link: Rc<Link>, client: Rc<Client>, headers: &HeaderMap) -> Rc<Self> {
        let deadline = timeout(headers).and_then(|timeout| Instant::now().checked_add(timeout));
        let (memory, _call) = (CallMemory::new(&link), link.begin_call());
        let (replies, is_in_view) = Default::default();
        Rc::new(Self { link, client, deadline, memory, replies, is_in_view, _call })
    }

    /// Opens the call's view with `opening`. The view closes when the call ends.
    pub(super) async fn open_view(&self, opening: Command) -> Result<(), Fault> {
        self.execute(command::Request { pool: Bytes::new(), command: opening }).await?;
        self.is_in_view.set(true);
        Ok(())
    }

    /// Opens a snapshot, unless the call has a view already.
    pub(super) async fn hold_moment(&self) -> Result<(), Fault> {
        if self.is_in_view.get() {
            return Ok(());
        }
        self.open_view(Command::OpenSnapshot { view: VIEW }).await
    }

    /// The request for `command`, in the call's view if it has one.
    pub(super) fn request(
        &self,
        pool: impl Into<Bytes>,
        mut command: Command,
    ) -> Result<command::Request, Status> {
        let pool = pool.into();
        if pool.len() > MAX_POOL_NAME_BYTES {
            let message = format!("a pool's name has at most {MAX_POOL_NAME_BYTES} bytes");
            return Err(status::of(Fault::new(Code::Invalid, message)));
        }
        if self.is_in_view.get() && command.fits_view() {
            command = Command::InView { view: VIEW, command: Box::new(command) };
        }
        Ok(command::Request { pool, command })
    }

    /// Carries out a request that needs none of the shared memory.
    pub(super) async fn execute_small(&self, request: &command::Request) -> Result<Answer, Needs> {
        let reservation = Reservation::new(&Lease::new(&self.link.memory.values, OWN_BYTES));
        let budget = Budget { reservation, priority: Priority::Own };
        self.link.executor.execute(&self.client, request, &budget).await
    }

    /// Carries out a request, once there is memory for it. That is kept until the reply has left.
    pub(super) async fn execute(&self, request: command::Request) -> Answer {
        let working = self.memory.work();
        let mut budget = Budget { reservation: self.memory.for_value(), priority: Priority::Own };
        let (answer, reservation) =
            match self.link.executor.execute(&self.client, &request, &budget).await {
                Ok(answer) => (answer, budget.reservation),
                Err(Needs(mut bytes)) => {
                    let (link, client, memory) =
                        (self.link.clone(), self.client.clone(), self.memory.clone());
                    budget.priority = Priority::Next;
                    // HTTP/2 stops polling a reply that its client does not take. Others wait behind a
                    // request in the queue for memory, so that request runs in a task of its own.
                    let mut task = JoinSet::new();
                    task.spawn_local(async move {
                        loop {
                            memory.cover(&budget.reservation, bytes).await;
                            match link.executor.execute(&client, &request, &budget).await {
                                Ok(answer) => {
                                    drop(working);
                                    memory.watch_if_shared();
                                    return (answer, budget.reservation);
                                }
                                Err(Needs(more)) => bytes = more,
                            }
                        }
                    });
                    task.join_next()
                        .await
                        .expect("there is a task")
                        .expect("a request does not panic")
                }
            };
        if reservation.lease().holds_shared() {
            self.memory.watch_if_shared();
            self.replies.borrow_mut().push(reservation);
        }
        answer
    }

    pub(super) async fn call(
        &self,
        pool: impl Into<Bytes>,
        command: Command,
    ) -> Result<Reply<Data>, Status> {
        self.execute(self.request(pool, command)?).await.map_err(status::of)
    }

    /// Gives back the memory of calls whose replies are not sent.
    pub(super) fn forget_replies(&self) {
        self.replies.take();
    }

    /// Work whose deadline has passed is not begun.
    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Status> {
        match self.deadline {
            None => Ok(work.await),
            Some(deadline) if deadline <= Instant::now() => Err(status::late()),
            Some(deadline) => timeout_at(deadline, work).await.map_err(|_| status::late()),
        }
    }

    /// Without a token, it takes only messages that need none of the shared memory.
    pub(super) fn meter(
        &self,
        request: Request<Incoming>,
        is_trusted: bool,
    ) -> Request<RequestBody> {
        let (link, memory) = (Rc::clone(&self.link), Rc::clone(&self.memory));
        let max_bytes = if is_trusted { MAX_BODY_BYTES } else { OWN_BYTES };
        request.map(|body| RequestBody::new(body, link, memory, max_bytes))
    }

    async fn respond(&self, work: impl Future<Output = TonicResponse>) -> TonicResponse {
        self.in_time(work).await.unwrap_or_else(Status::into_http)
    }

    pub(super) async fn unary<I, O, F>(
        &self,
        mut request: Request<RequestBody>,
        handle: impl Fn(I) -> F,
    ) -> TonicResponse
    where
        I: Message + Default + 'static,
        O: Message + 'static,
        F: Future<Output = Result<O, Status>>,
    {
        let service = tower::service_fn(|request: tonic::Request<I>| async {
            handle(request.into_inner()).await.map(tonic::Response::new)
        });
        request.body_mut().expect_one();
        let response = self.respond(Grpc::new(Codec::new()).unary(service, request)).await;
        self.forget_request();
        response
    }

    pub(super) async fn upload<I, O, F>(
        &self,
        request: Request<RequestBody>,
        handle: impl Fn(Streaming<I>) -> F,
    ) -> TonicResponse
    where
        I: Message + Default + 'static,
        O: Message + 'static,
        F: Future<Output = Result<O, Status>>,
    {
        let service = tower::service_fn(|request: tonic::Request<Streaming<I>>| async {
            handle(request.into_inner()).await.map(tonic::Response::new)
        });
        let response =
            self.respond(Grpc::new(Codec::new()).client_streaming(service, request)).await;
        self.forget_request();
        response
    }

    pub(super) async fn download<I, O, F>(
        self: &Rc<Self>,
        mut request: Request<RequestBody>,
        handle: impl Fn(Rc<Self>, I) -> F,
    ) -> TonicResponse
    where
        I: Message + Default + 'static,
        O: Message + 'static,
        F: Future<Output = Result<Replies<O>, Status>>,
    {
        let service = tower::service_fn(|request: tonic::Request<I>| async {
            let replies = handle(Rc::clone(self), request.into_inner()).await?;
            Ok(self.timely(replies))
        });
        request.body_mut().expect_one();
        self.respond(Grpc::new(Codec::new()).server_streaming(service, request)).await
    }

    /// Serves a method that takes many messages and gives many.
    pub(super) async fn converse<I, O, F>(
        self: &Rc<Self>,
        request: Request<RequestBody>,
        handle: impl Fn(Rc<Self>, Streaming<I>) -> F,
    ) -> TonicResponse
    where
        I: Message + Default + 'static,
        O: Message + 'static,
        F: Future<Output = Result<Replies<O>, Status>>,
    {
        // Tonic wants a service that could move between threads. This one never does.
        let parts = &SendWrapper::new((self, handle));
        let service = tower::service_fn(|request: tonic::Request<Streaming<I>>| async move {
            let (this, handle) = &**parts;
            Ok(this.timely(handle(Rc::clone(this), request.into_inner()).await?))
        });
        self.respond(Grpc::new(Codec::new()).streaming(service, request)).await
    }

    /// Holds a stream of replies to the call's deadline.
    fn timely<O: 'static>(
        self: &Rc<Self>,
        replies: Replies<O>,
    ) -> tonic::Response<SendWrapper<Replies<O>>> {
        let timely = stream::try_unfold((Rc::clone(self), replies), async |(this, mut replies)| {
            this.memory.note_demand();
            let reply = this.in_time(replies.next()).await?.transpose()?;
            Ok::<_, Status>(reply.map(|reply| (reply, (this, replies))))
        });
        // The stream never leaves this thread.
        tonic::Response::new(SendWrapper::new(timely.boxed_local()))
    }

    pub(super) fn send(self: Rc<Self>, response: TonicResponse) -> Response {
        response.map(|body| ResponseBody { body, exchange: self, long: None })
    }

    /// Lets go of a request that has been dealt with.
    pub(super) fn forget_request(&self) {
        self.memory.forget_request();
    }
}

/// Ties the memory of replies to their bytes, which HTTP/2 drops once it has sent them.
pub(super) struct ResponseBody {
    body: tonic::body::Body,
    exchange: Rc<Exchange>,
    /// What is left of a long frame, and the memory of the whole frame.
    long: Option<(Bytes, Rc<Vec<Reservation>>)>,
}

/// A part of a long frame.
struct Piece {
    bytes: Bytes,
    /// HTTP/2 wants bytes that could move between threads. These never do.
    memory: SendWrapper<(Rc<CallMemory>, Rc<Vec<Reservation>>)>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.memory.0.note_progress(self.bytes.len());
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let (mut rest, reservations) = match self.long.take() {
            Some(long) => long,
            None => {
                let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
                let Some(bytes) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref())
                else {
                    return Poll::Ready(frame);
                };
                self.exchange.link.executor.tally().add(Counter::BytesWritten, bytes.len() as u64);
                let reservations = self.exchange.replies.take();
                if reservations.is_empty() || bytes.len() <= OWN_BYTES {
                    return Poll::Ready(frame);
                }
                (bytes.clone(), Rc::new(reservations))
            }
        };
        let bytes = rest.split_to(rest.len().min(PIECE_BYTES));
        let memory = SendWrapper::new((Rc::clone(&self.exchange.memory), Rc::clone(&reservations)));
        self.long = (!rest.is_empty()).then_some((rest, reservations));
        Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(Piece { bytes, memory })))))
    }

    fn is_end_stream(&self) -> bool {
        self.long.is_none() && self.body.is_end_stream()
    }
}
