use udepot_core::{Durability, Error, Shortage};

use crate::{Site, bytes, read};

/// The limit that the store asks for.
pub(crate) fn needed(site: &Site) -> u64 {
    match site.builder().any_mode().memory_limit(1).open() {
        Err(Error::MemoryLimit { needed, .. }) => needed,
        other => panic!("{other:?}"),
    }
}

#[test]
fn at_its_limit_a_store_refuses_only_new_keys_and_one_beyond_it_does_not_open() {
    let site = Site::new();
    drop(site.open());
    let limit = needed(&site);
    let open = |site: &Site, limit| {
        site.builder().durability(Durability::Buffer).memory_limit(limit).open()
    };
    let store = open(&site, limit).unwrap().blocking();
    let keys = (0u32..).take_while(|key| store.put(key.to_le_bytes(), "v").is_ok()).count() as u32;
    assert_eq!(u64::from(keys), store.stats().max_keys);
    assert!(matches!(store.put("new", "v"), Err(Error::Full { cause: Shortage::Memory, .. })));
    store.put(0u32.to_le_bytes(), "again").unwrap();
    store.delete(1u32.to_le_bytes()).unwrap();
    store.put("new", "v").unwrap();
    drop(store);
    assert_eq!(open(&site, limit).unwrap().stats().keys, u64::from(keys));

    let store = site.open();
    store.put("one more", "v").unwrap();
    let killed = site.copy();
    drop(store);
    for site in [&site, &killed] {
        let Err(Error::MemoryLimit { needed, .. }) = open(site, limit) else { panic!("it opened") };
        assert_eq!(open(site, needed).unwrap().stats().keys, u64::from(keys) + 1);
    }
}

#[test]
fn the_cache_is_off_by_default_and_bounded_and_never_stale() {
    let site = Site::new();
    let reads_of_two_gets = |store: &udepot_core::BlockingStore| {
        store.put("k", "v").unwrap();
        let before = store.stats().device_reads;
        assert_eq!(
            [read(store, "k"), read(store, "k")],
            [Some(b"v".to_vec()), Some(b"v".to_vec())]
        );
        store.stats().device_reads - before
    };
    assert_eq!(reads_of_two_gets(&site.open()), 2);
    let store =
        site.builder().durability(Durability::Write).read_cache(1 << 20).open().unwrap().blocking();
    assert_eq!(reads_of_two_gets(&store), 1);
    // Segments are reused, so addresses are too.
    for turn in 0..5000u64 {
        store.put([turn as u8], bytes(turn, 10_000)).unwrap();
        (0..2).for_each(|_| assert!(read(&store, [turn as u8]).unwrap() == bytes(turn, 10_000)));
    }
    assert!(store.stats().cache_hits >= 5000 && store.stats().cache_bytes <= 1 << 20);
}

#[test]
fn under_a_limit_writers_of_large_values_wait_and_pools_and_growth_are_bounded() {
    let site = Site::new();
    drop(site.builder().capacity(128 << 20).max_capacity(1 << 40).max_keys(1000).create().unwrap());
    let store = site.builder().durability(Durability::Buffer).memory_limit(needed(&site)).open();
    let store = &store.unwrap().blocking();
    std::thread::scope(|scope| {
        for key in 0..8 {
            scope.spawn(move || store.put([key], vec![key; 10 << 20]).unwrap());
        }
    });
    let refusal =
        (0..).find_map(|i: u32| store.create_pool(&i.to_string(), Default::default()).err());
    assert!(matches!(refusal, Some(Error::Full { cause: Shortage::Pools, .. })));
    assert!((100..10_000).contains(&store.pools().len()));
    assert!(matches!(store.grow(1 << 40), Err(Error::MemoryLimit { .. })));
}
