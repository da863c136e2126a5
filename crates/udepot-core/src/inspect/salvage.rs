//! Rebuilding a store's content from its records: for each key, the one with the highest number.
//!
//! That is wrong only where a later record is gone. A readable checkpoint vouches for all before its
//! cut. Without it, tombstones may have been cleaned away, so whatever is older than the last hole
//! in the log is kept, and reported as doubtful.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use udepot_index::Cursor;
use udepot_io::{Buffer, Driver, position};
use udepot_log::large::Large;
use udepot_log::note::{Note, Terms};
use udepot_log::record::{Forgotten, Kind, Record};
use udepot_log::superblock::Superblock;
use udepot_log::{Address, CHUNK_POOL, Catalog, Location, Sequence, checksum};

use super::history::{History, find_segments};
use super::walk::{Step, read_despite_faults, walk};
use super::{Event, Harm, Reporter, Summary};
use crate::Result;
use crate::fill::{Fill, Name, Sink};
use crate::recover::{Loaded, read_seals};
use crate::volume::Volume;

const READS_IN_FLIGHT: usize = 32;
const MAY_BE_OLD: &str = "the key may have been overwritten or deleted since this value";

/// Stands for a key in its pool: two independent hashes.
type Identity = (u64, u32);

#[derive(Clone, Copy)]
struct Winner {
    number: Sequence,
    /// `None` for a tombstone.
    address: Option<Address>,
    is_chunk: bool,
}

struct Salvage<'a> {
    volume: &'a Volume,
    driver: &'a Driver,
    reporter: Reporter<'a>,
    winners: HashMap<Identity, Winner>,
    /// The last list that dropped the record at each place. An evicted one bears no sign itself.
    forgotten: HashMap<Address, Sequence>,
    /// The names of the pools that were handed over, by id. `None` for one that was cleared.
    pools: BTreeMap<u32, Option<Arc<str>>>,
    /// Any other id below this was cleared too.
    known_ids: u32,
    /// Records up to here may have a successor that is gone.
    doubted: Sequence,
    cut: Sequence,
    /// The entries of the index, by the superblock's count and the records since its cut.
    entries: u64,
}

pub(crate) async fn salvage(
    volume: &Volume,
    driver: &Driver,
    superblock: &Superblock,
    listener: &mut dyn FnMut(Event),
    sink: &mut Sink<'_>,
) -> Result<Summary> {
    let (mut reporter, mut loaded, geometry) =
        (Reporter::new(&volume.array, listener), Loaded::default(), &volume.geometry);
    let mut lacks_device = false;
    for &drive in &volume.placement.drives {
        if volume.array.drives[drive].size().is_ok_and(|size| size == 0) {
            reporter.report(Harm::Gap, position(drive, 0), "the device is missing, with its keys");
            lacks_device = true;
        }
    }
    let cut = superblock.checkpoint.cut;
    let vouched = match loaded.load(volume, driver, &superblock.checkpoint).await {
        Ok(_) => cut,
        Err(error) => {
            let offset = volume.array.position_of(&error);
            reporter.report(Harm::Damaged, offset, "the checkpoint is unreadable");
            Sequence(0)
        }
    };
    let (segments, headless) = find_segments(volume, driver).await;
    segments.iter().for_each(|one| volume.set_generation(one.from.segment, one.generation));
    let pass: u64 = segments.iter().map(|one| u64::from(one.end - one.from.offset)).sum();
    reporter.total = 3 * pass;
    let seal = superblock.seal.merge(read_seals(volume, driver).await.0);
    let history =
        History::read((volume, driver), superblock, seal, (&segments, &headless), &mut reporter)
            .await;
    // Before a checkpoint that is readable, its entries tell what was lost.
    for &(at, _) in history.gaps.iter().filter(|&&(_, number)| number > vouched) {
        let offset = volume.placement.position(at);
        reporter.report(Harm::Gap, offset, "records are unreadable, with their keys");
    }
    if history.whole_after > cut && history.gaps.iter().all(|&(_, number)| number <= cut) {
        reporter.report(Harm::Gap, None, "part of the log is missing, with its keys");
    }

    let doubted = Some(history.whole_after).filter(|&hole| hole > vouched).unwrap_or_default();
    // The last commits, and the seals that would tell of them, may have been on a missing device.
    let doubted = if lacks_device && !superblock.closed { Sequence(u64::MAX) } else { doubted };
    let ((winners, forgotten, pools), entries) = (Default::default(), superblock.checkpoint.keys);
    let mut salvage = Salvage {
        volume,
        driver,
        reporter,
        winners,
        forgotten,
        pools,
        known_ids: 0,
        doubted,
        cut,
        entries,
    };
    let (catalog, since) =
        Catalog::decode(&loaded.catalog).map_or_else(Default::default, |catalog| (catalog, cut));
    salvage.hand_over_pools(
        catalog,
        history.notes.iter().filter(|(number, _)| *number > since),
        sink,
    )?;
    walk(volume, driver, &segments, |step| match step {
        Step::Record { record, at, value } if history.counts(record.header.sequence) => {
            salvage.consider(&record, at, value, vouched);
        }
        Step::Advanced(bytes) => salvage.reporter.advance(bytes),
        _ => {}
    })
    .await;
    for Winner { number, address, .. } in salvage.winners.values_mut() {
        address.take_if(|address| salvage.forgotten.get(address).is_some_and(|list| list > number));
    }
    let mut cursor = (vouched.0 > 0).then(Cursor::default);
    while let Some(table) = cursor {
        cursor = volume.index.visit(table, |_, address| {
            let offset = volume.placement.position(geometry.location(Address(address)));
            salvage.reporter.report(
                Harm::Lost,
                offset,
                "a live record is unreadable, with its key",
            );
        });
    }
    if vouched.0 == 0 {
        let found = salvage.winners.values().filter(|winner| winner.address.is_some()).count();
        let size =
            superblock.members.iter().zip(&volume.placement.drives).find_map(|(member, &drive)| {
                let size = volume.array.drives[drive].size().ok()?;
                (size < member.room.capacity_bytes).then(|| position(drive, size))
            });
        if size.is_some() || (found as u64) < salvage.entries {
            salvage.reporter.report(
                Harm::Gap,
                size,
                "records are gone, and no checkpoint says which",
            );
        }
    }
    salvage.hand_over_entries(pass, sink).await?;
    Ok(salvage.reporter.summary)
}

fn identity(volume: &Volume, pool: u32, key: &[u8]) -> Identity {
    (volume.key(pool, key).hash, checksum(key) ^ pool)
}

async fn fetch(volume: &Volume, driver: &Driver, address: Address) -> (Buffer, usize, Location) {
    let (geometry, at) = (&volume.geometry, volume.geometry.location(address));
    let span = geometry.span(address, usize::MAX, geometry.write_unit_bytes as usize);
    let buffer =
        read_despite_faults(volume, driver, Location { offset: span.start, ..at }, span.len())
            .await;
    (buffer, (at.offset - span.start) as usize, at)
}

/// The record, and its value if that may be served.
fn decode<'a>(
    volume: &Volume,
    (buffer, start, at): &'a (Buffer, usize, Location),
) -> Option<(Record<'a>, Option<&'a [u8]>)> {
    let record =
        Record::decode(&buffer[*start..], volume.salt, volume.generation(at.segment), *at)?;
    Some((record, record.verified_value(&buffer[*start..]).filter(|_| !record.header.is_damaged)))
}

impl Salvage<'_> {
    fn hand_over_pools<'n>(
        &mut self,
        mut catalog: Catalog,
        notes: impl Iterator<Item = &'n (Sequence, Note)>,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        self.known_ids = catalog.next_id();
        let mut seen = BTreeSet::new();
        for (_, note) in notes {
            catalog.note(note);
            seen.extend(if let Note::Pool(terms) = note { Some(terms.id) } else { None });
        }
        self.pools = seen.into_iter().map(|id| (id, None)).collect();
        for pool in catalog.pools() {
            let clear_at_ms = self.volume.clock.system_expiry_ms(pool.terms.clear_at_ms);
            if clear_at_ms.is_none() && self.doubted.0 > 0 {
                let what =
                    "the pool's keys are left out for its deadline, which may have been put off";
                self.reporter.report_of(Harm::Gap, None, what, Some(&pool.terms.name), None);
            }
            self.pools.insert(pool.terms.id, clear_at_ms.map(|_| pool.terms.name.clone()));
            sink(Fill::Pool(Terms {
                clear_at_ms: clear_at_ms.unwrap_or(0),
                ..pool.terms.clone()
            }))?;
        }
        Ok(())
    }

    /// Enters a record for its key. Each entry of the checkpoint that is met or replaced is taken
    /// out of the index, so those that stay are lost.
    fn consider(
        &mut self,
        record: &Record<'_>,
        at: Location,
        value: Option<&[u8]>,
        vouched: Sequence,
    ) {
        let (volume, header) = (self.volume, &record.header);
        let strike = |fingerprint, address: Address| {
            vouched.0 > 0
                && volume.is_fingerprint(fingerprint)
                && volume.index.remove(fingerprint, address.0)
        };
        let (fingerprint, address) =
            (volume.fingerprint_of(record), record.place(&volume.geometry, at).address);
        if header.sequence > self.cut {
            let listed = value.filter(|_| header.kind == Kind::Forget).map_or(0, <[u8]>::len);
            let removed = listed / Forgotten::BYTES + usize::from(header.replaces.is_some());
            let added = matches!(header.kind, Kind::Value | Kind::Lost);
            // Segments are met in no order, so the sum may pass below zero on its way.
            self.entries = self.entries.wrapping_add(added.into()).wrapping_sub(removed as u64);
        }
        if header.sequence <= vouched {
            if !strike(fingerprint, address) {
                return;
            }
        } else if header.kind == Kind::Forget {
            for Forgotten { fingerprint, record, .. } in
                Forgotten::decode_all(value.unwrap_or_default())
            {
                strike(fingerprint, record.address);
                let list = self.forgotten.entry(record.address).or_default();
                *list = header.sequence.max(*list);
            }
        } else {
            header.replaces.inspect(|old| _ = strike(fingerprint, old.address));
        }
        let identity = match header.kind {
            Kind::Value | Kind::Tombstone => identity(volume, header.pool, record.key),
            // Its copies replace each other.
            Kind::Lost => identity(volume, udepot_log::UNKNOWN_POOL, record.key),
            Kind::Forget | Kind::Note => return,
        };
        let address = (header.kind != Kind::Tombstone).then_some(address);
        let new = Winner { number: header.sequence, address, is_chunk: header.pool == CHUNK_POOL };
        match self.winners.entry(identity) {
            Entry::Occupied(old) if old.get().number > new.number => {}
            entry => _ = entry.insert_entry(new),
        }
    }

    async fn hand_over_entries(&mut self, work: u64, sink: &mut Sink<'_>) -> Result<()> {
        let (volume, driver) = (self.volume, self.driver);
        let winners = self.winners.values().filter(|winner| !winner.is_chunk);
        let mut addresses: Vec<_> = winners.filter_map(|winner| winner.address).collect();
        addresses.sort_unstable();
        let share = work.div_ceil(addresses.len().max(1) as u64);
        let mut reads = stream::iter(addresses)
            .map(|address| fetch(volume, driver, address))
            .buffered(READS_IN_FLIGHT);
        while let Some(read) = reads.next().await {
            let offset = volume.placement.position(read.2);
            match decode(volume, &read).filter(|(record, _)| record.header.kind == Kind::Value) {
                Some((record, value)) => self.hand_over(&record, value, offset, sink).await?,
                None => self.reporter.report(
                    Harm::Lost,
                    offset,
                    "a record was lost to earlier damage, with its key",
                ),
            }
            self.reporter.advance(share);
        }
        Ok(())
    }

    async fn hand_over(
        &mut self,
        record: &Record<'_>,
        value: Option<&[u8]>,
        offset: u64,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let (header, key) = (&record.header, record.key);
        let Some(expiry_ms) = self.volume.clock.system_expiry_ms(header.expiry_ms) else {
            return Ok(());
        };
        let Some(pool) = self.pool(header.pool, offset, sink)? else { return Ok(()) };
        let name = Name {
            pool: header.pool,
            key,
            flags: header.flags,
            is_stale: header.marks.is_stale,
            expiry_ms,
        };
        // The oldest record that the value rests on.
        let oldest = match (header.large, value) {
            (Some(large), _) => self.hand_over_chunks(name, large, header.version(), sink).await?,
            (None, Some(value)) => {
                sink(Fill::Whole(name, value)).map(|()| Some(header.sequence))?
            }
            (None, None) => None,
        };
        let Some(oldest) = oldest else {
            self.reporter.report_of(
                Harm::Lost,
                offset,
                "the key's value is unreadable",
                Some(&pool),
                Some(key),
            );
            return Ok(());
        };
        if oldest.min(header.sequence) <= self.doubted {
            self.reporter.report_of(Harm::Doubtful, offset, MAY_BE_OLD, Some(&pool), Some(key));
        }
        self.reporter.summary.keys += 1;
        self.reporter.summary.bytes += key.len() as u64 + header.whole_bytes();
        Ok(())
    }

    /// The name of the pool with this id, unless it was cleared. One that nothing names gets a name.
    fn pool(&mut self, id: u32, offset: u64, sink: &mut Sink<'_>) -> Result<Option<Arc<str>>> {
        if id >= self.known_ids && !self.pools.contains_key(&id) {
            let mut name = format!("recovered-{id}");
            while self.pools.values().flatten().any(|taken| **taken == name) {
                name.push('+');
            }
            let what = "a pool's name is lost, and it may have been cleared or dropped";
            self.reporter.report_of(Harm::Doubtful, offset, what, Some(&name), None);
            sink(Fill::Pool(Terms::new(name[..].into(), id)))?;
            self.pools.insert(id, Some(name.into()));
        }
        Ok(self.pools.get(&id).cloned().flatten())
    }

    /// Returns the number of the oldest chunk, or `None` if any is missing.
    async fn hand_over_chunks(
        &self,
        name: Name<'_>,
        large: Large,
        version: u64,
        sink: &mut Sink<'_>,
    ) -> Result<Option<Sequence>> {
        let (volume, mut oldest) = (self.volume, Sequence(u64::MAX));
        let read = async |number| {
            let winner =
                self.winners.get(&identity(volume, CHUNK_POOL, &large.chunk(number).key()))?;
            Some((large.span(number), fetch(volume, self.driver, winner.address?).await))
        };
        sink(Fill::Begin(name))?;
        let mut chunks = stream::iter(0..large.chunks()).map(read).buffered(READS_IN_FLIGHT / 4);
        while let Some(chunk) = chunks.next().await {
            let Some((span, read)) = chunk else { return Ok(None) };
            match decode(volume, &read) {
                Some((record, Some(value)))
                    if record.header.version() <= version
                        && value.len() as u64 == span.end - span.start =>
                {
                    oldest = oldest.min(record.header.sequence);
                    sink(Fill::More(value))?;
                }
                _ => return Ok(None),
            }
        }
        sink(Fill::End).map(|()| Some(oldest))
    }
}
