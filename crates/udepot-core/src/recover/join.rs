//! Formatting a new store's drives, and those that are added to an old one.

use udepot_io::Driver;

use super::Anchor;
use crate::Result;
use crate::volume::Array;

/// Has the members of `joined` that `anchor` lacks join. `committing` is called before the write
/// after which the store may need them.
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
