//! The order of writes across handles and threads.

use std::collections::BTreeMap;
use std::thread;

use futures_lite::FutureExt;
use futures_lite::future::{block_on, poll_once, zip};
use futures_util::future::join_all;
use udepot_core::{BlockingStore, Change, LocalStore, Result, Store, Value, Version};

use crate::{LEVELS, Site};

/// Gives a put its first poll. The future that is returned gives the put's version.
fn start(put: impl Future<Output = Result<Version>>) -> impl Future<Output = u64> {
    let mut put = Box::pin(put);
    let early = block_on(poll_once(&mut put));
    async move { if let Some(result) = early { result } else { put.await }.unwrap().into() }
}

/// Stores the keys so that the next write of each has to read its old header, which a new key does not.
fn put_old(store: &Store, keys: &[&str]) {
    let puts = keys.iter().map(|key| start(store.put(key, "old")));
    block_on(join_all(puts));
    store.blocking().flush().unwrap();
}

#[test]
fn one_threads_writes_keep_their_order_through_any_mix_of_handles() {
    for level in LEVELS {
        let site = Site::new();
        let store = site.builder().durability(level).create().unwrap();
        put_old(&store, &["a", "b", "c", "d"]);
        let (first, first_driver) = store.local().unwrap();
        let (second, second_driver) = store.local().unwrap();
        // The drivers are not polled yet, so each local overwrite waits for a tick.
        let puts = [
            start(store.put("a", "overwrite")).boxed_local(),
            start(first.put("1", "new")).boxed_local(),
            start(first.put("b", "overwrite")).boxed_local(),
            start(second.put("2", "new")).boxed_local(),
            start(second.put("c", "overwrite")).boxed_local(),
            start(store.put("3", "new")).boxed_local(),
            start(first.put("d", "overwrite")).boxed_local(),
        ];
        let last = store.blocking().put("4", "new").unwrap();
        let drivers = async {
            zip(first_driver, second_driver).await;
            unreachable!("the handles outlive their drivers")
        };
        let mut versions = block_on(join_all(puts).or(drivers));
        versions.push(last.into());
        assert!(versions.is_sorted(), "{level:?}: {versions:?}");
    }
}

#[test]
fn the_send_handles_writes_keep_the_order_of_first_polls_on_different_threads() {
    for level in LEVELS {
        let site = Site::new();
        let store = site.builder().durability(level).threads(2).create().unwrap();
        put_old(&store, &["a", "b"]);
        // This write waits for a tick, and with it the first of the threads' writes.
        let (local, _driver) = store.local().unwrap();
        drop(start(local.put("a", "overwrite")));
        let puts = ["a", "1", "2", "b", "3", "4"].map(|key| {
            thread::scope(|scope| scope.spawn(|| start(store.put(key, "value"))).join().unwrap())
        });
        let versions = block_on(join_all(puts));
        assert!(versions.is_sorted(), "{level:?}: {versions:?}");
    }
}

const THREADS: u8 = 6;
const ROUNDS: u8 = 10;

/// The key, the version and the value of a put.
type Written = ([u8; 2], u64, [u8; 100]);

/// Each round overwrites three keys of all threads and three of this one, and counts a key up.
async fn overwrite(store: LocalStore, me: u8) -> Vec<Written> {
    let (store, mut written) = (&store, Vec::new());
    for round in 0..ROUNDS {
        let value = [me * ROUNDS + round; 100];
        let keys = (0..3).flat_map(|key| [[THREADS, (me + key) % 3], [me, key]]);
        let put = async |key| (key, store.put(key, value).await.unwrap().into(), value);
        let increment = |old: Option<&Value>| Change::put(vec![old.map_or(0, |old| old[0]) + 1]);
        let (puts, counted) = zip(join_all(keys.map(put)), store.update("count", increment)).await;
        counted.unwrap();
        written.extend(puts);
    }
    written
}

#[test]
fn threads_that_overwrite_shared_keys_and_their_own_lose_nothing() {
    for level in LEVELS {
        let site = Site::new();
        let store = site.builder().durability(level).create().unwrap();
        let threads = (0..THREADS).map(|me| {
            let store = store.clone();
            thread::spawn(move || {
                let (local, driver) = store.local().unwrap();
                block_on(zip(overwrite(local, me), driver)).0
            })
        });
        let threads: Vec<_> = threads.collect();
        let mut written: Vec<_> = threads.into_iter().flat_map(|one| one.join().unwrap()).collect();
        written.sort();
        let latest: BTreeMap<_, _> =
            written.into_iter().map(|(key, version, value)| (key, (version, value))).collect();
        let check = |store: BlockingStore| {
            for (key, (version, value)) in &latest {
                let found = store.get(key).unwrap().unwrap();
                assert_eq!((u64::from(found.version()), &*found), (*version, &value[..]));
            }
            assert_eq!(*store.get("count").unwrap().unwrap(), [THREADS * ROUNDS]);
            assert_eq!(store.stats().keys, latest.len() as u64 + 1);
        };
        check(store.blocking());
        // The copy is recovered from its log, and the original from its last checkpoint.
        store.blocking().flush().unwrap();
        check(site.copy().open());
        drop(store);
        check(site.open());
    }
}

#[test]
fn a_crowd_of_blocking_readers_gets_its_own_values() {
    // So many reads at once are handed to the worker.
    let site = Site::new();
    let store = site.builder().threads(1).create().unwrap().blocking();
    store.load((0..=u8::MAX).map(|key| ([key], [key; 100]))).unwrap();
    std::thread::scope(|scope| {
        for key in 0..=u8::MAX {
            let store = &store;
            scope.spawn(move || {
                (0..40).for_each(|_| assert_eq!(*store.get([key]).unwrap().unwrap(), [key; 100]))
            });
        }
    });
}

#[test]
#[cfg(feature = "plugins")]
fn versions_skip_ahead_under_other_threads_writes_and_stay_ahead() {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    let site = Site::new();
    let store = site.builder().create().unwrap();
    let targets = [10, 5000, 1 << 21, 1 << 33, (1 << 33) + (1 << 21), 1 << 40];
    let (mut written, is_over) = (BTreeMap::new(), AtomicBool::new(false));
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            // Each key is overwritten, and the writes go on until the last skip.
            let keys = (0..=u8::MAX).cycle();
            for keys in keys.map(|first| (0..20).map(move |step| first.wrapping_add(step))) {
                let puts = keys.clone().map(|key| start(store.put([key], [key; 300])));
                written.extend(keys.zip(block_on(join_all(puts))));
                if is_over.load(Relaxed) {
                    break;
                }
            }
        });
        let (local, driver) = store.local().unwrap();
        let skip = async move {
            let mut versions = Vec::new();
            for target in targets {
                udepot_core::extension::pass_version(&local, target.into()).await?;
                versions.push(u64::from(local.put("after", "v").await?));
            }
            Result::<_>::Ok(versions)
        };
        let (versions, ()) = block_on(zip(skip, driver));
        is_over.store(true, Relaxed);
        writer.join().unwrap();
        assert!(
            versions.unwrap().into_iter().zip(targets).all(|(version, target)| version > target)
        );
    });
    // Two copies that are alike show that the store was quiet.
    let mut copy = site.copy();
    while std::fs::read(&copy.path).unwrap() != std::fs::read(&site.path).unwrap() {
        copy = site.copy();
    }
    let recovered = copy.builder().open().unwrap().blocking();
    for (key, version) in written {
        let value = recovered.get([key]).unwrap().unwrap();
        assert_eq!((&*value, u64::from(value.version())), (&[key; 300][..], version));
    }
    assert!(u64::from(recovered.put("after", "v").unwrap()) > 1 << 40);
}
