//! The one back end that needs nothing of Linux.

use std::io;
use std::path::Path;

use crate::device::{Access, unsuitable};
use crate::file::FileMedium;
use crate::{Backend, Device, is_pci_name};

pub(super) fn open(path: &Path, access: Access, asked: Option<Backend>) -> io::Result<Device> {
    let needed = is_pci_name(path).then_some(Backend::Vfio).or(asked);
    if let Some(other) = needed.filter(|&backend| backend != Backend::Blocking) {
        return Err(unsuitable(format!(
            "the {other} back end needs Linux: this build has only `blocking`"
        )));
    }
    Ok(Device::new(FileMedium::open(path, access, asked)?, access))
}

/// What is at `path`. Nothing but a file opens here.
pub(crate) fn kind_at(_: &Path) -> io::Result<&'static str> {
    Ok("file")
}
