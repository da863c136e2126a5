use std::fs;

use udepot_core::{BlockingStore, Condition, Durability, Error, PutOptions};

use crate::{Site, bytes, read};

const KEY: &[u8] = b"the key that gets hurt";

fn fill(store: &BlockingStore) {
    store.put(KEY, "older").unwrap();
    store.put(KEY, bytes(99, 2000)).unwrap();
    (0..20).for_each(|i| assert!(store.put([i], bytes(i.into(), 2000)).is_ok()));
}

/// Flips a bit in the last copy of `needle`, and returns where.
pub(crate) fn flip(site: &Site, needle: &[u8]) -> u64 {
    damage(site, needle, 1)
}

/// The same with two bits, which no checksum locates.
pub(crate) fn garble(site: &Site, needle: &[u8]) -> u64 {
    damage(site, needle, 3)
}

fn damage(site: &Site, needle: &[u8], mask: u8) -> u64 {
    let mut image = fs::read(&site.path).unwrap();
    let at = memchr::memmem::rfind(&image, needle).unwrap() + 3;
    image[at] ^= mask;
    fs::write(&site.path, image).unwrap();
    at as u64
}

fn assert_only_the_key_is_damaged(store: &BlockingStore) -> u64 {
    (0..20).for_each(|i| assert_eq!(read(store, [i]), Some(bytes(i.into(), 2000))));
    let beside = store.get_many(&[&[0], KEY, &[1]]).unwrap();
    assert!(matches!(beside[..], [Ok(Some(_)), Err(Error::Damaged { .. }), Ok(Some(_))]));
    match store.get(KEY) {
        Err(Error::Damaged { offset, .. }) => offset,
        other => panic!("{other:?}"),
    }
}

/// Keeps other data in every segment, so that the cleaner has to move what is damaged.
fn churn(store: &BlockingStore) {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        store.put(random.u16(1000..1550).to_le_bytes(), [7; 20_000]).unwrap();
    }
}

#[test]
fn a_damaged_value_costs_only_its_key_on_either_side_of_the_checkpoint() {
    let closed = Site::new();
    let store = closed.open();
    fill(&store);
    let crashed = closed.copy();
    drop(store);
    for site in [closed, crashed] {
        let at = flip(&site, &bytes(99, 2000));
        let store = site.open_with(Durability::Write);
        let offset = assert_only_the_key_is_damaged(&store);
        assert!((at - 100..at).contains(&offset));
        churn(&store);
        assert_ne!(assert_only_the_key_is_damaged(&store), offset);
        store.put(KEY, "healed").unwrap();
        assert_eq!(read(&store, KEY).unwrap(), b"healed");
    }
}

#[test]
fn a_garbled_key_stays_an_error_through_cleaning_and_reopening_until_it_is_written() {
    let site = Site::new();
    fill(&site.open());
    garble(&site, KEY);
    let store = site.open_with(Durability::Write);
    let offset = assert_only_the_key_is_damaged(&store);
    churn(&store);
    drop(store);
    let store = site.open();
    assert_ne!(assert_only_the_key_is_damaged(&store), offset);
    store.put(KEY, "again").unwrap();
    assert_eq!(read(&store, KEY).unwrap(), b"again");
}

#[test]
fn a_put_or_a_delete_mends_a_damaged_key_for_good() {
    for (harm, deletes) in [flip, garble].into_iter().flat_map(|harm| [(harm, false), (harm, true)])
    {
        let site = Site::new();
        fill(&site.open());
        harm(&site, KEY);
        let store = site.open();
        assert_only_the_key_is_damaged(&store);
        // Nothing is known of the old value, so no write may depend on it.
        let if_absent = store.put_with(KEY, "v", PutOptions::new().condition(Condition::Absent));
        assert!(if_absent.is_err());
        match deletes {
            true => assert!(store.delete(KEY).unwrap()),
            false => drop(store.put(KEY, "again").unwrap()),
        }
        let killed = site.copy();
        drop(store);
        for store in [site.open(), killed.open()] {
            assert_eq!(read(&store, KEY), (!deletes).then(|| b"again".to_vec()));
            assert_eq!(store.stats().keys, 21 - u64::from(deletes));
            assert!(store.backup().all(|frame| frame.is_ok()));
        }
    }
}

#[test]
fn the_cleaner_corrects_a_flipped_bit_in_a_key() {
    let site = Site::new();
    fill(&site.open());
    flip(&site, KEY);
    let store = site.open_with(Durability::Write);
    churn(&store);
    assert_eq!(read(&store, KEY), Some(bytes(99, 2000)));
}

#[test]
fn a_flipped_bit_in_the_checkpoint_costs_nothing_and_one_in_the_tail_costs_its_key() {
    let closed = Site::new();
    let store = closed.open();
    fill(&store);
    let crashed = closed.copy();
    drop(store);
    flip(&crashed, KEY);
    assert_only_the_key_is_damaged(&crashed.open());
    flip(&closed, b"uDCP");
    assert_eq!(read(&closed.open(), KEY), Some(bytes(99, 2000)));
    let summary = closed.builder().check(|_| {}).unwrap();
    assert_eq!((summary.keys, summary.damaged, summary.gaps), (21, 0, 0));
}

#[test]
fn a_garbled_key_in_the_tail_or_a_garbled_checkpoint_fails_the_opening() {
    let closed = Site::new();
    let store = closed.open();
    fill(&store);
    let crashed = closed.copy();
    drop(store);
    for (site, needle) in [(crashed, KEY), (closed, b"uDCP")] {
        let at = garble(&site, needle);
        let before = fs::read(&site.path).unwrap();
        let error = site.builder().open().unwrap_err();
        assert!(
            matches!(error, Error::Damaged { offset, .. } if (at - 100..at).contains(&offset)),
            "{error}"
        );
        assert!(fs::read(&site.path).unwrap() == before);
    }
}

#[test]
fn one_damaged_superblock_is_mended_from_the_other() {
    let site = Site::new();
    site.open().put("k", "v").unwrap();
    for offset in [0, 128 << 10, 0] {
        let mut image = fs::read(&site.path).unwrap();
        image[offset..][..4096].fill(0);
        fs::write(&site.path, image).unwrap();
        assert_eq!(read(&site.open(), "k").unwrap(), b"v");
    }
}

#[test]
fn a_damaged_value_that_was_moved_does_not_look_like_a_torn_write() {
    let site = Site::new();
    fill(&site.open());
    flip(&site, &bytes(99, 2000));
    let store = site.open_with(Durability::Write);
    churn(&store);
    let start = assert_only_the_key_is_damaged(&store) as usize;
    let image = fs::read(&site.path).unwrap();
    let value = start + memchr::memmem::find(&image[start..], KEY).unwrap() + KEY.len();
    assert_eq!(
        image[start + 4..][..4],
        udepot_log::checksum(&image[value..][..2000]).to_le_bytes()
    );
}
