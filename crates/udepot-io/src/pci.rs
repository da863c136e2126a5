//! The name of a drive that uDepot drives itself, such as `vfio:0000:01:00.0`.

use std::io;
use std::path::{Path, PathBuf};

use crate::device::unsuitable;

const PREFIX: &str = "vfio:";

/// A PCI function, and perhaps one of its namespaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PciName {
    /// As the kernel spells it.
    pub(crate) address: String,
    pub(crate) namespace: Option<u32>,
}

impl PciName {
    /// Returns `None` for the path of anything else.
    pub(crate) fn of(path: &Path) -> Option<io::Result<Self>> {
        let text = path.to_str()?.trim().to_ascii_lowercase();
        Some(Self::parse(text.strip_prefix(PREFIX)?).ok_or_else(|| {
            unsuitable(
                "`vfio:` must be followed by a PCI address, as in vfio:0000:01:00.0: `lspci -D` \
                 lists them",
            )
        }))
    }

    fn parse(text: &str) -> Option<Self> {
        let (address, namespace) = match text.split_once('n') {
            Some((address, id)) => (address, Some(id.parse().ok().filter(|&id| id != 0)?)),
            None => (text, None),
        };
        let number = |digits, most| u32::from_str_radix(digits, 16).ok().filter(|&n| n <= most);
        let (rest, function) = address.rsplit_once('.')?;
        let (rest, slot) = rest.rsplit_once(':')?;
        // `lspci` leaves out the first domain.
        let (domain, bus) = rest.rsplit_once(':').unwrap_or(("0", rest));
        let (domain, bus) = (number(domain, u32::MAX)?, number(bus, 0xff)?);
        let (slot, function) = (number(slot, 0x1f)?, number(function, 7)?);
        Some(Self { address: format!("{domain:04x}:{bus:02x}:{slot:02x}.{function}"), namespace })
    }
}

/// Whether `path` names a drive by its PCI address, and so is no path in the filesystem.
pub fn is_pci_name(path: &Path) -> bool {
    PciName::of(path).is_some()
}

/// The name of a device that means the same in any working directory.
pub fn absolute_name(path: &Path) -> PathBuf {
    match PciName::of(path) {
        Some(Ok(PciName { address, namespace })) => {
            let namespace = namespace.map_or(String::new(), |id| format!("n{id}"));
            format!("{PREFIX}{address}{namespace}").into()
        }
        Some(Err(_)) => path.to_owned(),
        None => std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
    }
}

#[test]
fn an_address_is_read_as_people_type_it() {
    let name = |text: &str| PciName::of(Path::new(text)).map(Result::ok);
    for text in ["vfio:0000:0a:00.0", "VFIO:0000:0A:00.0", "vfio:0a:00.0", " vfio:a:0.0\r"] {
        assert_eq!(absolute_name(Path::new(text)), Path::new("vfio:0000:0a:00.0"));
    }
    let address = "10000:01:1f.7".to_owned();
    assert_eq!(name("vfio:10000:01:1f.7n12"), Some(Some(PciName { address, namespace: Some(12) })));
    for text in ["", "01:00", "01:20.0", "01:00.8", "01:00.0n0", "../01:00.0", "/dev/nvme0n1"] {
        assert_eq!(name(&format!("vfio:{text}")), Some(None), "{text}");
    }
    assert_eq!([name("./vfio:01:00.0"), name("vfio.udepot")], [None, None]);
}
