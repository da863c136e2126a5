use std::collections::BTreeMap;
use std::time::Duration;

use udepot_core::{
    BlockingStore, Durability, Error, Expiry, Interruption, MAX_KEY_BYTES, MAX_SCANS, PoolOptions,
    PutOptions, Store,
};

use crate::{LEVELS, Site, bytes, read};

fn sorted_keys(store: &BlockingStore, prefix: &str) -> Vec<Vec<u8>> {
    let mut keys: Vec<_> = store.keys(prefix).map(Result::unwrap).collect();
    keys.sort();
    keys
}

#[test]
fn a_scan_gives_exactly_what_gets_do() {
    for durability in LEVELS {
        let site = Site::new();
        let (store, mut model) = (site.open_with(durability), BTreeMap::new());
        let (other, mut random) =
            (store.create_pool("other", PoolOptions::new()).unwrap(), fastrand::Rng::with_seed(1));
        let expired = PutOptions::new().expiry(Expiry::After(Duration::ZERO));
        for turn in 0..1500 {
            let number = random.usize(..200);
            let mut key = number.to_string().into_bytes();
            key.resize(if number == 7 { MAX_KEY_BYTES } else { 3 }, b'-');
            let value = bytes(
                turn,
                [1 << 20, 3 << 19].get(number).copied().unwrap_or(random.usize(..60_000)),
            );
            match random.u8(..8) {
                0 => _ = (store.delete(&key).unwrap(), model.remove(&key)),
                1 => _ = (store.put_with(&key, "v", expired).unwrap(), model.remove(&key)),
                2 => _ = other.put(&key, "v").unwrap(),
                _ => _ = (store.put(&key, &value).unwrap(), model.insert(key, value)),
            }
        }
        assert!(store.stats().relocated_bytes > 0);
        assert!(sorted_keys(&store, "").iter().eq(model.keys()));
        assert!(sorted_keys(&store, "1").iter().eq(model.keys().filter(|key| key[0] == b'1')));
        for entry in store.entries("").map(Result::unwrap) {
            let value = model.remove(&entry.key).unwrap();
            assert_eq!(entry.value_bytes, value.len() as u64);
            assert!(entry.value.as_deref() == (value.len() <= 1 << 20).then_some(&value[..]));
        }
        assert!(model.is_empty());
    }
}

#[test]
fn a_slow_scan_and_a_slow_backup_of_a_busy_store_miss_no_key_and_repeat_none() {
    let site = Site::new();
    let (store, mut random) = (site.open_with(Durability::Buffer), fastrand::Rng::with_seed(1));
    (0..10_000u16).for_each(|key| assert!(store.put(key.to_be_bytes(), [0; 1000]).is_ok()));
    // The odd keys are overwritten, and the even ones are moved by the cleaner.
    let mut churn = |count| {
        for _ in 0..count {
            store.put((random.u16(..5000) * 2 + 1).to_be_bytes(), [1; 1000]).unwrap();
        }
    };
    let mut keys: Vec<_> = store.keys("").map(|key| (churn(4), key.unwrap()).1).collect();
    keys.sort();
    assert!(keys.into_iter().eq((0..10_000u16).map(u16::to_be_bytes)));
    let backup: Vec<u8> =
        store.backup().flat_map(|frame| (churn(1000), frame.unwrap()).1).collect();
    assert!(store.stats().relocated_bytes > 10 << 20);

    let copy = Site::new();
    assert_eq!(Store::builder(&copy.path).restore(&backup[..]).unwrap().keys, 10_000);
    let copy = copy.open();
    assert!((0..10_000u16).all(|key| read(&copy, key.to_be_bytes()).unwrap()[0] <= key as u8 % 2));
}

#[test]
fn a_scan_that_falls_too_far_behind_says_so_and_their_number_is_limited() {
    let site = Site::new();
    let store = site.open_with(Durability::Buffer);
    let count = store.stats().usable_bytes / 10_200;
    let write =
        || (0..count).for_each(|key| assert!(store.put(key.to_be_bytes(), [0; 10_000]).is_ok()));
    write();
    let mut scan = store.keys("");
    scan.next().unwrap().unwrap();
    (0..3).for_each(|_| write());
    assert!(matches!(
        scan.last(),
        Some(Err(Error::Interrupted { cause: Interruption::Overtaken, .. }))
    ));

    let pool = store.create_pool("small", PoolOptions::new()).unwrap();
    pool.put("k", "v").unwrap();
    let mut scans: Vec<_> = (0..MAX_SCANS).map(|_| pool.keys("")).collect();
    scans.iter_mut().for_each(|scan| assert!(scan.next().unwrap().is_ok()));
    assert!(matches!(pool.keys("").next(), Some(Err(Error::TooManyScans { .. }))));
    scans.pop();
    assert_eq!(sorted_keys(&pool, ""), [b"k"]);
}
