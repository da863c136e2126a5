//! Lookups and inserts, on an index that fits the cache and on one that does not.
#![allow(missing_docs)]

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use udepot_index::{Index, Layout, Scanner};

fn fingerprint(key: u64) -> u64 {
    fastrand::Rng::with_seed(key).u64(..) >> 28
}

fn filled(keys: u64, room: u64, scanner: Scanner) -> Index {
    let index = Index::with_scanner(Layout::new(36, 40).expect("it fits"), room, scanner);
    (1..=keys).for_each(|key| index.insert(fingerprint(key), key));
    index
}

fn lookups(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("lookup");
    group.throughput(Throughput::Elements(1));
    for keys in [100_000, 20_000_000] {
        for (scan, scanner) in [("vector", Scanner::detect()), ("portable", Scanner::portable())] {
            let index = filled(keys, 0, scanner);
            for (outcome, first) in [("hit", 1), ("miss", keys + 1)] {
                let mut random = fastrand::Rng::with_seed(1);
                group.bench_function(BenchmarkId::new(format!("{scan}/{outcome}"), keys), |run| {
                    run.iter(|| black_box(index.get(fingerprint(first + random.u64(..keys)))));
                });
            }
        }
    }
}

fn inserts(criterion: &mut Criterion) {
    const KEYS: u64 = 5_000_000;
    let mut group = criterion.benchmark_group("insert");
    group.throughput(Throughput::Elements(KEYS)).sample_size(10);
    for (name, room) in [("growing", 0), ("sized", KEYS)] {
        group.bench_function(name, |run| {
            run.iter_with_large_drop(|| filled(KEYS, room, Scanner::detect()));
        });
    }
}

criterion_group!(benches, lookups, inserts);
criterion_main!(benches);
