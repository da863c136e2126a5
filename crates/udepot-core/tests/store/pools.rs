use std::time::Duration;

use udepot_core::{Durability, Error, Expiry, PoolOptions, PutOptions, Shortage};

use crate::{LEVELS, Site, eventually, read};

#[test]
fn pools_keep_their_keys_apart_through_a_close_and_a_kill() {
    for durability in LEVELS {
        let site = Site::new();
        let store = site.open_with(durability);
        for name in ["a", "b", "cleared", "dropped"] {
            store
                .create_pool(name, PoolOptions::new().quota(5000))
                .unwrap()
                .put("k", name)
                .unwrap();
        }
        store.put("k", "").unwrap();
        store.pool("cleared").unwrap().clear().unwrap();
        store.drop_pool("dropped").unwrap();
        store.flush().unwrap();
        let (pools, killed) = (store.pools(), site.copy());
        assert!(pools.iter().map(|pool| (&*pool.name, pool.keys, pool.bytes)).eq([
            ("", 1, 32),
            ("a", 1, 40),
            ("b", 1, 40),
            ("cleared", 0, 0)
        ]));
        drop(store);
        for store in [site.open(), killed.open()] {
            assert_eq!(store.pools(), pools);
            for name in ["", "a", "b"] {
                assert_eq!(read(&store.pool(name).unwrap(), "k").unwrap(), name.as_bytes());
            }
            assert_eq!(read(&store.pool("cleared").unwrap(), "k"), None);
            assert_eq!(read(&store.create_pool("dropped", PoolOptions::new()).unwrap(), "k"), None);
        }
    }
}

#[test]
fn names_are_checked_and_a_dropped_pools_handle_stays_dead() {
    let site = Site::new();
    let (store, options) = (site.open(), PoolOptions::new());
    for name in ["", "a\nb", &"n".repeat(256)] {
        assert!(matches!(store.create_pool(name, options), Err(Error::InvalidArgument { .. })));
    }
    assert!(matches!(store.drop_pool(""), Err(Error::InvalidArgument { .. })));
    let old = store.create_pool("p", options).unwrap();
    assert!(matches!(store.create_pool("p", options), Err(Error::PoolExists { .. })));
    store.drop_pool("p").unwrap();
    assert!(matches!(store.drop_pool("p"), Err(Error::NoSuchPool { .. })));
    let new = store.create_pool("p", options).unwrap();
    let uses = [
        old.put("k", "v").err(),
        old.get("k").err(),
        old.clear().err(),
        old.keys("").next().unwrap().err(),
        old.touch("k", Expiry::Never).err(),
    ];
    assert!(uses.iter().all(|error| matches!(error, Some(Error::NoSuchPool { .. }))));
    assert_eq!(new.pool_info().unwrap().keys, 0);
}

#[test]
fn clearing_a_full_store_is_one_record_and_gives_all_its_space_back() {
    let site = Site::new();
    let store = site.open_with(Durability::Buffer);
    let fill = || (0u32..).take_while(|i| store.put(i.to_le_bytes(), [7; 1000]).is_ok()).count();
    let (first, deletes) = (fill(), store.stats().deletes);
    store.clear().unwrap();
    assert_eq!((store.stats().keys, store.stats().deletes), (0, deletes));
    assert_eq!(read(&store, 5u32.to_le_bytes()), None);
    assert!(fill() >= first * 99 / 100);
    store.clear().unwrap();
    eventually(|| store.stats().used_bytes == 0);
}

#[test]
fn a_deadline_takes_later_writes_too_and_is_met_across_a_restart() {
    let site = Site::new();
    let store = site.open();
    let [soon, never] =
        ["soon", "never"].map(|name| store.create_pool(name, PoolOptions::new()).unwrap());
    never.clear_at(Expiry::After(Duration::from_secs(1))).unwrap();
    never.clear_at(Expiry::Never).unwrap();
    never.put("k", "v").unwrap();
    soon.clear_at(Expiry::After(Duration::from_secs(3600))).unwrap();
    soon.put("k", "v").unwrap();
    assert_eq!(read(&soon, "k").unwrap(), b"v");
    soon.clear_at(Expiry::After(Duration::from_secs(1))).unwrap();
    drop((soon, never, store));
    std::thread::sleep(Duration::from_secs(1));

    let reading = site.builder().read_only(true).open().unwrap().blocking().pool("soon").unwrap();
    assert_eq!(
        (read(&reading, "k"), reading.keys("").count(), reading.pool_info().unwrap().keys),
        (None, 0, 0)
    );
    drop(reading);
    let store = site.open();
    let soon = store.pool("soon").unwrap();
    soon.put("later", "v").unwrap();
    assert_eq!((read(&soon, "k"), read(&soon, "later")), (None, Some(b"v".to_vec())));
    assert_eq!(read(&store.pool("never").unwrap(), "k").unwrap(), b"v");
}

#[test]
fn a_quota_refuses_only_growth_of_its_own_pool_and_counts_nothing_expired() {
    let site = Site::new();
    let store = site.open();
    let pool = store.create_pool("p", PoolOptions::new().quota(3 << 20)).unwrap();
    let is_refused = |key, len| {
        matches!(pool.put(key, vec![0; len]), Err(Error::Full { cause: Shortage::Quota, .. }))
    };
    assert!(!is_refused("a", 2 << 20) && is_refused("b", 1 << 20) && is_refused("b", 2 << 20));
    assert!(is_refused("a", 30 << 20) && !is_refused("a", 5 << 19));
    store.put("b", vec![0; 1 << 20]).unwrap();
    pool.set_quota(Some(5000)).unwrap();
    assert!(is_refused("b", 1) && !is_refused("a", 4000));
    pool.put_with("a", [0; 4000], PutOptions::new().expiry(Expiry::After(Duration::ZERO))).unwrap();
    assert!(!is_refused("b", 4000) && is_refused("c", 4000));
}

#[test]
fn clearing_a_small_pool_reads_none_of_a_large_one() {
    let site = Site::new();
    let store = site
        .builder()
        .capacity(128 << 20)
        .durability(Durability::Write)
        .create()
        .unwrap()
        .blocking();
    (0..40u8).for_each(|key| _ = store.put([key], vec![0; 1 << 20]).unwrap());
    let small = store.create_pool("small", PoolOptions::new()).unwrap();
    for _ in 0..70 {
        let before = store.stats();
        small.put("k", "v").unwrap();
        small.clear().unwrap();
        eventually(|| store.stats().used_bytes == before.used_bytes);
        assert!(store.stats().device_read_bytes - before.device_read_bytes < 8 << 20);
    }
}

#[test]
fn threads_that_race_for_a_new_pool_all_get_the_same_one() {
    for durability in crate::LEVELS {
        let site = Site::new();
        let store = site.open_with(durability);
        let start = std::sync::Barrier::new(8);
        let count = || {
            start.wait();
            store
                .pool_or_create("p", PoolOptions::new().quota(9000))
                .unwrap()
                .increment("n", 1)
                .unwrap()
        };
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(count))));
        let pool = store.pool_or_create("p", PoolOptions::new()).unwrap();
        assert_eq!(
            (pool.increment("n", 0).unwrap(), pool.pool_info().unwrap().quota_bytes),
            (8, Some(9000))
        );
    }
}
