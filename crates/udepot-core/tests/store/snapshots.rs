use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use udepot_core::{
    Batch, BlockingStore, Condition, Durability, Error, Expiry, Interruption, MAX_SNAPSHOTS, Mode,
    PoolOptions, PutOptions, Store,
};

use crate::{LEVELS, Site, bytes, eventually, read};

fn number(value: &[u8]) -> i64 {
    str::from_utf8(value).unwrap().parse().unwrap()
}

#[test]
fn a_snapshot_keeps_every_pool_through_writes_clears_drops_and_expiry() {
    for durability in LEVELS {
        let site = Site::new();
        let store = site.open_with(durability);
        let [cleared, dropped] = ["cleared", "dropped"]
            .map(|name| store.create_pool(name, PoolOptions::new().ordered(true)).unwrap());
        let (large, soon) =
            (bytes(1, 3 << 19), PutOptions::new().expiry(Expiry::After(Duration::from_secs(1))));
        for pool in [&store, &cleared, &dropped] {
            pool.put("a", "old").unwrap();
            pool.put("large", &large).unwrap();
        }
        store.put_with("brief", "old", soon).unwrap();
        let snapshot = store.snapshot().unwrap();

        store.put("a", "new").unwrap();
        store.put("later", "new").unwrap();
        store.put_range("large", 5, "patch", Condition::Always).unwrap();
        store.delete("large").unwrap();
        cleared.clear().unwrap();
        store.drop_pool("dropped").unwrap();
        store.create_pool("later", PoolOptions::new()).unwrap();
        eventually(|| {
            read(&store, "brief").is_none() && store.stats().snapshot_held_bytes > 9 << 19
        });

        for name in ["", "cleared", "dropped"] {
            let pool = snapshot.pool(name).unwrap();
            assert_eq!(&*pool.get("a").unwrap().unwrap(), b"old");
            assert!(*pool.get("large").unwrap().unwrap() == large);
            assert_eq!(
                pool.reader("large").unwrap().unwrap().read_range(4..9).unwrap(),
                large[4..9]
            );
            assert!(pool.get("later").unwrap().is_none());
            assert_eq!(pool.keys("").count(), if name.is_empty() { 3 } else { 2 });
        }
        assert!(snapshot.get("brief").unwrap().is_some());
        let keys = snapshot.pool("cleared").unwrap().range_keys(..).map(Result::unwrap);
        assert!(keys.eq([&b"a"[..], b"large"]));
        assert!(matches!(snapshot.pool("later"), Err(Error::NoSuchPool { .. })));
        drop(snapshot);
        assert_eq!((store.stats().snapshots, store.stats().snapshot_held_bytes), (0, 0));
    }
}

#[test]
fn a_snapshot_outlasts_many_rounds_of_the_cleaner() {
    let site = Site::new();
    let (store, mut random) = (site.open_with(Durability::Buffer), fastrand::Rng::with_seed(1));
    (0..4000u16).for_each(|key| _ = store.put(key.to_be_bytes(), bytes(key.into(), 1000)).unwrap());
    let snapshot = store.snapshot().unwrap();
    for turn in 0..100_000u32 {
        // Some keys are written once and for all, so that every segment has something to move.
        let key = if turn % 50 == 0 { random.u16(..4000) } else { random.u16(..200) };
        store.put(key.to_be_bytes(), [0; 1000]).unwrap();
    }
    let stats = store.stats();
    assert!(stats.relocated_bytes > 2_000_000 && stats.snapshots_ended == 0, "{stats:?}");
    for key in 0..4000u16 {
        assert!(*snapshot.get(key.to_be_bytes()).unwrap().unwrap() == bytes(key.into(), 1000));
    }
    assert_eq!(
        snapshot
            .entries("")
            .filter(|entry| entry.as_ref().unwrap().value.as_ref().unwrap()[..] != [0; 1000])
            .count(),
        4000
    );

    // The cleaner's copies for the snapshot mean nothing to recovery, a check or a repair.
    store.flush().unwrap();
    let hot = read(&store, 0u16.to_be_bytes());
    eventually(|| {
        let before = store.stats().device_writes;
        std::thread::sleep(Duration::from_millis(200));
        store.stats().device_writes == before
    });
    let (copy, repaired) = (site.copy(), Site::new());
    let summary = Store::builder(&copy.path).check(drop).unwrap();
    assert_eq!((summary.keys, summary.damaged + summary.lost + summary.gaps), (4000, 0));
    assert_eq!(repaired.builder().repair(Store::builder(&copy.path), drop).unwrap().keys, 4000);
    assert_eq!(
        [&copy, &repaired].map(|site| read(&site.open(), 0u16.to_be_bytes())),
        [hot.clone(), hot]
    );
}

#[test]
fn a_forgotten_snapshot_is_ended_before_a_write_is_refused() {
    for mode in [Mode::Store, Mode::Cache] {
        let site = Site::new();
        let store =
            site.builder().mode(mode).durability(Durability::Buffer).create().unwrap().blocking();
        let count =
            store.stats().usable_bytes as u32 / if mode == Mode::Cache { 30_000 } else { 10_200 };
        let fill = |byte| {
            (0..count).for_each(|key| _ = store.put(key.to_be_bytes(), [byte; 10_000]).unwrap())
        };
        fill(0);
        let snapshot = store.snapshot().unwrap();
        (1..4).for_each(fill);
        let error = snapshot.get([0; 4]).unwrap_err();
        assert!(
            matches!(error, Error::Interrupted { cause: Interruption::SnapshotEnded, .. }),
            "{error}"
        );
        let stats = store.stats();
        assert_eq!((stats.snapshots, stats.snapshots_ended, stats.snapshot_held_bytes), (0, 1, 0));
    }
}

#[test]
fn the_number_of_snapshots_is_limited() {
    let site = Site::new();
    let store = site.open();
    let mut all: Vec<_> = (0..MAX_SNAPSHOTS).map(|_| store.snapshot().unwrap()).collect();
    assert!(matches!(store.snapshot(), Err(Error::TooManyOpen { .. })));
    assert_eq!(store.get_many(&["a", "b"]).unwrap().len(), 2);
    all.pop();
    store.snapshot().unwrap();
}

#[test]
fn a_scan_can_empty_a_full_store_as_it_goes() {
    let site = Site::new();
    let store = site.open_with(Durability::Buffer);
    let count = (0u32..).take_while(|key| store.put(key.to_be_bytes(), [0; 1000]).is_ok()).count();
    for round in 1..4 {
        assert_eq!(
            store
                .keys("")
                .filter(|key| store.put(key.as_ref().unwrap(), [round; 1000]).is_ok())
                .count(),
            count
        );
    }
    assert_eq!(
        store.keys("").filter(|key| store.delete(key.as_ref().unwrap()).unwrap()).count(),
        count
    );
}

/// Runs `audit` while another thread moves money among 2,000 accounts, which hold 200,000 together.
fn during_transfers(durability: Durability, audit: impl Fn(&BlockingStore, &[[u8; 2]])) {
    let site = Site::new();
    let (store, is_over) = (site.open_with(durability), AtomicBool::new(false));
    let (accounts, mut batch) = (Vec::from_iter((0..2000u16).map(u16::to_be_bytes)), Batch::new());
    accounts.iter().for_each(|account| _ = batch.put(account, "100"));
    store.apply(&batch).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(1);
            while !is_over.load(Relaxed) {
                let [from, to] = [(); 2].map(|()| accounts[random.usize(..2000)]);
                store.transaction(|tx| tx.increment(from, -7).and(tx.increment(to, 7))).unwrap();
            }
        });
        let audit = std::panic::AssertUnwindSafe(|| {
            while store.stats().transactions < 300 {
                audit(&store, &accounts);
            }
        });
        let result = std::panic::catch_unwind(audit);
        is_over.store(true, Relaxed);
        result.unwrap();
    });
}

#[test]
fn get_many_is_of_one_moment() {
    for durability in LEVELS {
        during_transfers(durability, |store, accounts| {
            let values = store.get_many(accounts).unwrap();
            assert_eq!(
                values.into_iter().map(|value| number(&value.unwrap().unwrap())).sum::<i64>(),
                200_000
            );
        });
    }
}

#[test]
fn a_backup_and_a_scan_are_of_one_moment() {
    during_transfers(Durability::Write, |store, _| {
        let total = |store: &BlockingStore| -> i64 {
            store.entries("").map(|entry| number(&entry.unwrap().value.unwrap())).sum()
        };
        assert_eq!(total(store), 200_000);
        let pause =
            |frame: Result<_, _>| (std::thread::sleep(Duration::from_millis(20)), frame.unwrap()).1;
        let (backup, copy) = (store.backup().flat_map(pause).collect::<Vec<u8>>(), Site::new());
        Store::builder(&copy.path).restore(&backup[..]).unwrap();
        assert_eq!(total(&copy.open()), 200_000);
    });
}
