use std::pin::pin;
use std::task::Poll;

use udepot_core::simulation::Setup;
use udepot_core::{Condition, Durability, Error, Interruption, PutOptions};
use udepot_io::simulated::{Disk, InFlight, Outcome};

use crate::rig::{GEOMETRY, Rig, UNIT_BYTES, poll};

#[test]
fn a_reader_is_interrupted_at_a_chunk_that_was_changed_under_it() {
    for is_applied in [false, true] {
        let mut rig = Rig::chunking();
        let store = rig.store.clone();
        rig.run(store.put("key", [1; 150])).unwrap();
        let reader = rig.run(store.reader("key")).unwrap().unwrap();
        rig.run(store.put_range("key", 60, [2; 10], Condition::Always)).unwrap();
        if is_applied {
            rig.rest();
        }
        let whole = rig.run(reader.read_range(..));
        assert!(
            matches!(whole, Err(Error::Interrupted { cause: Interruption::Changed, .. })),
            "{whole:?}"
        );
        assert_eq!(*rig.run(reader.read_range(..50)).unwrap(), [1; 50]);
    }
}

/// A get asks for 16 chunks at first, and the patch spans the 16th and the 17th.
#[test]
fn a_get_starts_over_if_a_chunk_is_changed_under_it() {
    let (old, mut new) = ([1; 1000], [1; 1000]);
    new[790..810].fill(2);
    for polls_before_patch in 1.. {
        let mut rig = Rig::chunking();
        let store = rig.store.clone();
        rig.run(store.put("key", old)).unwrap();
        rig.rest();
        let mut get = pin!(store.get("key"));
        for _ in 0..polls_before_patch {
            if let Poll::Ready(value) = poll(get.as_mut()) {
                return assert_eq!(*value.unwrap().unwrap(), old);
            }
            (0..20).for_each(|_| rig.step());
        }
        rig.run(store.put_range("key", 790, [2; 20], Condition::Always)).unwrap();
        let value = rig.run(get).unwrap().unwrap();
        assert!(*value == old || *value == new, "the value is mixed at poll {polls_before_patch}");
    }
}

#[test]
fn under_sync_the_chunks_of_a_value_share_their_heads_flush() {
    for has_durable_writes in [false, true] {
        let disk = Disk::new(vec![0; GEOMETRY.device_bytes() as usize], UNIT_BYTES, 0);
        disk.offer_durable_writes(has_durable_writes);
        let change = |setup| Setup { chunking: Some((100, 1500)), backlog_bytes: 1 << 20, ..setup };
        let mut rig = Rig::open_with(disk.devices(), disk.clone(), Durability::Sync, change, true);
        let (store, before) = (rig.store.clone(), rig.store.stats());
        rig.run(store.put("key", [1; 60_000])).unwrap();
        let after = store.stats();
        assert!(after.commits - before.commits >= 20);
        assert!(after.flushes - before.flushes <= 3, "{} flushes", after.flushes - before.flushes);
        assert!(!disk.has_unflushed_writes());
    }
}

/// A thread may stop polling once its calls have returned, so it must not be left with a flush.
#[test]
fn a_durable_write_that_ends_during_the_chunks_flush_needs_no_flush_of_its_own() {
    let disk = Disk::new(vec![0; GEOMETRY.device_bytes() as usize], UNIT_BYTES, 0);
    disk.offer_durable_writes(true);
    let change = |setup| Setup { chunking: Some((100, 1500)), backlog_bytes: 1 << 20, ..setup };
    let mut rig = Rig::open_with(disk.devices(), disk.clone(), Durability::Sync, change, true);
    let store = rig.store.clone();
    let mut writer = store.writer("large", PutOptions::new()).unwrap();
    rig.run(writer.append([1; 3000])).unwrap();
    (0..20).for_each(|_| rig.step());
    rig.engine.tick();
    rig.poll_maintenance();
    assert!(disk.in_flight() == 1 && matches!(disk.describe(0), InFlight::Flush));

    let mut put = pin!(store.put("key", "value"));
    assert!(poll(put.as_mut()).is_pending());
    rig.poll_driver();
    disk.complete(1, Outcome::Success);
    rig.poll_driver();
    assert!(poll(put.as_mut()).is_pending(), "the put has passed the chunks' flush");
    rig.step();
    rig.poll_driver();
    assert!(matches!(poll(put.as_mut()), Poll::Ready(Ok(_))));
}
