//! Working out whether content fits a store, before that store is made.

use std::num::NonZeroU64;

use udepot_log::large::Large;
use udepot_log::record::{Header, Kind, Marks};
use udepot_log::{CHUNK_POOL, Catalog, Geometry, Usage};

use crate::budget::Budget;
use crate::fill::{Fill, Name};
use crate::{Error, Part, Result, Shortage};

/// Adds up content as the log does when it admits writes, and refuses what the log would.
pub(super) struct Fit {
    geometry: Geometry,
    budget: Budget,
    usage: Usage,
    named_pools: usize,
    /// The default pool's id in the content. Only that pool's records are stored without a pool id.
    default_pool: Option<u32>,
    /// For a value that comes in parts: its header, its key's length, and its length so far.
    parted: (Header, usize, u64),
}

impl Fit {
    pub(super) fn new(geometry: Geometry, budget: Budget) -> Self {
        let (usage, parted) = (Usage::default(), (Header::new(Kind::Value, &[]), 0, 0));
        Self { geometry, budget, usage, named_pools: 0, default_pool: None, parted }
    }

    pub(super) fn take(&mut self, fill: Fill<'_>) -> Result<()> {
        match fill {
            Fill::Pool(settings) => {
                self.usage.catalog_bytes += Catalog::checkpoint_bytes_for(&settings);
                match settings.name.is_empty() {
                    true => self.default_pool = Some(settings.id),
                    false => self.named_pools += 1,
                }
            }
            Fill::Whole(name, value) => {
                self.add_value(self.header(name), name.key.len(), value.len() as u64)?;
            }
            Fill::Begin(name) => self.parted = (self.header(name), name.key.len(), 0),
            Fill::More(part) => self.parted.2 += part.len() as u64,
            Fill::End => self.add_value(self.parted.0, self.parted.1, self.parted.2)?,
        }
        self.shortage().map_or(Ok(()), |cause| Err(Error::Full { cause }))
    }

    fn header(&self, Name { pool, flags, expiry_ms, is_stale, .. }: Name<'_>) -> Header {
        let pool = u32::from(Some(pool) != self.default_pool);
        let marks = Marks { is_stale, is_claimed: false };
        Header { pool, flags, expiry_ms, marks, ..Header::new(Kind::Value, &[]) }
    }

    fn add_value(&mut self, header: Header, key_bytes: usize, bytes: u64) -> Result<()> {
        if bytes <= self.budget.record_bytes as u64 {
            self.add_record(Header { value_bytes: bytes as u32, ..header }, key_bytes);
            return Ok(());
        }
        let limit = self.budget.max_value_bytes(&self.geometry);
        if bytes > limit {
            return Err(Error::TooLarge { part: Part::Value, bytes, limit });
        }
        let (last_byte, chunk_bytes) = ((bytes - 1) as u32, self.budget.chunk_bytes);
        let large = Large { id: NonZeroU64::MIN, last_byte, chunk_bytes };
        for number in 0..large.chunks() {
            let span = large.span(number);
            let value_bytes = (span.end - span.start) as u32;
            let chunk = Header { pool: CHUNK_POOL, value_bytes, ..Header::new(Kind::Value, &[]) };
            self.add_record(chunk, large.chunk(number).key().len());
        }
        self.add_record(Header { large: Some(large), ..header }, key_bytes);
        Ok(())
    }

    fn add_record(&mut self, header: Header, key_bytes: usize) {
        let footprint = header.footprint(key_bytes, &self.geometry);
        self.usage.keys += 1;
        self.usage.live_bytes += self.geometry.live_bytes(footprint);
    }

    fn shortage(&self) -> Option<Shortage> {
        if self.named_pools > self.budget.max_pools {
            Some(Shortage::Pools)
        } else if self.budget.is_cache() {
            None
        } else if self.usage.keys > self.geometry.max_keys {
            Some(Shortage::Keys)
        } else if self.usage.keys > self.budget.max_keys {
            Some(Shortage::Memory)
        } else {
            (self.usage.bytes(&self.geometry) > self.geometry.usable_bytes())
                .then_some(Shortage::Capacity)
        }
    }
}
