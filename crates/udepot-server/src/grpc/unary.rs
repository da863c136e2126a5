//! The methods on keys and pools that take one message and give one.

use tonic::Status;
use udepot_grpc::v1::*;
use udepot_proto::command::{Command, Reply};

use super::exchange::Exchange;
use super::{messages, status, streaming};
use crate::executor::Data;

pub(super) async fn get(
    exchange: &Exchange,
    GetRequest { key, pool }: GetRequest,
) -> Result<GetResponse, Status> {
    let Reply::Value(head, data) = exchange.call(pool, Command::Get { key }).await? else {
        return Err(status::absent());
    };
    Ok(GetResponse { value: data.into(), head: messages::head(head) })
}

pub(super) async fn put(
    exchange: &Exchange,
    PutRequest { key, value, pool, options }: PutRequest,
) -> Result<PutResponse, Status> {
    let command = Command::Put { key, options: messages::options(options), value };
    Ok(PutResponse { version: streaming::version(exchange.call(pool, command).await?) })
}

pub(super) async fn put_range(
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

pub(super) async fn delete(
    exchange: &Exchange,
    DeleteRequest { key, pool, condition }: DeleteRequest,
) -> Result<DeleteResponse, Status> {
    let command = Command::Delete { key, condition: messages::condition(condition) };
    Ok(DeleteResponse { found: was_found(exchange.call(pool, command).await?) })
}

pub(super) async fn touch(
    exchange: &Exchange,
    TouchRequest { key, pool, expiry }: TouchRequest,
) -> Result<TouchResponse, Status> {
    let command = Command::Touch { key, expiry: messages::expiry(expiry) };
    Ok(TouchResponse { found: was_found(exchange.call(pool, command).await?) })
}

pub(super) async fn increment(
    exchange: &Exchange,
    IncrementRequest { key, amount, pool }: IncrementRequest,
) -> Result<IncrementResponse, Status> {
    let Reply::Number(number) = exchange.call(pool, Command::Increment { key, amount }).await?
    else {
        unreachable!("an increment gives a number")
    };
    Ok(IncrementResponse { number })
}

pub(super) async fn apply(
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

pub(super) async fn get_pool(
    exchange: &Exchange,
    GetPoolRequest { pool }: GetPoolRequest,
) -> Result<GetPoolResponse, Status> {
    let Reply::Pools(mut pools, _) = exchange.call(pool, Command::PoolInfo).await? else {
        unreachable!("it gives a pool")
    };
    Ok(GetPoolResponse { pool: pools.pop().map(messages::pool) })
}

pub(super) async fn stats(exchange: &Exchange, _: StatsRequest) -> Result<StatsResponse, Status> {
    let Reply::Stats(stats) = exchange.call("", Command::Stats).await? else {
        unreachable!("it gives figures")
    };
    Ok(StatsResponse {
        numbers: stats.numbers.into_iter().collect(),
        texts: stats.texts.into_iter().collect(),
    })
}
