//! Threads under shuttle, which switches between them at every lock and atomic operation.
//! `cargo xtask interleavings` builds and runs this.
#![cfg(shuttle)]

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use futures_lite::StreamExt;
use futures_lite::future::{poll_once, yield_now, zip};
use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::thread;
use udepot_core::extension::Transact;
use udepot_core::simulation::{self, Setup, Simulated};
use udepot_core::{Batch, Change, Durability, Error, LocalStore, Result, Transaction, Value};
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
    let fingerprint = |i: u64| ((i * 37 % 128) << 5) | (i % 14);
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

/// Runs `work` on a new thread, with a worker of its own.
fn spawn<F: Future<Output: Send + 'static>>(
    store: &Simulated,
    work: impl FnOnce(LocalStore) -> F + Send + 'static,
) -> thread::JoinHandle<F::Output> {
    let store = store.clone();
    thread::spawn(move || on_this_thread(&store, work))
}

/// Fingerprints are so short that nearly every write reads a header first.
fn with_store(application: fn(&Simulated)) {
    with_fingerprints(3, application);
}

fn with_fingerprints(fingerprint_bits: u32, application: fn(&Simulated)) {
    with_openings(fingerprint_bits, vec![Box::new(application)]);
}

type Application = Box<dyn FnOnce(&Simulated) + Send>;

/// Opens one store for each application in turn. The application runs on a thread, beside the
/// disk's and maintenance, and then the store is closed. Each run draws its durability. The store
/// never ticks, so a lost wake-up is a hang.
fn with_openings(fingerprint_bits: u32, applications: Vec<Application>) {
    let geometry = Geometry {
        fingerprint_bits,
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
    let durability = levels[thread_rng().gen_range(0..3)];
    let setup =
        || Setup { bucket_bits: 2, durability, backlog_bytes: 4096, ..Setup::new(geometry) };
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
    for (place, application) in applications.into_iter().enumerate() {
        let opening = simulation::open(device.clone(), setup(), place == 0);
        let (store, maintenance) = block_on(opening).unwrap();
        let application = thread::spawn(move || {
            application(&store);
            store.begin_closing();
            store
        });
        block_on(maintenance).unwrap();
        application.join().unwrap().audit();
    }
    is_done.store(true, SeqCst);
    hardware.join().unwrap();
}

#[test]
fn writes_in_flight_from_two_threads_and_the_cleaner_lose_nothing_and_never_hang() {
    explore(100, || {
        with_store(|store| {
            let workers = [0, 1].map(|me| spawn(store, move |local| work(local, me)));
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
            let writer = spawn(store, async |local| {
                for round in 1..=4 {
                    let mut batch = Batch::new();
                    (0..30u8).for_each(|key| _ = batch.put([key], [round]));
                    local.apply(&batch).await.unwrap();
                }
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

/// Gives all of `keys` one value, in a batch.
async fn put_all(store: &LocalStore, keys: impl Iterator<Item = u8>, value: &[u8]) {
    let mut batch = Batch::new();
    keys.for_each(|key| _ = batch.put([key], value));
    store.apply(&batch).await.unwrap();
}

#[test]
fn batches_over_the_same_keys_in_opposite_orders_are_atomic_and_never_deadlock() {
    explore(400, || {
        with_fingerprints(16, |store| {
            on_this_thread(store, async |local| put_all(&local, 0..6, &[]).await);
            let writers = [0, 1].map(|me| {
                spawn(store, async move |local| {
                    for round in 0..4 {
                        let keys = (0..6).map(|key| if me == 0 { key } else { 5 - key });
                        // Keys 2 and 3 also take turns with single writes.
                        let single = local.put([2 + me], "single");
                        zip(put_all(&local, keys, &[me, round]), single).await.1.unwrap();
                    }
                })
            });
            on_this_thread(store, async |local| {
                let read = async |key: u8| local.get([key]).await.unwrap().unwrap();
                let mut before = read(0).await;
                for key in [5, 0].repeat(10) {
                    let value = read(key).await;
                    let is_later = u64::from(value.version()) > before.version().into();
                    assert!(*value == *before || is_later, "part of a batch is missing");
                    before = value;
                }
                writers.into_iter().for_each(|writer| writer.join().unwrap());
                assert_eq!(*read(0).await, *read(5).await);
                assert_eq!(read(0).await[1], 3);
            });
        })
    });
}

/// When a write's first poll began and ended. The scheduler does not see the clock.
#[derive(Clone, Copy, Debug)]
struct FirstPoll([u64; 2]);

impl FirstPoll {
    fn precedes(self, other: Self) -> bool {
        self.0[1] < other.0[0]
    }
}

/// Gives a write its first poll. The future that is returned also gives the write's result.
async fn start<T>(write: impl Future<Output = Result<T>>) -> impl Future<Output = (FirstPoll, T)> {
    static CLOCK: AtomicU64 = AtomicU64::new(0);
    let (mut write, began) = (Box::pin(write), CLOCK.fetch_add(1, SeqCst));
    let early = poll_once(&mut write).await;
    let first_poll = FirstPoll([began, CLOCK.fetch_add(1, SeqCst)]);
    async move { (first_poll, if let Some(result) = early { result } else { write.await }.unwrap()) }
}

/// Puts the keys without waiting between them. Returns each key, its first poll and its version.
async fn pipeline(store: &LocalStore, keys: &[[u8; 2]]) -> Vec<([u8; 2], FirstPoll, u64)> {
    let (mut puts, mut written) = (Vec::new(), Vec::new());
    for &key in keys {
        puts.push((key, start(store.put(key, key)).await));
    }
    for (key, put) in puts {
        let (first_poll, version) = put.await;
        written.push((key, first_poll, version.into()));
    }
    written
}

/// Lets the first of two threads wait for the second, while it goes on polling its driver.
#[derive(Default)]
struct Meeting(Mutex<(usize, Option<Waker>)>);

impl Meeting {
    async fn attend(&self) {
        self.0.lock().unwrap().0 += 1;
        poll_fn(|context| {
            let mut state = self.0.lock().unwrap();
            let (attendees, waiter) = (state.0, state.1.replace(context.waker().clone()));
            drop(state);
            if attendees < 2 {
                return Poll::Pending;
            }
            waiter.into_iter().for_each(Waker::wake);
            Poll::Ready(())
        })
        .await;
    }
}

#[test]
fn two_threads_that_share_a_queue_keep_the_order_of_their_first_polls() {
    explore(500, || {
        with_fingerprints(16, |store| {
            let meeting = Arc::<Meeting>::default();
            let workers = [0, 1].map(|me| {
                let (store, meeting) = (store.clone(), meeting.clone());
                thread::spawn(move || {
                    let (local, driver) = store.attach_shared().unwrap();
                    let work = async move {
                        let mut written = Vec::new();
                        for round in 1..=4 {
                            // Two overwrites, of which one is of a common key, and then a new key.
                            written.extend(pipeline(&local, &[[me, 0], [2, 0], [me, round]]).await);
                        }
                        meeting.attend().await;
                        written
                    };
                    block_on(zip(work, driver)).0
                })
            });
            let written = workers.map(|worker| worker.join().unwrap()).concat();
            for (one, other) in written.iter().flat_map(|a| written.iter().map(move |b| (a, b))) {
                assert!(!one.1.precedes(other.1) || one.2 < other.2, "{other:?} passed {one:?}");
            }
            on_this_thread(store, async |local| check_latest(&local, &written).await);
        })
    });
}

/// Panics unless each key has the highest version that it was written with.
async fn check_latest(store: &LocalStore, written: &[([u8; 2], FirstPoll, u64)]) {
    let latest = |key| written.iter().filter(|one| one.0 == key).map(|one| one.2).max();
    for &(key, _, version) in written.iter().filter(|one| latest(one.0) == Some(one.2)) {
        assert_eq!(u64::from(store.get(key).await.unwrap().unwrap().version()), version);
    }
}

#[test]
fn a_clear_takes_the_writes_polled_before_it_and_leaves_those_polled_after() {
    explore(500, || {
        with_store(|store| {
            let writers = [0, 1].map(|me| {
                spawn(store, async move |local| {
                    let mut written = Vec::new();
                    for key in [0, 2, 4, 6] {
                        written.extend(pipeline(&local, &[[me, key], [me, key + 1]]).await);
                    }
                    written
                })
            });
            let clear = on_this_thread(store, async |local| {
                // These writes only let the others get some way.
                for key in 0..thread_rng().gen_range(0..4) {
                    local.put([2, key], "value").await.unwrap();
                }
                start(local.clear()).await.await.0
            });
            let written = writers.map(|writer| writer.join().unwrap()).concat();
            on_this_thread(store, async |local| {
                for (key, put, _) in written {
                    match local.get(key).await.unwrap() {
                        Some(_) => assert!(!put.precedes(clear), "{key:?} outlived a later clear"),
                        None => assert!(!clear.precedes(put), "an earlier clear took {key:?}"),
                    }
                }
            });
        })
    });
}

#[test]
fn a_reader_who_has_seen_a_pipelines_pointer_sees_its_data() {
    explore(600, || {
        with_fingerprints(16, |store| {
            let writer = spawn(store, async |local| {
                for round in 0..6 {
                    let data = start(local.put([0, round], [round; 600])).await;
                    // The driver gets its turn, so that the pointer may be in a later commit.
                    for _ in 0..thread_rng().gen_range(0..4) {
                        yield_now().await;
                    }
                    zip(data, local.put([1, round], [0, round])).await.1.unwrap();
                }
            });
            // This thread applies commits of its own, and those that it shares with the writer.
            let other = spawn(store, async |local| {
                for key in (0..16).step_by(2) {
                    pipeline(&local, &[[2, key], [2, key + 1]]).await;
                }
            });
            on_this_thread(store, async |local| {
                for round in 0..6 {
                    let pointer = loop {
                        match local.get([1, round]).await.unwrap() {
                            Some(pointer) => break pointer,
                            None => thread::yield_now(),
                        }
                    };
                    let data = local.get(&*pointer).await.unwrap();
                    assert_eq!(*data.expect("the pointer is ahead of its data"), [round; 600]);
                }
            });
            [writer, other].into_iter().for_each(|thread| thread.join().unwrap());
        })
    });
}

#[test]
fn a_scan_beside_overwrites_and_the_cleaner_gives_each_key_once() {
    const KEYS: u8 = 36;
    explore(80, || {
        with_fingerprints(16, |store| {
            on_this_thread(store, async |local| put_all(&local, 0..KEYS, &[0; 20]).await);
            let writers = [0, 1].map(|me| {
                let is_done = Arc::new(AtomicBool::new(false));
                let done = is_done.clone();
                let writer = spawn(store, async move |local| {
                    // Each segment keeps some of the short values, which the cleaner has to move.
                    for key in (2 + me..KEYS).step_by(2) {
                        let puts =
                            zip(local.put([me], [0; 2000]), local.put([key], [0; 300])).await;
                        assert!(puts.0.is_ok() && puts.1.is_ok());
                    }
                    done.store(true, SeqCst);
                });
                (writer, is_done)
            });
            on_this_thread(store, async |local| {
                while !writers.iter().all(|(_, is_done)| is_done.load(SeqCst)) {
                    let mut keys: Vec<_> = local.keys("").try_collect().await.unwrap();
                    keys.sort();
                    assert_eq!(keys.concat(), Vec::from_iter(0..KEYS));
                }
                assert!(local.stats().relocated_bytes > 0);
            });
            writers.into_iter().for_each(|(writer, _)| writer.join().unwrap());
        })
    });
}

/// Counts the key "hot" up in a transaction.
async fn increment(store: &LocalStore) {
    let add = async |tx: Transaction<LocalStore>| {
        tx.put("hot", [tx.get("hot").await?.map_or(0, |old| old[0]) + 1]).await
    };
    store.transaction(add).await.unwrap();
}

#[test]
fn transactions_and_updates_of_a_hot_key_lose_no_increment() {
    explore(500, || {
        with_store(|store| {
            let workers = [(); 2].map(|()| {
                spawn(store, async |local| {
                    for _ in 0..3 {
                        zip(increment(&local), increment(&local)).await;
                    }
                })
            });
            // An update is not cached, so it has to outdate what the transactions left.
            on_this_thread(store, async |local| {
                for _ in 0..4 {
                    let next = |old: Option<&Value>| vec![old.map_or(0, |old| old[0]) + 1];
                    local.update("hot", |old| Change::put(next(old))).await.unwrap();
                }
            });
            workers.into_iter().for_each(|worker| worker.join().unwrap());
            on_this_thread(store, async |local| {
                assert_eq!(local.see(b"hot").await.unwrap().value(), Some(&[16][..]));
                assert_eq!(*local.get("hot").await.unwrap().unwrap(), [16]);
            });
        })
    });
}

#[test]
fn snapshots_and_ranges_never_see_half_of_a_transaction_that_renames_a_key() {
    explore(200, || {
        with_store(|store| {
            on_this_thread(store, async |local| {
                local.set_ordered(true).await.unwrap();
                local.put([0], [0; 1500]).await.unwrap();
            });
            // Each finds the one key by a range, so a missed phantom would leave two.
            let rename = async |tx: Transaction<LocalStore>| {
                let keys: Vec<_> = tx.range_keys(..).try_collect().await?;
                for key in keys {
                    tx.delete(&key).await?;
                    tx.put([key[0] + 1], [key[0] + 1; 1500]).await?;
                }
                Ok::<_, Error>(())
            };
            let workers = [(); 2].map(|()| {
                spawn(store, async move |local| {
                    for _ in 0..4 {
                        local.transaction(rename).await.unwrap();
                    }
                })
            });
            let look = async |local: LocalStore| {
                let snapshot = local.snapshot().await.unwrap();
                let keys: Vec<_> = snapshot.range_keys(..).try_collect().await.unwrap();
                let [key] = &keys[..] else { panic!("{keys:?}") };
                assert_eq!(*snapshot.get(key).await.unwrap().unwrap(), [key[0]; 1500]);
                key[0]
            };
            assert!([(); 4].map(|()| on_this_thread(store, look)).is_sorted());
            workers.into_iter().for_each(|worker| worker.join().unwrap());
            assert_eq!(on_this_thread(store, look), 8);
        })
    });
}

#[test]
fn writes_that_are_queued_when_their_runner_is_dropped_are_still_carried_out() {
    const KEYS: [[u8; 2]; 4] = [[0, 0], [0, 1], [0, 2], [0, 0]];
    explore(600, || {
        with_store(|store| {
            let other = spawn(store, async |local| {
                [pipeline(&local, &KEYS[..2]).await, pipeline(&local, &KEYS[1..]).await].concat()
            });
            let mut written = Vec::new();
            for _ in 0..3 {
                let (local, mut driver) = store.attach().unwrap();
                let drive_briefly = async move {
                    for _ in 0..thread_rng().gen_range(0..8) {
                        poll_once(&mut driver).await;
                        thread::yield_now();
                    }
                };
                written.extend(block_on(zip(pipeline(&local, &KEYS), drive_briefly)).0);
            }
            assert!(written.is_sorted_by_key(|one| one.2));
            written.extend(other.join().unwrap());
            on_this_thread(store, async |local| check_latest(&local, &written).await);
        })
    });
}

#[test]
fn a_write_that_races_with_closing_is_either_refused_or_kept() {
    explore(1500, || {
        let acknowledged = Arc::<Mutex<Vec<u8>>>::default();
        let expected = acknowledged.clone();
        let race = move |store: &Simulated| {
            let (local, driver) = store.attach().unwrap();
            let closing = store.clone();
            let closer = thread::spawn(move || {
                (0..thread_rng().gen_range(0..20)).for_each(|_| thread::yield_now());
                closing.begin_closing();
            });
            let work = async move {
                for key in 0..4 {
                    match local.put([key], "value").await {
                        Ok(_) => acknowledged.lock().unwrap().push(key),
                        Err(error) => assert!(matches!(error, Error::Closed), "{error}"),
                    }
                }
            };
            block_on(zip(work, driver));
            closer.join().unwrap();
        };
        let check = move |store: &Simulated| {
            let expected = expected.lock().unwrap().clone();
            on_this_thread(store, async |local| {
                for key in 0..4 {
                    assert_eq!(local.get([key]).await.unwrap().is_some(), expected.contains(&key));
                }
            });
        };
        with_openings(16, vec![Box::new(race), Box::new(check)]);
    });
}
