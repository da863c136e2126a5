//! A copy of a whole store, for a peer whose log is too far behind.
//!
//! Unlike a backup, an image keeps all that later entries may refer to: versions, the ids of pools and
//! of large values, keys that have expired, and the chunks of values that are still being written.

use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use udepot_log::catalog_record::{CatalogRecord, PoolSettings};
use udepot_log::large::Chunk;
use udepot_log::record::{Header, Kind};
use udepot_log::stamp::Horizon;
use udepot_log::{CHUNK_POOL, checksum};

use super::parcel::Packer;
use crate::engine::{Item, ScanOptions, Snapshot};
use crate::generate::{Outlet, generate};
use crate::volume::{Extent, Stage};
use crate::{Error, LocalStore, Result};

/// A part ends once it has this many records, or a block's bytes. With one more record it still fits a
/// commit.
const PART_RECORDS: usize = 2048;
const CHUNKS_IN_FLIGHT: usize = 8;
/// No user's pool has a control character in its name.
const PLACEHOLDER: &str = "\0";

/// A store as it was after one entry. It holds back space as a backup does.
pub struct Image {
    store: LocalStore,
    snapshot: Arc<Snapshot>,
    horizon: Horizon,
    next_pool_id: u32,
    /// The values that may still get a head, and how many chunks each has.
    uploads: Vec<(NonZeroU64, u32)>,
}

/// Cuts records into parts.
struct Parts {
    outlet: Outlet<Bytes>,
    packer: Packer,
    records: usize,
    block_bytes: usize,
}

impl Parts {
    async fn push(&mut self, header: Header, key: &[u8], value: &[u8]) {
        if self.records == 0 {
            self.packer.reserve(self.block_bytes + self.block_bytes / 8);
        }
        self.packer.push(header, key, value);
        self.records += 1;
        if self.packer.len() >= self.block_bytes || self.records >= PART_RECORDS {
            self.send().await;
        }
    }

    async fn send(&mut self) {
        if std::mem::take(&mut self.records) > 0 {
            let packer = std::mem::replace(&mut self.packer, Packer::new(Horizon::default()));
            self.outlet.send(packer.finish()).await;
        }
    }

    async fn push_pool(&mut self, record: CatalogRecord) {
        let value = record.encode();
        self.push(Header::new(Kind::Catalog, &value), &[], &value).await;
        self.send().await;
    }
}

impl Image {
    pub(super) async fn open(store: LocalStore) -> Result<Self> {
        let snapshot = store.engine().snapshot_at_gate().await?;
        let (horizon, next_pool_id, uploads) = store.engine().log().peek(|log| {
            let horizon = log.applied_entry().map(|entry| entry.stamp.horizon).unwrap_or_default();
            let catalog = log.catalog(Stage::Applied);
            let uploads = catalog.orphaned().iter().filter(|(id, _)| id.get() >= horizon.upload);
            (horizon, catalog.next_id(), uploads.map(|(&id, &chunks)| (id, chunks)).collect())
        });
        Ok(Self { store, snapshot, horizon, next_pool_id, uploads })
    }

    /// The records of the entry that must follow the last part.
    pub fn end(&self) -> Bytes {
        Packer::new(self.horizon).finish()
    }

    /// The parts, which an empty store must [load](super::Replica::load) in order.
    pub fn into_parts(self) -> impl Stream<Item = Result<Bytes>> + Unpin {
        let packer = Packer::new(Horizon::default());
        let block_bytes = self.store.engine().volume.geometry.block_bytes as usize;
        generate(async move |outlet| {
            self.send(Parts { outlet, packer, records: 0, block_bytes }).await
        })
    }

    async fn send(&self, mut parts: Parts) -> Result<()> {
        // The peer must never give out the id of a pool that was dropped, since others may still
        // have records with that id. A pool that comes and goes uses those ids up.
        if self.next_pool_id > 1 {
            let settings = PoolSettings::new(PLACEHOLDER.into(), self.next_pool_id - 1);
            parts.push_pool(CatalogRecord::Pool(settings)).await;
            parts.push_pool(CatalogRecord::Dropped(PLACEHOLDER.into())).await;
        }
        for settings in self.snapshot.pools.settings() {
            parts.push_pool(CatalogRecord::Pool(settings.clone())).await;
        }
        for &(id, chunks) in &self.uploads {
            self.send_chunks(&mut parts, id, chunks).await?;
        }
        let (io, options) =
            (self.store.io()?, ScanOptions { prefix: Vec::new(), checks_values: false });
        let mut found = generate(|outlet| self.snapshot.scan(&io, None, &options, outlet));
        while let Some(items) = found.next().await {
            for item in items? {
                let item @ Item { stored, .. } = &item?;
                let ((key, value), mut header) = (item.parts(), stored.header);
                if let Some(large) = header.large {
                    header.is_damaged |=
                        !self.send_chunks(&mut parts, large.id, large.chunks()).await?;
                }
                let sum = checksum(value);
                header.is_damaged |= std::mem::replace(&mut header.value_checksum, sum) != sum;
                parts.push(header, key, value).await;
            }
        }
        parts.send().await;
        Ok(())
    }

    /// Sends a value's chunks in order, up to the first that is gone. Returns whether that was all.
    async fn send_chunks(&self, parts: &mut Parts, id: NonZeroU64, chunks: u32) -> Result<bool> {
        let (volume, io) = (&self.store.engine().volume, self.store.io()?);
        let read = async |number| {
            let key = Chunk { id, number }.key();
            (key, self.snapshot.find(&io, volume.key(CHUNK_POOL, &key), |_| u64::MAX).await)
        };
        let mut reads = stream::iter(0..chunks).map(read).buffered(CHUNKS_IN_FLIGHT);
        while let Some((key, found)) = reads.next().await {
            match found {
                Ok(Some((value, stored))) => parts.push(stored.header, &key, &value).await,
                Ok(None) => return Ok(false),
                // The peer gets the chunk as damaged too, so that a later read can mend it.
                Err(Error::Damaged { .. }) => {
                    let found =
                        volume.find(&io, volume.key(CHUNK_POOL, &key), Extent::Whole).await?;
                    let Some(header) = found.map(|found| found.stored.header) else {
                        return Ok(false);
                    };
                    let zeros = vec![0; header.value_bytes as usize];
                    let header =
                        Header { is_damaged: true, value_checksum: checksum(&zeros), ..header };
                    parts.push(header, &key, &zeros).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }
}
