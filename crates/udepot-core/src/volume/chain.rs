//! Writing a checkpoint as a chain of blocks.
//!
//! The usage table is a copy as of the cut. The index is scanned one table at a time while writes
//! continue, so the scan leaves out entries whose records were written after the cut. Replay adds
//! those entries again.

use std::sync::Arc;

use udepot_index::Cursor;
use udepot_io::{Buffer, Driver};
use udepot_log::checkpoint::{Content, Digest, Entry, Packing, Summary, encode_block};
use udepot_log::{Address, Location, SegmentId, Sequence, UsageTable};

use super::{SavedOrders, Volume};
use crate::Result;
use crate::trace::reached;

/// The writer of one checkpoint's blocks.
pub(crate) struct Chain<'a> {
    volume: &'a Volume,
    driver: &'a Driver,
    id: Sequence,
    segments: &'a [SegmentId],
    blocks: u32,
    digest: Digest,
}

impl Chain<'_> {
    /// Writes `usage_table`, and the `orders` and the index as of that table's last commit, to `segments`. Returns
    /// the checkpoint's summary, and how many of the segments it used.
    pub(crate) async fn write(
        (volume, driver): (&Volume, &Driver),
        (usage_table, orders): (&UsageTable, SavedOrders),
        id: Sequence,
        segments: &[SegmentId],
    ) -> Result<(Summary, usize)> {
        let mut chain =
            Chain { volume, driver, id, segments, blocks: 0, digest: Digest::default() };
        chain.write_all(usage_table, orders).await?;
        let used = chain.blocks.div_ceil(chain.blocks_per_segment()) as usize;
        chain.finish_zone(used - 1).await?;
        let summary = Summary {
            id,
            cut: usage_table.last(),
            first_segment: segments[0],
            blocks: chain.blocks,
            digest: chain.digest,
            keys: usage_table.usage().keys,
            cursors: usage_table.cursors().to_vec(),
        };
        Ok((summary, used))
    }

    /// On a zoned drive, finishes the checkpoint's segment at `position`, so that its zone does not
    /// stay open.
    async fn finish_zone(&self, position: usize) -> Result<()> {
        let Volume { array, placement, geometry, .. } = self.volume;
        if geometry.spread.is_zoned {
            array.finish(self.driver, placement.start(self.segments[position])).await?;
        }
        Ok(())
    }

    fn blocks_per_segment(&self) -> u32 {
        self.volume.geometry.segment_bytes / self.volume.geometry.block_bytes
    }

    async fn write_all(&mut self, usage_table: &UsageTable, orders: SavedOrders) -> Result<()> {
        let Volume { geometry, index, .. } = self.volume;
        let precedes_cut = |entry: &Entry| {
            let at = geometry.location(entry.address);
            let is_reused = self.volume.generation(at.segment) > usage_table.last();
            reached("a segment is reused during a checkpoint's scan", || {
                is_reused && usage_table.segment(at.segment).records > 0
            });
            !is_reused && at.offset < usage_table.written_bytes(at.segment)
        };
        let (mut catalog, mut entries) = (usage_table.catalog().encode(), Vec::new());
        orders.encode(&mut catalog);
        let (mut catalog, mut rows) = (&catalog[..], Vec::new());
        let packing = Packing::new(geometry, usage_table.usage().keys);
        let (mut cursor, tables) = (Some(Cursor::default()), index.table_count());
        let displacements = if cfg!(feature = "simulation") { index.displacements() } else { 0 };
        for run in usage_table.segments().runs() {
            rows.extend(run);
            let mut rest = Content { catalog, rows: &rows, entries: &[], packing };
            while rest.least_bytes() >= geometry.block_bytes as usize {
                self.write_block(&mut rest).await?;
            }
            catalog = &catalog[catalog.len() - rest.catalog.len()..];
            rows.drain(..rows.len() - rest.rows.len());
        }
        let mut rows = &rows[..];
        while let Some(table) = cursor {
            let sorted = entries.len();
            cursor = index.visit(table, |fingerprint, address| {
                entries.extend(
                    Some(Entry { fingerprint, address: Address(address) }).filter(precedes_cut),
                );
            });
            // Tables come in the order of their fingerprints, so sorting each sorts them all.
            entries[sorted..].sort_unstable_by_key(|entry| entry.fingerprint);
            let mut rest = Content { catalog, rows, entries: &entries, packing };
            while rest.least_bytes() >= cursor.map_or(1, |_| geometry.block_bytes as usize) {
                self.write_block(&mut rest).await?;
            }
            let left = rest.entries.len();
            catalog = &catalog[catalog.len() - rest.catalog.len()..];
            rows = &rows[rows.len() - rest.rows.len()..];
            entries.drain(..entries.len() - left);
            futures_lite::future::yield_now().await;
        }
        reached("an entry is displaced during a checkpoint's scan", || {
            index.displacements() > displacements
        });
        reached("the index grows during a checkpoint's scan", || index.table_count() > tables);
        self.volume.check_index()
    }

    async fn write_block(&mut self, content: &mut Content<'_>) -> Result<()> {
        let Volume { geometry, salt, .. } = self.volume;
        let position = (self.blocks / self.blocks_per_segment()) as usize;
        let offset = self.blocks % self.blocks_per_segment() * geometry.block_bytes;
        let at = Location { segment: self.segments[position], offset };
        let next = self.segments.get(position + 1).copied().unwrap_or_default();
        let mut block = Buffer::new(geometry.block_bytes as usize);
        let used = encode_block((*salt, self.id, at), next, content, &mut block);
        self.digest.add(&block[..used]);
        if !geometry.spread.is_zoned {
            block.truncate(geometry.to_units(used));
        }
        if offset == 0 && position > 0 {
            self.finish_zone(position - 1).await?;
        }
        self.blocks += 1;
        self.volume.write(self.driver, at, Arc::new(block)).await
    }
}
