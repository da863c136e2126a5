//! The index against a map, through displacement, growth, the stash and every width of table.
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
        fingerprint_bits in 1u32..30,
        payload_bits in 16u32..=52,
        bucket_bits in 2u32..9,
        tag_bits in prop::option::of(0u32..6),
        stretch in prop::option::of(0u64..64),
        portable: bool,
        steps in prop::collection::vec((0u8..8, any::<u64>()), 0..3000),
    ) {
        let layout = Layout::with_bucket_bits(fingerprint_bits, payload_bits, bucket_bits).unwrap();
        let layout = tag_bits.map_or(layout, |bits| layout.with_tag_bits(bits));
        let layout = layout.stretched(((64 + stretch.unwrap_or(0)) << bucket_bits) / 64);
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
        prop_assert_eq!(index.entry_count(), model.len() as u64);

        let batched = Index::with_scanner(layout, 0, scanner);
        batched.insert_many(&model);
        let near = |own: u64| [own, own ^ 1, own ^ 1 << (own % u64::from(fingerprint_bits))];
        let mut asked: Vec<_> = model.iter().flat_map(|entry| near(entry.0)).collect();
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
    assert_eq!(index.table_count(), 32);
    assert!((1..=capacity * 2).all(|i| index.get(fingerprint(i)).contains(&i)));
}

/// The layouts of stores of 4 GiB, 4 TiB, 7 TiB, 15 TiB and 1 PiB.
fn real_layouts() -> [Layout; 5] {
    [(36, 42), (42, 44), (43, 45), (44, 46), (48, 48)]
        .map(|(bits, payload)| Layout::new(bits, payload).unwrap())
}

#[test]
fn an_index_starts_small_at_any_width_and_takes_under_23_bytes_an_entry() {
    for layout in real_layouts() {
        assert!(Index::new(layout, 0).memory_bytes() < 5 << 20);
    }
    let layout = Index::layout_within(real_layouts()[4], u64::MAX, 1 << 41);
    let (index, mut random) = (Index::new(layout, 0), fastrand::Rng::with_seed(3));
    let is_small = |index: &Index, entries: u64| index.memory_bytes() < (6 << 20) + 23 * entries;
    for entries in 1..=2_200_000 {
        index.insert(random.u64(..1 << 48), entries);
        if entries % 10_000 == 0 {
            index.prepare_growth();
            assert!(is_small(&index, entries), "{entries} take {}", index.memory_bytes());
        }
    }
    for entries in [6_950_000, 7_900_000] {
        assert!(is_small(&Index::new(layout, entries), entries), "reopened with {entries}");
    }
}

#[test]
fn an_index_that_outgrows_its_prefixes_frees_them_and_keeps_every_fingerprint() {
    let plain = Layout::new(30, 40).unwrap();
    let (wide, mut random) = (plain.with_tag_bits(12), fastrand::Rng::with_seed(4));
    let mut model: Vec<_> = (1..=300_000).map(|payload| (random.u64(..1 << 30), payload)).collect();
    let [plain, wide] = [plain, wide].map(|layout| Index::new(layout, 0));
    plain.insert_many(&model);
    wide.insert_many(&model);
    assert_eq!(wide.memory_bytes(), plain.memory_bytes());
    model.sort_unstable();
    assert!(entries(&wide) == model);
}

#[test]
fn any_limit_holds_nearly_as_many_entries_as_its_bytes_allow() {
    for (layout, most) in real_layouts().into_iter().zip([10.9, 13.6, 13.6, 13.6, 16.3]) {
        for limit in std::iter::successors(Some(5 << 20), |limit| Some(limit / 50 * 51)).take(600) {
            let capacity =
                Index::capacity_within(Index::layout_within(layout, limit, u64::MAX), limit);
            assert!(limit as f64 <= most * capacity as f64, "{limit} bytes hold {capacity}");
        }
    }
    // The largest tables overflow most easily.
    let limit = 5_300_000;
    let layout = Index::layout_within(real_layouts()[1], limit, u64::MAX);
    let (index, mut random) =
        (Index::new(layout, 0).limited_to(limit), fastrand::Rng::with_seed(5));
    for payload in 1..=Index::capacity_within(layout, limit) {
        index.insert(random.u64(..1 << 42), payload);
    }
    index.prepare_growth();
    assert_eq!(index.table_count(), 32);
    assert!((limit / 10 * 9..=limit).contains(&index.memory_bytes()));
}
