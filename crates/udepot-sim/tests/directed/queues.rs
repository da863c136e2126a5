//! Whom a write that waits holds up, and whom it does not.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use udepot_core::{
    Condition, Durability, Error, Expiry, LocalDriver, LocalStore, PoolOptions, PutOptions,
    Shortage, Version,
};
use udepot_io::simulated::{InFlight, Outcome};

use crate::rig::{EIO, Rig, complete_oldest, poll, run};

const LEVELS: [Durability; 3] = [Durability::Sync, Durability::Write, Durability::Buffer];

/// Gives a write its first poll, which must not finish it.
#[track_caller]
fn start<F: Future>(write: F) -> Pin<Box<F>> {
    let mut write = Box::pin(write);
    assert!(poll(write.as_mut()).is_pending());
    write
}

/// A store at rest, so that a write of its key "old" has to read the key's header.
fn with_old_key(durability: Durability) -> (Rig, LocalStore) {
    let mut rig = Rig::new(durability, 0);
    let store = rig.store.clone();
    rig.run(store.put("old", "value")).unwrap();
    rig.rest();
    (rig, store)
}

/// Has a write that was started submit its read, as the only I/O in flight.
fn submit_read(rig: &mut Rig) {
    rig.poll_driver();
    assert!(rig.disk.in_flight() == 1 && matches!(rig.disk.describe(0), InFlight::Read(_)));
}

/// As [`Rig::step`], but the oldest I/O is held back.
fn step_past_read(rig: &mut Rig) {
    if rig.disk.in_flight() > 1 {
        rig.disk.complete(1, Outcome::Success);
    }
    rig.poll_driver();
    rig.poll_maintenance();
}

fn read(rig: &mut Rig, key: &str) -> Option<String> {
    let store = rig.store.clone();
    rig.run(store.get(key)).unwrap().map(|value| String::from_utf8(value.to_vec()).unwrap())
}

fn version(rig: &mut Rig, put: impl Future<Output = Result<Version, Error>>) -> u64 {
    rig.run(put).unwrap().into()
}

#[test]
fn a_write_that_waits_for_its_old_header_does_not_hold_up_another_workers_keys() {
    for level in LEVELS {
        let (mut rig, store) = with_old_key(level);
        let other = rig.attach();
        let mut slow = start(store.put("old", "slow"));
        submit_read(&mut rig);
        // The second put is an overwrite, with a read of its own.
        for value in ["first", "second"] {
            run(other.put("other", value), || step_past_read(&mut rig)).unwrap();
            run(other.flush(), || step_past_read(&mut rig)).unwrap();
        }
        assert!(poll(slow.as_mut()).is_pending());
        rig.run(slow).unwrap();
        assert_eq!(read(&mut rig, "old").unwrap(), "slow");
        assert_eq!(read(&mut rig, "other").unwrap(), "second");
    }
}

#[test]
fn a_write_that_waits_for_its_old_header_holds_up_its_key_and_its_workers_later_writes() {
    for level in LEVELS {
        let (mut rig, store) = with_old_key(level);
        let (second, third) = (rig.attach(), rig.attach());
        let slow = start(store.put("old", "first"));
        submit_read(&mut rig);
        // The last needs no read and is first in its queue, so only its key's turn holds it up.
        let mut later =
            [(&store, "new", "first"), (&second, "old", "last"), (&third, "new", "last")]
                .map(|(worker, key, value)| start(worker.put(key, value)));
        (0..30).for_each(|_| step_past_read(&mut rig));
        assert!(later.iter_mut().all(|put| poll(put.as_mut()).is_pending()), "{level:?}");

        let slow = version(&mut rig, slow);
        let [own, same_key, behind_own] = later.map(|put| version(&mut rig, put));
        assert!(slow < own && slow < same_key && own < behind_own);
        assert_eq!(["old", "new"].map(|key| read(&mut rig, key).unwrap()), ["last"; 2]);
    }
}

/// A store at rest whose pool "small" has room for 1,000 more bytes only once its keys, which have
/// expired, are swept.
fn with_expired_pool(durability: Durability) -> (Rig, LocalStore) {
    let mut rig = Rig::new(durability, 0);
    let store = rig.store.clone();
    let pool = rig.run(store.create_pool("small", PoolOptions::new().quota(5000))).unwrap();
    let brief = PutOptions::new().expiry(Expiry::After(Duration::from_millis(10)));
    (0..4u8).for_each(|key| _ = version(&mut rig, pool.put_with([key], [0; 1000], brief)));
    rig.rest();
    rig.time_ms.store(20, Relaxed);
    (rig, pool)
}

#[test]
fn a_put_that_waits_for_a_quotas_sweep_does_not_hold_up_another_workers_pool() {
    for level in LEVELS {
        let (mut rig, pool) = with_expired_pool(level);
        let other = rig.attach();
        // The sweep is for maintenance, which is not polled.
        let mut step = || {
            complete_oldest(&rig.disk);
            rig.poll_driver();
        };
        let mut waiting = start(pool.put("key", [1; 1000]));
        (0..10).for_each(|_| step());
        run(other.put("other", "value"), &mut step).unwrap();
        (0..10).for_each(|_| step());
        assert!(poll(waiting.as_mut()).is_pending());
        rig.run(waiting).unwrap();
    }
}

#[test]
fn a_put_that_fits_does_not_take_the_room_that_an_earlier_put_waits_for() {
    for level in LEVELS {
        let (mut rig, pool) = with_expired_pool(level);
        let other = rig.attach();
        let same_pool = other.pool("small").unwrap();
        let long = start(pool.put("long", [1; 1000]));
        rig.poll_driver();
        let short = start(same_pool.put("short", "value"));
        rig.poll_driver();
        let [long, short] = [version(&mut rig, long), version(&mut rig, short)];
        assert!(long < short, "{level:?}");
    }
}

#[test]
fn a_put_does_not_fit_its_quota_by_a_delete_that_follows_it_in_its_group() {
    for level in LEVELS {
        let mut rig = Rig::new(level, 0);
        let store = rig.store.clone();
        let pool = rig.run(store.create_pool("small", PoolOptions::new().quota(2000))).unwrap();
        version(&mut rig, pool.put("grows", "value"));
        version(&mut rig, pool.put("goes", [0; 1500]));
        rig.rest();

        let (put, delete) = (start(pool.put("grows", [1; 1000])), start(pool.delete("goes")));
        rig.poll_driver();
        // Both headers arrive together, so that the two writes are ready for one group.
        assert_eq!(rig.disk.in_flight(), 2);
        (0..2).for_each(|_| complete_oldest(&rig.disk));
        assert!(matches!(rig.run(put), Err(Error::Full { cause: Shortage::Quota, .. })));
        assert!(rig.run(delete).unwrap());
    }
}

#[test]
fn a_clear_comes_after_other_workers_earlier_writes_and_before_their_later_ones() {
    for level in LEVELS {
        let (mut rig, store) = with_old_key(level);
        let (clearer, other) = (rig.attach(), rig.attach());
        let earlier = ["old", "earlier"].map(|key| start(store.put(key, "value")));
        submit_read(&mut rig);
        let mut clear = start(clearer.clear());
        let absent = PutOptions::new().condition(Condition::Absent);
        let mut later = ["later", "old"].map(|key| start(other.put_with(key, "later", absent)));
        (0..30).for_each(|_| step_past_read(&mut rig));
        assert!(poll(clear.as_mut()).is_pending(), "the clear has passed an earlier write");
        assert!(poll(later[0].as_mut()).is_pending(), "a later write has passed the clear");

        let earlier = earlier.map(|put| version(&mut rig, put));
        rig.run(clear).unwrap();
        let later = later.map(|put| version(&mut rig, put));
        assert!([earlier, later].concat().is_sorted());
        assert_eq!(read(&mut rig, "earlier"), None);
        assert_eq!(["old", "later"].map(|key| read(&mut rig, key).unwrap()), ["later"; 2]);
    }
}

#[test]
fn a_queue_whose_driver_is_never_polled_is_taken_over_at_a_tick() {
    for level in LEVELS {
        let (mut rig, store) = with_old_key(level);
        let (idle, _driver) = rig.engine.attach().unwrap();
        let mut puts = [(&idle, "old", "idle"), (&idle, "new", "idle"), (&store, "old", "last")]
            .map(|(worker, key, value)| start(worker.put(key, value)));
        (0..30).for_each(|_| rig.step());
        assert!(puts.iter_mut().all(|put| poll(put.as_mut()).is_pending()));

        rig.engine.tick();
        puts.into_iter().for_each(|put| _ = version(&mut rig, put));
        assert_eq!(["old", "new"].map(|key| read(&mut rig, key).unwrap()), ["last", "idle"]);
    }
}

#[test]
fn a_queues_later_commit_is_not_applied_before_its_earlier_one() {
    let mut rig = Rig::new(Durability::Sync, 0);
    rig.disk.offer_durable_writes(true);
    let disk = rig.disk.clone();
    drop(rig);
    rig = Rig::on(disk, Durability::Sync, false);
    let store = rig.store.clone();
    rig.run(store.put("opens", "the segment")).unwrap();
    rig.rest();
    let [(first, mut first_driver), (writer, mut writer_driver), (other, mut other_driver)] =
        [(); 3].map(|()| rig.engine.attach().unwrap());
    let turn = |driver: &mut LocalDriver| (0..5).for_each(|_| _ = poll(Pin::new(&mut *driver)));

    // Three commits are in flight. The pointer shares the last with a write of the other worker.
    let _first = start(first.put("first", [0; 600]));
    turn(&mut first_driver);
    let _data = start(writer.put("data", [0; 600]));
    turn(&mut writer_driver);
    let _pointer = start(writer.put("pointer", "data"));
    turn(&mut writer_driver);
    let _other = start(other.put("other", [0; 600]));
    turn(&mut other_driver);
    assert_eq!(rig.disk.in_flight(), 3);

    // The first completes last, so all three become visible at once, while the writer is not polled.
    (0..2).for_each(|_| _ = rig.disk.complete(1, Outcome::Success));
    [&mut writer_driver, &mut other_driver].into_iter().for_each(turn);
    complete_oldest(&rig.disk);
    [&mut first_driver, &mut other_driver].into_iter().for_each(turn);
    assert!(read(&mut rig, "first").is_some() && read(&mut rig, "data").is_none());
    assert_eq!(read(&mut rig, "pointer"), None, "the pointer is ahead of its data");

    turn(&mut writer_driver);
    assert_eq!(read(&mut rig, "pointer").unwrap(), "data");
}

#[test]
fn closing_a_store_that_has_failed_answers_the_writes_that_maintenance_took_over() {
    let (mut rig, store) = with_old_key(Durability::Sync);
    let other = rig.attach();
    let slow = start(store.put("old", "slow"));
    submit_read(&mut rig);
    // The tick finds the queue waiting for its runner, and gives it to maintenance.
    let behind = start(store.put("new", "value"));
    rig.engine.tick();
    rig.poll_maintenance();

    let failing = start(other.put("other", "value"));
    rig.poll_driver();
    rig.disk.complete(1, EIO);
    assert!(run(failing, || step_past_read(&mut rig)).is_err());
    rig.engine.begin_closing();
    (0..30).for_each(|_| step_past_read(&mut rig));

    for put in [slow, behind] {
        assert!(matches!(rig.run(put), Err(Error::ReadOnly { .. })));
    }
    rig.close(|_| {});
    assert!(rig.closed.take().unwrap().is_err());
}
