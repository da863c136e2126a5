//! Making room on the device for a store that grows.

use std::io;

use futures_channel::oneshot;
use udepot_log::Geometry;

use super::Spawn;
use crate::recover::Anchor;
use crate::volume::Volume;
use crate::{Error, Result};

/// Extends the device to `bytes`, and returns the geometry that the store may then take.
pub(super) async fn extend(
    volume: &Volume,
    anchor: &Anchor,
    bytes: u64,
    spawn: Option<Spawn>,
) -> Result<Geometry> {
    let (path, device) = (&volume.path, volume.array.drives[0].device.clone());
    let grown = anchor.plan_growth(path, bytes)?;
    volume.budget.check_growth(path, grown)?;
    let (report, reported) = oneshot::channel();
    let failed = |cause| Error::io(path, "reserve space for", cause);
    let work = move || drop(report.send(device.allocate(bytes).and_then(|()| device.size())));
    // Allocating blocks for long, and must not hold up the flushes that maintenance owes.
    match spawn {
        Some(spawn) => spawn("udepot-grow", Box::new(work)).map_err(failed)?,
        None => work(),
    }
    let size = reported.await.map_err(io::Error::other).and_then(|size| size).map_err(failed)?;
    if size < bytes {
        return Err(Error::invalid(format!(
            "cannot grow {path:?} to {bytes} bytes, since the drive has only {size}: enlarge the \
             drive first, or add another with `udepot grow --add`"
        )));
    }
    Ok(grown)
}
