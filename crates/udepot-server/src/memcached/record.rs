//! What is counted and remembered of requests, whichever protocol they came in.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tokio::sync::Notify;

use super::accesses::{Access, Accesses};
use super::prefixes::{Event, Prefixes};
use crate::Config;
use crate::command::{Executor, Failure, Outcome};
use crate::counters::{Counter, Counters, Tally};

/// What a request counts as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Usage {
    None,
    Get,
    /// A get that is no access.
    Peek,
    Touch,
    Set,
    Cas,
    Delete,
    /// A delete that leaves the item.
    Spoil,
    Incr,
    Decr,
    Flush,
    TooLarge,
}

/// What all memcached connections share.
pub(crate) struct Shared {
    pub(super) config: Arc<Config>,
    /// A client has asked the server to stop.
    pub(crate) shutdown: Notify,
    /// The store's count at the last `stats reset`.
    pub(super) evictions_before: AtomicU64,
    pub(super) prefixes: Prefixes,
    accesses: Accesses,
    hasher: foldhash::quality::RandomState,
}

impl Shared {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            shutdown: Notify::new(),
            evictions_before: AtomicU64::new(0),
            prefixes: Prefixes::default(),
            accesses: Accesses::new(),
            hasher: Default::default(),
        }
    }
}

pub(super) struct Recorder<'a> {
    pub(super) executor: &'a Executor,
    pub(super) counters: &'a Counters,
    pub(super) shared: &'a Shared,
    pub(super) tally: &'a Tally,
}

impl Recorder<'_> {
    fn now_seconds(&self) -> u32 {
        self.counters.uptime().as_secs() as u32
    }

    pub(super) fn last_access(&self, key: &[u8]) -> Access {
        self.shared.accesses.last(self.shared.hasher.hash_one(key), self.now_seconds())
    }

    #[inline]
    pub(super) fn end(&self, usage: Usage, key: &[u8], outcome: &Outcome) {
        match usage {
            Usage::Get | Usage::Peek => self.shared.prefixes.note(key, Event::Get),
            Usage::Set | Usage::Cas => self.shared.prefixes.note(key, Event::Set),
            Usage::Delete => self.shared.prefixes.note(key, Event::Delete),
            _ => {}
        }
        let key_hash = self.shared.hasher.hash_one(key);
        let count = |counter| self.tally.add(counter, 1);
        let access =
            |was_fetched| self.shared.accesses.note(key_hash, was_fetched, self.now_seconds());
        if matches!(usage, Usage::Set | Usage::Cas) {
            count(Counter::Puts);
        }
        let is_hit = match (usage, outcome) {
            (_, Outcome::Failed(Failure::Full)) => return count(Counter::Full),
            (_, Outcome::Failed(Failure::TooLarge)) | (Usage::TooLarge, _) => {
                return count(Counter::TooLarge);
            }
            (_, Outcome::Failed(_)) => return count(Counter::Failures),
            (Usage::Cas, Outcome::Conflict) => return count(Counter::CasConflicts),
            (_, Outcome::Conflict | Outcome::NotANumber) => return,
            (_, Outcome::Absent) => false,
            (Usage::Get | Usage::Peek | Usage::Touch, Outcome::Won(item))
            | (_, Outcome::Counted(_, item))
                if item.is_new =>
            {
                count(Counter::Stored);
                access(matches!(usage, Usage::Get | Usage::Touch));
                false
            }
            _ => true,
        };
        let [hits, misses] = match usage {
            Usage::Get | Usage::Peek => [Counter::GetHits, Counter::GetMisses],
            Usage::Touch => [Counter::TouchHits, Counter::TouchMisses],
            Usage::Cas => [Counter::CasHits, Counter::CasMisses],
            Usage::Delete | Usage::Spoil => [Counter::DeleteHits, Counter::DeleteMisses],
            Usage::Incr => [Counter::IncrHits, Counter::IncrMisses],
            Usage::Decr => [Counter::DecrHits, Counter::DecrMisses],
            Usage::Flush => return count(Counter::Flushes),
            Usage::Set if is_hit => [Counter::Stored; 2],
            _ => return,
        };
        count(if is_hit { hits } else { misses });
        if is_hit && matches!(usage, Usage::Get | Usage::Touch | Usage::Set | Usage::Cas) {
            access(matches!(usage, Usage::Get | Usage::Touch));
        }
        if is_hit && matches!(usage, Usage::Get | Usage::Peek) {
            self.shared.prefixes.note(key, Event::Hit);
        }
    }
}
