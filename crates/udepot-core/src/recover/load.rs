//! Loading a checkpoint: its entries go into the index, and its rows and catalog become the usage
//! table.
//!
//! One flipped bit in a block is corrected, if the checkpoint's digest confirms the correction. Any
//! other damage fails the load.

use std::time::{Duration, Instant};

use udepot_io::Driver;
use udepot_log::checkpoint::{Block, Digest, Summary};
use udepot_log::{Catalog, Location, SegmentId, SegmentTable, SegmentUsage, UsageTable};

use super::selection::Selection;
use crate::Result;
use crate::volume::{Volume, Window};

/// Logs how far a long step has come, once a second.
pub(super) struct Progress(Instant);

impl Progress {
    pub(super) fn start() -> Self {
        Self(Instant::now())
    }

    pub(super) fn report(&mut self, step: &str, done: u64, total: u64) {
        if self.0.elapsed() >= Duration::from_secs(1) {
            self.0 = Instant::now();
            tracing::info!("{step}: {}%", (100 * done / total.max(1)).min(100));
        }
    }
}

/// The parts of a checkpoint other than its entries. After a failed load, the fields hold as much
/// as could be read, which repair uses.
#[derive(Default)]
pub(crate) struct Loaded {
    pub(crate) catalog: Vec<u8>,
    rows: SegmentTable<SegmentUsage>,
    /// The segments that hold the checkpoint.
    pub(crate) segments: Vec<SegmentId>,
    /// The blocks in which a flipped bit was corrected.
    pub(crate) mended: Vec<Location>,
}

impl Loaded {
    /// Puts the checkpoint's entries into the index, and returns the usage table at the cut.
    pub(crate) async fn load(
        &mut self,
        volume: &Volume,
        driver: &Driver,
        summary: &Summary,
    ) -> Result<UsageTable> {
        self.load_selected(volume, driver, summary, &Selection::All).await
    }

    pub(super) async fn load_selected(
        &mut self,
        volume: &Volume,
        driver: &Driver,
        summary: &Summary,
        selection: &Selection,
    ) -> Result<UsageTable> {
        let (geometry, Self { catalog, rows, segments, mended }) = (&volume.geometry, self);
        let (mut window, mut progress) = (Window::new(volume, driver), Progress::start());
        let (mut entries, mut keys, mut digest) = (Vec::new(), 0, Digest::default());
        let first = Location { segment: summary.first_segment, offset: 0 };
        let damaged = |at| volume.damaged(at, "the checkpoint is unreadable; run `udepot repair`");
        let mut at = first;
        for done in 0..summary.blocks {
            if at.segment.0 >= geometry.segment_count
                || at.offset == 0 && segments.contains(&at.segment)
            {
                return Err(damaged(at));
            }
            segments.extend((at.offset == 0).then_some(at.segment));
            let bytes = window.bytes(at, geometry.block_bytes as usize).await?;
            let place = (volume.salt, summary.id, at);
            let block = match Block::decode(bytes, place) {
                Some(block) => block,
                // Format 1 has no digest that could confirm a correction.
                None if summary.digest == Digest::default() => return Err(damaged(at)),
                None => {
                    mended.extend(Block::mend(bytes, place).then_some(at));
                    Block::decode(bytes, place).ok_or_else(|| damaged(at))?
                }
            };
            digest.add(block.used);
            catalog.extend(block.catalog);
            rows.extend(block.rows());
            entries.clear();
            let mut is_sane = true;
            let unpacked = block.visit_entries(|entry| {
                keys += 1;
                is_sane &= keys <= summary.keys
                    && volume.is_fingerprint(entry.fingerprint)
                    && geometry.contains(entry.address);
                if is_sane && selection.keeps(geometry, entry.address, summary.cut) {
                    entries.push((entry.fingerprint, entry.address.0));
                }
            });
            unpacked.filter(|()| is_sane).ok_or_else(|| damaged(at))?;
            volume.index.insert_many(&entries);
            volume.check_index()?;
            at = at.plus(geometry.block_bytes as usize);
            if at.offset == geometry.segment_bytes {
                at = Location { segment: block.next_segment, offset: 0 };
            }
            progress.report("loading the checkpoint", done.into(), summary.blocks.into());
        }
        if let Some(&at) = mended.first().filter(|_| digest != summary.digest) {
            catalog.clear();
            mended.clear();
            return Err(damaged(at));
        }
        let (catalog, orders) = match summary.blocks {
            0 => (Catalog::default(), &[][..]),
            _ => Catalog::decode(catalog).ok_or_else(|| damaged(first))?,
        };
        volume.orders.lock().load(&catalog, orders);
        Ok(UsageTable::new(*geometry, summary, std::mem::take(rows), catalog))
    }
}
