//! Packing decided records into commits, and commits into segments.

use std::sync::Arc;

use udepot_io::Buffer;
use udepot_log::catalog_record::CatalogRecord;
use udepot_log::commit::Commit;
use udepot_log::record::{Header, Kind, Record, RecordRef};
use udepot_log::{Effect, Location, Sequence, Stream, Usage};

use super::bell::Takers;
use super::flights::{FlightId, Knowledge};
use super::{Job, Log, Mark};
use crate::trace::{self, reached};
use crate::volume::{Count, Found, Key, Stored};

/// How many blocks a commit holds, unless its one record is larger.
const COMMIT_BLOCKS: usize = 2;

pub(super) type Effects = Vec<(Effect, Option<FlightId>)>;

/// The commit that records are being added to.
pub(super) struct Draft {
    pub(super) commit: Commit,
    buffer: Buffer,
    effects: Effects,
    pub(super) takers: Takers,
    /// Whether it was passed over once, for callers who might write again.
    pub(super) has_waited: bool,
    pub(super) has_batch: bool,
}

/// A commit that is complete, and has not landed.
pub(super) struct Submitted {
    pub(super) commit: Commit,
    buffer: Arc<Buffer>,
    pub(super) effects: Effects,
    pub(super) end: Mark,
    pub(super) is_written: bool,
    /// Its write, while that of the commit before it in its zone is unfinished.
    pub(super) held: Option<Job>,
    pub(super) has_batch: bool,
    pub(super) takers: Takers,
}

impl Log {
    /// Whether a record of `bytes` takes a new segment.
    pub(super) fn opens_segment(&self, stream: Stream, bytes: usize) -> bool {
        !self.fits_draft(stream, bytes) && !self.has_open_room(stream, bytes)
    }

    fn fits_draft(&self, stream: Stream, bytes: usize) -> bool {
        self.draft.as_ref().is_some_and(|Draft { commit, buffer, .. }| {
            commit.stream == stream && commit.bytes as usize + bytes <= buffer.len()
        })
    }

    #[inline]
    pub(super) fn usage_after(
        &self,
        usage: Usage,
        removes: Option<RecordRef>,
        adds: Option<u32>,
    ) -> Usage {
        let live_bytes = |footprint: Option<u32>| {
            footprint.map_or(0, |bytes| self.volume.geometry.live_bytes(bytes))
        };
        let Usage { keys, live_bytes: before, catalog } = usage;
        Usage {
            catalog,
            keys: keys + u64::from(adds.is_some()) - u64::from(removes.is_some()),
            live_bytes: (before + live_bytes(adds))
                .saturating_sub(live_bytes(removes.map(|old| old.footprint))),
        }
    }

    /// Logs a key's next record. Returns its header, with its number.
    pub(super) fn append_for_key(
        &mut self,
        stream: Stream,
        flight: FlightId,
        mut record: Record<'_>,
        value: &[u8],
    ) -> Header {
        let at = self.append(stream, &mut record, value);
        let fingerprint = self.volume.fingerprint(self.flights[flight].hash);
        let effect = Effect::of(&record, fingerprint, &self.volume.geometry, at);
        let stored = effect.adds.map(|place| Stored { header: record.header, place });
        self.attach_for_key(flight, effect, stored);
        record.header
    }

    pub(super) fn note_bytes(&self, catalog_record: &CatalogRecord) -> usize {
        let header = Header::new(Kind::Catalog, &catalog_record.encode());
        self.volume.geometry.to_grains(Record { header, key: &[] }.bytes())
    }

    /// Logs a note. The caller has made sure of the space.
    pub(super) fn append_note(&mut self, stream: Stream, catalog_record: CatalogRecord) {
        let value = catalog_record.encode();
        let mut record = Record { header: Header::new(Kind::Catalog, &value), key: &[] };
        self.append(stream, &mut record, &value);
        self.attach(catalog_record.into(), None);
    }

    /// The draft, once it has room for records of `bytes`.
    #[inline]
    pub(super) fn make_draft_for(&mut self, stream: Stream, bytes: usize) -> &mut Draft {
        if !self.fits_draft(stream, bytes) {
            self.begin_draft(stream, bytes);
        }
        self.draft.as_mut().expect("just begun")
    }

    /// Numbers a record and encodes it. The caller has made sure of the space.
    pub(super) fn append(
        &mut self,
        stream: Stream,
        record: &mut Record<'_>,
        value: &[u8],
    ) -> Location {
        self.make_draft_for(stream, record.bytes());
        self.last = self.draw();
        debug_assert!(self.lease.ceiling().is_none_or(|ceiling| self.last <= ceiling));
        record.header.sequence = self.last;
        let Draft { commit, buffer, .. } = self.draft.as_mut().expect("just begun");
        let (start, bytes) =
            (commit.bytes as usize, self.volume.geometry.to_grains(record.bytes()));
        let at = commit.at.plus(start);
        record.encode(
            value,
            self.volume.salt,
            commit.generation,
            at,
            &mut buffer[start..][..bytes],
        );
        commit.bytes += bytes as u32;
        commit.last = self.last;
        at
    }

    /// Notes an effect of the record that was appended last.
    pub(super) fn attach(&mut self, effect: Effect, flight: Option<FlightId>) {
        let adds = effect.adds.map(|new| new.footprint);
        self.catalog.apply(&effect);
        self.usage = self.usage_after(self.usage, effect.removes, adds);
        self.usage.catalog = self.catalog.entries();
        self.unlanded += 1;
        self.draft.as_mut().expect("a record was appended").effects.push((effect, flight));
    }

    /// As [`attach`](Self::attach), and the key's flight lasts until the effect has landed.
    pub(super) fn attach_for_key(
        &mut self,
        flight: FlightId,
        effect: Effect,
        stored: Option<Stored>,
    ) {
        #[cfg(feature = "plugins")]
        {
            self.kept.outdate(&self.flights[flight]);
            self.reorder(flight, stored.map(|stored| stored.header.expiry_ms));
        }
        self.attach(effect, Some(flight));
        self.flights.hold(flight);
        if let Knowledge::Unreadable(old) = self.flights[flight].knowledge {
            reached("an unreadable record is replaced", || true);
            // The record may have been that of another key with the same fingerprint.
            trace::evicting(None);
            self.note_condemned(self.volume.fingerprint(self.flights[flight].hash), old.address);
        }
        self.flights[flight].knowledge = Knowledge::Known(stored);
        self.flights[flight].last = self.last;
    }

    fn begin_draft(&mut self, stream: Stream, record_bytes: usize) {
        self.submit_draft();
        let (geometry, sequence) = (self.volume.geometry, self.draw());
        let (device, at) = self.place(stream, record_bytes);
        let at = at.unwrap_or_else(|| {
            let segment = self.space.open(&self.usage_table, device, sequence);
            self.volume.set_generation(segment, sequence);
            self.notify();
            geometry.first_commit(segment)
        });
        let bytes = geometry.to_units(geometry.commit_header_bytes() + record_bytes);
        let bytes = bytes.max(COMMIT_BLOCKS * geometry.block_bytes as usize);
        let mut buffer = Buffer::new(bytes.min((geometry.segment_bytes - at.offset) as usize));
        buffer[..geometry.commit_header_bytes()].fill(0);
        let commit = Commit {
            at,
            stream,
            device,
            bytes: geometry.commit_header_bytes() as u32,
            opening: self.opening,
            generation: self.volume.generation(at.segment),
            sequence,
            last: sequence,
            previous: self.last,
            durable: Sequence(0),
            time_ms: 0,
        };
        let (effects, takers) = Default::default();
        self.draft =
            Some(Draft { commit, buffer, effects, takers, has_waited: false, has_batch: false });
    }

    /// Completes the draft, if there is one, and schedules its write.
    pub(super) fn submit_draft(&mut self) {
        let Some(Draft { mut commit, mut buffer, effects, takers, has_batch, .. }) =
            self.draft.take()
        else {
            return;
        };
        let seal = self.seal();
        (commit.durable, commit.time_ms) = (seal.durable, seal.time_ms);
        buffer.truncate(self.volume.geometry.to_units(commit.bytes as usize));
        buffer[commit.bytes as usize..].fill(0);
        commit.encode(self.volume.salt, &mut buffer);
        let leaves = self.lanes.submit(&commit, commit.end(&self.volume.geometry));
        let bytes = self.closed_commits.bytes + buffer.len() as u64;
        let end = Mark { sequence: commit.last, time_ms: commit.time_ms, bytes };
        self.closed_commits = end;
        if commit.stream == Stream::Hot {
            self.user_bytes += buffer.len() as u64;
            self.padding_bytes += buffer.len() as u64 - u64::from(commit.bytes);
        }
        let buffer = Arc::new(buffer);
        self.volume.counters.add(Count::Commits, 1);
        let is_durable = self.writes_durably;
        let mut held = Some(Job::Commit { commit, buffer: buffer.clone(), is_durable, leaves });
        let is_ahead =
            |other: &Submitted| !other.is_written && other.commit.lane() == commit.lane();
        if !(self.volume.geometry.spread.is_zoned && self.submitted.iter().any(is_ahead)) {
            self.offer(held.take().expect("just made"), takers.clone());
        }
        self.submitted.push_back(Submitted {
            commit,
            buffer,
            effects,
            end,
            is_written: false,
            held,
            has_batch,
            takers,
        });
    }

    /// What was decided for `key`, if the index does not have that yet.
    fn pending_record(&self, key: Key<'_>) -> Option<Option<Stored>> {
        let flight = &self.flights[self.flights.find(key)?];
        let Knowledge::Known(stored) = flight.knowledge else { return None };
        (flight.last > self.usage_table.last()).then_some(stored)
    }

    /// Whether a user's write of `key`, or its eviction, was decided and has not landed.
    pub(crate) fn is_pending(&self, key: Key<'_>) -> bool {
        self.flights
            .find(key)
            .is_some_and(|flight| self.flights[flight].last_visible > self.usage_table.last())
    }

    /// The same without evictions, which leave an expired key as absent as it is.
    pub(crate) fn is_being_written(&self, key: Key<'_>) -> bool {
        self.flights
            .find(key)
            .is_some_and(|flight| self.flights[flight].last_of_users > self.usage_table.last())
    }

    /// The pending record, with a copy of its value.
    pub(crate) fn pending(&self, key: Key<'_>) -> Option<Option<Found>> {
        Some(self.pending_record(key)?.map(|stored| self.copy(key, stored)))
    }

    fn copy(&self, key: Key<'_>, stored: Stored) -> Found {
        let position =
            self.submitted.partition_point(|other| other.commit.last < stored.header.sequence);
        let (commit, bytes) = match (self.submitted.get(position), &self.draft) {
            (Some(Submitted { commit, buffer, .. }), _) => (commit, &**buffer),
            (None, Some(Draft { commit, buffer, .. })) => (commit, buffer),
            (None, None) => unreachable!("a record that has not landed is in a commit"),
        };
        let start = self.volume.geometry.location(stored.place.address).offset - commit.at.offset;
        let value = Record { header: stored.header, key: key.bytes }.value_range();
        let buffer = Buffer::copy_of(&bytes[start as usize..][value]);
        Found { stored, value: 0..buffer.len(), buffer }
    }
}
