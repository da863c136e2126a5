//! Between the service's messages and the store's types.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tonic::Status;
use udepot_core::{Batch, Condition, Expiry, KeyRange, MAX_BATCH_BYTES, PoolInfo, PutOptions};
use udepot_grpc::v1::{self, condition, expiry, operation::Action};
use udepot_proto::command::{Code, Entry, Fault, Head};

use super::status;
use crate::executor::Data;

pub(super) fn condition(condition: Option<v1::Condition>) -> Condition {
    match condition.and_then(|condition| condition.kind) {
        None => Condition::Always,
        Some(condition::Kind::Present(true)) => Condition::Present,
        Some(condition::Kind::Present(false)) => Condition::Absent,
        Some(condition::Kind::Version(version)) => Condition::Version(version.into()),
    }
}

pub(super) fn expiry(expiry: Option<v1::Expiry>) -> Expiry {
    match expiry.and_then(|expiry| expiry.kind) {
        None => Expiry::Never,
        Some(expiry::Kind::AfterMs(ms)) => Expiry::After(Duration::from_millis(ms)),
        Some(expiry::Kind::AtMs(ms)) => Expiry::At(UNIX_EPOCH + Duration::from_millis(ms)),
    }
}

pub(super) fn options(options: Option<v1::PutOptions>) -> PutOptions {
    let given = options.unwrap_or_default();
    let options =
        PutOptions::new().condition(condition(given.condition)).expiry(expiry(given.expiry));
    options
        .flags(given.flags)
        .stale(given.stale)
        .claimed(given.claimed)
        .version(given.version.into())
}

pub(super) fn batch(operations: Vec<v1::Operation>) -> Result<Batch, Status> {
    let mut batch = Batch::new();
    for v1::Operation { key, action, options: given } in operations {
        let given = options(given);
        match action {
            Some(Action::Put(value)) => batch.put_with(key, value, given),
            Some(Action::Delete(true)) => batch.delete_if(key, given.condition),
            Some(Action::Delete(false)) | None => batch.require(key, given.condition),
        };
        if batch.bytes() > MAX_BATCH_BYTES {
            return Err(status::of(Fault::new(
                Code::TooLarge,
                format!("the batch has over {MAX_BATCH_BYTES} bytes, which is the limit"),
            )));
        }
    }
    Ok(batch)
}

pub(super) fn range(asked: &v1::RangeRequest) -> KeyRange {
    let mut range = KeyRange::prefix(&asked.prefix).at_least(&asked.start);
    (range.is_reversed, range.limit) = (asked.reverse, asked.limit);
    asked.after.iter().fold(asked.end.iter().fold(range, KeyRange::below), KeyRange::after)
}

fn milliseconds(time: Option<SystemTime>) -> u64 {
    time.and_then(|time| time.duration_since(UNIX_EPOCH).ok())
        .map_or(0, |span| span.as_millis() as u64)
}

pub(super) fn head(
    Head { bytes, version, expiry, flags, is_stale, is_claimed }: Head,
) -> Option<v1::Head> {
    Some(v1::Head {
        length: bytes,
        version: version.into(),
        expires_ms: milliseconds(expiry),
        flags,
        stale: is_stale,
        claimed: is_claimed,
    })
}

pub(super) fn entry(Entry { key, value_bytes, value, .. }: Entry<Data>) -> v1::Entry {
    match value {
        Some((about, data)) => v1::Entry { key, value: Some(data.into()), head: head(about) },
        None => v1::Entry {
            key,
            value: None,
            head: head(Head { bytes: value_bytes, ..Head::default() }).filter(|_| value_bytes > 0),
        },
    }
}

pub(super) fn pool(
    PoolInfo { name, keys, bytes, quota_bytes, clear_at, is_ordered, .. }: PoolInfo,
) -> v1::Pool {
    v1::Pool {
        name,
        keys,
        bytes,
        quota_bytes,
        clear_at_ms: milliseconds(clear_at),
        ordered: is_ordered,
    }
}

pub(super) fn failure(fault: Fault) -> v1::Failure {
    v1::Failure { code: fault.code.name().to_owned(), message: fault.message.into() }
}
