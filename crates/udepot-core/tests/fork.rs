//! A program that forks under load. No other test may start threads in its process meanwhile.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::scope;
use std::time::Duration;

use udepot_core::{BlockingStore, Durability, Store};
use udepot_types::sync::Mutex;

/// Gives the wait status of a child that runs `body`. One that hangs gets SIGALRM.
fn in_child(body: impl FnOnce()) -> i32 {
    // SAFETY: the child never returns to the test harness.
    unsafe {
        let (process, mut status) = (libc::fork(), -1);
        if process == 0 {
            libc::alarm(30);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        libc::waitpid(process, &raw mut status, 0);
        status
    }
}

/// Runs `body` while so many threads sleep, each on a lock of the kind that a store has.
fn beside_waiters<T>(threads: usize, body: impl FnOnce() -> T) -> T {
    let locks: Vec<_> = (0..threads).map(Mutex::new).collect();
    let started = Barrier::new(threads + 1);
    scope(|scope| {
        let _held: Vec<_> = locks.iter().map(Mutex::lock).collect();
        locks.iter().for_each(|lock| _ = scope.spawn(|| drop((started.wait(), lock.lock()))));
        started.wait();
        std::thread::sleep(Duration::from_millis(20));
        body()
    })
}

fn open(path: &Path) -> BlockingStore {
    let builder = Store::builder(path).capacity(32 << 20).durability(Durability::Write);
    builder.create().unwrap().blocking()
}

/// The values are too large for the buffers that each thread keeps for itself.
fn put_and_get(store: &BlockingStore, key: u8) {
    let value = vec![fastrand::u8(..); 40_000];
    store.put([key], &value).unwrap();
    assert!(*store.get([key]).unwrap().unwrap() == *value);
}

#[test]
fn a_child_opens_its_own_store_while_the_parent_works_on() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (store, is_over) = (&open(&directory.path().join("parent")), &AtomicBool::new(false));
    store.put("kept", "from the parent").unwrap();
    let kept = store.get("kept").unwrap().unwrap();
    let child = || {
        let path = directory.path().join("child");
        let store = &open(&path);
        scope(|scope| (0..8).for_each(|key| _ = scope.spawn(move || put_and_get(store, key))));
        store.close().unwrap();
        std::fs::remove_file(path).unwrap();
        assert_eq!(&*kept, b"from the parent");
    };
    let failure = scope(|scope| {
        let (report, started) = std::sync::mpsc::channel();
        for key in 0..8 {
            let report = report.clone();
            scope.spawn(move || {
                report.send(()).unwrap();
                while !is_over.load(Relaxed) {
                    put_and_get(store, key);
                }
            });
        }
        started.iter().take(8).for_each(drop);
        let failure = (0..20).map(|_| in_child(child)).find(|&status| status != 0);
        is_over.store(true, Relaxed);
        failure
    });
    assert_eq!(failure, None);
    store.close().unwrap();
    for _ in 0..15 {
        assert_eq!(beside_waiters(16, || in_child(|| beside_waiters(32, || {}))), 0);
    }
}
