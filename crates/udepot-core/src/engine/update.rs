//! Updates, increments, touches and writes of a range: read the key, then write on condition that it is unchanged.
//!
//! The read sees writes that are decided and not yet durable, so a hot key takes many updates for
//! each flush. The reply still waits until all that it rests on is applied.

use std::sync::Arc;

use udepot_log::CHUNK_POOL;
use udepot_log::large::Large;
use udepot_log::record::Header;

use super::write::{deletion, keeping};
use super::{Engine, IoContext, Opened, check_length};
use crate::log::Outcome;
use crate::volume::{Key, PoolCell, Stage, Stored};
use crate::write::{Guard, Intent, ObservedVersion, Write};
use crate::{
    Change, Condition, Error, Expiry, MAX_RECORD_VALUE_BYTES, Part, Result, Value, Version,
};

/// A key after all that was decided.
struct Latest<'a> {
    key: Key<'a>,
    live: Option<(Value, Stored)>,
    /// Whether a reply that reveals this state has to wait.
    is_pending: bool,
    /// Holds if the key is still in this state.
    guard: Guard,
}

/// The sum of `amount` and a value that is a decimal number. An absent key counts as zero.
pub(super) fn incremented(value: Option<&[u8]>, amount: i64) -> Result<i64> {
    let number = value.map_or(Some(0), |value| str::from_utf8(value).ok()?.parse::<i64>().ok());
    let number = number
        .ok_or_else(|| Error::invalid("the key's value is not a decimal number of 64 bits"))?;
    number
        .checked_add(amount)
        .ok_or_else(|| Error::invalid(format!("{number} + {amount} does not fit 64 bits")))
}

impl Engine {
    pub(crate) async fn increment(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        amount: i64,
    ) -> Result<i64> {
        let mut sum = Ok(0);
        let add = |value: Option<&Value>| {
            sum = incremented(value.map(|value| &value[..]), amount);
            sum.as_ref().map_or(Change::Keep, |sum| Change::put(sum.to_string()))
        };
        // A large value is no number. It is left unread, and so looks empty.
        self.update_reading(io, pool, (key, false), add).await?;
        sum
    }

    pub(crate) async fn update(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        change: impl FnMut(Option<&Value>) -> Change,
    ) -> Result<Option<Version>> {
        self.update_reading(io, pool, (key, true), change).await
    }

    async fn update_reading(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        (key, reads_large): (&[u8], bool),
        mut change: impl FnMut(Option<&Value>) -> Change,
    ) -> Result<Option<Version>> {
        loop {
            let Latest { key: hashed, live, is_pending, guard } =
                self.latest(io, pool, key).await?;
            let (value, seen) = match live {
                Some(live @ (_, Stored { header, .. }))
                    if reads_large && header.large.is_some() =>
                {
                    let Some(opened) = self.pin(hashed, live, Stage::Decided) else { continue };
                    let Some(value) = Box::pin(opened.whole(io)).await? else { continue };
                    (Some(value), Some(opened.stored))
                }
                live => live.unzip(),
            };
            let current = value.as_ref().map(Value::version);
            let outcome = match change(value.as_ref()) {
                Change::Keep => return self.settle(is_pending).await.map(|()| current),
                Change::Delete => {
                    self.write(io, pool, Write::new(key, &[], deletion(guard)).after_reading(seen))
                        .await?
                }
                Change::Put { options: Some(options), .. } if !options.condition.holds(current) => {
                    self.settle(is_pending).await?;
                    return Err(Error::ConditionFailed { current, position: 0 });
                }
                Change::Put { value, options, .. } => {
                    let old = seen.as_ref().map(|seen| &seen.header);
                    let intent = options.map_or(keeping(old, guard), |new| self.intent(new));
                    self.put_any(io, pool, (key, seen), &value, Intent { guard, ..intent }).await?
                }
                other => unreachable!("the store cannot make {other:?}"),
            };
            match outcome {
                Outcome::Conflict => {}
                Outcome::Stored(version) => return Ok(Some(version)),
                _ => return Ok(None),
            }
        }
    }

    pub(crate) async fn touch(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        expiry: Expiry,
    ) -> Result<bool> {
        let expiry_ms = self.volume.clock.deadline(expiry);
        loop {
            let Latest { live, is_pending, guard, .. } = self.latest(io, pool, key).await?;
            let Some((value, old)) = live else {
                return self.settle(is_pending).await.map(|()| false);
            };
            let header = Header { expiry_ms, version: Some(old.header.version()), ..old.header };
            let write =
                Write::new(key, &*value, Intent::new(header, guard)).after_reading(Some(old));
            if !matches!(self.write(io, pool, write).await?, Outcome::Conflict) {
                return Ok(true);
            }
        }
    }

    pub(crate) async fn put_range(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        (offset, bytes): (u64, &[u8]),
        condition: Condition,
    ) -> Result<Version> {
        check_length(Part::Value, bytes.len() as u64, MAX_RECORD_VALUE_BYTES as u64)?;
        let end = offset.saturating_add(bytes.len() as u64);
        loop {
            let Latest { key: hashed, live, is_pending, guard } =
                self.latest(io, pool, key).await?;
            let current = live.as_ref().map(|(value, _)| value.version());
            let checked = match live.filter(|_| condition.holds(current)) {
                Some((_, old)) if end > old.header.whole_bytes() => {
                    Err(Error::OutOfRange { end, bytes: old.header.whole_bytes() })
                }
                live => live.ok_or(Error::ConditionFailed { current, position: 0 }),
            };
            let (value, old) = match checked {
                Ok(live) => live,
                Err(error) => return self.settle(is_pending).await.and(Err(error)),
            };
            let (mut intent, seen) = (keeping(Some(&old.header), guard), Some(old));
            let outcome = if let Some(large) = old.header.large {
                let Some(opened) = self.pin(hashed, (value, old), Stage::Decided) else { continue };
                let chunks = match self.patched(io, &opened, large, offset, bytes).await {
                    Err(Error::Interrupted { .. }) => continue,
                    chunks => chunks?,
                };

                intent.header.large = Some(large);
                // The head is judged first, and numbered last.
                let head = |is_check_only| Write {
                    is_check_only,
                    ..Write::new(key, &[], intent).after_reading(seen)
                };
                let members = [head(true)].into_iter().chain(chunks).chain([head(false)]).collect();
                self.write_together(io, pool, members).await?
            } else {
                let mut new = value.to_vec();
                new[offset as usize..end as usize].copy_from_slice(bytes);
                self.write(io, pool, Write::new(key, new, intent).after_reading(seen)).await?
            };
            match outcome {
                Outcome::Conflict => {}
                Outcome::Batched(versions) => return Ok(versions[0].expect("the head was written")),
                stored => return Ok(stored.version()),
            }
        }
    }

    /// The writes of the chunks that `bytes` at `offset` fall in.
    async fn patched(
        &self,
        io: &impl IoContext,
        opened: &Opened,
        large: Large,
        offset: u64,
        bytes: &[u8],
    ) -> Result<Vec<Write<'static>>> {
        let (range, mut members) = (offset..offset + bytes.len() as u64, Vec::new());
        for number in large.covering(&range) {
            let span = large.span(number);
            let part = span.start.max(range.start)..span.end.min(range.end);
            let part_bytes = &bytes[(part.start - offset) as usize..(part.end - offset) as usize];
            let mut new = if part == span {
                part_bytes.to_vec()
            } else {
                opened.chunk(io, large, number).await?.to_vec()
            };
            new[(part.start - span.start) as usize..][..part_bytes.len()]
                .copy_from_slice(part_bytes);
            let mut intent = keeping(None, Guard::Condition(Condition::Present));
            intent.header.pool = CHUNK_POOL;
            members.push(Write::new(large.chunk(number).key().to_vec(), new, intent));
        }
        Ok(members)
    }

    async fn latest<'a>(
        &self,
        io: &impl IoContext,
        pool: &PoolCell,
        key: &'a [u8],
    ) -> Result<Latest<'a>> {
        loop {
            self.log().check_writable()?;
            let Some(key) = self.resolve(io, pool, Stage::Decided, key).await? else {
                // Only a leader logs the clear that the pool's deadline calls for.
                self.log().peek(|log| log.check_leads())?;
                continue;
            };
            let state = self.key_state(io, key, Stage::Decided).await?;
            let is_pending = state.is_pending || self.log().is_pool_change_pending();
            let seen = state.live.as_ref().map(|(_, old)| ObservedVersion::of(&old.header));
            return Ok(Latest { key, live: state.live, is_pending, guard: Guard::Unchanged(seen) });
        }
    }

    /// Waits until a reply may reveal what was read.
    async fn settle(&self, is_pending: bool) -> Result<()> {
        if is_pending && self.stage() == Stage::Applied {
            self.log().wait_until_applied().await?;
        }
        Ok(())
    }
}
