//! The sound images that the input damages.

use std::ops::Range;
use std::time::Duration;

use udepot_core::{Expiry, PutOptions};
use udepot_io::simulated::Disk;
use udepot_log::commit::Commit;
use udepot_log::superblock::{self, Superblock};
use udepot_log::{Geometry, Location, Spread, Stream};

use crate::model::{Stored, Write, key_bytes, value_bytes};
use udepot_fuzz::host::{Host, SECTOR_BYTES, Shape};

const BUILT_AT_MS: u64 = 1 << 40;
pub const OPENED_AT_MS: u64 = BUILT_AT_MS + 3_600_000;
/// A value expires while the store is built, before the image is opened, or long after.
const LIFETIMES_MS: [u64; 3] = [100, 1_800_000, 1 << 30];

pub struct Specimen {
    pub shape: Shape,
    pub keys: usize,
    pub value_bytes: usize,
    pub writes: Vec<Write>,
    pub image: Vec<u8>,
    pub superblock: Superblock,
    /// The commits after the checkpoint's cut, in order.
    pub tail: Vec<Commit>,
    /// The numbers of the sectors that are not all zero.
    pub written_sectors: Vec<usize>,
}

impl Specimen {
    /// Three stores, each as killed at work, as killed at rest, and as closed.
    pub fn all() -> Vec<Self> {
        let shape = |segment_bytes, segment_count, block_bytes, fingerprint_bits| Shape {
            geometry: Geometry {
                segment_bytes,
                segment_count,
                max_segments: 64,
                write_unit_bytes: SECTOR_BYTES as u32,
                grain_bytes: 8,
                block_bytes,
                max_keys: 1 << 20,
                fingerprint_bits,
                spread: Spread::ONE,
            },
            bucket_bits: 4,
        };
        let all: Vec<Self> = [
            // Values of several sectors, and keys that share fingerprints.
            Builder::new(shape(16384, 16, 2048, 6), 40, 1500),
            Builder::new(shape(16384, 20, 2048, 20), 200, 100),
            // A checkpoint of more than one segment.
            Builder::new(shape(8192, 44, 4096, 14), 1800, 8),
        ]
        .into_iter()
        .flat_map(Builder::build)
        .collect();
        let spans_segments = |one: &Self| {
            let Superblock { geometry, checkpoint, .. } = &one.superblock;
            checkpoint.blocks > geometry.segment_bytes / geometry.block_bytes
        };
        assert!(all.iter().any(spans_segments), "every checkpoint fits one segment");
        assert!(
            all.iter().flat_map(|one| &one.tail).any(|commit| commit.stream != Stream::Hot),
            "the cleaner wrote to no tail"
        );
        all
    }

    /// The bytes that replay reads for a commit. The first of a segment includes its header.
    pub fn extent(&self, commit: &Commit) -> Range<usize> {
        let offset = |at| self.shape.geometry.device_offset(at) as usize;
        let start = if commit.opens_segment() { 0 } else { commit.at.offset };
        offset(Location { offset: start, ..commit.at })..offset(commit.at) + commit.bytes as usize
    }
}

struct Builder {
    shape: Shape,
    keys: usize,
    value_bytes: usize,
    disk: Disk,
    random: fastrand::Rng,
    writes: Vec<Write>,
}

impl Builder {
    fn new(shape: Shape, keys: usize, value_bytes: usize) -> Self {
        let disk = Disk::new(vec![0; shape.geometry.device_bytes() as usize], SECTOR_BYTES, 0);
        let random = fastrand::Rng::with_seed(keys as u64);
        Self { shape, keys, value_bytes, disk, random, writes: Vec::new() }
    }

    fn build(mut self) -> [Specimen; 3] {
        let mut host = Host::open(&self.disk, self.shape, BUILT_AT_MS, true).unwrap();
        (0..self.keys).for_each(|key| self.put(&mut host, key, None));
        // A kill gives the superblock a recovered end and a floor.
        drop(host);
        let mut host = Host::open(&self.disk, self.shape, BUILT_AT_MS + 60_000, false).unwrap();
        for _ in 0..100 {
            host.rest();
            (0..12).for_each(|_| self.write_at_random(&mut host));
            let (stats, at_work) = (host.store.stats(), self.snapshot());
            let is_worn = stats.relocated_bytes > 0 && stats.expired > 0 && stats.checkpoints > 0;
            if is_worn && at_work.tail.len() > 16 && at_work.tail.iter().any(Commit::opens_segment)
            {
                host.rest();
                let at_rest = self.snapshot();
                host.close().unwrap();
                return [at_work, at_rest, self.snapshot()];
            }
        }
        panic!("the store of {} keys never had a long tail after cleaning", self.keys);
    }

    fn write_at_random(&mut self, host: &mut Host) {
        let key = self.random.usize(..self.keys);
        match self.random.usize(..8) {
            0 => {
                host.ask(async |store| store.delete(key_bytes(key)).await).unwrap();
                let commits = commits(&self.disk.image());
                let number = commits.last().expect("the keys were stored").last.0;
                self.writes.push(Write { key, leaves: None, number });
            }
            choice => self.put(host, key, LIFETIMES_MS.get(choice - 1).copied()),
        }
    }

    fn put(&mut self, host: &mut Host, key: usize, lifetime_ms: Option<u64>) {
        let (flags, len) = (self.random.u32(..), self.random.usize(..=self.value_bytes));
        let expiry = lifetime_ms.map(Duration::from_millis).map_or(Expiry::Never, Expiry::After);
        let options = PutOptions::new().flags(flags).expiry(expiry);
        let value = value_bytes(flags, len);
        let version = host.ask(async |store| store.put_with(key_bytes(key), value, options).await);
        let version = version.unwrap();
        let lasts = lifetime_ms.is_none_or(|ms| BUILT_AT_MS + ms > OPENED_AT_MS);
        let leaves = lasts.then_some(Stored { version, flags, len });
        self.writes.push(Write { key, leaves, number: version.into() });
    }

    fn snapshot(&self) -> Specimen {
        let image = self.disk.image();
        let superblock = read_superblock(&image);
        let mut tail = commits(&image);
        tail.retain(|commit| commit.sequence > superblock.checkpoint.cut);
        let written_sectors = (0..image.len() / SECTOR_BYTES)
            .filter(|sector| image[sector * SECTOR_BYTES..][..SECTOR_BYTES] != [0; SECTOR_BYTES])
            .collect();
        let Self { shape, keys, value_bytes, .. } = *self;
        let writes = self.writes.clone();
        Specimen { shape, keys, value_bytes, writes, image, superblock, tail, written_sectors }
    }
}

fn read_superblock(image: &[u8]) -> Superblock {
    let copies = superblock::OFFSETS.map(|offset| &image[offset as usize..][..superblock::BYTES]);
    Superblock::choose(copies).expect("the image is sound").0
}

/// Every commit whose header is in the image, in order.
fn commits(image: &[u8]) -> Vec<Commit> {
    let Superblock { geometry, salt, .. } = read_superblock(image);
    let units = geometry.segments().flat_map(|segment| {
        let offsets = (0..geometry.segment_bytes).step_by(geometry.write_unit_bytes as usize);
        offsets.map(move |offset| Location { segment, offset })
    });
    let decode = |at| {
        let bytes = &image[geometry.device_offset(at) as usize..];
        Commit::decode(bytes, salt, &geometry, at)
    };
    let mut commits: Vec<Commit> = units.filter_map(decode).collect();
    commits.sort_by_key(|commit| commit.sequence);
    commits
}
