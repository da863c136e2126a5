//! The methods that take or give many messages. Each reads on only as fast as its client does.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tonic::{Status, Streaming};
use udepot_core::MAX_KEYS_PER_CALL;
use udepot_grpc::v1::*;
use udepot_proto::command::{self, Code, Command, Fault, Reply};

use super::exchange::{Exchange, Replies, STREAM};
use super::{messages, status};
use crate::executor::{Data, Needs};

const PART_BYTES: u32 = 256 << 10;
/// How many short values of a `GetMany` are read at a time.
const DEPTH: usize = 16;

pub(super) type Opened<O> = Result<Replies<O>, Status>;

pub(super) fn version(reply: Reply<Data>) -> u64 {
    let Reply::Stored(version) = reply else { unreachable!("a write gives a version") };
    version.into()
}

pub(super) async fn get_many(
    exchange: Rc<Exchange>,
    GetManyRequest { keys, pool }: GetManyRequest,
) -> Opened<GetManyResponse> {
    if keys.len() > MAX_KEYS_PER_CALL {
        let message =
            format!("the call has {} keys, and the limit is {MAX_KEYS_PER_CALL}", keys.len());
        return Err(status::of(Fault::new(Code::TooLarge, message)));
    }
    let pool = Bytes::from(pool);
    exchange.call(pool.clone(), Command::PoolInfo).await?;
    match exchange.hold_moment().await {
        Ok(()) => Ok(get_each(exchange, pool, keys)),
        Err(fault @ Fault { code: Code::ReadOnly | Code::Io, .. }) => {
            Ok(get_from_failed_store(exchange, pool, keys, fault))
        }
        Err(fault) => Err(status::of(fault)),
    }
}

/// A store whose device has failed may make no snapshot. Its keys change only by expiring, so the replies
/// are of one moment if each key that was sent is still there afterwards. Otherwise they end with `fault`.
fn get_from_failed_store(
    exchange: Rc<Exchange>,
    pool: Bytes,
    keys: Vec<Bytes>,
    fault: Fault,
) -> Replies<GetManyResponse> {
    let sent = Rc::new(RefCell::new(Vec::new()));
    let (noted, mut rest) = (Rc::clone(&sent), keys.clone().into_iter());
    let replies = get_each(Rc::clone(&exchange), pool.clone(), keys).inspect_ok(move |reply| {
        noted.borrow_mut().extend(rest.next().filter(|_| reply.head.is_some()));
    });
    let check = async move {
        let mut again = get_each(exchange, pool, sent.take());
        while let Some(reply) = again.try_next().await? {
            if reply.head.is_none() {
                return Err(status::of(fault));
            }
        }
        Ok(stream::empty())
    };
    replies.chain(stream::once(check).try_flatten()).boxed_local()
}

fn get_each(exchange: Rc<Exchange>, pool: Bytes, keys: Vec<Bytes>) -> Replies<GetManyResponse> {
    let ahead = Rc::clone(&exchange);
    let tries = stream::iter(keys).map(move |key| {
        let (exchange, request) =
            (Rc::clone(&ahead), ahead.request(pool.clone(), Command::Get { key }));
        async move {
            let request = request?;
            Ok((exchange.execute_small(&request).await, request))
        }
    });
    // Only the oldest takes shared memory, so it never waits for what later ones hold.
    let replies = tries.buffered(DEPTH).and_then(move |(tried, request)| {
        let exchange = Rc::clone(&exchange);
        async move {
            let answer = match tried {
                Ok(answer) => answer,
                Err(Needs(_)) => exchange.execute(request).await,
            };
            Ok(match answer {
                Ok(Reply::Value(head, data)) => GetManyResponse {
                    value: data.into(),
                    head: messages::head(head),
                    failure: None,
                },
                Ok(_) => GetManyResponse::default(),
                Err(fault) => GetManyResponse {
                    failure: Some(messages::failure(fault)),
                    ..Default::default()
                },
            })
        }
    });
    replies.boxed_local()
}

pub(super) async fn read(
    exchange: Rc<Exchange>,
    ReadRequest { key, pool, offset, length }: ReadRequest,
) -> Opened<ReadResponse> {
    let Reply::Opened(head) =
        exchange.call(pool, Command::OpenReader { stream: STREAM, key }).await?
    else {
        return Err(status::absent());
    };
    exchange.forget_request();
    let end = offset.saturating_add(length.unwrap_or(u64::MAX)).min(head.bytes);
    let parts = stream::iter((offset..end).step_by(PART_BYTES as usize)).then(move |offset| {
        let (exchange, bytes) =
            (Rc::clone(&exchange), (end - offset).min(PART_BYTES.into()) as u32);
        async move {
            let Reply::Data(data) =
                exchange.call("", Command::Read { stream: STREAM, offset, bytes }).await?
            else {
                unreachable!("a read gives data")
            };
            Ok(ReadResponse { data: data.into(), head: None })
        }
    });
    let first = ReadResponse { data: Bytes::new(), head: messages::head(head) };
    Ok(stream::iter([Ok(first)]).chain(parts).boxed_local())
}

pub(super) async fn write(
    exchange: &Exchange,
    mut parts: Streaming<WriteRequest>,
) -> Result<WriteResponse, Status> {
    let invalid = |message| status::of(Fault::new(Code::Invalid, message));
    let (mut length, mut is_open) = (0, false);
    while let Some(WriteRequest { key, data, pool, options, finish }) = parts.message().await? {
        if !std::mem::replace(&mut is_open, true) {
            exchange
                .call(
                    pool,
                    Command::OpenWriter {
                        stream: STREAM,
                        key,
                        options: messages::options(options),
                    },
                )
                .await?;
        } else if !key.is_empty() || !pool.is_empty() || options.is_some() {
            return Err(invalid("only the first message has a key, a pool and options"));
        }
        let offset = length;
        length += data.len() as u64;
        exchange.call("", Command::Append { stream: STREAM, offset, data }).await?;
        exchange.forget_request();
        if finish {
            let stored =
                exchange.call("", Command::Finish { stream: STREAM, bytes: length }).await?;
            return Ok(WriteResponse { version: version(stored), length });
        }
    }
    Err(invalid("no message had `finish` set, so nothing was stored"))
}

/// The replies to `Next` that hold anything, until the end.
fn steps(exchange: Rc<Exchange>) -> Replies<Reply<Data>> {
    exchange.forget_request();
    let steps = stream::try_unfold(exchange, async |exchange| {
        loop {
            match exchange.call("", Command::Next { stream: STREAM }).await? {
                Reply::Done => return Ok(None),
                Reply::Entries(entries) if entries.is_empty() => exchange.forget_replies(),
                Reply::Data(data) if data.is_empty() => exchange.forget_replies(),
                reply => return Ok(Some((reply, exchange))),
            }
        }
    });
    steps.boxed_local()
}

pub(super) async fn scan(
    exchange: Rc<Exchange>,
    ScanRequest { prefix, pool, values }: ScanRequest,
) -> Opened<ScanResponse> {
    exchange.call(pool, Command::OpenScan { stream: STREAM, has_values: values, prefix }).await?;
    let convert = |step| {
        let Reply::Entries(entries) = step? else { unreachable!("a scan gives entries") };
        let (entries, failures) = sort_out(entries)?;
        Ok(ScanResponse { entries, failures })
    };
    Ok(steps(exchange).map(convert).boxed_local())
}

/// Separates the damaged items from the others. Any other fault is the call's end.
fn sort_out(
    items: Vec<Result<command::Entry<Data>, Fault>>,
) -> Result<(Vec<Entry>, Vec<Failure>), Status> {
    let (mut entries, mut failures) = (Vec::new(), Vec::new());
    for item in items {
        match item {
            Ok(entry) => entries.push(messages::entry(entry)),
            Err(fault) if fault.code == Code::Damaged => failures.push(messages::failure(fault)),
            Err(fault) => return Err(status::of(fault)),
        }
    }
    Ok((entries, failures))
}

pub(super) async fn range(exchange: Rc<Exchange>, asked: RangeRequest) -> Opened<RangeResponse> {
    exchange.hold_moment().await.map_err(status::of)?;
    let (range, pool) = (messages::range(&asked), Bytes::from(asked.pool));
    let has_values = asked.values;
    let pages = stream::try_unfold(Some(range), move |range| {
        let (exchange, pool) = (Rc::clone(&exchange), pool.clone());
        async move {
            let Some(range) = range else { return Ok(None) };
            let command = Command::Range { range: Box::new(range.clone()), has_values };
            let Reply::Page(items, cursor) = exchange.call(pool, command).await? else {
                unreachable!("a range gives a page")
            };
            let rest = cursor.map(|cursor| command::rest_of_range(range, &cursor, items.len()));
            let (entries, failures) = sort_out(items)?;
            Ok(Some((RangeResponse { entries, failures }, rest.filter(|rest| !rest.is_empty()))))
        }
    });
    Ok(pages.boxed_local())
}

pub(super) async fn backup(exchange: Rc<Exchange>, _: BackupRequest) -> Opened<BackupResponse> {
    exchange.call("", Command::OpenBackup { stream: STREAM }).await?;
    let convert = |step| {
        let Reply::Data::<Data>(data) = step else { unreachable!("a backup gives data") };
        BackupResponse { data: data.into() }
    };
    Ok(steps(exchange).map_ok(convert).boxed_local())
}

pub(super) async fn list_pools(
    exchange: Rc<Exchange>,
    _: ListPoolsRequest,
) -> Opened<ListPoolsResponse> {
    let pages = stream::try_unfold((exchange, Some(String::new())), async |(exchange, from)| {
        let Some(from) = from else { return Ok(None) };
        let Reply::Pools(mut pools, has_more) = exchange.call(from, Command::ListPools).await?
        else {
            unreachable!("it gives pools")
        };
        // The last starts the next page.
        let next = pools.pop_if(|_| has_more).map(|pool| pool.name);
        Ok(Some((
            ListPoolsResponse { pools: pools.into_iter().map(messages::pool).collect() },
            (exchange, next),
        )))
    });
    Ok(pages.boxed_local())
}
