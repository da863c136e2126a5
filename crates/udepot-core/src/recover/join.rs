//! Adding devices to a store, whether the store is new or already holds data.

use udepot_io::Driver;

use super::Anchor;
use crate::Result;
use crate::volume::Array;

/// Formats the members that `joined` has and `anchor` lacks, and then makes `joined` the store's
/// anchor. `committing` is called just before the superblock write after which the store may need
/// the new devices.
pub(crate) async fn join(
    (array, driver): (&Array, &Driver),
    anchor: &mut Anchor,
    mut joined: Anchor,
    committing: impl FnOnce(),
) -> Result<()> {
    let (old, all) = (anchor.seats.len(), joined.seats.len());
    if old == all {
        return Ok(());
    }
    joined.mend_other_copy(array, driver).await?;
    for member in old..all {
        joined.format(array, driver, member).await?;
    }
    committing();
    *anchor = joined;
    anchor.write_to(1..old, array, driver, async || array.flush(driver).await).await
}
