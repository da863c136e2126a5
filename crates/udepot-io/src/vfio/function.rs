//! A PCI function: its registers, and what it may reach of our memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use pci_driver::backends::vfio::{VfioContainer, VfioPciDevice};
use pci_driver::device::PciDevice;
use pci_driver::regions::{MappedOwningPciRegion, PciRegion, Permissions};
use udepot_types::sync::Mutex;

use super::binding::Binding;
use super::registers::DOORBELLS;
use crate::device::unsuitable;
use crate::file::patiently;
use crate::fork::PerProcess;

/// The register of PCI's own that turns a function on, and its bits.
const PCI_COMMAND: u64 = 0x04;
const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const NO_INTERRUPTS: u16 = 1 << 10;

/// What the driver needs of the hardware. Once a function is dropped, it reaches no memory.
pub(super) trait Function: Send {
    /// Reads the register at `offset`, which lies before the doorbells.
    fn read(&self, offset: usize) -> u32;

    fn write(&self, offset: usize, value: u32);

    /// The doorbell registers. They stay valid for as long as the function lives.
    fn doorbells(&self) -> *mut [u32];

    /// Lets the function read and write whole pages, and returns the address at which it sees them.
    ///
    /// # Safety
    /// The caller must have the function write only those bytes that nothing else uses meanwhile.
    unsafe fn map(&mut self, start: *mut u8, len: usize) -> io::Result<u64>;

    /// Resets the function through PCI, for a controller that ignores its own registers.
    fn reset(&self) -> io::Result<()>;
}

/// An IOMMU group, of which a process can open each only once.
struct Group {
    container: Arc<VfioContainer>,
    next_address: AtomicU64,
    /// VFIO would let a second user of this process open the same function. Each has the namespace that
    /// was named.
    claimed: Mutex<BTreeMap<PathBuf, Option<u32>>>,
}

impl Group {
    /// Addresses start above the interrupt and PCI windows, and above what a stray zero would reach.
    const FIRST_ADDRESS: u64 = 1 << 32;
    /// With addresses so aligned, the IOMMU can map huge pages whole.
    const ADDRESS_ALIGNMENT: u64 = 2 << 20;

    fn open(number: u32) -> io::Result<Arc<Self>> {
        static OPEN: PerProcess<Mutex<BTreeMap<u32, Weak<Group>>>> = PerProcess::new();
        let mut open = OPEN.get_or_init(Mutex::default).lock();
        if let Some(group) = open.get(&number).and_then(Weak::upgrade) {
            return Ok(group);
        }
        let container = VfioContainer::new(&[number]).map_err(|cause| explain(number, cause))?;
        let group = Arc::new(Self {
            container: Arc::new(container),
            next_address: AtomicU64::new(Self::FIRST_ADDRESS),
            claimed: Mutex::default(),
        });
        open.insert(number, Arc::downgrade(&group));
        Ok(group)
    }
}

/// Adds to a failure to open a group the step that mends it.
fn explain(group: u32, cause: io::Error) -> io::Error {
    let (kind, step) = match cause.raw_os_error() {
        Some(libc::EBUSY) => (
            ErrorKind::ResourceBusy,
            format!("stop the process that `fuser /dev/vfio/{group}` names"),
        ),
        Some(libc::EACCES) => (cause.kind(), format!("run `chown USER /dev/vfio/{group}` as root")),
        Some(libc::EPERM) => (
            cause.kind(),
            "the IOMMU must remap interrupts, and a container must be allowed the device"
                .to_owned(),
        ),
        Some(libc::ENOENT) => (
            ErrorKind::InvalidInput,
            format!("give the container the devices /dev/vfio/vfio and /dev/vfio/{group}"),
        ),
        _ => (cause.kind(), "VFIO needs Linux 5.10 and the module vfio_iommu_type1".to_owned()),
    };
    io::Error::new(kind, format!("IOMMU group {group} does not open ({cause}): {step}"))
}

/// This process's sole use of one function of a group.
struct Claim {
    group: Arc<Group>,
    directory: PathBuf,
}

impl Claim {
    fn new(binding: &Binding, namespace: Option<u32>) -> io::Result<Self> {
        let (group, directory) = (Group::open(binding.group)?, binding.directory.clone());
        match group.claimed.lock().entry(directory.clone()) {
            Entry::Vacant(free) => _ = free.insert(namespace),
            Entry::Occupied(open)
                if open.get().zip(namespace).is_some_and(|(its, ours)| its != ours) =>
            {
                return Err(unsuitable(
                    "the vfio back end can have only one namespace of a drive open",
                ));
            }
            Entry::Occupied(_) => {
                return Err(io::Error::new(
                    ErrorKind::ResourceBusy,
                    "this process has the drive open",
                ));
            }
        }
        Ok(Self { group, directory })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.group.claimed.lock().remove(&self.directory);
    }
}

/// A function that VFIO has handed over. The fields are dropped in this order, as they must be.
pub(super) struct VfioFunction {
    registers: MappedOwningPciRegion,
    device: VfioPciDevice,
    /// The address and the length of each mapping.
    mappings: Vec<(u64, usize)>,
    claim: Claim,
}

impl VfioFunction {
    pub(super) fn open(binding: &Binding, namespace: Option<u32>) -> io::Result<Self> {
        let claim = patiently(|| Claim::new(binding, namespace))?;
        let device =
            VfioPciDevice::open_in_container(&binding.directory, claim.group.container.clone())?;
        let bar = device.bar(0).ok_or_else(|| unsuitable("the drive has no registers"))?;
        let registers = bar.map(.., Permissions::ReadWrite)?;
        if registers.len() <= DOORBELLS {
            return Err(unsuitable("the drive has no doorbell registers"));
        }
        let function = Self { registers, device, mappings: Vec::new(), claim };
        function.enable().map(|()| function)
    }

    fn enable(&self) -> io::Result<()> {
        self.device.config().write_le_u16(PCI_COMMAND, MEMORY_SPACE | BUS_MASTER | NO_INTERRUPTS)
    }

    fn register(&self, offset: usize) -> *mut u32 {
        assert!(offset < DOORBELLS && offset.is_multiple_of(4));
        self.registers.as_mut_ptr().wrapping_add(offset).cast()
    }
}

impl Function for VfioFunction {
    fn read(&self, offset: usize) -> u32 {
        // SAFETY: the register is aligned, and lies in the mapping.
        u32::from_le(unsafe { self.register(offset).read_volatile() })
    }

    fn write(&self, offset: usize, value: u32) {
        // SAFETY: as for `read`.
        unsafe { self.register(offset).write_volatile(value.to_le()) }
    }

    fn doorbells(&self) -> *mut [u32] {
        let first = self.registers.as_mut_ptr().wrapping_add(DOORBELLS).cast();
        std::ptr::slice_from_raw_parts_mut(first, (self.registers.len() - DOORBELLS) / 4)
    }

    unsafe fn map(&mut self, start: *mut u8, len: usize) -> io::Result<u64> {
        let (group, span) =
            (&self.claim.group, (len as u64).next_multiple_of(Group::ADDRESS_ALIGNMENT));
        let iommu = group.container.iommu();
        let is_valid = |&address: &u64| {
            let mut ranges = iommu.valid_iova_ranges().iter();
            ranges.any(|range| range.start <= address && address + span <= range.end)
        };
        let candidates = std::iter::repeat_with(|| group.next_address.fetch_add(span, Relaxed));
        let address = candidates.take(1 << 16).find(is_valid);
        let address = address.ok_or_else(|| unsuitable("the IOMMU has no addresses left"))?;
        // SAFETY: the caller vouches for what the function writes, and `drop` ends the mapping.
        unsafe { iommu.map(address, len, start, Permissions::ReadWrite) }.map_err(|cause| {
            let text = format!(
                "the drive's memory cannot be locked: raise the limit, as by `ulimit -l unlimited` \
                 or systemd's LimitMEMLOCK=infinity ({cause})"
            );
            io::Error::new(ErrorKind::OutOfMemory, text)
        })?;
        self.mappings.push((address, len));
        Ok(address)
    }

    fn reset(&self) -> io::Result<()> {
        self.device.reset().and_then(|()| self.enable())
    }
}

impl Drop for VfioFunction {
    fn drop(&mut self) {
        // A drive that is gone takes no setting, and the IOMMU stops one that ignores this.
        _ = self.device.config().write_le_u16(PCI_COMMAND, NO_INTERRUPTS);
        for &(address, len) in &self.mappings {
            let unmapped = self.claim.group.container.iommu().unmap(address, len);
            unmapped.expect("VFIO ends a mapping that it has made");
        }
    }
}
