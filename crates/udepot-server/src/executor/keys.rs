//! The commands on one key that read it, each within its request's memory.

use bytes::Bytes;
use udepot_core::{Condition, Error, Expiry, LocalStore, Part, Reader, Value};
use udepot_proto::command::{Code, Edited, Fault, Fetch, Reply};

use super::budget::{Budget, END_CHUNKS_BYTES, ValueLimits};
use super::data::{Data, head_of, head_of_reader};
use super::edit::{Plan, plan_fetch, wins};
use super::faults::{Attempt, Stop};

/// A read of this length holds the head of any large value with a key of memcached's, on any device.
const HEAD_BYTES: u64 = 8 << 10;

pub(super) fn found(was_present: bool) -> Reply<Data> {
    if was_present { Reply::Done } else { Reply::Absent }
}

/// Gets a value of up to `limit` bytes.
#[inline]
pub(super) async fn get(pool: &LocalStore, key: &[u8], limit: usize, budget: &Budget) -> Attempt {
    match pool.get_metered(key, allowance(limit, budget)).await {
        Ok(Some(value)) => Ok(Reply::Value(head_of(&value), Data::Read(value))),
        Ok(None) => Ok(Reply::Absent),
        Err(Error::TooLarge { part: Part::Value, bytes, .. }) => {
            afford(bytes, limit, budget)?;
            // The refusal was the store's, which has its own limit on a get, but none on a reader.
            Box::pin(async { read_whole(pool.reader(key).await?, limit, budget).await }).await
        }
        Err(error) => Err(error.into()),
    }
}

/// Lets a get take what it asks for, if that is within `limit` and can be set aside at once.
#[inline]
pub(super) fn allowance(limit: usize, budget: &Budget) -> impl Fn(u64) -> u64 + Copy {
    move |bytes| {
        if bytes <= limit as u64 && budget.require(bytes as usize).is_ok() { bytes } else { 0 }
    }
}

pub(super) async fn read_whole(
    reader: Option<Reader<LocalStore>>,
    limit: usize,
    budget: &Budget,
) -> Attempt {
    let Some(reader) = reader else { return Ok(Reply::Absent) };
    afford(reader.len(), limit, budget)?;
    Ok(Reply::Value(head_of_reader(&reader), Data::Made(reader.read_range(..).await?)))
}

#[inline]
pub(super) fn afford(bytes: u64, limit: usize, budget: &Budget) -> Result<(), Stop> {
    if bytes > limit as u64 {
        let message = format!(
            "the value has {bytes} bytes, and one reply holds {limit}: read it as a stream"
        );
        return Err(Fault::new(Code::TooLarge, message).into());
    }
    Ok(budget.require(bytes as usize)?)
}

/// Gets a key, and touches, creates or claims it if `fetch` says so. Most fetches turn out to change
/// nothing, and cost only a get.
#[inline]
pub(super) async fn fetch(
    pool: &LocalStore,
    key: &[u8],
    fetch: &Fetch,
    limits: ValueLimits,
    budget: &Budget,
) -> Attempt {
    if fetch.touch.is_none() {
        match get(pool, key, limits.reply_bytes, budget).await? {
            Reply::Value(head, _) if wins(fetch, &head) => {}
            Reply::Absent if fetch.vivify.is_some() => {}
            unchanged => return Ok(unchanged),
        }
    }
    Box::pin(update(pool, key, |old| plan_fetch(fetch, old), limits, budget)).await
}

/// Changes a key atomically, as `plan` says for its value.
pub(super) async fn update(
    pool: &LocalStore,
    key: &[u8],
    plan: impl Fn(Option<&Value>) -> Plan,
    limits: ValueLimits,
    budget: &Budget,
) -> Attempt {
    // The length of a large value takes a read to find, which pays only where clients store such.
    let probe_bytes = if limits.stores_large_values { HEAD_BYTES } else { 0 };
    let bytes = memory_to_read(pool, key, probe_bytes).await;
    budget.require(2 * bytes.min(limits.reply_bytes))?;
    let mut answer = Ok(Reply::Absent);
    let change = |old: Option<&Value>| {
        let change;
        (change, answer) = plan(old);
        change
    };
    let version = pool.update(key, change).await?;
    if let (Some(version), Ok(Reply::Value(head, _) | Reply::Edited(Edited { head, .. }))) =
        (version, &mut answer)
    {
        head.version = version;
    }
    Ok(answer?)
}

pub(super) async fn touch(
    pool: &LocalStore,
    key: &[u8],
    expiry: Expiry,
    budget: &Budget,
) -> Attempt {
    budget.require(2 * memory_to_read(pool, key, 0).await)?;
    Ok(found(pool.touch(key, expiry).await?))
}

pub(super) async fn increment(
    pool: &LocalStore,
    key: &[u8],
    amount: i64,
    budget: &Budget,
) -> Attempt {
    budget.require(memory_to_read(pool, key, 0).await)?;
    Ok(Reply::Number(pool.increment(key, amount).await?))
}

pub(super) async fn put_range(
    pool: &LocalStore,
    key: &[u8],
    (offset, data): (u64, &Bytes),
    condition: Condition,
    budget: &Budget,
) -> Attempt {
    budget.require(2 * (memory_to_read(pool, key, 0).await + data.len() + END_CHUNKS_BYTES))?;
    Ok(Reply::Stored(pool.put_range(key, offset, data, condition).await?))
}

/// The memory that reading the key takes. An update holds that twice, for the old value and the
/// new. The index tells a record's length, so this reads only a record of up to `probe_bytes`.
async fn memory_to_read(pool: &LocalStore, key: &[u8], probe_bytes: u64) -> usize {
    match pool.get_within(key, probe_bytes).await {
        Err(Error::TooLarge { part: Part::Value, bytes, .. }) => bytes as usize,
        Ok(Some(value)) => value.len(),
        Ok(None) | Err(_) => 0,
    }
}
