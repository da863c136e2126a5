//! Snapshots beside a write that keeps a key from expiring.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use udepot_core::simulation::preempt;
use udepot_core::{Durability, Expiry, PutOptions};

use crate::rig::{Rig, poll};

fn with_brief_key() -> Rig {
    let mut rig = Rig::new(Durability::Sync, 0);
    let (store, brief) = (rig.store.clone(), Expiry::After(Duration::from_millis(10)));
    rig.run(store.put_with("key", "value", PutOptions::new().expiry(brief))).unwrap();
    rig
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
    crate::rig::complete_oldest(&rig.disk);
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
