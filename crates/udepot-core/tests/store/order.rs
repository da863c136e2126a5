use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use udepot_core::{
    BlockingStore, Durability, Error, Event, Expiry, KeyRange, MAX_KEY_BYTES, Mode, PoolOptions,
    PutOptions, Store,
};

use crate::{LEVELS, Site, bytes, eventually};

fn keys(pool: &BlockingStore, range: impl Into<KeyRange>) -> Vec<Vec<u8>> {
    pool.range_keys(range).map(Result::unwrap).collect()
}

fn assert_agrees_with_a_scan(pool: &BlockingStore) -> usize {
    let mut scanned: Vec<_> = pool.keys("").map(Result::unwrap).collect();
    scanned.sort();
    assert!(keys(pool, ..) == scanned);
    scanned.len()
}

fn findings(site: &Site) -> Vec<&'static str> {
    let mut found = Vec::new();
    let listen = |event| {
        if let Event::Found(finding) = event {
            found.push(finding.what);
        }
    };
    Store::builder(&site.path).check(listen).unwrap();
    found
}

fn filled(site: &Site, count: u64) -> BlockingStore {
    let store = site.open_with(Durability::Buffer);
    store.set_ordered(true).unwrap();
    (0..count).for_each(|key| _ = store.put(bytes(key, 16), "v").unwrap());
    store
}

#[test]
fn ranges_give_what_a_map_does() {
    for durability in LEVELS {
        let site = Site::new();
        let store = site.open_with(durability);
        let pool = store.create_pool("pool", PoolOptions::new().ordered(true)).unwrap();
        let (mut model, mut random) = (BTreeMap::new(), fastrand::Rng::with_seed(1));
        let key = |number: u64| match number % 500 {
            0 => [&[b'l'; MAX_KEY_BYTES - 2][..], &bytes(number, 2)].concat(),
            _ => bytes(number, number as usize % 120),
        };
        for turn in 0..if durability == Durability::Sync { 1500 } else { 8000 } {
            let (name, expired) =
                (key(random.u64(..4000)), PutOptions::new().expiry(Expiry::After(Duration::ZERO)));
            let value = bytes(turn, if turn % 4000 == 1 { 3 << 19 } else { 20 });
            match random.u8(..8) {
                0 => _ = (pool.delete(&name).unwrap(), model.remove(&name)),
                1 => _ = (pool.put_with(&name, "", expired).unwrap(), model.remove(&name)),
                _ => _ = (pool.put(&name, &value).unwrap(), model.insert(name, value)),
            }
            if turn % 100 == 0 {
                let range = KeyRange::from(key(random.u64(..4000))..key(random.u64(..4000)));
                let expected = model.iter().filter(|(key, _)| range.contains(key));
                let found = pool.range(range.clone().reverse().limit(300)).map(Result::unwrap);
                assert!(
                    found.map(|(key, value)| (key, value.to_vec())).eq(expected
                        .rev()
                        .take(300)
                        .map(|(key, value)| (key.clone(), value.clone())))
                );
            }
        }
        let (mut page, mut all) = (KeyRange::all().limit(77), Vec::new());
        while let Some(last) =
            keys(&pool, page.clone()).into_iter().inspect(|key| all.push(key.clone())).last()
        {
            page = page.after(last);
        }
        assert!(all.iter().eq(model.keys()));
        pool.clear().unwrap();
        assert!(keys(&pool, ..).is_empty() && pool.pool_info().unwrap().is_ordered);
        assert!(matches!(store.range(..).next(), Some(Err(Error::NotOrdered { .. }))));
    }
}

#[test]
fn after_a_crash_a_prefix_takes_at_most_three_reads_and_a_get_one() {
    let site = Site::new();
    let store = filled(&site, 100_000);
    store.flush().unwrap();
    let expected = keys(&store, ..);
    assert!(store.stats().order_bytes < 600_000, "{:?}", store.stats());
    eventually(|| {
        let before = store.stats().device_writes;
        std::thread::sleep(Duration::from_millis(200));
        store.stats().device_writes == before
    });
    site.kill(store);
    assert_eq!(findings(&site), [""; 0]);

    let store = site.builder().read_only(true).open().unwrap().blocking();
    for first in 0..=u8::MAX {
        let before = store.stats().device_reads;
        let found = keys(&store, KeyRange::prefix([first]).limit(20));
        assert!(found.iter().eq(expected.iter().filter(|key| key[0] == first).take(20)));
        assert!(store.stats().device_reads - before <= 3);
    }
    let before = store.stats().device_reads;
    assert!(store.get(&expected[7]).unwrap().is_some());
    assert_eq!(store.stats().device_reads - before, 1);
}

#[test]
fn values_that_ranges_keep_reading_come_to_share_their_reads() {
    for (count, value_bytes) in [(3000, 1000), (400, 15_000)] {
        let site = Site::new();
        let store = filled(&site, 0);
        let stored: BTreeMap<_, _> = (0..count)
            .map(|number| (bytes(number, 16), bytes(number, value_bytes)))
            .map(|(key, value)| (key.clone(), (store.put(&key, &value).unwrap(), value)))
            .collect();
        let reads_of_all = || {
            let before = store.stats().device_reads;
            for page in stored.iter().collect::<Vec<_>>().chunks(50) {
                let items = store.range(KeyRange::all().at_least(page[0].0).limit(50));
                let items = items.map(Result::unwrap).collect::<Vec<_>>();
                let items = items.iter().map(|(key, value)| (key, value.version(), &value[..]));
                assert!(items.eq(page.iter().map(|(key, (version, value))| (
                    *key,
                    *version,
                    &value[..]
                ))));
            }
            store.stats().device_reads - before
        };
        store.flush().unwrap();
        assert!(reads_of_all() > count / 3);
        std::thread::sleep(Duration::from_millis(200));
        assert_eq!(store.stats().clustered_bytes, 0, "one reading moves nothing");

        eventually(|| reads_of_all() < count / 4);
        (0..150).for_each(|_| _ = reads_of_all());
        let once = count * (value_bytes as u64 + 100);
        assert!(store.stats().clustered_bytes < once * 3 / 2, "{:?}", store.stats());
        site.kill(store);
        assert_eq!(findings(&site), [""; 0]);
    }
}

#[test]
fn a_nearly_full_store_clusters_nothing() {
    let site = Site::new();
    let store = filled(&site, 0);
    let mut count = 0;
    while store.stats().used_bytes < store.stats().usable_bytes / 100 * 92 {
        store.put(bytes(count, 16), [7; 1000]).unwrap();
        count += 1;
    }
    store.flush().unwrap();
    let read =
        || assert_eq!(store.range(KeyRange::all().limit(300)).map(Result::unwrap).count(), 300);
    (0..30).for_each(|_| read());
    std::thread::sleep(Duration::from_millis(200));
    assert_eq!(store.stats().clustered_bytes, 0);

    (0..count / 2).for_each(|key| _ = store.delete(bytes(key, 16)).unwrap());
    eventually(|| {
        read();
        store.stats().clustered_bytes > 0
    });
}

#[test]
fn a_range_reads_the_heads_of_large_values_only_a_few_times() {
    let site = Site::new();
    let store = site.builder().capacity(128 << 20).create().unwrap().blocking();
    store.set_ordered(true).unwrap();
    let value = vec![7; (1 << 20) + 1];
    (0..12).for_each(|key| _ = store.put(bytes(key, 16), &value).unwrap());
    store.flush().unwrap();
    let before = store.stats().device_reads;
    (0..12).for_each(|key| assert!(store.get(bytes(key, 16)).unwrap().is_some()));
    let between = store.stats().device_reads;
    assert_eq!(store.range(..).map(Result::unwrap).count(), 12);
    let (gets, range) = (between - before, store.stats().device_reads - between);
    assert!(range < gets + 5 * 12, "{range} reads, against {gets} for gets");
}

#[test]
fn a_long_range_leaves_the_read_cache_alone_and_a_repeated_one_gets_in() {
    let site = Site::new();
    let store = filled(&site, 0);
    (0..10_000u32).for_each(|key| _ = store.put(key.to_be_bytes(), [7; 1000]).unwrap());
    store.close().unwrap();
    let store = site.builder().read_cache(4 << 20).open().unwrap().blocking();
    let reads_of = |range: KeyRange, count| {
        let before = store.stats().device_reads;
        assert_eq!(store.range(range).map(Result::unwrap).count(), count);
        store.stats().device_reads - before
    };
    assert!((0..300).any(|_| reads_of(KeyRange::all().limit(50), 50) == 0));
    let rest = KeyRange::all().at_least(100u32.to_be_bytes());
    reads_of(rest, 9900);
    assert!(store.stats().cache_bytes < 2 << 20, "{:?}", store.stats());
}

#[test]
fn a_pool_is_made_ordered_while_it_serves_and_gives_the_space_back() {
    let site = Site::new();
    let (store, is_over) = (site.open_with(Durability::Buffer), AtomicBool::new(false));
    (0..60_000).for_each(|key| _ = store.put(bytes(key, 16), "v").unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(1);
            while !is_over.load(Relaxed) {
                store.put(bytes(random.u64(..80_000), 16), "w").unwrap();
                store.delete(bytes(random.u64(..80_000), 16)).unwrap();
            }
        });
        let result = store.set_ordered(true);
        is_over.store(true, Relaxed);
        result.unwrap();
    });
    assert!(assert_agrees_with_a_scan(&store) > 30_000);

    store.set_ordered(false).unwrap();
    store.keys("").for_each(|key| _ = store.delete(key.unwrap()).unwrap());
    eventually(|| (store.stats().used_bytes, store.stats().order_bytes) == (0, 0));
}

#[test]
fn a_queue_stays_cheap_to_read_at_its_head() {
    let site = Site::new();
    let store = filled(&site, 0);
    (0..50_000u32).for_each(|key| _ = store.put(key.to_be_bytes(), "").unwrap());
    (0..49_000u32).for_each(|key| _ = store.delete(key.to_be_bytes()).unwrap());
    eventually(|| {
        let before = store.stats().device_reads;
        assert_eq!(keys(&store, KeyRange::all().limit(1)), [49_000u32.to_be_bytes()]);
        store.stats().device_reads - before <= 2
    });
}

#[test]
fn a_full_store_can_be_emptied_by_its_order() {
    let site = Site::new();
    let store = filled(&site, 0);
    let count = (0..).take_while(|&key| store.put(bytes(key, 100), "").is_ok()).count();
    let (mut deleted, mut interruptions) = (0, 0);
    loop {
        match store.range_keys(KeyRange::all().limit(1000)).collect::<Result<Vec<_>, _>>() {
            Ok(page) if page.is_empty() => break,
            Ok(page) => deleted += page.iter().filter(|key| store.delete(key).unwrap()).count(),
            // A fold that lacks space ends the range's snapshot, as any write would.
            Err(Error::Interrupted { .. }) if interruptions < 10 => interruptions += 1,
            Err(error) => panic!("{error}"),
        }
    }
    assert_eq!(deleted, count);
    assert!(
        (0..).take_while(|&key| store.put(bytes(key, 100), "").is_ok()).count() > count * 9 / 10
    );
}

#[test]
fn the_order_of_a_cache_follows_eviction() {
    let site = Site::new();
    let builder = site.builder().mode(Mode::Cache).durability(Durability::Buffer);
    let store = builder.clone().create().unwrap().blocking();
    store.set_ordered(true).unwrap();
    (0..150_000).for_each(|key| _ = store.put(bytes(key, 16), [0; 400]).unwrap());
    assert!(store.stats().evicted > 50_000);
    store.close().unwrap();
    assert_eq!(findings(&site), [""; 0]);
    // A full cache that is open for writing may evict to make room for a fold.
    let reader = builder.read_only(true).open().unwrap().blocking();
    assert!(assert_agrees_with_a_scan(&reader) > 10_000);
}

#[test]
fn a_cache_that_is_only_read_evicts_nothing_when_its_order_is_folded() {
    let site = Site::new();
    let builder = site.builder().max_keys(64_000).durability(Durability::Buffer);
    let store = builder.clone().create().unwrap().blocking();
    store.set_ordered(true).unwrap();
    let count = (0..).take_while(|&key| store.put(bytes(key, 16), "").is_ok()).count();
    // Leaves count as keys, so this leaves room for those that a fold adds.
    (0..800).for_each(|key| _ = store.delete(bytes(key, 16)).unwrap());
    let brief = PutOptions::new().expiry(Expiry::After(Duration::from_secs(1)));
    let key = |number| [&[0xff; 8], &bytes(number, 200)[..]].concat();
    (0..200).for_each(|number| _ = store.put_with(key(number), "", brief).unwrap());
    store.close().unwrap();
    builder.clone().convert(Mode::Cache).unwrap();
    std::thread::sleep(Duration::from_secs(1));

    // The cache is near its limit of keys. A range has the leaves of the expired keys folded.
    let cache = builder.mode(Mode::Cache).open().unwrap().blocking();
    assert_eq!(assert_agrees_with_a_scan(&cache), count - 800);
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(cache.stats().evicted, 0);
    cache.put("k", "v").unwrap();
    eventually(|| cache.stats().evicted > 0);
}

#[test]
fn a_restore_and_a_repair_keep_the_order() {
    let site = Site::new();
    let store = filled(&site, 20_000);
    let (expected, backup) =
        (keys(&store, ..), store.backup().flat_map(Result::unwrap).collect::<Vec<u8>>());
    store.close().unwrap();
    let [restored, repaired] = [(); 2].map(|()| Site::new());
    assert_eq!(restored.builder().restore(&backup[..]).unwrap().keys, 20_000);
    assert_eq!(repaired.builder().repair(Store::builder(&site.path), drop).unwrap().keys, 20_000);
    for site in [restored, repaired] {
        assert!(keys(&site.builder().read_only(true).open().unwrap().blocking(), ..) == expected);
    }
}

#[test]
fn a_damaged_leaf_is_reported_and_the_order_is_built_again() {
    let site = Site::new();
    let store = filled(&site, 0);
    // Keys that arrive in order are folded at once.
    let key = |number: u64| [&number.to_be_bytes()[6..], &bytes(number, 30)].concat();
    (0..3000).for_each(|number| _ = store.put(key(number), "").unwrap());
    store.flush().unwrap();
    eventually(|| store.stats().order_bytes < 10_000);
    store.close().unwrap();
    // A leaf has the key without the first byte, which it shares with the key before.
    let (mut image, key_bytes) = (std::fs::read(&site.path).unwrap(), key(1000));
    for at in Vec::from_iter(memchr::memmem::find_iter(&image, &key_bytes[1..])) {
        image[at + 5] ^= if image[at - 1] == key_bytes[0] { 0 } else { 3 };
    }
    std::fs::write(&site.path, image).unwrap();
    let found = findings(&site);
    assert!(found.iter().any(|what| what.contains("order is unreadable")), "{found:?}");

    // The damage counts as an item, as it does for a client.
    let reader = site.builder().read_only(true).open().unwrap().blocking();
    let page = reader.range_keys(KeyRange::all().at_least(key(1000)).limit(5));
    assert!(page.map(|item| item.is_ok()).eq([false, true, true, true, true]));
    reader.close().unwrap();

    let store = site.open();
    let items: Vec<_> = store.range_keys(..).collect();
    assert!(items.iter().any(|item| matches!(item, Err(Error::Damaged { .. }))));
    assert_eq!(items.last().unwrap().as_ref().unwrap(), &key(2999));
    store.set_ordered(true).unwrap();
    assert_eq!(assert_agrees_with_a_scan(&store), 3000);
}
