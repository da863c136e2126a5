//! How many reads and writes one worker has served in each pool.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::latencies::Operation;

/// A worker counts the requests of the first so many named pools that it serves.
const MAX_POOLS: usize = 1024;

/// The labels of a pool's counts, in their order.
pub(crate) const ACCESSES: [&str; 2] = ["read", "write"];

type Counts = [u64; ACCESSES.len()];

/// Only its worker adds to it.
#[derive(Default)]
pub(crate) struct PoolRequests {
    /// The default pool has most requests, so counting those takes no lock.
    default: [AtomicU64; ACCESSES.len()],
    named: Mutex<HashMap<Box<[u8]>, Counts>>,
}

impl PoolRequests {
    /// Counts a request. A pool gets its counts at the first request that `has_succeeded`, so that the
    /// names of pools that do not exist take no place.
    #[inline]
    pub(crate) fn note(&self, pool: &[u8], operation: Operation, has_succeeded: bool) {
        use Operation::*;
        let access = match operation {
            Get | Range => 0,
            Put | Delete | Update | Batch | Invoke => 1,
            // These do not always name a pool.
            Commit | Stream | Other => return,
        };
        match pool {
            [] => self.default[access].store(self.default[access].load(Relaxed) + 1, Relaxed),
            name => self.note_named(name, access, has_succeeded),
        }
    }

    fn note_named(&self, pool: &[u8], access: usize, has_succeeded: bool) {
        let mut named = self.named.lock();
        if let Some(counts) = named.get_mut(pool) {
            counts[access] += 1;
        } else if has_succeeded && named.len() < MAX_POOLS {
            named.entry(pool.into()).or_default()[access] = 1;
        }
    }

    pub(crate) fn of(&self, pool: &[u8]) -> Counts {
        match pool {
            [] => self.default.each_ref().map(|count| count.load(Relaxed)),
            name => self.named.lock().get(name).copied().unwrap_or_default(),
        }
    }

    /// Frees the places of the pools that were dropped.
    pub(crate) fn retain(&self, exists: impl Fn(&[u8]) -> bool) {
        self.named.lock().retain(|name, _| exists(name));
    }
}

#[test]
fn only_pools_that_exist_take_a_place_and_the_places_are_bounded() {
    let requests = PoolRequests::default();
    requests.note(b"missing", Operation::Get, false);
    for number in 0..=MAX_POOLS {
        requests.note(number.to_string().as_bytes(), Operation::Put, true);
    }
    requests.note(b"0", Operation::Get, false);
    assert_eq!(
        ["missing", "0", "1023", "1024"].map(|name| requests.of(name.as_bytes())),
        [[0, 0], [1, 1], [0, 1], [0, 0]]
    );
    requests.retain(|name| name != b"0");
    requests.note(b"1024", Operation::Get, true);
    assert_eq!(requests.of(b"1024"), [1, 0]);
}
