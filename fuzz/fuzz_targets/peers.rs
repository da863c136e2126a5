//! What a peer sends: any bytes as a message, and then entries whose checksums are right and whose
//! records are anything. A follower's store takes an entry whole or refuses it, and stays sound.
#![no_main]

use std::collections::BTreeMap;

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use udepot_core::replica::{EntryId, Replica};
use udepot_fuzz::host::{Host, SECTOR_BYTES, Shape};
use udepot_fuzz::reached;
use udepot_io::simulated::Disk;
use udepot_log::catalog_record::{CatalogRecord, PoolSettings};
use udepot_log::record::{Header, Kind, Record};
use udepot_log::{Geometry, Location, Salt, Sequence, Spread};

const SHAPE: Shape = Shape {
    geometry: Geometry {
        segment_bytes: 32 << 10,
        segment_count: 24,
        max_segments: 32,
        write_unit_bytes: SECTOR_BYTES as u32,
        grain_bytes: 8,
        block_bytes: 2048,
        max_keys: 2000,
        fingerprint_bits: 20,
        spread: Spread::ONE,
    },
    bucket_bits: 2,
};
const KEYS: u8 = 8;

#[derive(Arbitrary, Debug)]
enum Sent {
    Value { pool: u8, key: u8, bytes: u8, version: u16 },
    Tombstone { pool: u8, key: u8 },
    Pool { name: bool, id: u8 },
    Dropped { name: bool },
    Other { kind: u8, value: Vec<u8> },
}

/// The default pool's values.
type Model = BTreeMap<u8, Vec<u8>>;

impl Sent {
    fn record(&self) -> (Header, Vec<u8>, Vec<u8>) {
        let name = |name: bool| if name { "p" } else { "q" }.into();
        let (kind, pool, key, value) = match *self {
            Self::Value { pool, key, bytes, .. } => {
                (Kind::Value, pool, vec![key % KEYS], vec![key; bytes.into()])
            }
            Self::Tombstone { pool, key } => (Kind::Tombstone, pool, vec![key % KEYS], vec![]),
            Self::Pool { name: which, id } => {
                let settings = PoolSettings::new(name(which), u32::from(id % 4));
                (Kind::Catalog, 0, vec![], CatalogRecord::Pool(settings).encode())
            }
            Self::Dropped { name: which } => {
                (Kind::Catalog, 0, vec![], CatalogRecord::Dropped(name(which)).encode())
            }
            Self::Other { kind, ref value } => {
                let kinds = [Kind::Removals, Kind::Held, Kind::Stamp];
                (kinds[usize::from(kind) % kinds.len()], 0, vec![], value.clone())
            }
        };
        let version =
            if let Self::Value { version, .. } = *self { Some(version.into()) } else { None };
        (Header { pool: u32::from(pool % 4), version, ..Header::new(kind, &value) }, key, value)
    }
}

/// The parcel of `docs/replication.md`, with no salt, at the start of a segment, in grains of one byte.
fn parcel(records: &[Sent]) -> Vec<u8> {
    let mut bytes = [&[0; 48][..], &1u32.to_le_bytes()].concat();
    let start = bytes.len();
    for (header, key, value) in records.iter().map(Sent::record) {
        let (record, end) = (Record { header, key: &key }, bytes.len());
        bytes.resize(end + record.bytes(), 0);
        let at = Location::default().plus(end - start);
        record.encode(&value, Salt(0), Sequence(0), at, &mut bytes[end..]);
    }
    bytes
}

/// Returns whether the store has taken the entry.
fn append(host: &mut Host, index: u64, records: &[u8]) -> bool {
    host.ask(async |store| {
        let replica = Replica::new(store.clone());
        let id = EntryId { term: 1, leader: 1, index };
        let Ok(appending) = replica.append(id, Vec::new(), records) else { return false };
        let Ok(entry) = appending.wait().await else { return false };
        let entry = entry.expect("an entry has a place");
        replica.durable(&entry).await.and(replica.release(&entry).await).unwrap();
        true
    })
}

fn check(host: &mut Host, model: &Model) {
    for key in 0..KEYS {
        let found = host.ask(async |store| store.get([key]).await).unwrap();
        assert_eq!(found.as_deref(), model.get(&key).map(Vec::as_slice));
    }
    host.audit();
}

fuzz_target!(|input: (Vec<Vec<Sent>>, &[u8])| {
    let (entries, message) = input;
    let disk = Disk::new(vec![0; SHAPE.geometry.device_bytes() as usize], SECTOR_BYTES, 0);
    let (mut host, mut model) = (Host::open_replica(&disk, SHAPE, true).unwrap(), Model::new());
    let mut index = 0;
    for records in &entries {
        let is_taken = append(&mut host, index, &parcel(records));
        reached("an entry is refused", !is_taken);
        reached("an entry with records is taken", is_taken && !records.is_empty());
        index += u64::from(is_taken);
        for (header, key, value) in records.iter().map(Sent::record).filter(|_| is_taken) {
            match (header.pool, header.kind) {
                (0, Kind::Value) => drop(model.insert(key[0], value)),
                (0, Kind::Tombstone) => drop(model.remove(&key[0])),
                _ => {}
            }
        }
    }
    check(&mut host, &model);
    let disk = Disk::new(host.disk.image(), SECTOR_BYTES, 0);
    let mut host = Host::open_replica(&disk, SHAPE, false).unwrap();
    check(&mut host, &model);

    for records in udepot_replica::decode_request(message) {
        reached("a request to append is decoded", true);
        index += u64::from(append(&mut host, index, &records));
    }
    host.audit();
});
