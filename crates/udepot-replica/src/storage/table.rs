//! The Raft log in memory: the id and the place of each entry, and the records of the latest ones.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use openraft::EntryPayload;
use serde::{Deserialize, Serialize};
use udepot_core::replica::{Link, Logged, Replica};

use super::archive::Archive;
use crate::Error;
use crate::types::{Entry, LogId, Payload, Records, Types, log_id};

/// What a row takes beside its records, roughly.
const ROW_BYTES: usize = 384;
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
            ROW_BYTES + records.bytes.len()
        } else {
            ROW_BYTES
        }
    }
}

#[derive(Default)]
pub(super) struct Table {
    archive: Archive,
    /// These follow the archive.
    rows: BTreeMap<u64, Row>,
    purged: Option<LogId>,
    cached_bytes: usize,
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
        self.insert(Row { entry, logged: Some(logged) });
        Ok(())
    }

    pub(super) fn push(&mut self, entry: Entry) {
        self.insert(Row { entry, logged: None });
    }

    fn insert(&mut self, row: Row) {
        self.cached_bytes += row.cached_bytes();
        self.rows.insert(row.entry.log_id.index, row);
    }

    pub(super) fn set_logged(&mut self, logged: Logged) {
        if let Some(row) = self.rows.get_mut(&logged.stamp.id.index) {
            row.logged = Some(logged);
        }
    }

    /// The outer `None` is an entry that the log lacks or has archived, and the inner one that is on its way in.
    pub(super) fn logged(&self, index: u64) -> Option<Option<Logged>> {
        self.rows.get(&index).map(|row| row.logged.clone())
    }

    /// Where an entry is in the store, if it has its place.
    pub(super) fn link(&self, index: u64) -> Option<Link> {
        self.archive.link(index).or_else(|| Some(self.rows.get(&index)?.logged.as_ref()?.link))
    }

    pub(super) fn entries(&self, range: impl RangeBounds<u64>) -> Vec<Entry> {
        let first = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => 0,
        };
        let archived = self.archive.indexes().start.max(first)..self.archive.indexes().end;
        let archived = archived.filter_map(|index| self.archive.entry(index));
        let all = archived.chain(self.rows.range(first..).map(|(_, row)| row.entry.clone()));
        all.take_while(|entry| range.contains(&entry.log_id.index)).collect()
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
            || self.entries(id.index..=id.index).first().is_some_and(|entry| entry.log_id == id)
    }

    pub(super) fn purge(&mut self, last: LogId) {
        while let Some(row) = self.rows.first_entry().filter(|row| *row.key() <= last.index) {
            self.cached_bytes -= row.remove().cached_bytes();
        }
        self.archive.purge_before(last.index + 1);
        self.purged = self.purged.max(Some(last));
    }

    /// Archives the oldest entries before `applied`, until the rest take at most `cache_bytes`.
    pub(super) fn trim_cache(&mut self, applied: u64, cache_bytes: usize) {
        while self.cached_bytes > cache_bytes
            && let Some(oldest) = self.rows.first_entry().filter(|row| *row.key() < applied)
            && let Some(link) = oldest.get().logged.as_ref().map(|logged| logged.link)
        {
            let row = oldest.remove();
            self.cached_bytes -= row.cached_bytes();
            self.archive.push(row.entry, link);
        }
    }
}
