//! Readers, writers and a walk, all at once, while the index grows.
#![cfg(not(shuttle))]

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use udepot_index::{Cursor, Index, Layout};

const EACH: u64 = 150_000;

fn fingerprint(payload: u64) -> u64 {
    fastrand::Rng::with_seed(payload).u64(..1 << 26)
}

#[test]
fn nothing_is_missed_or_seen_twice_during_growth() {
    grow(Layout::with_bucket_bits(26, 36, 7).unwrap());
}

/// The tables outgrow the only part of their prefixes at depth 10, or the second at depth 3.
#[test]
fn nothing_is_missed_or_seen_twice_while_wide_tables_free_their_prefixes() {
    for tag_bits in [9, 0] {
        grow(Layout::with_bucket_bits(26, 36, 7).unwrap().with_tag_bits(tag_bits).stretched(150));
    }
}

fn grow(layout: Layout) {
    let index = Index::new(layout, 0);
    let inserted = [AtomicU64::new(0), AtomicU64::new(0)];
    let payload = |writer: usize, n: u64| 1 + writer as u64 + 2 * n;
    let running = || inserted.iter().any(|count| count.load(SeqCst) < EACH);
    std::thread::scope(|scope| {
        for (writer, count) in inserted.iter().enumerate() {
            let index = &index;
            scope.spawn(move || {
                for n in 0..EACH {
                    let (payload, passing) = (payload(writer, n), payload(writer, n + EACH));
                    index.insert(fingerprint(passing), passing);
                    index.insert(fingerprint(payload), payload);
                    index.remove(fingerprint(passing), passing);
                    count.store(n + 1, SeqCst);
                }
            });
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(writer as u64);
                while running() {
                    if let count @ 1.. = count.load(SeqCst) {
                        let payload = payload(writer, random.u64(..count));
                        assert!(index.get(fingerprint(payload)).contains(&payload));
                    }
                }
            });
        }
        while running() {
            index.prepare_growth();
            let before = inserted[0].load(SeqCst);
            let (mut seen, mut cursor) = (HashSet::new(), Some(Cursor::default()));
            while let Some(at) = cursor {
                cursor = index.visit(at, |found, payload| {
                    assert_eq!(found, fingerprint(payload));
                    assert!(seen.insert(payload));
                });
            }
            assert!((0..before).all(|n| seen.contains(&payload(0, n))));
        }
    });
    assert!(index.table_count() > 1000);
    for payload in 1..=4 * EACH {
        assert_eq!(index.get(fingerprint(payload)).contains(&payload), payload <= 2 * EACH);
    }
}
