//! Reads the commits and superblocks that reach the disk, to recognise scenarios that span many.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use udepot_core::Mode;
use udepot_io::simulated::Disk;
use udepot_log::catalog_record::CatalogRecord;
use udepot_log::commit::{Commit, decode_segment_header};
use udepot_log::record::{Kind, Record, RemovedEntry};
use udepot_log::superblock::Superblock;
use udepot_log::{Geometry, Location, Room, Salt, SegmentId, Sequence, Spread, Stream};

use crate::features::{Features, POOL_NAMES};
use crate::profile::Profile;
use crate::tally::Tally;

/// A record that hides an older value in another segment.
struct Shadow {
    old: SegmentId,
    /// That of its own segment.
    generation: Sequence,
    /// Zero for a tombstone, and for an overwrite that was dropped from the index.
    expiry_ms: u64,
    is_evicted: bool,
}

pub(crate) struct Witness {
    geometry: Geometry,
    /// What each of the disk's devices has, and its first segment once it has joined.
    room: Room,
    firsts: BTreeMap<u64, SegmentId>,
    salt: Salt,
    shadows: BTreeMap<SegmentId, Vec<Shadow>>,
    /// Old values whose shadow's segment has been reused.
    exposed: Vec<Shadow>,
    /// The places of overwrites that do not expire, each with its old value's segment.
    overwrites: BTreeMap<Location, SegmentId>,
    relocations: BTreeMap<Location, Sequence>,
    /// The id of each pool, and the last relocation with each id.
    pools: BTreeMap<Arc<str>, u32>,
    last_moves: BTreeMap<u32, Sequence>,
    /// A relocation, and a user's write of its key that was decided before it was durable.
    races: Vec<(Range<Sequence>, Kind)>,
    /// The model's key whose record was relocated last, until a client goes after it.
    pub(crate) just_moved: Option<usize>,
    features: Features,
    is_in_checkpoint: bool,
    is_in_superblock: bool,
}

impl Witness {
    pub(crate) fn new(profile: &Profile, salt: Salt) -> Self {
        let spread = Spread { devices: profile.layout.shape.devices as u32, ..Spread::ONE };
        Self {
            geometry: Geometry { spread, ..profile.geometry },
            room: profile.room(),
            firsts: BTreeMap::new(),
            salt,
            shadows: BTreeMap::new(),
            exposed: Vec::new(),
            overwrites: BTreeMap::new(),
            relocations: BTreeMap::new(),
            pools: BTreeMap::from([("".into(), 0)]),
            last_moves: BTreeMap::new(),
            races: Vec::new(),
            just_moved: None,
            features: profile.features,
            is_in_checkpoint: false,
            is_in_superblock: false,
        }
    }

    pub(crate) fn saw_write(
        &mut self,
        disk: &Disk,
        range: Range<u64>,
        now_ms: u64,
        tally: &mut Tally,
    ) {
        let (device, start) =
            (range.start / self.room.capacity_bytes, range.start % self.room.capacity_bytes);
        let bytes = disk.devices()[device as usize]
            .read_blocking(start, (range.end - range.start) as usize)
            .expect("in range");
        if let Ok(chosen) = Superblock::decode(&bytes) {
            (self.is_in_superblock, self.is_in_checkpoint) = (true, false);
            let member = chosen.members.iter().position(|member| member.id == chosen.device_id);
            self.firsts.insert(device, chosen.firsts()[member.expect("it was decoded")]);
            let cut = chosen.checkpoint.cut;
            for (race, kind) in self.races.extract_if(.., |(race, _)| race.start <= cut) {
                tally.note(
                    "a checkpoint's cut falls between a relocation and an overwrite that raced it",
                    race.contains(&cut) && kind == Kind::Value,
                );
                tally.note(
                    "a checkpoint's cut falls between a relocation and a delete that raced it",
                    race.contains(&cut) && kind == Kind::Tombstone,
                );
                tally.note(
                    "a checkpoint's cut falls between a relocation and a clear that raced it",
                    race.contains(&cut) && kind == Kind::Catalog,
                );
            }
        }
        let offset = start.checked_sub(self.room.data_offset());
        let Some((offset, first)) = offset.zip(self.firsts.get(&device)) else { return };
        let size = self.room.stride(self.geometry.segment_bytes);
        let segment = SegmentId(first.0 + (offset / size) as u32);
        let at = Location { segment, offset: (offset % size) as u32 };
        self.is_in_checkpoint |= &bytes[4..8] == b"uDCP";
        if at.offset == 0 {
            self.saw_reuse(
                at.segment,
                decode_segment_header(&bytes, self.salt, at.segment),
                now_ms,
            );
        } else if let Some(commit) = Commit::decode(&bytes, self.salt, &self.geometry, at) {
            self.saw_commit(&commit, &bytes);
        }
    }

    /// A segment's first commit may be written before its header. A checkpoint has no `generation`.
    fn saw_reuse(&mut self, segment: SegmentId, generation: Option<Sequence>, now_ms: u64) {
        let shadows = self.shadows.entry(segment).or_default();
        let gone = shadows.extract_if(.., |shadow| Some(shadow.generation) != generation);
        self.exposed.extend(gone.filter(|shadow| shadow.expiry_ms <= now_ms));
        for list in self.shadows.values_mut().chain([&mut self.exposed]) {
            list.retain(|shadow| shadow.old != segment);
        }
        self.overwrites.retain(|at, old| at.segment != segment && *old != segment);
        self.relocations.retain(|at, _| at.segment != segment);
    }

    fn saw_commit(&mut self, commit: &Commit, bytes: &[u8]) {
        let mut start = self.geometry.commit_header_bytes();
        while let Some(record) = bytes.get(start..).and_then(|rest| {
            Record::decode(rest, self.salt, commit.generation, commit.at.plus(start))
        }) {
            let header = record.header;
            if header.kind == Kind::Removals && self.features.mode == Mode::Cache {
                self.saw_list(record.verified_value(&bytes[start..]).unwrap_or_default());
            }
            if commit.stream == Stream::Cold {
                self.relocations.insert(commit.at.plus(start), header.sequence);
                self.last_moves.insert(header.pool, header.sequence);
                let is_its = |name: &&str| self.pools.get(*name) == Some(&header.pool);
                let pool =
                    POOL_NAMES.iter().position(is_its).filter(|_| header.kind == Kind::Value);
                self.just_moved = pool.map(|pool| self.features.key_named(pool, record.key));
            } else if header.kind == Kind::Catalog {
                let note = record.verified_value(&bytes[start..]).and_then(CatalogRecord::decode);
                let cleared = note.and_then(|note| self.cleared_by(note));
                let moved = cleared.and_then(|pool| self.last_moves.remove(&pool));
                let raced = moved.filter(|&moved| moved > commit.durable);
                self.races.extend(raced.map(|moved| (moved..header.sequence, Kind::Catalog)));
            } else if let Some(old) = header.replaces.map(|old| self.geometry.location(old.address))
            {
                let raced = self.relocations.remove(&old).filter(|&moved| moved > commit.durable);
                self.races.extend(raced.map(|moved| (moved..header.sequence, header.kind)));
                if header.kind == Kind::Tombstone || header.expiry_ms != 0 {
                    let shadow = Shadow {
                        old: old.segment,
                        generation: commit.generation,
                        expiry_ms: header.expiry_ms,
                        is_evicted: false,
                    };
                    self.shadows.entry(commit.at.segment).or_default().push(shadow);
                } else {
                    self.overwrites.insert(commit.at.plus(start), old.segment);
                }
            }
            start += self.geometry.to_grains(record.bytes());
        }
    }

    fn saw_list(&mut self, list: &[u8]) {
        for at in
            RemovedEntry::decode_all(list).map(|item| self.geometry.location(item.record.address))
        {
            let shadow =
                |old| Shadow { old, generation: Sequence(0), expiry_ms: 0, is_evicted: true };
            self.shadows
                .entry(at.segment)
                .or_default()
                .extend(self.overwrites.remove(&at).map(shadow));
        }
    }

    /// The pool id that a note ends.
    fn cleared_by(&mut self, note: CatalogRecord) -> Option<u32> {
        match note {
            CatalogRecord::Pool(settings) => {
                self.pools.insert(settings.name, settings.id).filter(|&old| old != settings.id)
            }
            CatalogRecord::Dropped(name) => self.pools.remove(&name),
            CatalogRecord::Trimmed(_) => None,
        }
    }

    pub(crate) fn saw_flush(&mut self) {
        self.is_in_superblock = false;
    }

    pub(crate) fn saw_crash(&mut self, tally: &mut Tally) {
        let exposed = std::mem::take(&mut self.exposed);
        tally.note(
            "a crash follows the reuse of a tombstone's segment, while the old value's survives",
            exposed.iter().any(|shadow| shadow.expiry_ms == 0 && !shadow.is_evicted),
        );
        tally.note(
            "a crash follows the reuse of an evicted overwrite's segment, while the old value's survives",
            exposed.iter().any(|shadow| shadow.is_evicted),
        );
        tally.note(
            "a crash follows the reuse of an expired overwrite's segment, while the old value's survives",
            exposed.iter().any(|shadow| shadow.expiry_ms != 0),
        );
        tally.note("a crash during a checkpoint", std::mem::take(&mut self.is_in_checkpoint));
        tally.note(
            "a crash during a superblock's write",
            std::mem::take(&mut self.is_in_superblock),
        );
        self.races.clear();
    }
}
