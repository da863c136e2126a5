use std::time::Duration;

use udepot_core::{BlockingStore, Builder, Durability, Error, Mode, PoolOptions, PutOptions};

use crate::damage::{flip, garble};
use crate::memory::needed;
use crate::{Site, bytes, eventually, read};

fn builder(site: &Site) -> Builder {
    site.builder().capacity(64 << 20).mode(Mode::Cache)
}

fn open(site: &Site) -> BlockingStore {
    builder(site).open_or_create().unwrap().blocking()
}

fn put(cache: &BlockingStore, key: u32, len: usize) {
    cache.put(key.to_le_bytes(), bytes(key.into(), len)).unwrap();
}

fn has(cache: &BlockingStore, key: u32) -> bool {
    let value = read(cache, key.to_le_bytes());
    value.inspect(|value| assert!(*value == bytes(key.into(), value.len()))).is_some()
}

#[test]
fn a_full_cache_keeps_what_is_new_and_what_is_read_and_is_warm_after_a_kill() {
    let site = Site::new();
    let cache = open(&site);
    assert_eq!(cache.stats().durability, Durability::Write);
    for key in 0..3000 {
        put(&cache, key, 60_000);
        assert!(has(&cache, 0), "it was evicted at {key}");
    }
    let kept: Vec<_> = (0..3000).filter(|&key| has(&cache, key)).collect();
    assert!(
        kept.len() > 700 && kept[100] > 1500 && kept.ends_with(&[2998, 2999]),
        "{}",
        kept.len()
    );
    eventually(|| cache.stats().keys + cache.stats().evicted == 3000);
    assert_eq!(cache.stats().evicted_for_memory, 0);
    cache.flush().unwrap();
    std::thread::sleep(std::time::Duration::from_millis(300));
    let copy = site.copy();
    site.kill(cache);
    let cache = open(&site);
    assert!((2500..3000).all(|key| has(&cache, key)));
    // The copy lacks whatever was written after it was taken.
    assert_eq!(open(&copy).stats().keys, 0);
}

#[test]
fn a_cache_that_was_down_for_too_long_keeps_only_its_pools_and_a_tool_does_not_hide_that() {
    let site = Site::new();
    let open = |limit| builder(&site).max_downtime(limit).open_or_create().unwrap().blocking();
    let cache = open(Duration::from_secs(600));
    cache.create_pool("pool", PoolOptions::new().quota(5000)).unwrap().put("k", "v").unwrap();
    let old = cache.put("k", "v").unwrap();
    drop(cache);
    assert_eq!(open(Duration::from_secs(600)).stats().keys, 2);

    std::thread::sleep(Duration::from_millis(1100));
    site.builder().any_mode().open().unwrap().blocking().put("from a tool", "v").unwrap();
    let cache = open(Duration::from_secs(1));
    assert_eq!((cache.stats().keys, read(&cache, "k")), (0, None));
    assert_eq!(cache.pool("pool").unwrap().pool_info().unwrap().quota_bytes, Some(5000));
    assert!(u64::from(cache.put("k", "w").unwrap()) > old.into());
    drop(cache);
    assert_eq!(site.builder().check(|_| {}).unwrap().keys, 1);

    let other = Site::new();
    let refused = other.builder().max_downtime(Duration::from_secs(1)).create();
    assert!(matches!(refused, Err(Error::InvalidArgument { .. })) && !other.path.exists());
}

#[test]
fn a_cache_with_room_copies_and_evicts_nothing() {
    let site = Site::new();
    let (cache, mut random) = (open(&site), fastrand::Rng::with_seed(1));
    // One at a time, each is padded to 4 KiB. Those that are never overwritten are spread among the others.
    (0..40_000).for_each(|key| {
        put(&cache, if key % 4 == 0 { key } else { random.u32(..100) * 4 + 1 }, 1000)
    });
    assert!(cache.stats().relocated_bytes > 0 && cache.stats().evicted == 0);
    assert!((0..40_000).step_by(4).all(|key| has(&cache, key)));
}

#[test]
fn large_values_are_evicted_whole_and_one_beyond_half_the_cache_evicts_nothing() {
    let site = Site::new();
    let cache = open(&site);
    (0..40).for_each(|key| put(&cache, key, 5 << 20));
    let refused = cache.put("vast", vec![0; 40 << 20]);
    assert!(matches!(refused, Err(Error::TooLarge { .. })), "{refused:?}");
    let kept: Vec<_> = (0..40).filter(|&key| has(&cache, key)).collect();
    assert!((6..12).contains(&kept.len()) && kept.ends_with(&[38, 39]), "{kept:?}");
}

#[test]
fn at_its_memory_limit_the_read_cache_gives_way_and_then_keys_do() {
    let site = Site::new();
    drop(open(&site));
    let limit = needed(&site) + (4 << 20);
    let builder = builder(&site).durability(Durability::Buffer).memory_limit(limit);
    let cache = builder.elastic_read_cache(true).open().unwrap().blocking();
    (0..5000).for_each(|key| put(&cache, key, 1000));
    eventually(|| cache.stats().cache_bytes > 2 << 20);
    let (before, most) = (cache.stats().cache_bytes, cache.stats().max_keys as u32);
    (5000..2 * most).for_each(|key| put(&cache, key, 1));
    eventually(|| cache.stats().cache_bytes < before * 3 / 4);
    assert!(
        (most / 10 * 9..=most).contains(&(cache.stats().keys as u32)) && has(&cache, 2 * most - 1)
    );

    assert!(cache.stats().evicted_for_memory >= u64::from(most) / 2);
}

#[test]
fn under_a_lower_memory_limit_a_cache_keeps_its_newest_keys_and_its_pools() {
    let (site, killed) = (Site::new(), Site::new());
    drop(open(&site));
    let limit = needed(&site);
    let open_within = |site, bytes| builder(site).memory_limit(bytes).open();
    let most = open_within(&site, limit).unwrap().stats().max_keys as u32;
    // The keys take several segments.
    let len = (5 << 20) / most as usize;
    for (site, is_killed) in [(&site, false), (&killed, true)] {
        let cache = builder(site).open_or_create().unwrap().blocking();
        let pool = cache.create_pool("pool", PoolOptions::new()).unwrap();
        for keys in (0..2 * most).collect::<Vec<_>>().chunks((1 << 20) / (len + 100)) {
            let mut batch = udepot_core::Batch::new();
            keys.iter().for_each(|&key| _ = batch.put(key.to_le_bytes(), bytes(key.into(), len)));
            cache.apply(&batch).unwrap();
        }
        pool.put("small", "v").unwrap();
        pool.put("large", vec![0; 2 << 20]).unwrap();
        drop(pool);
        if is_killed {
            site.kill(cache)
        } else {
            drop(cache)
        }

        assert!(matches!(open_within(site, 1 << 20), Err(Error::MemoryLimit { .. })));
        let by_tool = site.builder().any_mode().memory_limit(limit).open();
        assert!(matches!(by_tool, Err(Error::MemoryLimit { .. })));
        let cache = open_within(site, limit).unwrap().blocking();
        let stats = cache.stats();
        assert!((most / 8 * 7..=most).contains(&(stats.keys as u32)), "{} of {most}", stats.keys);
        assert_eq!(stats.keys + stats.evicted_for_memory, u64::from(2 * most + 2));
        let kept = |from: u32| (from..from + 1000).filter(|&key| has(&cache, key)).count();
        assert_eq!([kept(0), kept(2 * most - 1000)], [0, 1000]);
        assert_eq!(read(&cache.pool("pool").unwrap(), "large"), None);
        drop(cache);
        let summary = site.builder().check(|_| {}).unwrap();
        assert_eq!((summary.keys, summary.damaged, summary.lost), (stats.keys, 0, 0));
    }
}

#[test]
fn a_full_cache_that_is_converted_to_a_store_refuses_puts_until_it_is_cleared() {
    let site = Site::new();
    let cache = open(&site);
    (0..3000).for_each(|key| put(&cache, key, 61_000));
    drop(cache);
    site.builder().convert(Mode::Store).unwrap();
    let store = site.open();
    assert!(matches!(store.put("new", "v"), Err(Error::Full { .. })));
    assert!(store.delete(2999u32.to_le_bytes()).unwrap() && has(&store, 2998));
    store.clear().unwrap();
    (0..500).for_each(|key| put(&store, key, 60_000));
}

#[test]
fn a_damaged_key_is_evicted_in_its_turn_and_a_damaged_checkpoint_empties_the_cache() {
    let (site, key) = (Site::new(), b"the key that gets hurt");
    open(&site).put(key, "v").unwrap();
    flip(&site, key);
    let cache = open(&site);
    assert!(matches!(cache.get(key), Err(Error::Damaged { .. })));
    (0..1500).for_each(|key| put(&cache, key, 60_000));
    assert_eq!(read(&cache, key), None);

    let site = Site::new();
    let old = open(&site).put("k", "v").unwrap();
    garble(&site, b"uDCP");
    assert!(matches!(site.builder().any_mode().open(), Err(Error::Damaged { .. })));
    let cache = open(&site);
    assert_eq!((cache.stats().keys, cache.stats().capacity_bytes), (0, 64 << 20));
    assert!((u64::from(old) + 1..1000).contains(&cache.put("k", "w").unwrap().into()));
}

#[test]
fn unfinished_values_leave_a_cache_room_for_other_writes() {
    let site = Site::new();
    let (cache, piece) = (open(&site), bytes(0, 2 << 20));
    let start = |key: u32| {
        let mut writer = cache.writer(key.to_le_bytes(), PutOptions::new()).unwrap();
        writer.append(&piece).and_then(|()| writer.append(&piece)).map(|()| writer)
    };
    let writers: Vec<_> = (0..20).map(start).collect();
    assert!(writers[5].is_ok() && matches!(writers[19], Err(Error::Full { .. })));
    (100..1100).for_each(|key| put(&cache, key, 60_000));
    assert!(cache.delete(1099u32.to_le_bytes()).unwrap());
}
