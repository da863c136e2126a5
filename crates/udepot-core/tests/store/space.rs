use std::collections::HashMap;
use std::time::Duration;

use udepot_core::{BlockingStore, Durability, Error, Expiry, MAX_RECORD_VALUE_BYTES, PutOptions};

use crate::{LEVELS, Site, bytes, read};

/// Stores values until the store is full, and returns how many.
fn fill(store: &BlockingStore, value: &[u8]) -> u32 {
    let refused = |key: &u32| match store.put(key.to_le_bytes(), value) {
        Err(Error::Full { .. }) => true,
        other => other.map(|_| false).unwrap(),
    };
    (0..).find(refused).unwrap()
}

#[test]
fn overwrites_and_deletes_of_many_times_the_capacity_match_a_map() {
    for (seed, level) in LEVELS.into_iter().enumerate() {
        let site = Site::new();
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed as u64), HashMap::new());
        for _ in 0..2 {
            let store = site.open_with(level);
            for _ in 0..4000 {
                let key = random.u16(..500).to_le_bytes();
                if random.u8(..8) == 0 {
                    assert_eq!(store.delete(key).unwrap(), model.remove(&key).is_some());
                } else {
                    let value = bytes(random.u64(..), random.usize(..40_000));
                    model.insert(key, (store.put(key, &value).unwrap(), value));
                }
            }
            for key in (0..500u16).map(u16::to_le_bytes) {
                let stored = store.get(key).unwrap().map(|value| (value.version(), value.to_vec()));
                assert!(stored.as_ref() == model.get(&key));
            }
            assert!(store.stats().relocated_bytes > 0 && store.stats().checkpoints > 0);
        }
    }
}

#[test]
fn a_full_store_reads_overwrites_reopens_deletes_and_fills_again() {
    for len in [100, 4000, 700_000, MAX_RECORD_VALUE_BYTES] {
        let (site, value) = (Site::new(), bytes(0, len));
        let count = fill(&site.open_with(Durability::Buffer), &value);
        let store = site.open_with(Durability::Buffer);
        assert_eq!(read(&store, count.to_le_bytes()), None);
        assert!(matches!(store.put(count.to_le_bytes(), &value), Err(Error::Full { .. })));
        let step = (count as usize / 3000).max(1);
        for key in (0..count).step_by(step).map(u32::to_le_bytes) {
            assert_eq!(read(&store, key).as_ref(), Some(&value));
            store.put(key, &value).unwrap();
        }
        (0..count).step_by(step).for_each(|key| assert!(store.delete(key.to_le_bytes()).unwrap()));
        for key in (0..count).step_by(step) {
            store.put((key + count).to_le_bytes(), &value).unwrap();
        }
        assert_eq!(store.stats().keys, u64::from(count));
    }
}

#[test]
fn four_fifths_of_a_256_mib_file_hold_users_data() {
    let site = Site::new();
    let store = site.builder().capacity(256 << 20).durability(Durability::Buffer).create().unwrap();
    assert!(u64::from(fill(&store.blocking(), &[1; 4000])) * 4000 >= (256 << 20) / 5 * 4);
}

#[test]
fn a_store_at_max_keys_refuses_only_new_ones() {
    let site = Site::new();
    let store = site.builder().max_keys(100).create().unwrap().blocking();
    assert_eq!(fill(&store, b"v"), 100);
    assert!(store.put("new", "v").unwrap_err().to_string().contains("max_keys"));
    store
        .put_with(0u32.to_le_bytes(), "w", PutOptions::new().expiry(Expiry::After(Duration::ZERO)))
        .unwrap();
    store.put("new", "v").unwrap();
}

#[test]
fn expired_keys_that_nobody_reads_make_room() {
    let site = Site::new();
    let store = site.open_with(Durability::Buffer);
    let brief = PutOptions::new().expiry(Expiry::After(Duration::from_millis(1)));
    for key in 0..50_000u32 {
        let options = if key % 100 == 0 { PutOptions::new() } else { brief };
        store.put_with(key.to_le_bytes(), [2; 4000], options).unwrap();
    }
    assert!(store.stats().expired > 45_000);
    assert!((0..50_000u32).step_by(100).all(|key| read(&store, key.to_le_bytes()).is_some()));
}

#[test]
fn a_full_store_grows_while_it_is_open_and_keeps_its_data() {
    let site = Site::new();
    let store = site.open_with(Durability::Write);
    let value = |key: u32| crate::bytes(key.into(), 50_000);
    let fill = |from: u32| {
        (from..).find(|&key| store.put(key.to_le_bytes(), value(key)).is_err()).unwrap()
    };
    let before = fill(0);
    for refused in [(32 << 20) - 1, store.stats().max_capacity_bytes + 1] {
        assert!(matches!(store.grow(refused), Err(Error::InvalidArgument { .. })));
    }
    store.grow(64 << 20).unwrap();
    let after = fill(before);
    assert!(after > 3 * before);
    store.flush().unwrap();
    let killed = site.copy();
    drop(store);
    for store in [site.open(), killed.open()] {
        assert_eq!(store.stats().capacity_bytes, 64 << 20);
        assert!((0..after).all(|key| crate::read(&store, key.to_le_bytes()) == Some(value(key))));
    }
}
