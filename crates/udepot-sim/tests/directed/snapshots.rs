//! Snapshots of keys that expire, beside writes that are late or have failed.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_lite::StreamExt;
use udepot_core::simulation::preempt;
use udepot_core::{Durability, Error, Expiry, PutOptions, verify_backup};
use udepot_io::simulated::{InFlight, Outcome};

use crate::rig::{EIO, Rig, complete_oldest, poll, run};

fn brief() -> PutOptions {
    PutOptions::new().expiry(Expiry::After(Duration::from_millis(10)))
}

fn with_brief_key() -> Rig {
    let mut rig = Rig::new(Durability::Sync, 0);
    let store = rig.store.clone();
    rig.run(store.put_with("key", "value", brief())).unwrap();
    rig
}

fn with_failing_writes<T>(rig: &mut Rig, future: impl Future<Output = T>) -> T {
    run(future, || {
        if rig.disk.in_flight() > 0 {
            let is_read = matches!(rig.disk.describe(0), InFlight::Read(_));
            rig.disk.complete(0, if is_read { Outcome::Success } else { EIO });
        }
        rig.poll_driver();
        rig.poll_maintenance();
    })
}

#[test]
fn a_snapshot_has_a_key_whose_touch_was_decided_in_time() {
    let mut rig = with_brief_key();
    let store = rig.store.clone();
    let mut touch = pin!(store.touch("key", Expiry::Never));
    assert!(poll(touch.as_mut()).is_pending());
    rig.poll_driver();
    rig.step();
    assert!(poll(touch.as_mut()).is_pending());
    rig.time_ms.store(20, Relaxed);
    let snapshot = rig.run(store.snapshot()).unwrap();
    assert!(rig.run(snapshot.get("key")).unwrap().is_some());
    assert!(rig.run(touch).unwrap());
}

#[test]
fn a_key_that_a_snapshot_has_seen_expire_fails_a_write_that_was_checked_before() {
    let mut rig = with_brief_key();
    let (store, present) =
        (rig.store.clone(), PutOptions::new().condition(udepot_core::Condition::Present));
    let mut put = pin!(store.put_with("key", "new", present));
    assert!(poll(put.as_mut()).is_pending());
    rig.poll_driver();
    complete_oldest(&rig.disk);
    // The runner checks the condition, and stops before it asks the log for a place.
    while !udepot_core::simulation::is_preempted() {
        preempt(1);
        rig.turn_driver();
    }
    preempt(0);
    rig.time_ms.store(20, Relaxed);
    let snapshot = rig.run(store.snapshot()).unwrap();
    assert!(rig.run(snapshot.get("key")).unwrap().is_none());
    assert!(rig.run(put).is_err());
}

#[test]
fn a_snapshot_waits_for_the_clear_that_a_deadline_calls_for() {
    let mut rig = Rig::new(Durability::Sync, 0);
    let store = rig.store.clone();
    rig.run(store.put("key", "value")).unwrap();
    rig.run(store.clear_at(Expiry::After(Duration::from_millis(10)))).unwrap();
    assert!(poll(pin!(store.snapshot())).is_ready());
    rig.time_ms.store(20, Relaxed);
    let mut snapshot = pin!(store.snapshot());
    assert!(poll(snapshot.as_mut()).is_pending());
    let snapshot = rig.run(snapshot).unwrap();
    assert!(rig.run(snapshot.get("key")).unwrap().is_none());
}

#[test]
fn no_snapshot_calls_an_expired_key_absent_after_its_touch_has_failed() {
    let mut rig = with_brief_key();
    let store = rig.store.clone();
    rig.run(store.put_with("untouched", "value", brief())).unwrap();
    rig.run(store.set_ordered(true)).unwrap();
    assert!(with_failing_writes(&mut rig, store.touch("key", Expiry::Never)).is_err());
    rig.time_ms.store(20, Relaxed);

    let snapshot = rig.run(store.snapshot()).unwrap();
    assert!(rig.run(snapshot.get("untouched")).unwrap().is_none());
    let many = rig.run(store.get_many(&["key", "untouched"])).unwrap();
    assert!(matches!(many[1], Ok(None)));
    let failures = [
        ("get", rig.run(snapshot.get("key")).is_err()),
        ("get_many", many[0].is_err()),
        ("scan", rig.run(snapshot.keys("").try_collect::<_, _, Vec<_>>()).is_err()),
        ("range", rig.run(snapshot.range_keys(..).try_collect::<_, _, Vec<_>>()).is_err()),
    ];
    assert!(failures.iter().all(|&(_, has_failed)| has_failed), "{failures:?}");

    assert!(rig.run(snapshot.keys("untouched").next()).is_none());
    assert!(rig.run(snapshot.range_keys("u"..).next()).is_none());
    let frames: Result<Vec<_>, Error> = rig.run(store.backup().try_collect());
    assert_eq!(verify_backup(&frames.unwrap().concat()[..], drop).unwrap().keys, 0);
}

#[test]
fn get_many_is_of_one_moment_when_a_failed_log_can_make_no_snapshot() {
    let mut rig = Rig::new(Durability::Buffer, 0);
    let (store, keys) = (rig.store.clone(), ["first", "second"]);
    for key in keys {
        rig.run(store.put_with(key, "value", brief())).unwrap();
    }
    rig.rest();
    rig.run(store.put("other", "value")).unwrap();
    assert!(with_failing_writes(&mut rig, store.flush()).is_err());
    assert!(rig.run(store.snapshot()).is_err());

    // Both keys expire between their reads.
    let mut many = pin!(store.get_many(&keys));
    assert!(poll(many.as_mut()).is_pending());
    rig.poll_driver();
    assert_eq!(rig.disk.in_flight(), 2);
    rig.step();
    assert!(poll(many.as_mut()).is_pending());
    rig.time_ms.store(20, Relaxed);
    assert!(matches!(rig.run(many).unwrap()[..], [Ok(None), Ok(None)]));
}
