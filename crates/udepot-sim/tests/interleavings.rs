//! Threads under shuttle, which switches between them at every lock and atomic operation.
//! `cargo xtask interleavings` builds and runs this.
#![cfg(shuttle)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_lite::future::zip;
use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::thread;
use udepot_core::simulation::{self, Setup, Simulated};
use udepot_core::{Batch, Change, Durability, LocalStore, Value};
use udepot_index::{Cursor, Index, Layout};
use udepot_io::simulated::{Disk, Outcome};
use udepot_log::Geometry;

/// Runs `test` under both schedulers: one switches all the time, the other pauses a thread for long.
fn explore(iterations: usize, test: fn()) {
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    config.max_steps = shuttle::MaxSteps::FailAfter(20_000_000);
    shuttle::Runner::new(RandomScheduler::new_from_seed(1, iterations), config.clone()).run(test);
    shuttle::Runner::new(PctScheduler::new_from_seed(1, 6, iterations), config).run(test);
}

#[test]
fn lookups_and_walks_miss_nothing_while_entries_are_displaced_and_tables_split() {
    explore(300, || race_over(Layout::with_bucket_bits(12, 20, 5).unwrap()));
}

/// With tags of 5 bits, the tables outgrow their prefixes and free them at the second split.
#[test]
fn lookups_and_walks_miss_nothing_while_wide_tables_split_and_free_their_prefixes() {
    explore(150, || race_over(Layout::with_bucket_bits(12, 20, 5).unwrap().with_tag_bits(5)));
}

fn race_over(layout: Layout) {
    let index = Arc::new(Index::new(layout, 0));
    // Entry `i` has payload `i + 1`. The first 44 crowd the low buckets, and stay.
    let fingerprint = |i: u64| (i * 37 % 128) << 5 | i % 14;
    (0..44).for_each(|i| index.insert(fingerprint(i), i + 1));
    let (tables, displacements) = (index.table_count(), index.displacements());
    let writers = [100, 200].map(|first| {
        let index = index.clone();
        thread::spawn(move || {
            for i in first..first + 8 {
                index.insert(fingerprint(i) & !31, i);
                assert!(index.replace(fingerprint(i) & !31, i, i + 1000));
            }
            assert!(index.remove(fingerprint(first) & !31, first + 1000));
        })
    });
    for i in 0..44 {
        let found = index.get(fingerprint(i));
        assert_eq!(found.iter().filter(|&&payload| payload == i + 1).count(), 1);
    }
    let walk = || {
        let (mut seen, mut cursor) = (Vec::new(), Some(Cursor::default()));
        while let Some(table) = cursor {
            cursor = index.visit(table, |_, payload| seen.push(payload));
        }
        seen.sort();
        seen
    };
    let first = index.clone();
    let grower = thread::spawn(move || (300..340).for_each(|i| first.insert(i * 97 % 4096, i)));
    assert!(walk().into_iter().take_while(|&payload| payload < 100).eq(1..=44));
    writers.into_iter().chain([grower]).for_each(|writer| writer.join().unwrap());
    assert_eq!(walk().len(), 44 + 14 + 40);
    assert!(index.table_count() > tables && index.displacements() > displacements);
}

const ROUNDS: u8 = 12;

/// Counts a shared key up, and overwrites a key of its own often enough to keep the cleaner busy.
async fn work(store: LocalStore, me: u8) {
    let increment = |old: Option<&Value>| Change::put(vec![old.map_or(0, |old| old[0]) + 1]);
    let mut neighbour = 0;
    for round in 1..=ROUNDS {
        let (counted, stored) =
            zip(store.update("count", increment), store.put([me], [round; 2000])).await;
        assert!(counted.is_ok() && stored.is_ok());
        assert_eq!(*store.get([me]).await.unwrap().unwrap(), [round; 2000]);
        let seen = store.get([1 - me]).await.unwrap().map_or(0, |value| value[0]);
        assert!(seen >= std::mem::replace(&mut neighbour, seen));
        store.put([me, round], [round; 300]).await.unwrap();
    }
}

fn on_this_thread<F: Future>(store: &Simulated, work: impl FnOnce(LocalStore) -> F) -> F::Output {
    let (local, driver) = store.attach().unwrap();
    block_on(zip(work(local), driver)).0
}

/// Runs `application` on a thread, beside the disk's and maintenance, and then closes the store.
fn with_store(application: fn(&Simulated)) {
    let geometry = Geometry {
        segment_bytes: 8192,
        segment_count: 12,
        max_segments: 12,
        write_unit_bytes: 512,
        grain_bytes: 8,
        block_bytes: 4096,
        max_keys: 1000,
        spread: udepot_log::Spread::ONE,
    };
    let levels = [Durability::Sync, Durability::Write, Durability::Buffer];
    let setup = Setup {
        fingerprint_bits: 3,
        bucket_bits: 2,
        durability: levels[thread_rng().gen_range(0..3)],
        backlog_bytes: 4096,
        ..Setup::new(geometry)
    };
    let disk = Disk::new(vec![0; geometry.device_bytes() as usize], 512, 0);
    let (device, is_done) = (disk.devices(), Arc::new(AtomicBool::new(false)));
    let stop = is_done.clone();
    let hardware = thread::spawn(move || {
        while !stop.load(SeqCst) {
            if disk.in_flight() > 0 {
                disk.complete(thread_rng().gen_range(0..disk.in_flight()), Outcome::Success);
            }
            thread::yield_now();
        }
    });
    let (store, maintenance) = block_on(simulation::open(device, setup, true)).unwrap();
    let application = thread::spawn(move || {
        application(&store);
        store.begin_closing();
        store
    });
    block_on(maintenance).unwrap();
    application.join().unwrap().audit();
    is_done.store(true, SeqCst);
    hardware.join().unwrap();
}

#[test]
fn writes_in_flight_from_two_threads_and_the_cleaner_lose_nothing_and_never_hang() {
    explore(100, || {
        with_store(|store| {
            let workers = [0, 1].map(|me| {
                let store = store.clone();
                thread::spawn(move || on_this_thread(&store, |local| work(local, me)))
            });
            workers.into_iter().for_each(|worker| worker.join().unwrap());
            on_this_thread(store, async |local| {
                assert_eq!(local.get("count").await.unwrap().unwrap()[0], 2 * ROUNDS);
                assert_eq!(local.stats().keys, 3 + 2 * u64::from(ROUNDS));
                assert!(local.stats().relocated_bytes > 0);
            });
        })
    });
}

#[test]
fn a_reader_who_has_seen_part_of_a_batch_sees_the_rest() {
    explore(100, || {
        with_store(|store| {
            let writer = store.clone();
            let writer = thread::spawn(move || {
                on_this_thread(&writer, async |local| {
                    for round in 1..=4 {
                        let mut batch = Batch::new();
                        (0..30u8).for_each(|key| _ = batch.put([key], [round]));
                        local.apply(&batch).await.unwrap();
                    }
                })
            });
            on_this_thread(store, async |local| {
                let read = async |key| local.get([key]).await.unwrap().map_or(0, |value| value[0]);
                for _ in 0..40 {
                    assert!(read(0).await <= read(29).await, "part of a batch is missing");
                }
            });
            writer.join().unwrap();
        })
    });
}
