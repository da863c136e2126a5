use std::pin::pin;
use std::task::Poll;

use udepot_core::{Condition, Error, Interruption};

use crate::rig::{Rig, poll};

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
