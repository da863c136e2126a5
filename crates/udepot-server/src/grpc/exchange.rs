//! One call: its rights, its deadline and its memory, from its request to the end of its reply.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use http::{HeaderMap, Request};
use http_body::{Body, Frame};
use hyper::body::Incoming;
use parking_lot::Mutex;
use prost::Message;
use send_wrapper::SendWrapper;
use tokio::time::{Instant, timeout_at};
use tonic::server::Grpc;
use tonic::{Status, Streaming};
use udepot_core::MAX_POOL_NAME_BYTES;
use udepot_proto::command::{self, Code, Command, Fault, Reply};
use udepot_proto::native::MAX_BODY_BYTES;

use super::budget::{Credit, OWN_BYTES, Use, Vigil};
use super::codec::Codec;
use super::request_body::RequestBody;
use super::{Link, status};
use crate::command::{Answer, Caller, Data, Needs, least_bytes};
use crate::counters::Counter;

pub(super) type Response = http::Response<ResponseBody>;
/// As tonic gives it.
pub(super) type Draft = http::Response<tonic::body::Body>;
pub(super) type Replies<O> = LocalBoxStream<'static, Result<O, Status>>;

pub(super) struct Exchange {
    pub(super) link: Rc<Link>,
    pub(super) caller: Caller,
    deadline: Option<Instant>,
    /// The memory of the latest request, and of replies that tonic has not yet given back.
    request_credit: Arc<Mutex<Option<Credit>>>,
    reply_credits: RefCell<Vec<Credit>>,
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.link.calls.set(self.link.calls.get() - 1);
        self.link.last_call.set(Instant::now());
    }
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

pub(super) fn request(
    pool: impl Into<Bytes>,
    command: Command,
) -> Result<command::Request, Status> {
    match pool.into() {
        pool if pool.len() <= MAX_POOL_NAME_BYTES => Ok(command::Request { pool, command }),
        _ => Err(status::of(Fault::new(
            Code::Invalid,
            format!("a pool's name has at most {MAX_POOL_NAME_BYTES} bytes"),
        ))),
    }
}

impl Exchange {
    pub(super) fn new(link: Rc<Link>, caller: Caller, headers: &HeaderMap) -> Rc<Self> {
        link.calls.set(link.calls.get() + 1);
        let deadline = timeout(headers).and_then(|timeout| Instant::now().checked_add(timeout));
        Rc::new(Self {
            link,
            caller,
            deadline,
            request_credit: Arc::default(),
            reply_credits: RefCell::default(),
        })
    }

    /// Carries out a call, once there is memory for it. That is kept until the reply has left.
    pub(super) async fn attempt(&self, request: &command::Request) -> Answer {
        let (mut bytes, mut credit) = (least_bytes(&request.command), None);
        loop {
            if bytes > OWN_BYTES {
                // To wait while holding some could be deadlock.
                drop(credit);
                credit = Some(self.link.budget.borrow(Use::Value, bytes).await);
            }
            match self.caller.call(request, bytes).await {
                Ok(answer) => {
                    self.reply_credits.borrow_mut().extend(credit);
                    return answer;
                }
                Err(Needs(more)) => bytes = more,
            }
        }
    }

    pub(super) async fn call(
        &self,
        pool: impl Into<Bytes>,
        command: Command,
    ) -> Result<Reply<Data>, Status> {
        self.attempt(&request(pool, command)?).await.map_err(status::of)
    }

    /// Gives back the memory of calls whose replies are not sent.
    pub(super) fn forget_replies(&self) {
        self.reply_credits.take();
    }

    /// Work whose deadline has passed is not begun.
    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Status> {
        match self.deadline {
            None => Ok(work.await),
            Some(deadline) if deadline <= Instant::now() => Err(status::late()),
            Some(deadline) => timeout_at(deadline, work).await.map_err(|_| status::late()),
        }
    }

    /// Without a token, it takes only messages that need no loan.
    pub(super) fn meter(
        &self,
        request: Request<Incoming>,
        is_trusted: bool,
    ) -> Request<RequestBody> {
        let (budget, credit) = (Arc::clone(&self.link.budget), Arc::clone(&self.request_credit));
        request.map(|body| {
            RequestBody::new(
                body,
                budget,
                if is_trusted { MAX_BODY_BYTES } else { OWN_BYTES },
                credit,
            )
        })
    }

    async fn draft(&self, work: impl Future<Output = Draft>) -> Draft {
        self.in_time(work).await.unwrap_or_else(Status::into_http)
    }

    pub(super) async fn unary<I, O, F>(
        &self,
        mut request: Request<RequestBody>,
        handle: impl Fn(I) -> F,
    ) -> Draft
    where
        I: Message + Default + 'static,
        O: Message + 'static,
        F: Future<Output = Result<O, Status>>,
    {
        let service = tower::service_fn(|request: tonic::Request<I>| async {
            handle(request.into_inner()).await.map(tonic::Response::new)
        });
        request.body_mut().expect_one();
        let draft = self.draft(Grpc::new(Codec::new()).unary(service, request)).await;
        self.forget_request();
        draft
    }

    pub(super) async fn upload<I, O, F>(
        &self,
        request: Request<RequestBody>,
        handle: impl Fn(Streaming<I>) -> F,
    ) -> Draft
    where
        I: Message + Default + 'static,
        O: Message + 'static,
        F: Future<Output = Result<O, Status>>,
    {
        let service = tower::service_fn(|request: tonic::Request<Streaming<I>>| async {
            handle(request.into_inner()).await.map(tonic::Response::new)
        });
        let draft = self.draft(Grpc::new(Codec::new()).client_streaming(service, request)).await;
        self.forget_request();
        draft
    }

    pub(super) async fn download<I, O, F>(
        self: &Rc<Self>,
        mut request: Request<RequestBody>,
        handle: impl Fn(Rc<Self>, I) -> F,
    ) -> Draft
    where
        I: Message + Default + 'static,
        O: Message + 'static,
        F: Future<Output = Result<Replies<O>, Status>>,
    {
        let service = tower::service_fn(|request: tonic::Request<I>| async {
            let replies = handle(Rc::clone(self), request.into_inner()).await?;
            // The request is in use for as long as the client takes to read the replies.
            let vigil =
                self.request_credit.lock().as_ref().map(|credit| self.link.budget.watch(credit));
            let timely = stream::try_unfold(
                (Rc::clone(self), replies, vigil),
                async |(this, mut replies, vigil)| {
                    let reply = this.in_time(replies.next()).await?.transpose()?;
                    let vigil = vigil.and_then(|_| {
                        this.request_credit
                            .lock()
                            .as_ref()
                            .map(|credit| this.link.budget.watch(credit))
                    });
                    Ok::<_, Status>(reply.map(|reply| (reply, (this, replies, vigil))))
                },
            );
            // It never leaves this thread.
            Ok(tonic::Response::new(SendWrapper::new(timely.boxed_local())))
        });
        request.body_mut().expect_one();
        self.draft(Grpc::new(Codec::new()).server_streaming(service, request)).await
    }

    pub(super) fn send(self: Rc<Self>, draft: Draft) -> Response {
        draft.map(|body| ResponseBody { body, exchange: self })
    }

    /// Lets go of a request that has been dealt with.
    pub(super) fn forget_request(&self) {
        *self.request_credit.lock() = None;
    }
}

/// Ties the memory of replies to their bytes, which HTTP/2 drops once it has sent them.
pub(super) struct ResponseBody {
    body: tonic::body::Body,
    exchange: Rc<Exchange>,
}

struct Lent {
    bytes: Bytes,
    _credits: Vec<Credit>,
    _vigil: Vigil,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let Exchange { link, reply_credits, .. } = &*self.exchange;
        let lend = |bytes: Bytes| {
            link.budget.count(Counter::BytesWritten, bytes.len());
            match reply_credits.take() {
                credits if credits.is_empty() || bytes.len() <= OWN_BYTES => bytes,
                credits => Bytes::from_owner(Lent {
                    bytes,
                    _vigil: link.budget.watch(&credits[0]),
                    _credits: credits,
                }),
            }
        };
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(lend))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
