//! What is counted and remembered of requests, whichever protocol they came in.

use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tokio::sync::Notify;
use udepot_proto::command::{Code, Edited, Fault, Reply};

use super::accesses::{Access, Accesses};
use super::prefixes::{Event, Prefixes};
use crate::Config;
use crate::counters::{Counter, Tally};
use crate::executor::{Answer, Executor};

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
    Invalidate,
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

/// One connection's way to the statistics.
#[derive(Clone)]
pub(super) struct Recorder {
    pub(super) executor: Rc<Executor>,
    pub(super) shared: Arc<Shared>,
}

impl Recorder {
    #[inline]
    pub(super) fn tally(&self) -> &Tally {
        self.executor.tally()
    }

    #[inline]
    fn now_seconds(&self) -> u32 {
        self.executor.recent_uptime().as_secs() as u32
    }

    /// Logs a fault whose cause memcached's replies have no words for, and which is not logged yet.
    #[cold]
    pub(super) fn log(&self, fault: &Fault) {
        if matches!(fault.code, Code::Quota | Code::Overloaded | Code::Invalid | Code::Interrupted)
        {
            self.executor.log(&fault.message);
        }
    }

    /// Hashes the key of a request, and prepares to record its access.
    #[inline]
    pub(super) fn begin(&self, key: &[u8]) -> u64 {
        let key_hash = self.shared.hasher.hash_one(key);
        self.shared.accesses.prefetch(key_hash);
        key_hash
    }

    pub(super) fn last_access(&self, key_hash: u64) -> Access {
        self.shared.accesses.last(key_hash, self.now_seconds())
    }

    #[inline]
    pub(super) fn record(&self, usage: Usage, (key, key_hash): (&[u8], u64), answer: &Answer) {
        match usage {
            Usage::Get | Usage::Peek => self.shared.prefixes.note(key, Event::Get),
            Usage::Set | Usage::Cas => self.shared.prefixes.note(key, Event::Set),
            Usage::Delete => self.shared.prefixes.note(key, Event::Delete),
            _ => {}
        }
        let count = |counter| self.tally().add(counter, 1);
        let access =
            |was_fetched| self.shared.accesses.note(key_hash, was_fetched, self.now_seconds());
        if matches!(usage, Usage::Set | Usage::Cas) {
            count(Counter::Puts);
        }
        let is_hit = match (usage, answer.as_ref().map_err(|fault| fault.code)) {
            (_, Err(Code::Full | Code::Quota)) => return count(Counter::Full),
            (_, Err(Code::TooLarge)) | (Usage::TooLarge, _) => return count(Counter::TooLarge),
            (Usage::Cas, Err(Code::ConditionFailed)) => return count(Counter::CasConflicts),
            (_, Err(Code::ConditionFailed | Code::NotANumber)) => return,
            (_, Err(_)) => return count(Counter::Failures),
            (_, Ok(Reply::Absent)) => false,
            (_, Ok(Reply::Edited(Edited { is_new: true, .. }))) if usage != Usage::Set => {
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
            Usage::Delete | Usage::Invalidate => [Counter::DeleteHits, Counter::DeleteMisses],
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
