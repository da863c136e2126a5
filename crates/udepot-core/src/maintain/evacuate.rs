//! Evacuating one segment, with as many threads as the writers' pace calls for.
//!
//! While the cleaner keeps up, maintenance makes one [`Pass`] over the segment by itself. Once
//! free segments run short, the segment is cut into parts for the [cleaner threads](Cleaners).
//! They all work on the same victim, so the cleaner still needs only one free segment to finish.

use futures_util::future::join_all;
use udepot_log::{SegmentId, SpacePriority, earlier_expiry};

use super::cleaners::Cleaners;
use super::pass::{Ending, Eviction, Halt, Leftover, Part, Purpose};
use crate::Result;
use crate::log::Log;
use crate::trace::reached;

/// A part is worth a thread from this many blocks on.
const PART_BLOCKS: u32 = 4;

/// Uses at most `threads` cleaner threads. Fails only if the log has.
pub(super) async fn evacuate(
    cleaners: &Cleaners<'_>,
    threads: u32,
    segment: SegmentId,
    purpose: Purpose,
) -> Result<Ending> {
    match try_evacuate(cleaners, threads, segment, purpose).await {
        Ok(ending) | Err(Halt::Ended(ending)) => Ok(ending),
        Err(Halt::Failed(error)) => Err(error),
        Err(Halt::Unreadable(error)) => {
            tracing::warn!("{error}: segment {} cannot be cleaned for now", segment.0);
            Ok(Ending::Unreadable(error))
        }
    }
}

async fn try_evacuate(
    cleaners: &Cleaners<'_>,
    threads: u32,
    segment: SegmentId,
    purpose: Purpose,
) -> Result<Ending, Halt> {
    let log = cleaners.engine().log();
    let current_row = || log.peek(|log| *log.usage_table().segment(segment));
    let (whole, count) = log.peek(|log| {
        let (table, row) = (log.usage_table(), *log.usage_table().segment(segment));
        let offsets = table.geometry().first_commit(segment).offset..table.written_bytes(segment);
        let occupied_bytes = log.space().occupied_bytes(table, segment);
        let count = part_count(log, occupied_bytes, purpose).min(1 + threads);
        let may_spare = count == 1 && purpose == Purpose::Clean;
        let spare_commits =
            if may_spare { table.geometry().spare_commits(occupied_bytes) } else { 0 };
        (Part { segment, row, offsets, purpose, spare_commits }, count)
    });
    reached("a segment is cleaned in several parts", || count > 1);
    let parts = split(&whole, count, cleaners.engine().volume.geometry.write_unit_bytes);
    let mut leftover = Leftover::default();
    for part in join_all(parts.enumerate().map(|(place, part)| cleaners.scan(place, part))).await {
        let Leftover { next_expiry_ms, chunks, is_sated } = part?;
        leftover.next_expiry_ms = earlier_expiry(leftover.next_expiry_ms, next_expiry_ms);
        leftover.chunks += chunks;
        leftover.is_sated |= is_sated;
    }
    if purpose == Purpose::Sweep {
        log.with(|log| {
            log.change_accounts(|all| all.note_sweep(segment, &whole.row, leftover.next_expiry_ms))
        });
        return Ok(Ending::Done);
    }
    if leftover.is_sated || current_row().last_commit != whole.row.last_commit {
        return Ok(Ending::Done);
    }
    if current_row().records > leftover.chunks {
        // The scan may have used up an eviction's allowance for rescues.
        let purpose = match purpose {
            Purpose::Evict(eviction) => Purpose::Evict(Eviction { rescue_bytes: 0, ..eviction }),
            other => other,
        };
        leftover = cleaners.pass(Part { purpose, ..whole.clone() }).salvage().await?;
    }
    // A record that was replaced while it was being moved may be held where it is.
    let snapshots = cleaners.engine().writes().snapshots();
    let mut held = snapshots.held_in(segment);
    if !held.is_empty() {
        reached("a record becomes held while its segment is cleaned", || true);
        cleaners.pass(whole).take_each(held).await?;
        held = snapshots.held_in(segment);
    }
    Ok(if current_row().records <= leftover.chunks && held.is_empty() {
        Ending::Done
    } else {
        Ending::Stuck
    })
}

/// Into how many parts a segment is worth cutting. Each part ends in a commit of its own, whose
/// padding must not use up the space that the cleaning gains.
fn part_count(log: &Log, occupied_bytes: u32, purpose: Purpose) -> u32 {
    let geometry = log.usage_table().geometry();
    let is_behind = log.need().is_some()
        || log.space().spare(log.checkpoint_bytes()) <= SpacePriority::Put as i64;
    // The limits of other evictions hold for the segment as a whole.
    let is_divisible = matches!(
        purpose,
        Purpose::Clean | Purpose::Evict(Eviction { rescue_bytes: 0, keys: u64::MAX, .. })
    );
    if !is_behind || !is_divisible {
        return 1;
    }
    let worthwhile = (geometry.segment_bytes / (PART_BLOCKS * geometry.block_bytes)).max(2);
    worthwhile.min(1 + geometry.spare_commits(occupied_bytes))
}

/// `count` parts of about the same length, which start on write units.
fn split(whole: &Part, count: u32, unit_bytes: u32) -> impl Iterator<Item = Part> {
    let units = whole.offsets.len() as u32 / unit_bytes;
    let boundary = move |place: u32| whole.offsets.start + units * place / count * unit_bytes;
    (0..count)
        .map(move |place| Part { offsets: boundary(place)..boundary(place + 1), ..whole.clone() })
}
