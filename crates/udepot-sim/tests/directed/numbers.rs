//! Stores whose sequence numbers have grown beyond what a record's short fields hold.

use udepot_core::Durability;
use udepot_io::simulated::Disk;
use udepot_log::Sequence;
use udepot_log::superblock::{self, Superblock};

use crate::rig::{Rig, UNIT_BYTES, harm};

/// Closes the store, and opens it as if its numbers had reached `floor`.
fn reopen_at(mut rig: Rig, floor: u64) -> Rig {
    rig.close(|_| {});
    let mut image = rig.disk.image();
    for offset in superblock::OFFSETS {
        let bytes = &mut image[offset as usize..];
        Superblock { floor: Sequence(floor), ..Superblock::decode(bytes).unwrap() }.encode(bytes);
    }
    Rig::on(Disk::new(image, UNIT_BYTES, 0), Durability::Sync, false)
}

#[test]
fn the_first_record_after_a_jump_has_room_for_its_long_version() {
    let mut rig = reopen_at(Rig::new(Durability::Sync, 0), 1 << 50);
    let store = rig.store.clone();
    rig.run(store.put("key", "v")).unwrap();
    assert_eq!(store.pools()[0].bytes, (30 + 4u64).next_multiple_of(8));
}

#[test]
fn versions_survive_cleaning_and_a_crash_however_far_the_numbers_have_come() {
    let (mut rig, mut versions) = (Rig::new(Durability::Sync, 0), Vec::new());
    // At the second floor the open segments are too old to be resumed. Room for long versions is
    // reserved from just above the third.
    for floor in [1000, 1 << 33, (1 << 39) - 300, 1 << 50] {
        rig = reopen_at(rig, floor);
        let (store, moved) = (rig.store.clone(), rig.store.stats().relocated_bytes);
        for round in 0..300 {
            rig.run(store.put("filler", [0; 1500])).unwrap();
            if round % 10 == 0 {
                let key = versions.len().to_string();
                versions.push(rig.run(store.put(&key, &key)).unwrap());
            }
        }
        assert!(store.stats().relocated_bytes > moved);
        rig.rest();
        let used_bytes = store.stats().used_bytes;

        let disk = rig.disk.clone();
        drop(rig);
        rig = Rig::on(disk, Durability::Sync, false);
        let store = rig.store.clone();
        assert_eq!(store.stats().used_bytes, used_bytes);
        for (key, &version) in versions.iter().enumerate() {
            let value = rig.run(store.get(key.to_string())).unwrap().unwrap();
            assert_eq!((&*value, value.version()), (key.to_string().as_bytes(), version));
        }
        rig.rest();
        assert!(harm(&rig.disk).is_empty());
    }
}
