use std::pin::pin;

use futures_lite::StreamExt;
use udepot_core::extension::{Attempt, Transact, Write};
use udepot_core::{Durability, Error, PoolOptions};

use crate::rig::{EIO, Rig, poll};

/// Starts a put of the key, and reads it before that has landed.
fn see_pending(rig: &mut Rig, key: &[u8]) -> Attempt {
    let store = rig.store.clone();
    let [mut first, mut second] = [(); 2].map(|()| store.site().attempt().unwrap());
    first
        .write(0, key, Write::Put { value: b"value".into(), options: None, expiry: None })
        .unwrap();
    drop(store.commit(&first, true, None).unwrap());
    second.note(0, key, rig.run(store.see(key)).unwrap()).unwrap();
    second
}

#[test]
fn an_erasure_that_has_landed_is_not_refused_when_a_later_write_fails() {
    let mut rig = Rig::new(Durability::Write, 0);
    let (store, mut attempt) = (rig.store.clone(), see_pending(&mut rig, b"key"));
    attempt.write(0, b"key", Write::Delete).unwrap();
    let commit = store.commit(&attempt, true, None).unwrap();
    (0..10).for_each(|_| rig.step());

    let mut other = pin!(store.put("other", "value"));
    assert!(poll(other.as_mut()).is_pending());
    rig.poll_driver();
    rig.disk.complete(0, EIO);
    assert!(matches!(rig.run(other), Err(Error::Io { .. })));

    assert!(rig.run(commit.outcome()).unwrap());
    assert!(rig.run(store.get("key")).unwrap().is_none());
}

#[test]
fn a_transaction_that_has_released_its_keys_shares_the_fate_of_the_write_that_it_saw() {
    let mut rig = Rig::new(Durability::Sync, 0);
    let (store, mut attempt) = (rig.store.clone(), see_pending(&mut rig, b"key"));
    assert!(attempt.release(0, b"key").is_some());
    let mut outcome = pin!(store.commit(&attempt, true, None).unwrap().outcome());
    rig.poll_driver();
    assert!(poll(outcome.as_mut()).is_pending());
    rig.disk.complete(0, EIO);
    assert!(matches!(rig.run(outcome), Err(Error::Io { .. })));
}

#[test]
fn a_phantom_that_is_queued_ahead_of_a_commit_fails_it() {
    let mut rig = Rig::new(Durability::Sync, 0);
    let store = rig.store.clone();
    let pool = rig.run(store.create_pool("pool", PoolOptions::new().ordered(true))).unwrap();
    let transaction = pool.begin();
    assert!(rig.run(transaction.range_keys("a".."c").next()).is_none());
    rig.run(transaction.put("none", "")).unwrap();
    // The put waits in the queue, so the commit's first poll finds nothing wrong.
    let mut phantom = pin!(pool.put("b", ""));
    assert!(poll(phantom.as_mut()).is_pending());
    assert!(matches!(rig.run(transaction.commit()), Err(Error::Conflict)));
    rig.run(phantom).unwrap();
    assert!(rig.run(pool.get("none")).unwrap().is_none());
}

#[test]
fn a_write_that_is_queued_ahead_of_a_commit_fails_it_for_a_key_that_it_only_read() {
    let mut rig = Rig::new(Durability::Sync, 0);
    let store = rig.store.clone();
    let transaction = store.begin();
    assert!(rig.run(transaction.get("read")).unwrap().is_none());
    rig.run(transaction.put("written", "")).unwrap();
    let mut rival = pin!(store.put("read", ""));
    assert!(poll(rival.as_mut()).is_pending());
    assert!(matches!(rig.run(transaction.commit()), Err(Error::Conflict)));
    rig.run(rival).unwrap();
    assert!(rig.run(store.get("written")).unwrap().is_none());
}

#[test]
fn a_transaction_that_stalls_loses_its_advisory_lock() {
    let mut rig = Rig::new(Durability::Sync, 0);
    let store = rig.store.clone();
    let stalled = store.begin();
    rig.run(stalled.increment("hot", 1)).unwrap();
    rig.run(store.put("hot", "10")).unwrap();
    rig.run(stalled.restart()).unwrap();

    let mut other =
        pin!(store.transaction(async |transaction| transaction.increment("hot", 1).await));
    for _ in 0..19 {
        assert!(poll(other.as_mut()).is_pending());
        rig.engine.tick();
        (0..10).for_each(|_| rig.step());
    }
    rig.engine.tick();
    assert_eq!(rig.run(other).unwrap(), 11);
}
