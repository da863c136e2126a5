//! Reading a value that may be in chunks.
//!
//! A reader pins the chunks, so it finishes even if the key is overwritten, unless a write needs
//! their space. A chunk with a later version than the head was changed in place meanwhile. A
//! snapshot holds the chunks by itself.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use udepot_io::Buffer;
use udepot_log::CHUNK_POOL;
use udepot_log::large::Large;

use super::read::Allowance;
use super::{Engine, IoContext, Snapshot, check_length};
use crate::trace::reached;
use crate::volume::{Key, PoolCell, Stage, Stored};
use crate::{Error, Interruption, Part, Result, Value};

/// How many chunks a reader has in flight.
const READ_AHEAD: usize = 16;

/// One version of a key's value.
pub(crate) struct Opened {
    /// Empty, if the value is in chunks.
    pub(crate) head: Value,
    pub(crate) stored: Stored,
    source: Source,
}

/// Where a large value's chunks are looked up.
enum Source {
    /// In the store as it is at this stage.
    Live(Pin, Stage),
    Snapshot(Arc<Snapshot>),
}

/// Keeps the chunks of a large value from being reaped.
struct Pin {
    engine: Arc<Engine>,
    id: Option<NonZeroU64>,
}

impl Engine {
    pub(crate) async fn open(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &PoolCell,
        key: &[u8],
    ) -> Result<Option<Opened>> {
        let Some(key) = self.resolve(io, pool, self.stage(), key).await? else { return Ok(None) };
        loop {
            let Some(live) = self.key_state(io, key, self.stage()).await?.live else {
                return Ok(None);
            };
            if let Some(opened) = self.pin(key, live, self.stage()) {
                return Ok(Some(opened));
            }
        }
    }

    /// Keeps the chunks of a large value. `None` if the record was replaced since it was read.
    pub(super) fn pin(
        self: &Arc<Self>,
        key: Key<'_>,
        (head, stored): (Value, Stored),
        stage: Stage,
    ) -> Option<Opened> {
        let pin = Pin { engine: self.clone(), id: stored.header.large.map(|large| large.id) };
        let opened = Opened { head, stored, source: Source::Live(pin, stage) };
        let Some(large) = stored.header.large else { return Some(opened) };
        // The pin comes first. If the head is the key's after that, no reaper has missed the pin.
        self.log().with(|log| log.large_values().pin(large.id));
        let is_held = self.writes.claims().has_record(key, |one| one.header.large == Some(large))
            || self.volume.is_current(key, &stored);
        is_held.then_some(opened)
    }

    /// A get, whatever the value's length and the pool's deadline.
    pub(super) async fn get_whole(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &PoolCell,
        key: &[u8],
        allowance: impl Allowance,
    ) -> Result<Option<Value>> {
        loop {
            let Some(opened) = self.open(io, pool, key).await? else { return Ok(None) };
            allowance.check(opened.stored.header.large.map_or(0, Large::bytes))?;
            if let Some(value) = opened.whole(io).await? {
                return Ok(Some(value));
            }
        }
    }
}

impl Opened {
    pub(crate) fn in_snapshot(snapshot: &Arc<Snapshot>, (head, stored): (Value, Stored)) -> Self {
        Self { head, stored, source: Source::Snapshot(snapshot.clone()) }
    }

    pub(super) fn into_head(self) -> Value {
        self.head
    }

    fn engine(&self) -> &Engine {
        match &self.source {
            Source::Live(pin, _) => &pin.engine,
            Source::Snapshot(snapshot) => &snapshot.engine,
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.stored.header.whole_bytes()
    }

    /// The whole value, in memory. `None` if the value has changed.
    pub(super) async fn whole(&self, io: &impl IoContext) -> Result<Option<Value>> {
        if self.stored.header.large.is_some() {
            check_length(
                Part::Value,
                self.bytes(),
                self.engine().volume.budget.allowance.get_bytes,
            )?;
        }
        match self.gather(io, 0..self.bytes()).await {
            Ok(buffer) => Ok(Some(Value { range: 0..buffer.len(), buffer, ..self.head })),
            Err(Error::Interrupted { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The bytes of a range that lies within the value, in one buffer.
    pub(crate) async fn gather(&self, io: &impl IoContext, range: Range<u64>) -> Result<Buffer> {
        let (mut buffer, mut filled) = (Buffer::new((range.end - range.start) as usize), 0);
        let mut parts = std::pin::pin!(self.parts(io, range));
        while let Some(part) = parts.next().await.transpose()? {
            buffer[filled..][..part.len()].copy_from_slice(&part);
            filled += part.len();
        }
        Ok(buffer)
    }

    /// The bytes of such a range in order, a chunk at a time.
    pub(crate) fn parts(
        &self,
        io: &impl IoContext,
        range: Range<u64>,
    ) -> impl Stream<Item = Result<Bytes>> {
        let numbers = match self.stored.header.large {
            Some(large) => large.covering(&range),
            None => 0..u32::from(!range.is_empty()),
        };
        let io = io.overlapping();
        stream::iter(numbers)
            .map(move |number| self.part(io, range.clone(), number))
            .buffered(READ_AHEAD)
    }

    async fn part(&self, io: &impl IoContext, range: Range<u64>, number: u32) -> Result<Bytes> {
        let Some(large) = self.stored.header.large else {
            return Ok(Bytes::copy_from_slice(
                &self.head[range.start as usize..range.end as usize],
            ));
        };
        let span = large.span(number);
        let [start, end] =
            [range.start, range.end].map(|at| at.clamp(span.start, span.end) - span.start);
        Ok(Bytes::from(self.chunk(io, large, number).await?).slice(start as usize..end as usize))
    }

    pub(super) async fn chunk(
        &self,
        io: &impl IoContext,
        large: Large,
        number: u32,
    ) -> Result<Value> {
        let (engine, key, span) = (self.engine(), large.chunk(number).key(), large.span(number));
        engine.check_open()?;
        let key = engine.volume.key(CHUNK_POOL, &key);
        let changed = Err(Error::Interrupted { cause: Interruption::Changed });
        let live = match &self.source {
            Source::Live(_, stage) => engine.key_state(io, key, *stage).await?.live,
            Source::Snapshot(snapshot) => snapshot.find(io, key, |_| u64::MAX).await?,
        };
        match live {
            Some((value, _)) if u64::from(value.version) > u64::from(self.head.version) => {
                reached("a chunk is changed under a reader", || true);
                changed
            }
            Some((value, _)) if value.len() as u64 == span.end - span.start => Ok(value),
            None if engine.log().with(|log| log.large_values().is_pin_broken(large.id)) => changed,
            _ => {
                let at = engine.volume.geometry.location(self.stored.place.address);
                Err(engine
                    .volume
                    .damaged(at, "part of the key's value is missing; put or delete the key"))
            }
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        self.engine.log().with(|log| {
            log.large_values().unpin(id);
            log.call_reaper(id);
        });
    }
}
