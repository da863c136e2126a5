//! The applied entries whose records are no longer in memory, at 16 bytes each.

use std::collections::{BTreeMap, VecDeque};

use openraft::EntryPayload;
use udepot_core::replica::Link;

use crate::types::{Entry, LogId, Payload, Records};

#[derive(Default)]
pub(super) struct Archive {
    /// The index of the first entry.
    first: u64,
    links: VecDeque<Link>,
    /// The id at which each leader's run of entries starts, by its index.
    runs: BTreeMap<u64, LogId>,
    /// The few payloads that are not records.
    others: BTreeMap<u64, Payload>,
}

impl Archive {
    /// Adds the entry that follows the last one.
    pub(super) fn push(&mut self, Entry { log_id, payload }: Entry, link: Link) {
        if self.links.is_empty() {
            self.first = log_id.index;
        }
        self.links.push_back(link);
        if self.runs.last_key_value().is_none_or(|(_, run)| run.leader_id != log_id.leader_id) {
            self.runs.insert(log_id.index, log_id);
        }
        if !matches!(payload, EntryPayload::Normal(_)) {
            self.others.insert(log_id.index, payload);
        }
    }

    pub(super) fn indexes(&self) -> std::ops::Range<u64> {
        self.first..self.first + self.links.len() as u64
    }

    pub(super) fn link(&self, index: u64) -> Option<Link> {
        self.links.get(usize::try_from(index.checked_sub(self.first)?).ok()?).copied()
    }

    /// The entry, without its records.
    pub(super) fn entry(&self, index: u64) -> Option<Entry> {
        let (_, run) = self.link(index).and(self.runs.range(..=index).next_back())?;
        let payload = self.others.get(&index).cloned();
        Some(Entry {
            log_id: LogId::new(run.leader_id, index),
            payload: payload.unwrap_or(EntryPayload::Normal(Records::default())),
        })
    }

    /// Forgets the entries before `first`.
    pub(super) fn purge_before(&mut self, first: u64) {
        let Some(Entry { log_id, .. }) = self.entry(first.max(self.first)) else {
            return *self = Self::default();
        };
        self.links.drain(..(log_id.index - self.first) as usize);
        self.links.shrink_to(2 * self.links.len());
        self.first = log_id.index;
        (self.runs, self.others) = (self.runs.split_off(&first), self.others.split_off(&first));
        self.runs.insert(self.first, log_id);
    }
}
