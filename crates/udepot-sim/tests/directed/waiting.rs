use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use udepot_core::{Condition, Durability, Expiry, PutOptions};
use udepot_io::simulated::{InFlight, Outcome};

use crate::rig::{EIO, Rig, complete_oldest, poll, run};

fn expiring() -> PutOptions {
    PutOptions::new().expiry(Expiry::After(Duration::from_millis(10)))
}

#[test]
fn closing_ends_when_the_last_job_outlasts_a_failed_write() {
    let mut rig = Rig::new(Durability::Buffer, 0);
    let store = rig.store.clone();
    rig.run(store.put("first", "value")).unwrap();
    rig.run(store.flush()).unwrap();
    // Each fills a commit, which the next one submits.
    for key in 0..3u8 {
        rig.run(store.put([key], [0; 3000])).unwrap();
    }
    rig.poll_maintenance();
    assert_eq!(rig.disk.in_flight(), 2);
    rig.disk.complete(0, EIO);
    rig.poll_maintenance();
    rig.engine.begin_closing();
    rig.poll_maintenance();
    assert!(rig.closed.is_none(), "the device is released under a write");
    (0..10).for_each(|_| rig.step());
    assert!(matches!(rig.closed, Some(Err(_))), "{:?}", rig.closed);
}

#[test]
fn a_flush_needs_no_tick_when_a_commit_carries_the_time_in_place_of_a_seal() {
    let mut rig = Rig::new(Durability::Write, 0);
    let (store, disk) = (rig.store.clone(), rig.disk.clone());
    rig.run(store.put_with("brief", "value", expiring())).unwrap();
    rig.run(store.flush()).unwrap();
    rig.time_ms.store(20, Relaxed);
    assert!(rig.run(store.get("brief")).unwrap().is_none());

    let mut flush = pin!(store.flush());
    assert!(poll(flush.as_mut()).is_pending());
    let before_maintenance_comes = || {
        complete_oldest(&disk);
        rig.poll_driver();
    };
    run(store.put("other", "value"), before_maintenance_comes).unwrap();
    rig.run(flush).unwrap();
    assert!(!disk.has_unflushed_writes());
}

#[test]
fn a_get_that_waits_for_a_touch_outlives_the_failed_write_of_another_key() {
    let mut rig = Rig::new(Durability::Write, 0);
    let (store, disk) = (rig.store.clone(), rig.disk.clone());
    rig.run(store.put_with("brief", "value", expiring())).unwrap();
    let mut touch = pin!(store.touch("brief", Expiry::Never));
    while disk.in_flight() == 0 || matches!(disk.describe(0), InFlight::Read(_)) {
        complete_oldest(&disk);
        rig.poll_driver();
        assert!(poll(touch.as_mut()).is_pending());
    }
    let mut other = pin!(store.put("other", "value"));
    assert!(poll(other.as_mut()).is_pending());

    rig.time_ms.store(20, Relaxed);
    let mut get = pin!(store.get("brief"));
    loop {
        assert!(poll(get.as_mut()).is_pending(), "the touch has not landed");
        rig.poll_driver();
        if disk.in_flight() == 1 {
            break;
        }
        disk.complete(1, Outcome::Success);
        rig.poll_driver();
    }

    rig.step();
    assert!(matches!(disk.describe(0), InFlight::Write(_)));
    disk.complete(0, EIO);
    assert!(rig.run(other).is_err());
    assert!(rig.run(touch).unwrap());
    assert_eq!(rig.run(get).unwrap().as_deref(), Some(&b"value"[..]));
}

#[test]
fn an_expired_key_is_absent_though_its_eviction_fails() {
    let mut rig = Rig::cache();
    let (store, disk) = (rig.store.clone(), rig.disk.clone());
    rig.run(store.put_with("brief", "value", expiring())).unwrap();
    // The oldest key is the first to go.
    'filling: for key in 0..=u8::MAX {
        let mut put = pin!(store.put([key], [0; 3000]));
        while poll(put.as_mut()).is_pending() {
            rig.step();
            if store.stats().evicted > 0 {
                break 'filling;
            }
        }
    }
    assert!(store.stats().evicted > 0);

    rig.time_ms.store(20, Relaxed);
    let mut fail_writes = || {
        if disk.in_flight() > 0 {
            let is_read = matches!(disk.describe(0), InFlight::Read(_));
            disk.complete(0, if is_read { Outcome::Success } else { EIO });
        }
        rig.poll_driver();
        rig.poll_maintenance();
    };
    assert!(run(store.flush(), &mut fail_writes).is_err());
    assert!(run(store.get("brief"), fail_writes).unwrap().is_none());
}

#[test]
fn a_commit_does_not_wait_for_a_stream_of_refusals_to_end() {
    let mut rig = Rig::new(Durability::Write, 0);
    let (store, disk) = (rig.store.clone(), rig.disk.clone());
    (0..9u8).for_each(|key| assert!(rig.run(store.put([key], "value")).is_ok()));
    // Each write but the second is refused once its key has been read, and one read ends each turn.
    let options = |key| {
        PutOptions::new().condition(if key == 1 { Condition::Always } else { Condition::Absent })
    };
    let put = |key: u8| Box::pin(store.put_with([key], "other", options(key)));
    let mut puts: Vec<_> = (0..9).map(put).collect();
    puts.iter_mut().for_each(|put| assert!(poll(put.as_mut()).is_pending()));
    rig.poll_driver();
    assert_eq!(disk.in_flight(), 9);
    disk.complete(1, Outcome::Success);
    for _ in 0..5 {
        complete_oldest(&disk);
        rig.turn_driver();
    }
    assert!(matches!(disk.describe(disk.in_flight() - 1), InFlight::Write(_)));
}
