//! Backups and checks of a store that is large enough for helper threads to share them.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use udepot_core::{
    BlockingStore, Builder, Durability, Error, Event, Harm, PoolOptions, Store, verify_backup,
};

use crate::damage::garble;
use crate::{Site, bytes, eventually, read};

const KEYS: u32 = 9000;
/// The keys below this have values that are stored in chunks.
const LARGE_KEYS: u32 = 3;

fn builder(site: &Site) -> Builder {
    site.builder().capacity(96 << 20).durability(Durability::Buffer)
}

fn value(key: u32) -> Vec<u8> {
    bytes(key.into(), if key < LARGE_KEYS { 3 << 20 } else { 4000 })
}

/// Returns the store's one pool, which is ordered.
fn fill(site: &Site) -> BlockingStore {
    if std::thread::available_parallelism().unwrap().get() == 1 {
        eprintln!("there is one core, so this test does not reach the helper threads");
    }
    let store = builder(site).create().unwrap().blocking();
    let pool = store.create_pool("pool", PoolOptions::new().ordered(true)).unwrap();
    (0..KEYS).for_each(|key| _ = pool.put(key.to_be_bytes(), value(key)).unwrap());
    pool
}

fn note_loss(lost: &mut Vec<Vec<u8>>, event: Event) {
    if let Event::Found(finding) = event {
        assert_eq!((finding.harm, finding.pool.as_deref()), (Harm::Lost, Some("pool")));
        lost.push(finding.key.unwrap());
        lost.sort();
    }
}

#[test]
fn a_shared_backup_is_of_one_moment_while_the_cleaner_moves_its_records() {
    let site = Site::new();
    let (pool, mut random) = (fill(&site), fastrand::Rng::with_seed(1));
    let mut abandoned = pool.backup();
    abandoned.nth(10).unwrap().unwrap();
    drop(abandoned);
    eventually(|| pool.stats().snapshots == 0);

    // A quarter of the keys are overwritten, and the cleaner moves the others.
    let mut churn = || {
        for _ in 0..150 {
            pool.put((4 * random.u32(..KEYS / 4)).to_be_bytes(), [1; 4000]).unwrap();
        }
    };
    let backup: Vec<u8> = pool.backup().flat_map(|frame| (churn(), frame.unwrap()).1).collect();
    assert!(pool.stats().relocated_bytes > 0);

    let copy = Site::new();
    assert_eq!(Store::builder(&copy.path).restore(&backup[..]).unwrap().keys, u64::from(KEYS));
    let copy = builder(&copy).open().unwrap().blocking().pool("pool").unwrap();
    assert!((0..KEYS).all(|key| read(&copy, key.to_be_bytes()) == Some(value(key))));
}

#[test]
fn a_shared_backup_lets_other_tasks_run_although_its_frames_are_ready() {
    let site = Site::new();
    drop(fill(&site));
    let (mut frames, mut longest, mut run) = (builder(&site).open().unwrap().backup(), 0, 0);
    loop {
        std::thread::sleep(Duration::from_millis(2));
        match frames.next().now_or_never() {
            Some(Some(frame)) => run += frame.unwrap().len(),
            Some(None) => break,
            None => run = 0,
        }
        longest = run.max(longest);
    }
    // The three large values may come in one run, with the small ones of their read.
    assert!(longest < 16 << 20, "{longest} bytes came without a pause");
}

#[test]
fn a_shared_check_and_a_shared_backup_count_every_key_and_name_the_damaged_ones() {
    let site = Site::new();
    drop(fill(&site));
    let mut progress = vec![(0, 0)];
    let summary = builder(&site).check(|event| match event {
        Event::Progress { done, total, .. } => progress.push((done, total)),
        other => panic!("{other:?}"),
    });
    let (summary, (done, total)) = (summary.unwrap(), progress[progress.len() - 1]);
    let whole_bytes = (0..KEYS).map(|key| 4 + value(key).len() as u64).sum();
    assert_eq!((summary.keys, summary.bytes), (u64::from(KEYS), whole_bytes));
    assert!(progress.is_sorted() && done == total && progress[progress.len() / 2].0 < total);

    let damaged = [1, 100, KEYS - 1];
    damaged.iter().for_each(|&key| _ = garble(&site, &value(key)[..64]));
    let (mut checked, mut verified) = (Vec::new(), Vec::new());
    let check = builder(&site).check(|event| note_loss(&mut checked, event)).unwrap();
    let mut frames: Vec<_> = builder(&site).open().unwrap().blocking().backup().collect();
    assert!(matches!(frames.pop(), Some(Err(Error::Damaged { .. }))));
    let backup: Vec<u8> = frames.into_iter().flat_map(Result::unwrap).collect();
    let verification = verify_backup(&backup[..], |event| note_loss(&mut verified, event)).unwrap();
    for (summary, lost) in [(check, checked), (verification, verified)] {
        assert_eq!((summary.keys, summary.lost), (u64::from(KEYS) - 3, 3));
        assert_eq!(lost, damaged.map(u32::to_be_bytes));
    }
}
