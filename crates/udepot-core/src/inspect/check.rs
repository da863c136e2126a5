//! Checking a store: verifying every checksum that is in use, and the index and the counts against
//! the log.
//!
//! The check verifies the superblocks and the seals, and recovers the store in memory as an opening
//! would. It then walks every segment that is in use, and compares the live records with the usage
//! table, the catalog and the orders.

use futures_util::stream::{self, StreamExt};
use udepot_io::{Driver, ZoneState};
use udepot_log::Location;
use udepot_log::commit::decode_segment_header;
use udepot_log::seal::{self, Seal};
use udepot_log::superblock::{self, Superblock};

use super::audit::{Audit, Work};
use super::walk::read_despite_faults;
use super::{Event, FLIPPED_IN_CHECKPOINT, Harm, Reporter, Summary};
use crate::recover::{examine, read_copy, read_superblock};
use crate::volume::{Stretch, Volume};
use crate::{Error, Result};

const HEADERS_IN_FLIGHT: usize = 64;

pub(crate) async fn check(
    volume: &Volume,
    driver: &Driver,
    superblock: &Superblock,
    listener: &mut dyn FnMut(Event),
) -> Result<Summary> {
    let mut reporter = Reporter::new(&volume.array, listener);
    check_superblocks_and_seals(volume, driver, superblock, &mut reporter).await;
    let (usage_table, mended) = match examine(volume, driver, superblock).await {
        Ok(examined) => (examined.usage_table, examined.mended),
        Err(error @ Error::Damaged { what, .. }) => {
            reporter.report(Harm::Gap, volume.array.position_of(&error), what);
            return Ok(reporter.summary);
        }
        Err(error) => return Err(error),
    };
    for at in mended {
        reporter.report(Harm::Correctable, volume.placement.position(at), FLIPPED_IN_CHECKPOINT);
    }
    let geometry = &volume.geometry;
    // Only segments with live records and segments of the tail are checked. Any other segment may
    // have been reused.
    let in_use = geometry.segments().zip(usage_table.segments().iter());
    let mut stretches: Vec<_> = in_use
        .filter(|(_, row)| row.records > 0 || row.last_commit > superblock.checkpoint.cut)
        .map(|(segment, row)| {
            let (from, end) = (geometry.first_commit(segment), usage_table.written_bytes(segment));
            Stretch::new(row.generation, from, end, row.last_commit)
        })
        .collect();
    // In this order, a large value's chunks come close to each other.
    stretches.sort_unstable_by_key(|stretch| stretch.generation);
    reporter.total =
        stretches.iter().map(|stretch| u64::from(stretch.end - stretch.from.offset)).sum();

    let header = async |stretch: &Stretch| {
        let at = Location { offset: 0, ..stretch.from };
        let bytes =
            read_despite_faults(volume, driver, at, geometry.write_unit_bytes as usize).await;
        (decode_segment_header(&bytes, volume.salt, at.segment) != Some(stretch.generation))
            .then_some(at)
    };
    let mut headers = stream::iter(&stretches).map(header).buffered(HEADERS_IN_FLIGHT);
    while let Some(damaged) = headers.next().await {
        damaged.inspect(|&at| {
            reporter.report(
                Harm::Damaged,
                volume.placement.position(at),
                "a segment's header is unreadable",
            );
        });
    }

    let work = Work::new(volume, &usage_table, &stretches);
    let mut audit = Audit::new(&work, reporter);
    audit.walk_with_helpers();
    audit.walk(driver).await;
    Ok(audit.finish())
}

async fn check_superblocks_and_seals(
    volume: &Volume,
    driver: &Driver,
    superblock: &Superblock,
    reporter: &mut Reporter<'_>,
) {
    let array = &volume.array;
    for (drive, number) in
        volume.placement.drives.iter().flat_map(|&drive| [(drive, 0), (drive, 1)])
    {
        let offset = array.slot(drive, superblock::OFFSETS[number]);
        let copy = read_copy(array, driver, drive, number).await.ok();
        if copy.is_none_or(|copy| Superblock::decode(&copy).is_err()) {
            // A missing copy is not always damage: a drive has one copy until its first opening,
            // and a zone is reset before it is rewritten.
            let is_new =
                read_superblock(array, driver, drive).await.is_ok_and(|own| own.opening == 0);
            let is_reset = volume.geometry.spread.is_zoned
                && array.zone(offset).is_ok_and(|zone| zone.state == ZoneState::Empty);
            let is_damage = superblock.closed && !is_new && !is_reset;
            let harm = if is_damage { Harm::Damaged } else { Harm::None };
            reporter.report(
                harm,
                offset,
                "one copy of the superblock is unreadable; opening the store mends it",
            );
        }
    }
    for offset in seal::OFFSETS.into_iter().flat_map(|plain| volume.seal_slots(plain)) {
        let slot =
            array.read_slot(driver, offset, volume.geometry.write_unit_bytes as usize).await.ok();
        if slot.is_none_or(|slot| {
            Seal::decode(&slot, volume.salt).is_none() && slot.iter().any(|&byte| byte != 0)
        }) {
            reporter.report(
                Harm::None,
                offset,
                "a seal is unreadable; a later one will replace it",
            );
        }
    }
}
