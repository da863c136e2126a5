//! The index against a map, through displacement, growth and the stash.
#![cfg(not(shuttle))]

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use udepot_index::{Cursor, Index, Layout, Scanner};

fn entries(index: &Index) -> Vec<(u64, u64)> {
    let (mut all, mut cursor) = (Vec::new(), Some(Cursor::default()));
    while let Some(at) = cursor {
        cursor = index.visit(at, |fingerprint, payload| all.push((fingerprint, payload)));
    }
    all.sort_unstable();
    all
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn behaves_as_a_multimap(
        fingerprint_bits in 1u32..18,
        payload_bits in 16u32..=52,
        bucket_bits in 2u32..9,
        portable: bool,
        steps in prop::collection::vec((0u8..8, any::<u64>()), 0..3000),
    ) {
        let layout = Layout::with_bucket_bits(fingerprint_bits, payload_bits, bucket_bits).unwrap();
        let scanner = if portable { Scanner::portable() } else { Scanner::detect() };
        let index = Index::with_scanner(layout, 0, scanner);
        let mut model = BTreeSet::<(u64, u64)>::new();
        for (step, (action, random)) in steps.into_iter().enumerate() {
            let fingerprint = random >> (64 - fingerprint_bits);
            let payload = (1 << payload_bits) - 1 - step as u64;
            match (action, model.range((fingerprint, 0)..).next().copied()) {
                (0, Some(entry)) => {
                    prop_assert!(index.remove(entry.0, entry.1));
                    model.remove(&entry);
                }
                (1, Some(entry)) => {
                    prop_assert!(index.replace(entry.0, entry.1, payload));
                    model.remove(&entry);
                    model.insert((entry.0, payload));
                }
                (2, _) => {
                    prop_assert!(!index.remove(fingerprint, payload));
                    prop_assert!(!index.replace(fingerprint, payload, 1));
                }
                _ => {
                    index.insert(fingerprint, payload);
                    model.insert((fingerprint, payload));
                }
            }
            let mut found = index.get(fingerprint).to_vec();
            found.sort_unstable();
            let expected = model.range((fingerprint, 0)..(fingerprint + 1, 0)).map(|entry| entry.1);
            prop_assert_eq!(found, expected.collect::<Vec<_>>());
        }
        for &(fingerprint, payload) in &model {
            prop_assert!(index.get(fingerprint).contains(&payload));
        }
        let model: Vec<_> = model.into_iter().collect();
        prop_assert_eq!(&entries(&index), &model);

        let batched = Index::with_scanner(layout, 0, scanner);
        batched.insert_many(&model);
        let mut asked: Vec<_> = model.iter().flat_map(|entry| [entry.0, entry.0 ^ 1]).collect();
        asked.sort_unstable();
        asked.dedup();
        let mut found = Vec::new();
        batched.get_many(&asked, |place, payloads| {
            found.extend(payloads.iter().map(|&payload| (asked[place], payload)));
        });
        found.sort_unstable();
        prop_assert_eq!(found, model);
    }
}

#[test]
fn colliding_keys_go_to_the_stash_and_split_nothing() {
    let index = Index::new(Layout::new(30, 40).unwrap(), 0);
    (1..=500).for_each(|payload| index.insert(77, payload));
    assert_eq!(index.get(77).len(), 500);
    assert_eq!(index.table_count(), 1);
}

#[test]
fn tables_fill_well_after_many_splits() {
    let index = Index::new(Layout::new(32, 40).unwrap(), 0);
    let mut random = fastrand::Rng::with_seed(2);
    for entries in 1..=2_000_000u64 {
        index.insert(random.u64(..1 << 32), entries);
        if entries >= 200_000 && entries % 10_000 == 0 {
            let slots = index.table_count() as u64 * 8192;
            assert!(entries * 100 >= slots * 40, "{entries} entries in {slots} slots");
        }
    }
}

#[test]
fn impossible_layouts_are_refused() {
    for (fingerprint_bits, payload_bits) in [(0, 40), (64, 40), (30, 0), (30, 53), (63, 52)] {
        assert!(Layout::new(fingerprint_bits, payload_bits).is_err());
    }
}

#[test]
fn a_limited_index_stays_within_its_memory_and_loses_nothing() {
    let (layout, limit) = (Layout::new(36, 40).unwrap(), 4 << 20);
    let (index, capacity) =
        (Index::new(layout, 0).limited_to(limit), Index::capacity_within(layout, limit));
    assert!(capacity > 100_000);
    // Twice the capacity is more than the tables have room for.
    let fingerprint = |i: u64| i.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 28;
    for i in 1..=capacity * 2 {
        index.insert(fingerprint(i), i);
        if i % 1000 == 0 {
            index.prepare_growth();
            assert!(index.memory_bytes() <= limit);
        }
    }
    assert!(index.table_count() < 32);
    assert!((1..=capacity * 2).all(|i| index.get(fingerprint(i)).contains(&i)));
}
