//! Encodes the items of a backup into frames.

use udepot_log::catalog_record::PoolSettings;
use udepot_log::checksum;

use super::frames::{Frame, Framer};
use super::{END, ENTRY, GAP, LOST, MODES, PARTED_ENTRY, POOL, STALE_ENTRY, STALE_PARTED_ENTRY};
use crate::engine::Item;
use crate::fill::{Dimensions, Name, Origin, Times};

pub(super) struct Encoder {
    framer: Framer,
    entries: u64,
}

/// Frames that hold whole entries, and so can stand between any two items.
pub(super) struct Run {
    frames: Vec<Frame>,
    entries: u64,
}

impl Encoder {
    pub(super) fn new() -> Self {
        Self { framer: Framer::new(), entries: 0 }
    }

    pub(super) fn put_origin(&mut self, Origin { dimensions, mode, times }: Origin) {
        let Dimensions { capacity_bytes, max_capacity_bytes, max_keys } = dimensions;
        self.framer.put(
            [capacity_bytes, max_capacity_bytes, max_keys].map(u64::to_le_bytes).as_flattened(),
        );
        let code = MODES.iter().position(|&one| one == mode).expect("each has a code");
        self.framer.put(&[code as u8]);
        let Times { clock, taken_ms, served_ms } = times;
        self.framer.put([taken_ms, served_ms, clock.boot_id].map(u64::to_le_bytes).as_flattened());
        self.framer.put([clock.origin_ms, clock.lead_ms].map(i64::to_le_bytes).as_flattened());
    }

    /// Encodes an entry's header and key. The caller adds the value.
    fn begin(&mut self, kind: u8, name: Name<'_>, value_bytes: u64) {
        let Name { pool, key, flags, expiry_ms, .. } = name;
        self.framer.put(&[kind]);
        self.framer.put([pool, flags, key.len() as u32].map(u32::to_le_bytes).as_flattened());
        self.framer.put([expiry_ms, value_bytes].map(u64::to_le_bytes).as_flattened());
        self.framer.put(key);
    }

    pub(super) fn put_pool(&mut self, settings: &PoolSettings) {
        let mut item = vec![POOL];
        settings.encode(&mut item);
        self.framer.put(&item);
    }

    /// Encodes `item` and returns true, unless its value is large or damaged.
    #[inline]
    pub(super) fn put_plain(&mut self, item: &Item) -> bool {
        let ((key, value), header) = (item.parts(), &item.stored.header);
        if header.large.is_some() || header.is_damaged || checksum(value) != header.value_checksum {
            return false;
        }
        let name = Name::of(header, key);
        self.begin(if name.is_stale { STALE_ENTRY } else { ENTRY }, name, value.len() as u64);
        self.framer.put(value);
        self.entries += 1;
        true
    }

    /// Starts an entry whose value follows in parts.
    pub(super) fn begin_parted(&mut self, name: Name<'_>, value_bytes: u64) {
        self.begin(
            if name.is_stale { STALE_PARTED_ENTRY } else { PARTED_ENTRY },
            name,
            value_bytes,
        );
    }

    pub(super) fn put_part(&mut self, part: &[u8]) {
        self.framer.put(&(part.len() as u32).to_le_bytes());
        self.framer.put(part);
    }

    /// Counts an entry all of whose parts were encoded.
    pub(super) fn end_parted(&mut self) {
        self.entries += 1;
    }

    /// Records that damage has cost the named key, or without a name an unknown number of keys.
    pub(super) fn put_loss(&mut self, name: Option<Name<'_>>) {
        let Some(Name { pool, key, .. }) = name else { return self.framer.put(&[GAP]) };
        self.framer.put(&[LOST]);
        self.framer.put([pool, key.len() as u32].map(u32::to_le_bytes).as_flattened());
        self.framer.put(key);
    }

    pub(super) fn put_end(&mut self) {
        self.framer.put(&[&[END][..], &self.entries.to_le_bytes()].concat());
        self.framer.end_frame();
    }

    /// Takes all that was encoded, for another encoder.
    pub(super) fn take_run(&mut self) -> Run {
        self.framer.end_frame();
        Run { frames: self.take_frames().collect(), entries: std::mem::take(&mut self.entries) }
    }

    pub(super) fn put_run(&mut self, Run { frames, entries }: Run) {
        self.framer.end_frame();
        self.framer.ready.extend(frames);
        self.entries += entries;
    }

    /// Takes the frames that are finished.
    pub(super) fn take_frames(&mut self) -> impl Iterator<Item = Frame> {
        self.framer.ready.drain(..)
    }
}
