//! Each structure reads back as written, and only in its own place and undamaged.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use udepot_log::checkpoint::{Block, Entry, Summary, encode_block};
use udepot_log::commit::Commit;
use udepot_log::record::{Header, Kind, Record, Replaced};
use udepot_log::seal::Seal;
use udepot_log::superblock::{KeyHash, Superblock, Unusable};
use udepot_log::{
    Address, Geometry, Location, Salt, SegmentId, SegmentUse, Sequence, Stream, checksum,
};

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

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn records(
        key in prop::collection::vec(any::<u8>(), 0..40),
        value in prop::collection::vec(any::<u8>(), 0..40),
        version: Option<u64>,
        expiry: Option<u64>,
        flags: Option<u32>,
        replaces: Option<(u64, u32)>,
        pool: Option<u32>,
        is_damaged: bool,
    ) {
        let header = Header {
            sequence: Sequence(77),
            pool: pool.unwrap_or(0),
            is_damaged,
            version,
            expiry_ms: expiry.unwrap_or(0),
            flags: flags.unwrap_or(0),
            replaces: replaces.map(|(address, footprint)| Replaced { address: Address(address), footprint }),
            ..Header::new(Kind::Value, &value)
        };
        let record = Record { header, key: &key };
        let mut bytes = vec![0; record.bytes()];
        record.encode(&value, SALT, Sequence(5), AT, &mut bytes);
        let read = |bytes: &[u8], salt, generation, at| {
            let found = Record::decode(bytes, salt, Sequence(generation), at)?;
            found.verified_value(bytes).map(|stored| found == record && stored == value)
        };
        prop_assert_eq!(read(&bytes, SALT, 5, AT), Some(true));
        prop_assert_eq!(read(&bytes, Salt(1), 5, AT), None);
        prop_assert_eq!(read(&bytes, SALT, 6, AT), None);
        prop_assert_eq!(read(&bytes, SALT, 5, AT.plus(8)), None);
        prop_assert!(each_flip(&bytes).all(|damaged| read(&damaged, SALT, 5, AT).is_none()));
        prop_assert!((0..bytes.len()).all(|len| read(&bytes[..len], SALT, 5, AT).is_none()));
        prop_assert!(record.footprint(&geometry()) as usize >= bytes.len());
    }
}

#[test]
fn the_checksum_is_crc32c() {
    assert_eq!(checksum(b"123456789"), 0xe306_9283);
}

#[test]
fn a_plain_record_has_a_header_of_24_bytes() {
    assert_eq!(Record { header: Header::new(Kind::Value, b""), key: b"" }.bytes(), 24);
}

#[test]
fn commits() {
    let [generation, sequence, last, previous, durable] = [2, 10, 12, 9, 7].map(Sequence);
    let commit = Commit {
        at: AT,
        stream: Stream::Cold,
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
    assert!(
        each_flip(&bytes).all(|damaged| Commit::decode(&damaged, SALT, &geometry(), AT).is_none())
    );
}

#[test]
fn checkpoint_blocks() {
    let rows: Vec<_> =
        (0..15).map(|n| SegmentUse { records: n, ordinal: 9, ..SegmentUse::default() }).collect();
    let entries: Vec<_> =
        (1..99).map(|n| Entry { fingerprint: (1 << 48) - n, address: Address(n << 40) }).collect();
    let (mut rows_left, mut entries_left) = (&rows[..], &entries[..]);
    let (mut rows_read, mut entries_read) = (Vec::new(), Vec::new());
    while !entries_left.is_empty() {
        let (mut bytes, place) = ([0; 512], (SALT, Sequence(4), AT));
        let used = encode_block(place, SegmentId(8), &mut rows_left, &mut entries_left, &mut bytes);
        let block = Block::decode(&bytes, place).unwrap();
        rows_read.extend(block.rows());
        entries_read.extend(block.entries());
        assert!(Block::decode(&bytes, (SALT, Sequence(5), AT)).is_none());
        assert!(each_flip(&bytes[..used]).all(|damaged| Block::decode(&damaged, place).is_none()));
    }
    assert_eq!((rows_read, entries_read), (rows, entries));
}

#[test]
fn the_better_superblock_is_chosen_and_overwritten_last() {
    let superblock = |store_id, revision| Superblock {
        store_id,
        device_id: 2,
        revision,
        capacity_bytes: 1 << 30,
        geometry: geometry(),
        hash: KeyHash::City,
        hash_key: [3, 4],
        fingerprint_bits: 36,
        opening: 5,
        closed: true,
        recovered: Sequence(6),
        floor: Sequence(7),
        seal: Seal { durable: Sequence(8), time_ms: 9 },
        checkpoint: Summary { blocks: 1, cursors: [None, Some(AT)], ..Summary::default() },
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
    let mut newer = new.clone();
    newer[12] = 2;
    let sum = checksum(&newer[12..]);
    newer[8..12].copy_from_slice(&sum.to_le_bytes());
    assert_eq!(
        Superblock::choose([&old, &newer]),
        Err(Unusable::Newer { verified: true, version: 2, features: 0 })
    );
}
