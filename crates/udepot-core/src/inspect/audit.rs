//! Adding up the live records of a store, to compare them with its usage table and its catalog.
//!
//! Several threads can share the segments. Each has an [`Audit`] of its own, and the sums are added
//! at the end.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::iter::from_fn;
use std::num::NonZeroU64;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::{panic, slice, thread};

use udepot_io::Driver;
use udepot_log::large::Chunk;
use udepot_log::record::{Kind, Record};
use udepot_log::{CHUNK_POOL, Location, UsageTable};
use udepot_types::sync::Mutex;

use super::orders::OrderAudit;
use super::walk::{Gap, Step, walk};
use super::{Event, FLIPPED_IN_COMMIT, FLIPPED_IN_RECORD, Harm, Reporter, Summary};
use crate::bulk;
use crate::volume::{Now, Stretch, Volume};

/// How many events of the helpers may wait for the listener.
const QUEUED_EVENTS: usize = 256;

/// What the audits of one check share.
pub(super) struct Work<'a> {
    volume: &'a Volume,
    usage_table: &'a UsageTable,
    now: Now,
    /// Those that no thread has taken yet.
    stretches: Mutex<slice::Iter<'a, Stretch>>,
    large_values: Mutex<BTreeMap<NonZeroU64, LargeParts>>,
}

/// One thread's part of a check.
pub(super) struct Audit<'a, 'r> {
    work: &'a Work<'a>,
    reporter: Reporter<'r>,
    sums: Sums<'a>,
}

struct Sums<'a> {
    /// The number of live records in each segment.
    records: Vec<u32>,
    /// The keys and bytes of each pool id.
    pools: BTreeMap<u32, (u64, u64)>,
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

impl<'a> Work<'a> {
    pub(super) fn new(
        volume: &'a Volume,
        usage_table: &'a UsageTable,
        stretches: &'a [Stretch],
    ) -> Self {
        let (stretches, large_values) = (Mutex::new(stretches.iter()), Mutex::default());
        Self { volume, usage_table, now: volume.clock.now(), stretches, large_values }
    }

    /// Walks segments on a helper's thread. In the events that it sends, `done` is the bytes since the
    /// last progress, and not a total.
    fn help(&'a self, events: SyncSender<Event>) -> Option<(Sums<'a>, Summary)> {
        let (driver, mut sent) = (bulk::driver(self.volume)?, 0);
        let mut listener = |mut event| {
            if let Event::Progress { done, .. } = &mut event {
                *done -= std::mem::replace(&mut sent, *done);
            }
            if events.send(event).is_err() {
                // The caller's listener has panicked, so the rest is not worth reading.
                *self.stretches.lock() = [].iter();
            }
        };
        let reporter =
            Reporter { total: u64::MAX, ..Reporter::new(&self.volume.array, &mut listener) };
        let mut audit = Audit::new(self, reporter);
        driver.block_on(audit.walk(&driver));
        Some((audit.sums, audit.reporter.summary))
    }
}

impl Sums<'_> {
    fn add(&mut self, other: Self) {
        self.records.iter_mut().zip(other.records).for_each(|(sum, records)| *sum += records);
        for (id, (keys, bytes)) in other.pools {
            let sum = self.pools.entry(id).or_default();
            *sum = (sum.0 + keys, sum.1 + bytes);
        }
        self.orders.add(other.orders);
    }
}

impl<'a, 'r> Audit<'a, 'r> {
    pub(super) fn new(work: &'a Work<'a>, reporter: Reporter<'r>) -> Self {
        let records = vec![0; work.usage_table.segments().len()];
        let orders = OrderAudit::new(work.volume, work.now);
        Self { work, reporter, sums: Sums { records, pools: BTreeMap::new(), orders } }
    }

    /// Lets helpers walk the segments, and passes their events on. It blocks until they have ended.
    pub(super) fn walk_with_helpers(&mut self) {
        let work = self.work;
        thread::scope(|scope| {
            let (sender, events) = sync_channel(QUEUED_EVENTS);
            let start = move |helper: thread::Builder| {
                let sender = sender.clone();
                let started = helper.spawn_scoped(scope, move || work.help(sender));
                started.inspect_err(bulk::do_without).ok()
            };
            let helpers: Vec<_> = bulk::helpers(self.reporter.total).filter_map(start).collect();
            for event in events {
                match event {
                    Event::Progress { done, .. } => self.reporter.advance(done),
                    Event::Found(_) => (self.reporter.listener)(event),
                }
            }
            for helper in helpers {
                let result = helper.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
                let Some((sums, summary)) = result else { continue };
                self.sums.add(sums);
                self.reporter.summary.add(&summary);
            }
        });
    }

    /// Walks segments until none is left.
    pub(super) async fn walk(&mut self, driver: &Driver) {
        let Work { volume, usage_table, stretches, .. } = self.work;
        walk(volume, driver, from_fn(|| stretches.lock().next().copied()), |step| match step {
            Step::Record { record, at, value, is_corrected, .. } => {
                self.take(&record, at, value, is_corrected);
            }
            // A scarred zone holds leftovers of a crash, so its flaws are not reported. The counts show
            // whether a live record was there.
            Step::Gap(Gap { at, .. }) | Step::Headless(at, _) | Step::Corrected(at, _)
                if usage_table.segment(at.segment).is_scarred => {}
            Step::Corrected(at, _) => {
                let offset = volume.placement.position(at);
                self.reporter.report(Harm::Correctable, offset, FLIPPED_IN_COMMIT);
            }
            Step::Gap(Gap { at, .. }) | Step::Headless(at, _) => {
                self.reporter.report(
                    Harm::Damaged,
                    volume.placement.position(at),
                    "a header or a key is unreadable",
                );
            }
            Step::Advanced(bytes) => self.reporter.advance(bytes),
            Step::Commit { .. } => {}
        })
        .await;
    }

    fn take(
        &mut self,
        record: &Record<'_>,
        at: Location,
        value: Option<&[u8]>,
        is_corrected: bool,
    ) {
        let (volume, header, is_sound) = (self.work.volume, &record.header, value.is_some());
        let (geometry, offset) = (&volume.geometry, volume.placement.position(at));
        let fingerprint = volume.fingerprint_of(record);
        let is_indexed =
            |address| volume.is_fingerprint(fingerprint) && volume.is_indexed(fingerprint, address);
        let place = record.place(geometry, at);
        let is_live = matches!(header.kind, Kind::Value | Kind::Lost) && is_indexed(place.address);
        // In a scarred zone, a dead record may be a leftover of a crash.
        if !is_live && self.work.usage_table.segment(at.segment).is_scarred {
            return;
        }
        if is_corrected {
            let pool =
                self.work.usage_table.catalog().pool(header.pool).map(|pool| &*pool.settings.name);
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
        self.sums.records[at.segment.row()] += 1;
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
            return self.take_part(chunk.id, |parts| {
                parts.chunks += 1;
                parts.damage = parts.damage.or((!is_sound).then_some(offset));
            });
        }
        if header.is_leaf {
            return self.sums.orders.take_leaf(header.pool, record.key, value.filter(|_| is_sound));
        }
        self.sums.orders.take_key(record);
        let (keys, bytes) = self.sums.pools.entry(header.pool).or_default();
        *keys += 1;
        *bytes += u64::from(place.footprint) + header.large.map_or(0, |large| large.bytes());
        let is_live = |deadline_ms| !volume.clock.has_passed(deadline_ms);
        let pool = self.work.usage_table.catalog().pool(header.pool);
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
            self.take_part(large.id, |parts| parts.head = Some(head));
        } else {
            let damage = (!is_sound).then_some(offset);
            self.conclude(header.pool, record.key, header.value_bytes.into(), is_visible, damage);
        }
    }

    /// Notes a part of a large value. It concludes and forgets the value once its head and all chunks
    /// were met, so that few large values are in memory at a time.
    fn take_part(&mut self, id: NonZeroU64, note: impl FnOnce(&mut LargeParts)) {
        let mut large_values = self.work.large_values.lock();
        note(large_values.entry(id).or_default());
        if let Entry::Occupied(parts) = large_values.entry(id)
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
            let pool = self.work.usage_table.catalog().pool(pool).map(|pool| &*pool.settings.name);
            let harm = if is_visible { Harm::Lost } else { Harm::Damaged };
            self.reporter.report_of(harm, offset, "the key's value is unreadable", pool, Some(key));
        } else if is_visible {
            self.reporter.summary.keys += 1;
            self.reporter.summary.bytes += key.len() as u64 + value_bytes;
        }
    }

    pub(super) fn finish(mut self) -> Summary {
        let (geometry, catalog) = (&self.work.volume.geometry, self.work.usage_table.catalog());
        for (segment, row) in geometry.segments().zip(self.work.usage_table.segments().iter()) {
            let offset = self.work.volume.placement.start(segment);
            for _ in self.sums.records[segment.row()]..row.records {
                self.reporter.report(
                    Harm::Lost,
                    offset,
                    "a live record in the segment that starts here is unreadable, with its key",
                );
            }
        }
        let mut has_strays = false;
        let unfinished = std::mem::take(&mut *self.work.large_values.lock());
        for (id, LargeParts { head, chunks, damage }) in unfinished {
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
                if self.sums.pools.get(&pool.settings.id).copied().unwrap_or_default()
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
        self.sums.orders.finish(&mut self.reporter);
        self.reporter.summary
    }
}
