//! The Raft log in memory: the id and the place of each entry, and the records of the latest ones.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use openraft::EntryPayload;
use serde::{Deserialize, Serialize};
use udepot_core::replica::{Logged, Replica};

use crate::Error;
use crate::types::{Entry, LogId, Payload, Records, Types, log_id};

/// The records of applied entries stay in memory up to this size. Older ones are read from the store.
const CACHE_BYTES: usize = 16 << 20;
/// An opening follows the links to entries that are committed, up to these limits. So a follower that
/// was a little behind when all members stopped needs no image.
const HISTORY_ENTRIES: usize = 1024;
const HISTORY_BYTES: usize = 64 << 20;

/// What a stamp's note says. An entry with records has no note.
#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    Blank,
    Membership(<Types as openraft::RaftTypeConfig>::Membership),
    /// The entry stands for an image, and so for every entry up to its id.
    Image,
}

impl Note {
    pub(super) fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a vector takes all")
    }

    /// The payload of an entry that is in the store, without its records. `None` for an image.
    fn payload(entry: &Logged) -> Result<Option<Payload>, Error> {
        if entry.stamp.note.is_empty() {
            return Ok(Some(EntryPayload::Normal(Records::default())));
        }
        let unknown = |_| {
            Error::Refused("the store's log has an entry of a later release: upgrade uDepot".into())
        };
        Ok(match postcard::from_bytes(&entry.stamp.note).map_err(unknown)? {
            Self::Blank => Some(EntryPayload::Blank),
            Self::Membership(members) => Some(EntryPayload::Membership(members)),
            Self::Image => None,
        })
    }
}

struct Row {
    entry: Entry,
    /// `None` until the entry has its place in the store's log.
    logged: Option<Logged>,
}

impl Row {
    fn cached_bytes(&self) -> usize {
        if let EntryPayload::Normal(records) = &self.entry.payload {
            records.bytes.len()
        } else {
            0
        }
    }
}

#[derive(Default)]
pub(super) struct Table {
    rows: BTreeMap<u64, Row>,
    purged: Option<LogId>,
    cached_bytes: usize,
    /// No entry before this one has its records in memory.
    first_cached: u64,
}

impl Table {
    /// The entries that `store` has, and the last that is known to be committed.
    pub(super) async fn recover(store: &Replica) -> Result<(Self, Option<Logged>), Error> {
        let (mut table, recovered) = (Self::default(), store.recovered());
        let (mut committed, mut tail) = (recovered.committed, recovered.tail);
        if tail.front().map(Note::payload).transpose()?.is_some_and(|payload| payload.is_none()) {
            committed = tail.pop_front();
        }
        tail.into_iter().try_for_each(|entry| table.insert_logged(entry))?;
        // The oldest entry that is found serves only as the id of what is purged.
        let (mut oldest, mut bytes) = (committed.clone(), 0);
        for _ in 0..HISTORY_ENTRIES {
            let Some(last) = oldest.as_ref().filter(|_| bytes < HISTORY_BYTES) else { break };
            let Some((whole, records)) = store.read(last.link).await? else { break };
            let Some((before, _)) = store.read(last.stamp.previous).await? else { break };
            (oldest, bytes) = (Some(before), bytes + records.len());
            table.insert_logged(whole)?;
        }
        table.purged = oldest.map(|entry| log_id(entry.stamp.id));
        Ok((table, committed))
    }

    fn insert_logged(&mut self, logged: Logged) -> Result<(), Error> {
        let misplaced = || Error::Refused("the store's log has an image among its entries".into());
        let entry = Entry {
            log_id: log_id(logged.stamp.id),
            payload: Note::payload(&logged)?.ok_or_else(misplaced)?,
        };
        self.rows.insert(entry.log_id.index, Row { entry, logged: Some(logged) });
        Ok(())
    }

    pub(super) fn push(&mut self, entry: Entry) {
        let row = Row { entry, logged: None };
        self.cached_bytes += row.cached_bytes();
        self.rows.insert(row.entry.log_id.index, row);
    }

    pub(super) fn set_logged(&mut self, logged: Logged) {
        if let Some(row) = self.rows.get_mut(&logged.stamp.id.index) {
            row.logged = Some(logged);
        }
    }

    /// The outer `None` is an entry that the log lacks, and the inner one that is on its way in.
    pub(super) fn logged(&self, index: u64) -> Option<Option<Logged>> {
        self.rows.get(&index).map(|row| row.logged.clone())
    }

    pub(super) fn entries(&self, range: impl RangeBounds<u64>) -> Vec<Entry> {
        let from = self.rows.range((range.start_bound().cloned(), std::ops::Bound::Unbounded));
        from.take_while(|(index, _)| range.contains(index))
            .map(|(_, row)| row.entry.clone())
            .collect()
    }

    pub(super) fn purged(&self) -> Option<LogId> {
        self.purged
    }

    pub(super) fn last(&self) -> Option<LogId> {
        self.rows.last_key_value().map(|(_, row)| row.entry.log_id).or(self.purged)
    }

    /// Whether the log has this entry, or has had it before it was purged.
    pub(super) fn holds(&self, id: LogId) -> bool {
        self.purged.is_some_and(|purged| purged.index >= id.index)
            || self.rows.get(&id.index).is_some_and(|row| row.entry.log_id == id)
    }

    pub(super) fn purge(&mut self, last: LogId) {
        while let Some(row) = self.rows.first_entry().filter(|row| *row.key() <= last.index) {
            self.cached_bytes -= row.remove().cached_bytes();
        }
        self.purged = self.purged.max(Some(last));
    }

    /// Frees the records of the oldest entries up to `applied`, until the rest fit the cache.
    pub(super) fn trim_cache(&mut self, applied: u64) {
        for (&index, row) in self.rows.range_mut(self.first_cached..) {
            if self.cached_bytes <= CACHE_BYTES || index > applied {
                break;
            }
            (self.cached_bytes, self.first_cached) =
                (self.cached_bytes - row.cached_bytes(), index + 1);
            if let EntryPayload::Normal(records) = &mut row.entry.payload {
                *records = Records::default();
            }
        }
    }
}
