//! When each key was last used, and whether it has been fetched since it was stored.
//!
//! The table has a fixed size and is not kept across restarts. A key that another has pushed out
//! counts as not fetched, and as idle since the server started.

use std::sync::atomic::Ordering::Relaxed;

use udepot_io::Words;

/// The table fills one huge page.
const SLOTS: usize = 1 << 18;
/// A slot has the hash's high bits, this bit, and the seconds of uptime below it.
const WAS_FETCHED: u64 = 1 << 32;
const TAG: u64 = !0 << 33;

#[derive(Clone, Copy, Default)]
pub(super) struct Access {
    pub(super) was_fetched: bool,
    pub(super) idle_seconds: u64,
}

pub(super) struct Accesses(Words);

impl Accesses {
    pub(super) fn new() -> Self {
        Self(Words::new(SLOTS).expect("the process has 2 MiB of memory left"))
    }

    #[inline]
    pub(super) fn prefetch(&self, key_hash: u64) {
        udepot_io::prefetch(&self.0[key_hash as usize % SLOTS]);
    }

    /// All workers share the table, so a key that is read again within a second writes nothing.
    #[inline]
    pub(super) fn note(&self, key_hash: u64, was_fetched: bool, now_seconds: u32) {
        let slot =
            key_hash & TAG | if was_fetched { WAS_FETCHED } else { 0 } | u64::from(now_seconds);
        let place = &self.0[key_hash as usize % SLOTS];
        if place.load(Relaxed) != slot {
            place.store(slot, Relaxed);
        }
    }

    pub(super) fn last(&self, key_hash: u64, now_seconds: u32) -> Access {
        let slot = self.0[key_hash as usize % SLOTS].load(Relaxed);
        let slot = if slot & TAG == key_hash & TAG { slot } else { 0 };
        Access {
            was_fetched: slot & WAS_FETCHED != 0,
            idle_seconds: now_seconds.saturating_sub(slot as u32).into(),
        }
    }
}

#[test]
fn a_key_that_is_pushed_out_is_not_taken_for_the_other() {
    let (accesses, [one, other]) = (Accesses::new(), [5 | 1 << 40, 5 | 1 << 41]);
    let last =
        |hash| Some(accesses.last(hash, 100)).map(|last| (last.was_fetched, last.idle_seconds));
    accesses.note(one, true, 70);
    assert_eq!([last(one), last(other)], [Some((true, 30)), Some((false, 100))]);
    accesses.note(other, false, 90);
    assert_eq!([last(one), last(other)], [Some((false, 100)), Some((false, 10))]);
}
