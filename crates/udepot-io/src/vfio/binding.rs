//! Whether a PCI function is ready for VFIO, and what to do if it is not.
//!
//! Opening a function resets it, so every check that can refuse it reads only `/sys`.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::device::unsuitable;

/// Mass storage, non-volatile memory, NVM Express.
const NVME_CLASS: &str = "0x010802";
const VFIO_DRIVER: &str = "vfio-pci";
/// The drivers of other functions with which VFIO still hands out a group.
const HARMLESS_DRIVERS: [&str; 3] = [VFIO_DRIVER, "pci-stub", "pcieport"];

/// An NVMe controller that is bound to `vfio-pci`.
pub(super) struct Binding {
    /// Its directory in `/sys`.
    pub(super) directory: PathBuf,
    /// The IOMMU cannot tell the functions of one group apart.
    pub(super) group: u32,
    /// Whether the kernel may cut the drive's power once no process has it open.
    pub(super) powers_down_when_idle: bool,
}

/// The name of what the symbolic link `link` points to.
fn target(link: &Path) -> Option<String> {
    Some(link.read_link().ok()?.file_name()?.to_str()?.to_owned())
}

impl Binding {
    /// `sys` is where sysfs is mounted.
    pub(super) fn check(sys: &Path, address: &str) -> io::Result<Self> {
        let directory = sys.join("bus/pci/devices").join(address);
        let Ok(class) = fs::read_to_string(directory.join("class")) else {
            let cause = format!("there is no PCI device {address}: `lspci -D` lists them");
            return Err(io::Error::new(ErrorKind::NotFound, cause));
        };
        if class.trim() != NVME_CLASS {
            return Err(unsuitable(format!(
                "{address} is not an NVMe drive: `lspci -D -d ::0108` lists those"
            )));
        }
        let group = target(&directory.join("iommu_group")).and_then(|name| name.parse().ok());
        // In its mode without an IOMMU, VFIO makes up a group, and the drive can reach all memory.
        let is_real = |_: &u32| {
            !fs::read_to_string(directory.join("iommu_group/name"))
                .is_ok_and(|name| name.trim() == "vfio-noiommu")
        };
        let Some(group) = group.filter(is_real) else {
            return Err(unsuitable(format!(
                "{address} has no IOMMU: turn on VT-d or AMD-Vi in the firmware, and on an Intel \
                 host boot with `intel_iommu=on`. The passthrough back end needs no IOMMU"
            )));
        };
        match target(&directory.join("driver")).as_deref() {
            Some(VFIO_DRIVER) => {}
            driver => return Err(unsuitable(steps_to_bind(address, driver))),
        }
        for member in fs::read_dir(directory.join("iommu_group/devices"))? {
            let member = member?;
            let driver = target(&member.path().join("driver"));
            if let Some(driver) = driver.filter(|name| !HARMLESS_DRIVERS.contains(&&**name)) {
                return Err(unsuitable(format!(
                    "{address} shares IOMMU group {group} with {}, which the driver {driver} is \
                     using: bind that device to vfio-pci too, or move the drive to another slot",
                    member.file_name().display()
                )));
            }
        }
        let stays_on = fs::read_to_string(sys.join("module/vfio_pci/parameters/disable_idle_d3"));
        let powers_down_when_idle = !stays_on.is_ok_and(|setting| setting.trim() == "Y");
        Ok(Self { directory, group, powers_down_when_idle })
    }
}

fn steps_to_bind(address: &str, driver: Option<&str>) -> String {
    let device = format!("/sys/bus/pci/devices/{address}");
    let (state, unbind) = match driver {
        Some(name) => (
            format!(
                "bound to the driver {name}, not to vfio-pci. Make sure that nothing uses or \
                 mounts the drive, and then"
            ),
            format!("echo {address} > {device}/driver/unbind; "),
        ),
        None => ("not bound to vfio-pci. To bind it,".to_owned(), String::new()),
    };
    format!(
        "{address} is {state} run as root: `modprobe vfio-pci disable_idle_d3=1; echo vfio-pci > \
         {device}/driver_override; {unbind}echo {address} > /sys/bus/pci/drivers_probe`"
    )
}

#[test]
fn each_refusal_names_its_cause_and_the_steps() {
    use std::os::unix::fs::symlink;

    const ADDRESS: &str = "0000:01:00.0";
    let sys = tempfile::tempdir().unwrap();
    let (device, group) =
        (sys.path().join("bus/pci/devices").join(ADDRESS), sys.path().join("iommu_groups/7"));
    let refuses = |words: &str| {
        let refusal = Binding::check(sys.path(), ADDRESS).err().unwrap().to_string();
        assert!(refusal.contains(words), "{refusal}");
    };
    let bind = |function: &Path, driver: &str| {
        _ = fs::remove_file(function.join("driver"));
        symlink(Path::new("../drivers").join(driver), function.join("driver")).unwrap();
    };
    refuses("no PCI device 0000:01:00.0");
    fs::create_dir_all(&device).unwrap();
    fs::write(device.join("class"), "0x020000\n").unwrap();
    refuses("not an NVMe drive");
    fs::write(device.join("class"), "0x010802\n").unwrap();
    refuses("intel_iommu=on");
    let neighbour = group.join("devices/0000:02:00.0");
    fs::create_dir_all(&neighbour).unwrap();
    symlink(&group, device.join("iommu_group")).unwrap();
    fs::write(group.join("name"), "vfio-noiommu\n").unwrap();
    refuses("has no IOMMU");
    fs::remove_file(group.join("name")).unwrap();
    refuses("driver_override; echo 0000:01:00.0 > /sys/bus/pci/drivers_probe");
    bind(&device, "nvme");
    refuses("/driver/unbind");
    bind(&device, "vfio-pci");
    bind(&neighbour, "igb");
    refuses("group 7 with 0000:02:00.0, which the driver igb");
    bind(&neighbour, "pcieport");
    let parameters = sys.path().join("module/vfio_pci/parameters");
    fs::create_dir_all(&parameters).unwrap();
    for (setting, powers_down) in [("N\n", true), ("Y\n", false)] {
        fs::write(parameters.join("disable_idle_d3"), setting).unwrap();
        let binding = Binding::check(sys.path(), ADDRESS).unwrap();
        assert_eq!((binding.group, binding.powers_down_when_idle), (7, powers_down));
    }
}
