//! Loads: new keys that go into the log without claims.
//!
//! A claim orders the writes of one key, and finds the record that a write replaces. A store that is
//! being filled from a peer's image gets each key once and has no other writer, so it needs neither.
//! That leaves about a third of a write's work.

use std::ops::Range;

use bytes::Bytes;
use udepot_log::Stream;
use udepot_log::record::{Encoding, Header, Record};

use super::WritePath;
use super::publish::GroupWriter;
use crate::log::GroupSummary;

struct NewRecord {
    header: Header,
    fingerprint: u64,
    /// Where the key lies in the load's bytes. The value follows it.
    key: Range<usize>,
}

/// Values of distinct keys that the store lacks, in pools with no order. They share one commit.
pub(crate) struct Load {
    bytes: Bytes,
    records: Vec<NewRecord>,
    encoding: Encoding,
}

impl Load {
    /// A load with no records yet. Their keys and values will be parts of `bytes`.
    pub(crate) fn new(path: &WritePath, bytes: Bytes) -> Self {
        Self { bytes, records: Vec::new(), encoding: path.encoding() }
    }

    /// Adds a record whose key is a slice of the load's bytes, and whose value follows the key.
    #[inline]
    pub(crate) fn push(&mut self, path: &WritePath, record: Record<'_>) {
        let start = record.key.as_ptr().addr() - self.bytes.as_ptr().addr();
        debug_assert_eq!(self.bytes.get(start..start + record.key.len()), Some(record.key));
        self.records.push(NewRecord {
            header: Header { encoding: self.encoding, ..record.header },
            fingerprint: path.volume.fingerprint_of(&record),
            key: start..start + record.key.len(),
        });
    }

    /// Each record, with its value and its fingerprint.
    fn records(&self) -> impl Iterator<Item = (Record<'_>, &[u8], u64)> {
        self.records.iter().map(|&NewRecord { header, fingerprint, ref key }| {
            let value = &self.bytes[key.end..][..header.value_bytes as usize];
            (Record { header, key: &self.bytes[key.clone()] }, value, fingerprint)
        })
    }

    pub(super) fn summary(&self, path: &WritePath) -> GroupSummary {
        let mut summary = GroupSummary::new(Stream::Hot);
        for (record, ..) in self.records() {
            summary.add_key_record(&record, &path.volume.geometry);
        }
        summary.copy_from_peer(false);
        summary.start_commit();
        // Nobody reads the store before the entry that ends the image.
        summary.defer();
        summary
    }

    /// Fills a slot of `bytes` that was reserved for the [summary](Self::summary).
    pub(super) fn publish(&self, writer: &mut GroupWriter<'_>, bytes: usize) {
        writer.new_records(self.records(), bytes);
    }
}
