//! Reading a damaged checkpoint's blocks, skipping those that are unreadable.

use std::collections::BTreeSet;

use udepot_io::Driver;
use udepot_log::Location;
use udepot_log::checkpoint::{Block, Digest, Summary};

use super::walk::read_despite_faults;
use crate::volume::Volume;

/// Calls `visit` for each readable block, after correcting one flipped bit if needed. Stops early
/// at a segment with no readable block, because only a segment's blocks name the next segment.
pub(super) async fn visit_blocks(
    volume: &Volume,
    driver: &Driver,
    checkpoint: &Summary,
    mut visit: impl FnMut(Block<'_>),
) {
    let (geometry, mut seen) = (&volume.geometry, BTreeSet::new());
    let (mut next, mut left) = (Some(checkpoint.first_segment), checkpoint.blocks as usize);
    while let Some(segment) =
        next.take().filter(|&next| next.0 < geometry.segment_count && seen.insert(next))
    {
        let block_bytes = geometry.block_bytes as usize;
        for offset in (0..geometry.segment_bytes).step_by(block_bytes).take(left) {
            let at = Location { segment, offset };
            let mut bytes = read_despite_faults(volume, driver, at, block_bytes).await;
            let place = (volume.salt, checkpoint.id, at);
            if Block::decode(&bytes, place).is_none() {
                Block::mend(&mut bytes, place);
            }
            if let Some(block) = Block::decode(&bytes, place) {
                next = Some(block.next_segment);
                visit(block);
            }
            left -= 1;
        }
    }
}

/// Computes the digest that a checkpoint of format 1 lacks, so that loading the checkpoint corrects
/// a flipped bit. A normal opening cannot risk a wrong correction. A repair can, because it reports
/// each entry that points to no record.
pub(super) async fn with_digest(volume: &Volume, driver: &Driver, checkpoint: &Summary) -> Summary {
    let mut digest = checkpoint.digest;
    if digest == Digest::default() {
        visit_blocks(volume, driver, checkpoint, |block| digest.add(block.used)).await;
    }
    Summary { digest, ..checkpoint.clone() }
}
