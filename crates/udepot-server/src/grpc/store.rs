//! The methods of `udepot.v1.Store`, each as a command.

use std::rc::Rc;

use futures_util::FutureExt;
use hyper::body::Incoming;
use tonic::Status;
use udepot_grpc::v1::*;
use udepot_proto::command::{Command, Reply};

use super::exchange::{Exchange, TonicResponse};
use super::plugins::{attach, invoke, invoke_put, list_plugins};
use super::{messages, status, streaming};
use crate::executor::Data;

/// Gives `None` if there is no such method.
pub(super) async fn route(
    exchange: &Rc<Exchange>,
    method: &str,
    request: http::Request<Incoming>,
) -> Option<TonicResponse> {
    let request = exchange.meter(request, true);
    // Each is boxed, so that a call's future is only as large as its own method's.
    macro_rules! unary {
        ($handler:ident) => {
            exchange.unary(request, |message| $handler(exchange, message)).boxed_local()
        };
        ($input:ty => $output:ident, |$message:ident| $pool:expr, $command:expr) => {
            exchange
                .unary(request, async |$message: $input| {
                    exchange.call($pool, $command).await.map(|_| $output {})
                })
                .boxed_local()
        };
    }
    let response = match method {
        "Get" => unary!(get),
        "Put" => unary!(put),
        "PutRange" => unary!(put_range),
        "Delete" => unary!(delete),
        "Touch" => unary!(touch),
        "Apply" => unary!(apply),
        "GetPool" => unary!(get_pool),
        "Stats" => unary!(stats),
        "CreatePool" => {
            unary!(CreatePoolRequest => CreatePoolResponse, |asked| asked.pool, Command::CreatePool { quota_bytes: asked.quota_bytes })
        }
        "DropPool" => {
            unary!(DropPoolRequest => DropPoolResponse, |asked| asked.pool, Command::DropPool)
        }
        "Clear" => unary!(ClearRequest => ClearResponse, |asked| asked.pool, Command::Clear),
        "ClearAt" => {
            unary!(ClearAtRequest => ClearAtResponse, |asked| asked.pool, Command::ClearAt(messages::expiry(asked.deadline)))
        }
        "SetQuota" => {
            unary!(SetQuotaRequest => SetQuotaResponse, |asked| asked.pool, Command::SetQuota { quota_bytes: asked.quota_bytes })
        }
        "Invoke" => unary!(invoke),
        "InvokePut" => unary!(invoke_put),
        "AttachPlugin" => unary!(attach),
        "DetachPlugin" => {
            unary!(DetachPluginRequest => DetachPluginResponse, |asked| asked.pool, Command::Detach { name: asked.name })
        }
        "ListPlugins" => unary!(list_plugins),
        "Flush" => unary!(FlushRequest => FlushResponse, |_asked| "", Command::Flush),
        "Grow" => {
            unary!(GrowRequest => GrowResponse, |asked| "", Command::Grow { capacity_bytes: asked.capacity_bytes })
        }
        "GetMany" => exchange.download(request, streaming::get_many).boxed_local(),
        "Read" => exchange.download(request, streaming::read).boxed_local(),
        "Scan" => exchange.download(request, streaming::scan).boxed_local(),
        "Backup" => exchange.download(request, streaming::backup).boxed_local(),
        "ListPools" => exchange.download(request, streaming::list_pools).boxed_local(),
        "Write" => {
            exchange.upload(request, |parts| streaming::write(exchange, parts)).boxed_local()
        }
        _ => return None,
    };
    Some(response.await)
}

async fn get(
    exchange: &Exchange,
    GetRequest { key, pool }: GetRequest,
) -> Result<GetResponse, Status> {
    let Reply::Value(head, data) = exchange.call(pool, Command::Get { key }).await? else {
        return Err(status::absent());
    };
    Ok(GetResponse { value: data.into(), head: messages::head(head) })
}

async fn put(
    exchange: &Exchange,
    PutRequest { key, value, pool, options }: PutRequest,
) -> Result<PutResponse, Status> {
    let command = Command::Put { key, options: messages::options(options), value };
    Ok(PutResponse { version: streaming::version(exchange.call(pool, command).await?) })
}

async fn put_range(
    exchange: &Exchange,
    PutRangeRequest { key, offset, data, pool, condition }: PutRangeRequest,
) -> Result<PutRangeResponse, Status> {
    let command =
        Command::PutRange { key, condition: messages::condition(condition), offset, data };
    Ok(PutRangeResponse { version: streaming::version(exchange.call(pool, command).await?) })
}

fn was_found(reply: Reply<Data>) -> bool {
    matches!(reply, Reply::Done)
}

async fn delete(
    exchange: &Exchange,
    DeleteRequest { key, pool, condition }: DeleteRequest,
) -> Result<DeleteResponse, Status> {
    let command = Command::Delete { key, condition: messages::condition(condition) };
    Ok(DeleteResponse { found: was_found(exchange.call(pool, command).await?) })
}

async fn touch(
    exchange: &Exchange,
    TouchRequest { key, pool, expiry }: TouchRequest,
) -> Result<TouchResponse, Status> {
    let command = Command::Touch { key, expiry: messages::expiry(expiry) };
    Ok(TouchResponse { found: was_found(exchange.call(pool, command).await?) })
}

async fn apply(
    exchange: &Exchange,
    ApplyRequest { operations, pool }: ApplyRequest,
) -> Result<ApplyResponse, Status> {
    let Reply::Applied(versions) =
        exchange.call(pool, Command::Apply(messages::batch(operations)?)).await?
    else {
        unreachable!("a batch gives versions")
    };
    Ok(ApplyResponse {
        versions: versions.into_iter().map(|one| one.unwrap_or_default().into()).collect(),
    })
}

async fn get_pool(
    exchange: &Exchange,
    GetPoolRequest { pool }: GetPoolRequest,
) -> Result<GetPoolResponse, Status> {
    let Reply::Pools(mut pools, _) = exchange.call(pool, Command::PoolInfo).await? else {
        unreachable!("it gives a pool")
    };
    Ok(GetPoolResponse { pool: pools.pop().map(messages::pool) })
}

async fn stats(exchange: &Exchange, _: StatsRequest) -> Result<StatsResponse, Status> {
    let Reply::Stats(stats) = exchange.call("", Command::Stats).await? else {
        unreachable!("it gives figures")
    };
    Ok(StatsResponse {
        numbers: stats.numbers.into_iter().collect(),
        texts: stats.texts.into_iter().collect(),
    })
}
