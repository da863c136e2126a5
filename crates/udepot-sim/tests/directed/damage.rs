use futures_lite::StreamExt;
use udepot_core::simulation::{self, Fill, Setup};
use udepot_core::{Durability, Error, Event, Harm, Mode, PoolOptions};
use udepot_io::simulated::Disk;
use udepot_log::Geometry;

use crate::rig::{GEOMETRY, Rig, UNIT_BYTES, complete_oldest, run};

const KEYS: u8 = 8;

/// Key 0 is deleted, and the others are overwritten. A pool is created, and a key swept.
fn images() -> [Vec<u8>; 2] {
    let mut rig = Rig::new(Durability::Sync, 0);
    let store = rig.store.clone();
    for value in ["old", "new"] {
        (0..KEYS).for_each(|key| _ = rig.run(store.put([key; 3], value)).unwrap());
    }
    rig.run(store.delete([0; 3])).unwrap();
    let pool = rig.run(store.create_pool("pool", PoolOptions::new())).unwrap();
    rig.run(pool.put("cleared", "v")).unwrap();
    rig.run(pool.clear()).unwrap();
    rig.rest();
    let killed = rig.disk.image();
    rig.close(|_| {});
    [killed, rig.disk.image()]
}

#[test]
fn any_one_flipped_bit_costs_at_most_one_key_which_can_be_written_again() {
    for image in images() {
        let mut costly = 0;
        // Beside zeros lie the fields that are zero.
        let is_used = |&at: &usize| image[at & !15..][..16] != [0; 16];
        for at in (Geometry::DATA_OFFSET as usize..image.len()).filter(is_used) {
            let disk = Disk::new(image.clone(), UNIT_BYTES, 0);
            disk.flip(at as u64, 1 << (at % 8));
            let mut rig = Rig::on(disk, Durability::Sync, false);
            let (store, mut damaged) = (rig.store.clone(), Vec::new());
            for key in 0..KEYS {
                match rig.run(store.get([key; 3])) {
                    Ok(value) => assert_eq!(value.as_deref(), (key > 0).then_some(&b"new"[..])),
                    Err(Error::Damaged { .. }) => damaged.push(key),
                    Err(error) => panic!("{at}: {error}"),
                }
            }
            assert!(damaged.len() <= 1, "{at}: {damaged:?}");
            assert!(rig.run(store.pool("pool").unwrap().get("cleared")).unwrap().is_none());
            let Some(&key) = damaged.first() else { continue };
            costly += 1;
            if at % 2 == 0 {
                rig.run(store.put([key; 3], "again")).unwrap();
                assert_eq!(&*rig.run(store.get([key; 3])).unwrap().unwrap(), b"again");
            } else {
                assert!(rig.run(store.delete([key; 3])).unwrap());
                assert!(rig.run(store.get([key; 3])).unwrap().is_none());
            }
            rig.engine.audit();
        }
        // The header, the key and the value of each live record.
        assert_eq!(costly, 7 * (25 + 3 + 3));
    }
}

#[test]
fn a_key_that_comes_back_does_not_hide_a_lost_key_from_repair() {
    let mut rig = Rig::new(Durability::Sync, 0);
    let store = rig.store.clone();
    let fill_segment = |rig: &mut Rig| {
        let full = rig.engine.open_segment();
        while rig.engine.open_segment() == full {
            rig.run(store.put("filler", [0; 3000])).unwrap();
        }
    };
    rig.run(store.put("deleted", "v")).unwrap();
    fill_segment(&mut rig);
    rig.run(store.delete("deleted")).unwrap();
    rig.run(store.put("lost", "v")).unwrap();
    let wiped = rig.engine.open_segment().unwrap();
    fill_segment(&mut rig);
    rig.close(|_| {});

    // A wiped segment looks like a cleaned segment, and the number of keys stays the same.
    let mut image = rig.disk.image().to_vec();
    let segments = image[Geometry::DATA_OFFSET as usize..].chunks_mut(GEOMETRY.segment_bytes as _);
    for (row, segment) in segments.enumerate() {
        if row == wiped.row() || segment.windows(4).any(|bytes| bytes == b"uDCP") {
            segment.fill(0);
        }
    }
    let (disk, mut harms, mut saved) = (Disk::new(image, UNIT_BYTES, 0), Vec::new(), Vec::new());
    let mut listener = |event| {
        if let Event::Found(finding) = event {
            harms.push(finding.harm);
        }
    };
    let mut sink = |fill: Fill<'_>| {
        if let Fill::Whole(name, _) = fill {
            saved.push(name.key.to_vec());
        }
        Ok(())
    };
    let repair =
        simulation::inspect(disk.devices(), Setup::new(GEOMETRY), &mut listener, Some(&mut sink));
    run(repair, || complete_oldest(&disk)).unwrap();
    assert_eq!(saved, [&b"deleted"[..], b"filler"]);
    assert_eq!(harms, [Harm::Damaged, Harm::Doubtful, Harm::Gap]);
}

#[test]
fn a_range_omits_a_key_that_a_cache_has_evicted_unread() {
    // Every fingerprint soon has a live key, so the index cannot tell that the key is gone.
    let open = |disk: Disk, format| {
        let change = |setup: Setup| {
            let geometry = Geometry { fingerprint_bits: 4, ..setup.geometry };
            Setup { mode: Mode::Cache, geometry, ..setup }
        };
        Rig::open_with(disk.devices(), disk, Durability::Sync, change, format)
    };
    let on_image = |image| Disk::new(image, UNIT_BYTES, 0);
    let mut rig = open(on_image(vec![0; GEOMETRY.device_bytes() as usize]), true);
    let store = rig.store.clone();
    rig.run(store.set_ordered(true)).unwrap();
    rig.run(store.put("victim", "its value")).unwrap();
    rig.close(|_| {});
    let mut image = rig.disk.image();
    let at = image.windows(15).position(|bytes| bytes == b"victimits value").unwrap();
    image[at] ^= 3;

    let mut rig = open(on_image(image), false);
    let store = rig.store.clone();
    for key in (0..1000u16).map(u16::to_be_bytes) {
        // A put of a key that shares its fingerprint would replace the damaged record.
        if rig.run(store.get(key)).is_ok() {
            rig.run(store.put(key, [0; 500])).unwrap();
        }
    }
    let assert_omitted = |rig: &mut Rig, when: &str| {
        let store = rig.store.clone();
        assert!(rig.run(store.get("victim")).unwrap().is_none(), "{when}");
        assert!(rig.run(store.range_keys(..).next()).unwrap().is_ok(), "{when}");
        assert!(rig.run(store.range_keys("victim"..).next()).is_none(), "{when}");
    };
    assert_omitted(&mut rig, "while it runs");
    assert_omitted(&mut open(on_image(rig.disk.image()), false), "after a replay");
    rig.close(|_| {});
    assert_omitted(&mut open(on_image(rig.disk.image()), false), "from a checkpoint");
}
