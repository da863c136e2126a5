//! Parcels: records on their way to a peer.
//!
//! A parcel is a [`Source`] and then records, exactly as they lie in the sender's log. So the sender
//! encodes nothing, and the checksums that were made when a value arrived protect it all the way.

use std::collections::HashSet;

use bytes::{Buf, Bytes};
use udepot_log::catalog_record::{CatalogRecord, PoolSettings};
use udepot_log::record::{Encoding, Header, Kind, Record};
use udepot_log::stamp::{Horizon, Link, Stamp};
use udepot_log::{CHUNK_POOL, Catalog, Location, Pool, Salt, SegmentId, Sequence, UNKNOWN_POOL};

use crate::volume::{Stage, Volume};
use crate::write::{Guard, Intent, Load, Write, WritePath};
use crate::{Condition, Error, Result};

/// No store's versions, ids or time get this far, and the superblock could not record them.
const NUMBER_LIMIT: u64 = 1 << 62;

pub(super) fn malformed() -> Error {
    Error::invalid("a peer has sent records that are damaged, or that do not follow from the log")
}

/// What it takes to read the records of a parcel.
#[derive(Clone, Copy)]
pub(super) struct Source {
    salt: Salt,
    /// Where the first record lies.
    link: Link,
    grain_bytes: u32,
    horizon: Horizon,
}

impl Source {
    pub(super) fn new(volume: &Volume, link: Link, horizon: Horizon) -> Self {
        Self { salt: volume.salt, link, grain_bytes: volume.geometry.grain_bytes, horizon }
    }

    pub(super) fn encode(self) -> Vec<u8> {
        let Self { salt, link: Link { at, generation }, grain_bytes, horizon } = self;
        let long = [salt.0, generation.0, horizon.version, horizon.upload, horizon.time_ms];
        let short = [at.segment.0, at.offset, grain_bytes];
        [long.map(u64::to_le_bytes).concat(), short.map(u32::to_le_bytes).concat()].concat()
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let mut long = || bytes.try_get_u64_le().ok();
        let (salt, generation) = (Salt(long()?), Sequence(long()?));
        let horizon = Horizon { version: long()?, upload: long()?, time_ms: long()? };
        let mut short = || bytes.try_get_u32_le().ok();
        let (at, grain_bytes) =
            (Location { segment: SegmentId(short()?), offset: short()? }, short()?);
        let is_sane = grain_bytes > 0
            && horizon.version.max(horizon.time_ms) < NUMBER_LIMIT
            && u32::try_from(at.offset as usize + bytes.len()).is_ok();
        is_sane.then_some(Self { salt, link: Link { at, generation }, grain_bytes, horizon })
    }

    /// Each record with its value. `None` stands for one that fails a checksum, and is the last item.
    fn records(self, bytes: &[u8]) -> impl Iterator<Item = Option<(Record<'_>, &[u8])>> {
        let (Link { at, generation }, mut start) = (self.link, 0);
        std::iter::from_fn(move || {
            let rest = bytes.get(start..).filter(|rest| !rest.is_empty())?;
            let record = Record::decode(rest, self.salt, generation, at.plus(start));
            let found = record.and_then(|record| Some((record, record.verified_value(rest)?)));
            start += found.map_or(rest.len(), |(record, _)| {
                record.bytes().next_multiple_of(self.grain_bytes as usize)
            });
            Some(found)
        })
    }
}

/// The stamp and the parcel of an entry whose `records` were read at `link`, if they are intact.
pub(super) fn from_commit(volume: &Volume, link: Link, records: &[u8]) -> Option<(Stamp, Bytes)> {
    let source = Source::new(volume, link, Horizon::default());
    let mut found = source.records(records);
    let (_, value) = found.next()?.filter(|(record, _)| record.header.kind == Kind::Stamp)?;
    let stamp = Stamp::decode(value).filter(|_| found.all(|record| record.is_some()))?;
    let mut parcel = Source { horizon: stamp.horizon, ..source }.encode();
    parcel.extend(records);
    Some((stamp, parcel.into()))
}

/// Makes a parcel of records that do not lie together.
pub(super) struct Packer {
    bytes: Vec<u8>,
    start: usize,
}

impl Packer {
    pub(super) fn new(horizon: Horizon) -> Self {
        let bytes =
            Source { salt: Salt(0), link: Link::default(), grain_bytes: 1, horizon }.encode();
        Self { start: bytes.len(), bytes }
    }

    /// Makes room for records of `bytes`.
    pub(super) fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// The length of the records so far.
    pub(super) fn len(&self) -> usize {
        self.bytes.len() - self.start
    }

    /// Adds a record, whose `header` has the length and the checksum of `value`.
    #[inline]
    pub(super) fn push(&mut self, header: Header, key: &[u8], value: &[u8]) {
        let record = Record { header: Header { sequence: Sequence(0), ..portable(header) }, key };
        let (at, end) = (Location::default().plus(self.len()), self.bytes.len());
        self.bytes.resize(end + record.bytes(), 0);
        record.encode(value, Salt(0), Sequence(0), at, &mut self.bytes[end..]);
    }

    pub(super) fn finish(self) -> Bytes {
        self.bytes.into()
    }
}

/// The header without what holds only in the store that wrote it.
pub(super) fn portable(header: Header) -> Header {
    Header {
        kind: if header.has_value() { Kind::Value } else { header.kind },
        version: header.has_value().then(|| header.version()),
        replaces: None,
        releases: None,
        changes_order: false,
        encoding: Encoding::default(),
        ..header
    }
}

/// Refuses a change to pools that no store with this `catalog` would make. An entry uses no id again,
/// while an image brings its pools in any order.
pub(super) fn check_pool(record: &CatalogRecord, catalog: &Catalog, is_entry: bool) -> Result<()> {
    let follows = match record {
        CatalogRecord::Pool(PoolSettings { id, name, .. }) => match catalog.pool(*id) {
            Some(known) => known.settings.name == *name,
            None => *id < UNKNOWN_POOL && (!is_entry || *id >= catalog.next_id()),
        },
        CatalogRecord::Dropped(name) => !name.is_empty() && catalog.named(name).is_some(),
        CatalogRecord::Trimmed(_) => false,
    };
    follows.then_some(()).ok_or_else(malformed)
}

/// The records of an image's part as a load. `None` if one of them needs the whole write path, as a
/// change to pools does, a chunk, or a key of an ordered pool.
pub(super) fn to_load(path: &WritePath, parcel: &Bytes) -> Result<Option<Load>> {
    let mut bytes = &parcel[..];
    let source = Source::decode(&mut bytes).ok_or_else(malformed)?;
    let is_plain = |id| {
        let is_unordered = |pool: &Pool| pool.settings.order_id == 0;
        path.log().peek(|log| log.catalog(Stage::Decided).pool(id).is_some_and(is_unordered))
    };
    let (mut load, mut last_pool) = (Load::new(path, parcel.clone()), None);
    for found in source.records(bytes) {
        let (Record { header, key }, _) = found.ok_or_else(malformed)?;
        let is_known = last_pool.replace(header.pool) == Some(header.pool);
        if header.kind != Kind::Value || header.is_leaf || !is_known && !is_plain(header.pool) {
            return Ok(None);
        }
        load.push(path, Record { header: portable(header), key });
    }
    Ok(last_pool.map(|_| load))
}

/// What a parcel asks of the store that takes it.
pub(super) enum Content<'a> {
    /// The last write of each key.
    Writes(Vec<Write<'a>>),
    Pool(CatalogRecord),
}

pub(super) struct Parcel<'a> {
    pub(super) horizon: Horizon,
    pub(super) content: Content<'a>,
}

impl<'a> Parcel<'a> {
    /// No bytes at all are a parcel with no records.
    pub(super) fn decode(mut bytes: &'a [u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(Self { horizon: Horizon::default(), content: Content::Writes(Vec::new()) });
        }
        let source = Source::decode(&mut bytes).ok_or_else(malformed)?;
        let (mut writes, mut pool) = (Vec::new(), None);
        for found in source.records(bytes) {
            let (Record { header, key }, value) = found.ok_or_else(malformed)?;
            let is_chunk = header.pool == CHUNK_POOL;
            match header.kind {
                // Each store writes its own stamps and leaves.
                Kind::Stamp => {}
                _ if header.is_leaf => {}
                Kind::Value | Kind::Tombstone if !is_chunk || header.kind == Kind::Value => {
                    let intent = Intent::new(portable(header), Guard::Condition(Condition::Always));
                    writes.push((header.pool, key, Write::new(key, value, intent)));
                }
                Kind::Catalog if pool.is_none() => {
                    let record =
                        CatalogRecord::decode(value).filter(|record| record.subject().is_some());
                    pool = Some(record.ok_or_else(malformed)?);
                }
                _ => return Err(malformed()),
            }
        }
        let content = match pool {
            Some(_) if !writes.is_empty() => return Err(malformed()),
            Some(record) => Content::Pool(record),
            None => {
                let mut later = HashSet::with_capacity_and_hasher(
                    writes.len(),
                    foldhash::fast::RandomState::default(),
                );
                let last =
                    writes.into_iter().rev().filter(|&(pool, key, _)| later.insert((pool, key)));
                let mut writes: Vec<_> = last.map(|(_, _, write)| write).collect();
                writes.reverse();
                Content::Writes(writes)
            }
        };
        Ok(Self { horizon: source.horizon, content })
    }
}
