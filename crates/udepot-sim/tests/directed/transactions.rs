use std::pin::pin;

use udepot_core::extension::{Seen, Step, Transact, Write};
use udepot_core::{Durability, Error};

use crate::rig::{EIO, Rig, poll};

/// Starts a put of the key, and reads it before that has landed.
fn see_pending(rig: &mut Rig, key: &str) -> Seen {
    let store = rig.store.clone();
    let write = Write::Put { value: b"value".into(), is_edit: false, expiry: None };
    let step = Step { key: key.as_bytes(), seen: None, write: Some(&write) };
    drop(store.commit(&[step], false).unwrap());
    let seen = rig.run(store.see(key.as_bytes())).unwrap();
    assert!(seen.is_pending());
    seen
}

#[test]
fn an_erasure_that_has_landed_is_not_refused_when_a_later_write_fails() {
    let mut rig = Rig::new(Durability::Write, 0);
    let (store, seen) = (rig.store.clone(), see_pending(&mut rig, "key"));
    let step = Step { key: b"key", seen: Some(&seen), write: Some(&Write::Delete) };
    let commit = store.commit(&[step], seen.is_pending()).unwrap();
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
fn a_transaction_with_no_steps_shares_the_fate_of_the_write_that_it_saw() {
    let mut rig = Rig::new(Durability::Sync, 0);
    let (store, seen) = (rig.store.clone(), see_pending(&mut rig, "key"));
    let mut outcome = pin!(store.commit(&[], seen.is_pending()).unwrap().outcome());
    rig.poll_driver();
    assert!(poll(outcome.as_mut()).is_pending());
    rig.disk.complete(0, EIO);
    assert!(matches!(rig.run(outcome), Err(Error::Io { .. })));
}
