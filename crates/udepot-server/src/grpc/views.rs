//! Snapshots and transactions. Each is one call, so it ends with its call or its connection.

use std::rc::Rc;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use tonic::Streaming;
use udepot_grpc::v1::view_request::Call;
use udepot_grpc::v1::view_response::Outcome;
use udepot_grpc::v1::{ViewRequest, ViewResponse};
use udepot_proto::command::{Code, Command, Fault};

use super::exchange::{Exchange, Replies, STREAM, VIEW};
use super::streaming::{self, Opened};
use super::{status, unary};

pub(super) async fn snapshot(
    exchange: Rc<Exchange>,
    requests: Streaming<ViewRequest>,
) -> Opened<ViewResponse> {
    serve(exchange, Command::OpenSnapshot { view: VIEW }, requests).await
}

pub(super) async fn transact(
    exchange: Rc<Exchange>,
    requests: Streaming<ViewRequest>,
) -> Opened<ViewResponse> {
    serve(exchange, Command::Begin { view: VIEW }, requests).await
}

/// Opens the view, says so in an empty reply, and answers the requests one by one.
async fn serve(
    exchange: Rc<Exchange>,
    opening: Command,
    requests: Streaming<ViewRequest>,
) -> Opened<ViewResponse> {
    exchange.open_view(opening).await.map_err(status::of)?;
    let replies = requests.and_then(move |ViewRequest { call }| {
        let exchange = Rc::clone(&exchange);
        async move {
            let replies = answer(&exchange, call).await;
            exchange.forget_request();
            Ok(replies
                .unwrap_or_else(|status| last(Some(Outcome::Failure(status::failure(&status))))))
        }
    });
    Ok(last(None).chain(replies.try_flatten()).boxed_local())
}

/// The last reply to a request.
fn last(outcome: Option<Outcome>) -> Replies<ViewResponse> {
    stream::iter([Ok(ViewResponse { outcome, more: false })]).boxed_local()
}

/// The replies of a streaming method, and then one that says how it ended.
fn several<T: 'static>(
    exchange: &Rc<Exchange>,
    parts: Replies<T>,
    outcome: fn(T) -> Outcome,
) -> Replies<ViewResponse> {
    let replies = stream::unfold(Some((Rc::clone(exchange), parts)), move |state| async move {
        let (exchange, mut parts) = state?;
        let failure = match parts.next().await {
            Some(Ok(part)) => {
                let reply = ViewResponse { outcome: Some(outcome(part)), more: true };
                return Some((Ok(reply), Some((exchange, parts))));
            }
            Some(Err(status)) => Some(Outcome::Failure(status::failure(&status))),
            None => None,
        };
        let closed = exchange.call("", Command::Close { stream: STREAM }).await;
        Some((closed.map(|_| ViewResponse { outcome: failure, more: false }), None))
    });
    replies.boxed_local()
}

async fn answer(exchange: &Rc<Exchange>, call: Option<Call>) -> Opened<ViewResponse> {
    let end = async |command| exchange.call("", command).await.map(|_| last(None));
    let own = Rc::clone(exchange);
    match call {
        Some(Call::Get(get)) => Ok(last(Some(Outcome::Get(unary::get(exchange, get).await?)))),
        Some(Call::Put(put)) => unary::put(exchange, put).await.map(|_| last(None)),
        Some(Call::Delete(delete)) => unary::delete(exchange, delete).await.map(|_| last(None)),
        Some(Call::Increment(increment)) => {
            Ok(last(Some(Outcome::Increment(unary::increment(exchange, increment).await?))))
        }
        Some(Call::Range(range)) => {
            Ok(several(exchange, streaming::range(own, range).await?, Outcome::Range))
        }
        Some(Call::Scan(scan)) => {
            Ok(several(exchange, streaming::scan(own, scan).await?, Outcome::Scan))
        }
        Some(Call::Read(read)) => {
            Ok(several(exchange, streaming::read(own, read).await?, Outcome::Read))
        }
        Some(Call::Commit(_)) => end(Command::Commit { view: VIEW }).await,
        Some(Call::Rollback(_)) => end(Command::Rollback { view: VIEW }).await,
        Some(Call::Restart(_)) => end(Command::Restart { view: VIEW }).await,
        None => Err(status::of(Fault::new(
            Code::Invalid,
            "the request names no call that this server knows",
        ))),
    }
}
