//! Checking a store: verifying every checksum that is in use, and the index and the counts against
//! the log.
//!
//! The check verifies the superblocks and the seals, and recovers the store in memory as an opening
//! would. It then walks every segment that is in use, and compares the live records with the usage
//! table, the catalog and the orders.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::num::NonZeroU64;

use futures_util::stream::{self, StreamExt};
use udepot_io::{Driver, ZoneState};
use udepot_log::commit::decode_segment_header;
use udepot_log::large::Chunk;
use udepot_log::record::{Kind, Record};
use udepot_log::seal::{self, Seal};
use udepot_log::superblock::{self, Superblock};
use udepot_log::{CHUNK_POOL, Location, UsageTable};

use super::orders::OrderAudit;
use super::walk::{Gap, Step, read_despite_faults, walk};
use super::{
    Event, FLIPPED_IN_CHECKPOINT, FLIPPED_IN_COMMIT, FLIPPED_IN_RECORD, Harm, Reporter, Summary,
};
use crate::recover::{examine, read_copy, read_superblock};
use crate::volume::{Stretch, Volume};
use crate::{Error, Result};

const HEADERS_IN_FLIGHT: usize = 64;

/// Adds up the live records, to compare them with the usage table and the catalog.
struct Audit<'a> {
    volume: &'a Volume,
    usage_table: &'a UsageTable,
    reporter: Reporter<'a>,
    /// The number of live records in each segment.
    records: Vec<u32>,
    /// The keys and bytes of each pool id.
    pools: BTreeMap<u32, (u64, u64)>,
    large_values: BTreeMap<NonZeroU64, LargeParts>,
    orders: OrderAudit<'a>,
}

/// The parts of one large value that the walk has met so far.
#[derive(Default)]
struct LargeParts {
    head: Option<Head>,
    chunks: u32,
    /// The position of the first damaged chunk.
    damage: Option<u64>,
}

struct Head {
    offset: u64,
    pool: u32,
    key: Vec<u8>,
    chunks: u32,
    bytes: u64,
    is_visible: bool,
}

pub(crate) async fn check(
    volume: &Volume,
    driver: &Driver,
    superblock: &Superblock,
    listener: &mut dyn FnMut(Event),
) -> Result<Summary> {
    let mut reporter = Reporter::new(&volume.array, listener);
    check_superblocks_and_seals(volume, driver, superblock, &mut reporter).await;
    let (usage_table, mended) = match examine(volume, driver, superblock).await {
        Ok(examined) => (examined.usage_table, examined.mended),
        Err(error @ Error::Damaged { what, .. }) => {
            reporter.report(Harm::Gap, volume.array.position_of(&error), what);
            return Ok(reporter.summary);
        }
        Err(error) => return Err(error),
    };
    for at in mended {
        reporter.report(Harm::Correctable, volume.placement.position(at), FLIPPED_IN_CHECKPOINT);
    }
    let geometry = &volume.geometry;
    // Only segments with live records and segments of the tail are checked. Any other segment may
    // have been reused.
    let in_use = geometry.segments().zip(usage_table.segments().iter());
    let mut stretches: Vec<_> = in_use
        .filter(|(_, row)| row.records > 0 || row.last_commit > superblock.checkpoint.cut)
        .map(|(segment, row)| {
            let (from, end) = (geometry.first_commit(segment), usage_table.written_bytes(segment));
            Stretch::new(row.generation, from, end, row.last_commit)
        })
        .collect();
    // In this order, a large value's chunks come close to each other.
    stretches.sort_unstable_by_key(|stretch| stretch.generation);
    reporter.total =
        stretches.iter().map(|stretch| u64::from(stretch.end - stretch.from.offset)).sum();

    let header = async |stretch: &Stretch| {
        let at = Location { offset: 0, ..stretch.from };
        let bytes =
            read_despite_faults(volume, driver, at, geometry.write_unit_bytes as usize).await;
        (decode_segment_header(&bytes, volume.salt, at.segment) != Some(stretch.generation))
            .then_some(at)
    };
    let mut headers = stream::iter(&stretches).map(header).buffered(HEADERS_IN_FLIGHT);
    while let Some(damaged) = headers.next().await {
        damaged.inspect(|&at| {
            reporter.report(
                Harm::Damaged,
                volume.placement.position(at),
                "a segment's header is unreadable",
            );
        });
    }

    let (records, (pools, large_values)) =
        (vec![0; usage_table.segments().len()], Default::default());
    let mut audit = Audit {
        volume,
        usage_table: &usage_table,
        reporter,
        records,
        pools,
        large_values,
        orders: OrderAudit::new(volume),
    };
    walk(volume, driver, &stretches, |step| match step {
        Step::Record { record, at, value, is_corrected, .. } => {
            audit.take(&record, at, value, is_corrected);
        }
        // A scarred zone holds leftovers of a crash, so its flaws are not reported. The counts show
        // whether a live record was there.
        Step::Gap(Gap { at, .. }) | Step::Headless(at, _) | Step::Corrected(at, _)
            if usage_table.segment(at.segment).is_scarred => {}
        Step::Corrected(at, _) => {
            let offset = volume.placement.position(at);
            audit.reporter.report(Harm::Correctable, offset, FLIPPED_IN_COMMIT);
        }
        Step::Gap(Gap { at, .. }) | Step::Headless(at, _) => {
            audit.reporter.report(
                Harm::Damaged,
                volume.placement.position(at),
                "a header or a key is unreadable",
            );
        }
        Step::Advanced(bytes) => audit.reporter.advance(bytes),
        Step::Commit { .. } => {}
    })
    .await;
    Ok(audit.finish())
}

async fn check_superblocks_and_seals(
    volume: &Volume,
    driver: &Driver,
    superblock: &Superblock,
    reporter: &mut Reporter<'_>,
) {
    let array = &volume.array;
    for (drive, number) in
        volume.placement.drives.iter().flat_map(|&drive| [(drive, 0), (drive, 1)])
    {
        let offset = array.slot(drive, superblock::OFFSETS[number]);
        let copy = read_copy(array, driver, drive, number).await.ok();
        if copy.is_none_or(|copy| Superblock::decode(&copy).is_err()) {
            // A missing copy is not always damage: a drive has one copy until its first opening,
            // and a zone is reset before it is rewritten.
            let is_new =
                read_superblock(array, driver, drive).await.is_ok_and(|own| own.opening == 0);
            let is_reset = volume.geometry.spread.is_zoned
                && array.zone(offset).is_ok_and(|zone| zone.state == ZoneState::Empty);
            let is_damage = superblock.closed && !is_new && !is_reset;
            let harm = if is_damage { Harm::Damaged } else { Harm::None };
            reporter.report(
                harm,
                offset,
                "one copy of the superblock is unreadable; opening the store mends it",
            );
        }
    }
    for offset in seal::OFFSETS.into_iter().flat_map(|plain| volume.seal_slots(plain)) {
        let slot =
            array.read_slot(driver, offset, volume.geometry.write_unit_bytes as usize).await.ok();
        if slot.is_none_or(|slot| {
            Seal::decode(&slot, volume.salt).is_none() && slot.iter().any(|&byte| byte != 0)
        }) {
            reporter.report(
                Harm::None,
                offset,
                "a seal is unreadable; a later one will replace it",
            );
        }
    }
}

impl Audit<'_> {
    fn take(
        &mut self,
        record: &Record<'_>,
        at: Location,
        value: Option<&[u8]>,
        is_corrected: bool,
    ) {
        let (volume, header, is_sound) = (self.volume, &record.header, value.is_some());
        let (geometry, offset) = (&volume.geometry, volume.placement.position(at));
        let fingerprint = volume.fingerprint_of(record);
        let is_indexed =
            |address| volume.is_fingerprint(fingerprint) && volume.is_indexed(fingerprint, address);
        let place = record.place(geometry, at);
        let is_live = matches!(header.kind, Kind::Value | Kind::Lost) && is_indexed(place.address);
        // In a scarred zone, a dead record may be a leftover of a crash.
        if !is_live && self.usage_table.segment(at.segment).is_scarred {
            return;
        }
        if is_corrected {
            let pool =
                self.usage_table.catalog().pool(header.pool).map(|pool| &*pool.settings.name);
            let pool = pool.filter(|_| is_live && header.kind == Kind::Value);
            let key = pool.map(|_| record.key);
            self.reporter.report_of(Harm::Correctable, offset, FLIPPED_IN_RECORD, pool, key);
        }
        if let Some(old) = header.replaces
            && is_indexed(old.address)
            && volume.generation(geometry.location(old.address).segment) <= header.sequence
        {
            self.reporter.report(
                Harm::Damaged,
                offset,
                "the index still has the record that this one replaced",
            );
        }
        if !is_live {
            if !is_sound {
                self.reporter.report(
                    Harm::Damaged,
                    offset,
                    "a value that is no longer in use is unreadable",
                );
            }
            return;
        }
        self.records[at.segment.row()] += 1;
        let is_sound = is_sound && !header.is_damaged;
        if header.kind == Kind::Lost {
            return self.reporter.report(
                Harm::Lost,
                offset,
                "a record was lost to earlier damage, with its key",
            );
        }
        if let Some(chunk) =
            Chunk::decode(&mut { record.key }).filter(|_| header.pool == CHUNK_POOL)
        {
            let parts = self.large_values.entry(chunk.id).or_default();
            parts.chunks += 1;
            parts.damage = parts.damage.or((!is_sound).then_some(offset));
            return self.conclude_if_whole(chunk.id);
        }
        if header.is_leaf {
            return self.orders.take_leaf(header.pool, record.key, value.filter(|_| is_sound));
        }
        self.orders.take_key(record);
        let (keys, bytes) = self.pools.entry(header.pool).or_default();
        *keys += 1;
        *bytes += u64::from(place.footprint) + header.large.map_or(0, |large| large.bytes());
        let is_live = |deadline_ms| !volume.clock.has_passed(deadline_ms);
        let pool = self.usage_table.catalog().pool(header.pool);
        let is_visible = is_live(header.expiry_ms)
            && pool.is_some_and(|pool| is_live(pool.settings.clear_at_ms));
        if let Some(large) = header.large {
            let (pool, key) = (header.pool, record.key.to_vec());
            let head = Head {
                offset,
                pool,
                key,
                chunks: large.chunks(),
                bytes: large.bytes(),
                is_visible,
            };
            self.large_values.entry(large.id).or_default().head = Some(head);
            self.conclude_if_whole(large.id);
        } else {
            let damage = (!is_sound).then_some(offset);
            self.conclude(header.pool, record.key, header.value_bytes.into(), is_visible, damage);
        }
    }

    /// Concludes and forgets a large value once its head and all chunks were met, so that few large
    /// values are in memory at a time.
    fn conclude_if_whole(&mut self, id: NonZeroU64) {
        if let Entry::Occupied(parts) = self.large_values.entry(id)
            && parts.get().head.as_ref().is_some_and(|head| head.chunks == parts.get().chunks)
            && let LargeParts { head: Some(head), damage, .. } = parts.remove()
        {
            self.conclude(head.pool, &head.key, head.bytes, head.is_visible, damage);
        }
    }

    fn conclude(
        &mut self,
        pool: u32,
        key: &[u8],
        value_bytes: u64,
        is_visible: bool,
        damage: Option<u64>,
    ) {
        if let Some(offset) = damage {
            let pool = self.usage_table.catalog().pool(pool).map(|pool| &*pool.settings.name);
            let harm = if is_visible { Harm::Lost } else { Harm::Damaged };
            self.reporter.report_of(harm, offset, "the key's value is unreadable", pool, Some(key));
        } else if is_visible {
            self.reporter.summary.keys += 1;
            self.reporter.summary.bytes += key.len() as u64 + value_bytes;
        }
    }

    fn finish(mut self) -> Summary {
        let (geometry, catalog) = (&self.volume.geometry, self.usage_table.catalog());
        for (segment, row) in geometry.segments().zip(self.usage_table.segments().iter()) {
            let offset = self.volume.placement.start(segment);
            for _ in self.records[segment.row()]..row.records {
                self.reporter.report(
                    Harm::Lost,
                    offset,
                    "a live record in the segment that starts here is unreadable, with its key",
                );
            }
        }
        let mut has_strays = false;
        for (id, LargeParts { head, chunks, damage }) in std::mem::take(&mut self.large_values) {
            if let Some(head) = head {
                let damage = damage.or((chunks != head.chunks).then_some(head.offset));
                self.conclude(head.pool, &head.key, head.bytes, head.is_visible, damage);
            } else {
                has_strays |= catalog.orphaned().get(&id).is_none_or(|&orphaned| orphaned < chunks);
                damage.inspect(|&at| {
                    self.reporter.report(
                        Harm::Damaged,
                        at,
                        "a chunk that is no longer in use is unreadable",
                    )
                });
            }
        }
        // Lost records make the counts disagree, and have been reported already.
        if self.reporter.summary.lost == 0 {
            if has_strays {
                self.reporter.report(
                    Harm::Damaged,
                    None,
                    "some chunks belong to no value, and will never be freed",
                );
            }
            for pool in catalog.pools() {
                if self.pools.get(&pool.settings.id).copied().unwrap_or_default()
                    != (pool.keys, pool.bytes)
                {
                    let what = "the pool's counts disagree with its records";
                    self.reporter.report_of(
                        Harm::Damaged,
                        None,
                        what,
                        Some(&pool.settings.name),
                        None,
                    );
                }
            }
        }
        self.orders.finish(&mut self.reporter);
        self.reporter.summary
    }
}
