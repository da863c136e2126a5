use std::fs;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use udepot_core::{Builder, Durability, Error, Mode};
use udepot_log::superblock::{ClockState, OFFSETS, Superblock};

use crate::damage::garble;
use crate::memory::needed;
use crate::{Site, bytes, read};

/// The error of an opening that must leave every byte as it is.
fn refusal(site: &Site, builder: Builder) -> Error {
    let before = fs::read(&site.path).unwrap();
    let error = builder.open_or_create().unwrap_err();
    assert!(fs::read(&site.path).unwrap() == before);
    error
}

/// Takes out of the superblock what format 1 lacks, and has it last written `age` ago.
fn make_format_1(site: &Site, age: Duration) {
    let file = fs::File::options().read(true).write(true).open(&site.path).unwrap();
    let mut copy = [0; 4096];
    file.read_exact_at(&mut copy, 0).unwrap();
    let mut old = Superblock::decode(&copy).unwrap();
    (old.mode, old.durability, old.cache_mark) = (None, Durability::Buffer, 0);
    (old.clock, old.ceiling, old.checkpoint.digest) =
        (ClockState::default(), None, Default::default());
    old.seal.time_ms -= age.as_millis() as u64;
    old.encode(&mut copy);
    assert_eq!(copy[12], 1);
    for offset in OFFSETS {
        file.write_all_at(&copy, offset).unwrap();
        file.write_all_at(&[0; 4096], offset + (64 << 10)).unwrap();
    }
}

#[test]
fn the_other_mode_is_refused_until_the_file_is_converted() {
    for (own, other) in [(Mode::Store, Mode::Cache), (Mode::Cache, Mode::Store)] {
        let site = Site::new();
        site.builder().mode(own).create().unwrap().blocking().put("k", "v").unwrap();
        let error = refusal(&site, site.builder().mode(other));
        assert!(matches!(error, Error::WrongMode { recorded, .. } if recorded == own));
        let command = format!("udepot convert {:?} --mode {other}", site.path);
        assert!(error.to_string().contains(&command), "{error}");
        for builder in [site.builder().read_only(true), site.builder().any_mode()] {
            assert_eq!(builder.mode(other).open().unwrap().stats().mode, own);
        }

        site.builder().convert(other).unwrap();
        assert!(matches!(refusal(&site, site.builder().mode(own)), Error::WrongMode { .. }));
        assert_eq!(
            read(&site.builder().mode(other).open().unwrap().blocking(), "k").unwrap(),
            b"v"
        );
    }
}

#[test]
fn a_store_that_was_killed_or_long_closed_is_converted_with_its_keys() {
    let site = Site::new();
    let store = site.open_with(Durability::Write);
    store.put("k", "v").unwrap();
    let killed = site.copy();
    drop(store);
    for site in [site, killed] {
        site.builder().convert(Mode::Cache).unwrap();
        let cache = site.builder().mode(Mode::Cache).max_downtime(Duration::from_secs(600));
        assert_eq!(cache.open().unwrap().stats().keys, 1);
    }
}

#[test]
fn the_first_opening_of_format_1_for_writing_sets_the_mode_and_evicts_nothing() {
    let full = Site::new();
    let store = full.builder().max_keys(500).durability(Durability::Buffer).create();
    let store = store.unwrap().blocking();
    (0..500u32).for_each(|key| _ = store.put(key.to_le_bytes(), bytes(0, 20_000)).unwrap());
    drop(store);
    make_format_1(&full, Duration::ZERO);
    for (first, second) in [(Mode::Store, Mode::Cache), (Mode::Cache, Mode::Store)] {
        let site = full.copy();
        drop(site.builder().read_only(true).mode(second).open().unwrap());
        let store = site.builder().mode(first).open().unwrap();
        std::thread::sleep(Duration::from_millis(200));
        assert_eq!(store.stats().keys, 500);
        drop(store);
        assert!(matches!(refusal(&site, site.builder().mode(second)), Error::WrongMode { .. }));
    }
}

#[test]
fn format_1_is_refused_wherever_a_cache_would_discard_something() {
    let (site, month) = (Site::new(), Duration::from_secs(30 * 24 * 3600));
    drop(site.open());
    let limit = needed(&site) + (1 << 20);
    let keys = site.builder().memory_limit(limit).open().unwrap().stats().max_keys * 11 / 10;
    let store = site.open_with(Durability::Buffer);
    (0..keys as u32).for_each(|key| _ = store.put(key.to_le_bytes(), "").unwrap());
    drop(store);
    make_format_1(&site, month);
    let (damaged, unclean) = (site.copy(), Site::new());
    garble(&damaged, b"uDCP");
    let store = unclean.open();
    store.put("k", "v").unwrap();
    unclean.kill(store);
    make_format_1(&unclean, 600 * month);

    let as_cache = |site: &Site| site.builder().mode(Mode::Cache);
    let with_downtime = || as_cache(&site).max_downtime(Duration::from_secs(600));
    for (site, builder, cause) in [
        (&site, as_cache(&site).memory_limit(limit), "memory limit"),
        (&site, with_downtime(), "was down for"),
        (&damaged, as_cache(&damaged), "is damaged"),
        (&unclean, as_cache(&unclean), "was not closed"),
    ] {
        let error = refusal(site, builder);
        assert!(matches!(error, Error::NotACache { .. }), "{error}");
        assert!(error.to_string().contains(cause) && error.to_string().contains("udepot convert"));
    }
    // That a tool has taken it for a store meanwhile makes it no fresher.
    let touched = site.copy();
    assert_eq!(touched.builder().any_mode().open().unwrap().stats().mode, Mode::Store);
    touched.builder().convert(Mode::Cache).unwrap();
    let cache = as_cache(&touched).max_downtime(Duration::from_secs(600));
    assert_eq!(cache.open().unwrap().stats().keys, 0);

    site.builder().convert(Mode::Cache).unwrap();
    assert_eq!(site.builder().read_only(true).open().unwrap().stats().keys, keys);
    assert_eq!(with_downtime().open().unwrap().stats().keys, 0);
}
