//! Each structure reads back as written, and only in its own place and undamaged.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use udepot_log::catalog_record::{CatalogRecord, PoolSettings};
use udepot_log::checkpoint::{Block, Content, Digest, Entry, Packing, Summary, encode_block};
use udepot_log::commit::Commit;
use udepot_log::large::Large;
use udepot_log::record::{Encoding, Header, Kind, Marks, Record, RecordRef};
use udepot_log::seal::Seal;
use udepot_log::superblock::{ClockState, FORMAT_VERSION, KeyHash, Superblock, Unusable};
use udepot_log::{
    Address, Geometry, Location, Member, Room, Salt, SegmentId, SegmentUsage, Sequence, Stream,
    Usage, checksum,
};
use udepot_types::{Durability, Mode};

const SALT: Salt = Salt(0x1234_5678_9abc_def0);
const AT: Location = Location { segment: SegmentId(3), offset: 8192 };

fn geometry() -> Geometry {
    Geometry::plan(1 << 30, None, None).unwrap()
}

fn each_flip(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len() * 8).map(|bit| {
        let mut damaged = bytes.to_vec();
        damaged[bit / 8] ^= 1 << (bit % 8);
        damaged
    })
}

/// Checks that `mend` undoes each flip among the first `covered` bytes, and touches no whole bytes.
fn assert_mends(bytes: &[u8], covered: usize, mend: impl Fn(&mut [u8]) -> bool) {
    assert!(!mend(&mut bytes.to_vec()));
    for (bit, mut damaged) in each_flip(bytes).take(8 * covered).enumerate() {
        assert!(mend(&mut damaged) && damaged == bytes, "bit {bit}");
        damaged[bit / 8] ^= 3 << (bit % 7);
        assert!(!mend(&mut damaged), "two bits at {bit}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn records(
        key in prop_oneof![9 => 0..40usize, 1 => 254..258usize].prop_flat_map(|len| vec![any::<u8>(); len]),
        value in prop::collection::vec(any::<u8>(), 0..40),
        version in prop::option::of(prop_oneof![any::<u64>(), (1u64 << 40) - 2..(1 << 40) + 2]),
        generation in prop_oneof![Just(5), (1u64 << 39) - 80..(1 << 39) + 80, Just(1 << 41)],
        marks: Option<(bool, bool)>,
        expiry: Option<u64>,
        flags: Option<u32>,
        replaces in prop::option::of((0..1u64 << 48, 0..1u32 << 21)),
        pool: Option<u32>,
        is_damaged: bool,
        larges in prop::array::uniform2(prop::option::of((1u64.., any::<u32>(), 1u32..))),
    ) {
        let [large, releases] = larges.map(|one| {
            one.map(|(id, last_byte, chunk_bytes)| Large { id: id.try_into().unwrap(), last_byte, chunk_bytes })
        });
        let header = Header {
            sequence: Sequence(generation + 77),
            encoding: version.map_or(Encoding::near(Sequence(generation)), |_| Encoding::default()),
            marks: marks.map(|(is_stale, is_claimed)| Marks { is_stale, is_claimed }).unwrap_or_default(),
            pool: pool.unwrap_or(0),
            is_damaged,
            large,
            releases,
            version,
            expiry_ms: expiry.unwrap_or(0),
            flags: flags.unwrap_or(0),
            replaces: replaces.map(|(address, footprint)| RecordRef { address: Address(address), footprint }),
            ..Header::new(Kind::Value, &value)
        };
        let record = Record { header, key: &key };
        let mut bytes = vec![0; record.bytes()];
        record.encode(&value, SALT, Sequence(generation), AT, &mut bytes);
        let read = |bytes: &[u8], salt, generation, at| {
            let found = Record::decode(bytes, salt, Sequence(generation), at)?;
            found.verified_value(bytes).map(|stored| found == record && stored == value)
        };
        prop_assert_eq!(read(&bytes, SALT, generation, AT), Some(true));
        prop_assert_eq!(read(&bytes, Salt(1), generation, AT), None);
        prop_assert_eq!(read(&bytes, SALT, generation + 1, AT), None);
        prop_assert_eq!(read(&bytes, SALT, generation, AT.plus(8)), None);
        prop_assert!(each_flip(&bytes).all(|damaged| read(&damaged, SALT, generation, AT).is_none()));
        prop_assert!((0..bytes.len()).all(|len| read(&bytes[..len], SALT, generation, AT).is_none()));
        let place = record.place(&geometry(), AT);
        let copy = record.moved(place, &geometry());
        prop_assert!(copy.bytes().max(copy.footprint(&geometry()) as usize) <= place.footprint as usize);
        let mut copied = vec![0; copy.bytes()];
        copy.encode(&value, SALT, Sequence(generation), AT, &mut copied);
        let found = Record::decode(&copied, SALT, Sequence(generation), AT).unwrap();
        prop_assert_eq!((found.replaced(&geometry()), found.header.version()), (Some(place), header.version()));
        prop_assert!(Record::head_bytes(&bytes) >= record.value_range().start);
    }

    /// Fingerprints in a few clusters have the longest gaps.
    #[test]
    fn any_entries_read_back_and_fit_the_room_that_is_held_for_them(
        fingerprint_bits in 1u32..=48,
        clusters in prop::collection::vec((any::<u64>(), 1u64..3000, 0u64..3), 1..6),
    ) {
        let small = Geometry { segment_bytes: 2048, block_bytes: 2048, segment_count: 0, ..geometry() };
        let geometry = Geometry { fingerprint_bits, ..small };
        let mut entries: Vec<_> = clusters
            .into_iter()
            .flat_map(|(start, count, step)| (0..count).map(move |n| start.wrapping_add(n * step)))
            .map(|hash| Entry { fingerprint: hash & ((1 << fingerprint_bits) - 1), address: Address(hash >> 40) })
            .collect();
        entries.sort_by_key(|entry| entry.fingerprint);
        let keys = entries.len() as u64;
        let mut left = Content { catalog: &[], rows: &[], entries: &entries, packing: Packing::new(&geometry, keys) };
        let (mut read, mut blocks, place) = (Vec::new(), 0, (SALT, Sequence(4), AT));
        while left.least_bytes() > 0 {
            let mut bytes = [0xff; 2048];
            encode_block(place, SegmentId(8), &mut left, &mut bytes);
            Block::decode(&bytes, place).unwrap().visit_entries(|entry| read.push(entry)).unwrap();
            blocks += 1;
        }
        prop_assert!(blocks <= geometry.checkpoint_segments(Packing::most_bytes(&geometry, keys)));
        prop_assert_eq!(read, entries);
    }
}

#[test]
fn one_flipped_bit_of_a_record_is_corrected() {
    let value = b"the value";
    let plain = Header { sequence: Sequence(6), ..Header::new(Kind::Value, value) };
    let full = Header { pool: 2, expiry_ms: 3, flags: 4, version: Some(5), ..plain };
    let long = Header { marks: Marks { is_stale: true, is_claimed: false }, ..full };
    let encoded = [plain, full, long].map(|header| {
        let record = Record { header, key: b"key" };
        let mut bytes = vec![0; record.bytes()];
        record.encode(value, SALT, Sequence(5), AT, &mut bytes);
        bytes
    });
    for bytes in encoded.into_iter().chain([record_of_format_1(b"key", value)]) {
        let head = bytes.len() - value.len();
        assert_mends(&bytes, head, |bytes| Record::mend(bytes, SALT, Sequence(5), AT));
        for mut damaged in each_flip(&bytes).skip(8 * head) {
            assert!(!Record::mend(&mut damaged, SALT, Sequence(5), AT));
            assert!(Record::mend_value(&mut damaged, SALT, Sequence(5), AT) && damaged == bytes);
        }
    }
}

/// A value numbered 2^33 that replaces a record of 64 bytes at address 7.
fn record_of_format_1(key: &[u8], value: &[u8]) -> Vec<u8> {
    // The binding depends only on the place, so any record there reveals it.
    let (header, mut other) =
        (Header { sequence: Sequence(6), ..Header::empty(Kind::Value) }, [0; 16]);
    Record { header, key: &[] }.encode(&[], SALT, Sequence(5), AT, &mut other);
    let binding = u32::from_le_bytes(*other.first_chunk().unwrap()) ^ checksum(&other[4..]);
    let shape = key.len() as u32 | 1 << 17 | 1 << 25;
    let words = [checksum(value), 0, 2, value.len() as u32, shape, 7, 0, 64];
    let covered = [words.map(u32::to_le_bytes).as_flattened(), key].concat();
    [&(checksum(&covered) ^ binding).to_le_bytes(), &covered[..], value].concat()
}

#[test]
fn a_record_of_format_1_keeps_its_footprint_until_a_move_shrinks_it() {
    let bytes = record_of_format_1(b"key", &[9; 105]);
    let old = Record::decode(&bytes, SALT, Sequence(5), AT).unwrap();
    assert_eq!(
        (old.header.sequence, old.key, old.bytes()),
        (Sequence(1 << 33), &b"key"[..], bytes.len())
    );
    assert_eq!(old.replaced(&geometry()), Some(RecordRef { address: Address(7), footprint: 64 }));
    let place = old.place(&geometry(), AT);
    let copy = old.moved(place, &geometry());
    assert_eq!(
        (place.footprint, copy.footprint(&geometry()), copy.bytes()),
        (44 + 108, 136, 30 + 108)
    );
    assert_eq!(copy.replaced(&geometry()), Some(place));
}

#[test]
fn the_checksum_is_crc32c() {
    assert_eq!(checksum(b"123456789"), 0xe306_9283);
}

#[test]
fn a_key_takes_about_40_bytes_beside_its_own() {
    let record = Record { header: Header::new(Kind::Value, &[0; 85]), key: &[0; 16] };
    assert_eq!((record.bytes(), record.footprint(&geometry())), (16 + 101, 27 + 101));
    for capacity in [1 << 30, 256 << 30] {
        let (geometry, keys) = (Geometry::plan(capacity, None, None).unwrap(), capacity / 160);
        let checkpoints = Usage { keys, ..Usage::default() }.bytes(&geometry) as f64 / keys as f64;
        assert!((13.0..13.5).contains(&checkpoints), "{checkpoints}");
    }
}

#[test]
fn commits() {
    let [generation, sequence, last, previous, durable] = [2, 10, 12, 9, 7].map(Sequence);
    let commit = Commit {
        at: AT,
        stream: Stream::Cold,
        device: 0,
        bytes: 200,
        opening: 4,
        generation,
        sequence,
        last,
        previous,
        durable,
        time_ms: 99,
    };
    let mut bytes = [0; 64];
    commit.encode(SALT, &mut bytes);
    assert_eq!(Commit::decode(&bytes, SALT, &geometry(), AT), Some(commit));
    assert_eq!(Commit::decode(&bytes, SALT, &geometry(), AT.plus(4096)), None);
    assert_mends(&bytes, bytes.len(), |bytes| Commit::mend(bytes, SALT, &geometry(), AT));
    assert!(
        each_flip(&bytes).all(|damaged| Commit::decode(&damaged, SALT, &geometry(), AT).is_none())
    );
}

#[test]
fn checkpoint_blocks() {
    let rows: Vec<_> = (0..15)
        .map(|n| SegmentUsage {
            records: n,
            ordinal: 9,
            pools: 5,
            cleared: Sequence(6),
            ..SegmentUsage::default()
        })
        .collect();
    let entries: Vec<_> =
        (1..99).map(|n| Entry { fingerprint: (n * n) << 20, address: Address(n << 33) }).collect();
    let catalog = vec![7; 700];
    let mut left = Content {
        catalog: &catalog,
        rows: &rows,
        entries: &entries,
        packing: Packing::new(&geometry(), 98),
    };
    let (mut catalog_read, mut rows_read, mut entries_read) = (Vec::new(), Vec::new(), Vec::new());
    while left.least_bytes() > 0 {
        let (mut bytes, place) = ([0; 512], (SALT, Sequence(4), AT));
        let used = encode_block(place, SegmentId(8), &mut left, &mut bytes);
        let block = Block::decode(&bytes, place).unwrap();
        catalog_read.extend_from_slice(block.catalog);
        rows_read.extend(block.rows());
        block.visit_entries(|entry| entries_read.push(entry)).unwrap();
        assert!(Block::decode(&bytes, (SALT, Sequence(5), AT)).is_none());
        assert!(each_flip(&bytes[..used]).all(|damaged| Block::decode(&damaged, place).is_none()));
        assert_mends(&bytes, used, |bytes| Block::mend(bytes, place));
    }
    assert_eq!((catalog_read, rows_read, entries_read), (catalog, rows, entries));
}

#[test]
fn notes() {
    let large = Large { id: 9.try_into().unwrap(), last_byte: u32::MAX, chunk_bytes: 1000 };
    assert_eq!((large.bytes(), large.chunks()), (1 << 32, 4_294_968));
    assert_eq!(large.span(4_294_967), 4_294_967_000..1 << 32);
    assert_eq!(large.covering(&(999..2001)), 0..3);
    let settings = PoolSettings {
        name: "größe".into(),
        id: 3,
        quota_bytes: 4,
        clear_at_ms: 5,
        plugin_metadata: [6, 7].into(),
        order_id: 0,
    };
    for catalog_record in [
        CatalogRecord::Pool(PoolSettings { order_id: 8, ..settings.clone() }),
        CatalogRecord::Pool(settings),
        CatalogRecord::Dropped("old".into()),
        CatalogRecord::Trimmed(large.chunk(2)),
    ] {
        assert_eq!(CatalogRecord::decode(&catalog_record.encode()), Some(catalog_record));
    }
}

#[test]
fn the_better_superblock_is_chosen_and_overwritten_last() {
    let superblock = |store_id, revision| Superblock {
        replica: None,
        store_id,
        device_id: 2,
        revision,
        salt: Salt(10),
        members: vec![Member { id: 2, room: Room::plain(1 << 30), name: "/größe".into() }],
        mode: Some(Mode::Cache),
        durability: Durability::Write,
        cache_mark: 13,
        unserved_since_ms: 14,
        clock: ClockState { boot_id: 15, origin_ms: -16, lead_ms: -17 },
        ceiling: Some(Sequence(18)),
        geometry: geometry(),
        hash: KeyHash::City,
        hash_key: [3, 4],
        lineage: [11, 12],
        opening: 5,
        closed: true,
        partial: true,
        recovered: Sequence(6),
        floor: Sequence(7),
        seal: Seal { durable: Sequence(8), time_ms: 9 },
        checkpoint: Summary {
            blocks: 1,
            digest: Digest(19),
            cursors: vec![None, Some(AT)],
            ..Summary::default()
        },
    };
    let encoded = |store_id, revision| {
        let mut bytes = vec![0; 4096];
        superblock(store_id, revision).encode(&mut bytes);
        bytes
    };
    let (old, new, blank) = (encoded(1, 1), encoded(1, 2), vec![0; 4096]);
    assert_eq!(Superblock::choose([&old, &new]), Ok((superblock(1, 2), 0)));
    assert_eq!(Superblock::choose([&new, &old]), Ok((superblock(1, 2), 1)));
    assert_eq!(Superblock::choose([&encoded(9, 1), &new]), Ok((superblock(9, 1), 1)));
    assert_eq!(Superblock::choose([&blank, &blank]), Err(Unusable::NotAStore));
    for damaged in each_flip(&new).step_by(7) {
        assert_eq!(Superblock::choose([&damaged, &old]), Ok((superblock(1, 1), 0)));
    }
    let mut many = superblock(1, 1);
    for id in 3..66 {
        many.members.push(Member { id, room: Room::plain(32 << 20), name: id.to_string() });
        many.geometry = many.geometry.joined(Room::plain(32 << 20)).unwrap();
    }
    many.checkpoint.cursors.resize(128, None);
    let mut long = vec![0; many.bytes()];
    many.encode(&mut long);
    assert_eq!(Superblock::choose([&long, &blank]), Ok((many, 1)));
    assert!(each_flip(&long).step_by(61).all(|bad| Superblock::choose([&bad, &blank]).is_err()));
    let mut newer = new.clone();
    newer[12] += 1;
    let sum = checksum(&newer[12..]);
    newer[8..12].copy_from_slice(&sum.to_le_bytes());
    assert_eq!(
        Superblock::choose([&old, &newer]),
        Err(Unusable::Newer { verified: true, version: FORMAT_VERSION + 1, features: 0 })
    );
}
