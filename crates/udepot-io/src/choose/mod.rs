//! From a path to a device, on the back end that suits what is there.

#[cfg_attr(portable, path = "portable.rs")]
#[cfg_attr(not(portable), path = "linux.rs")]
mod system;

use std::io;
#[cfg(doc)]
use std::io::ErrorKind;
use std::path::Path;

pub(crate) use system::kind_at;

use crate::device::Access;
use crate::{Backend, Device, is_pci_name};

/// Whether a missing `path` is a drive that is absent or mistyped. A new file there would be in memory.
pub fn is_among_drives(path: &Path) -> bool {
    is_pci_name(path) || is_in_dev(path)
}

fn is_in_dev(path: &Path) -> bool {
    let directory =
        std::path::absolute(path).ok().and_then(|path| path.parent()?.canonicalize().ok());
    directory.is_some_and(|found| found.starts_with("/dev") && !found.starts_with("/dev/shm"))
}

impl Device {
    /// Opens and locks `path`, for direct I/O where its filesystem allows. With `create`, a
    /// missing file is created empty. With no `backend`, the usual one for what is there is taken.
    ///
    /// A device that another user holds gives [`ErrorKind::ResourceBusy`], and one that the back
    /// end cannot work on [`ErrorKind::InvalidInput`].
    pub fn open(path: &Path, create: bool, backend: Option<Backend>) -> io::Result<Self> {
        Self::open_for(path, if create { Access::Create } else { Access::Write }, backend)
    }

    /// As [`open`](Self::open), but no write succeeds, and others may read meanwhile.
    pub fn open_read_only(path: &Path, backend: Option<Backend>) -> io::Result<Self> {
        Self::open_for(path, Access::Read, backend)
    }

    pub(crate) fn open_for(
        path: &Path,
        access: Access,
        asked: Option<Backend>,
    ) -> io::Result<Self> {
        if is_in_dev(path) && !is_pci_name(path) {
            path.metadata()?;
        }
        system::open(path, access, asked)
    }
}

#[test]
fn no_file_is_made_where_drives_are() {
    let paths = ["/dev/ng9n99", "/tmp/../dev/x", "/dev/shm/store", "/devices", "dev/x", "vfio:x"];
    assert_eq!(
        paths.map(|path| is_among_drives(Path::new(path))),
        [true, true, false, false, false, true]
    );
}
