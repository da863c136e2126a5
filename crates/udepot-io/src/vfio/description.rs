//! What a drive says of itself and of its namespace, in its Identify structures.

use std::io;
use std::time::Duration;

use super::admin::Admin;
use super::dma::{MAX_TRANSFER_BYTES, PAGE_BYTES};
use crate::device::unsuitable;
use crate::nvme::{Namespace, Structure};

/// The type of the descriptor that names a namespace's command set, and the sets that a store can use.
const COMMAND_SET: u8 = 4;
const BLOCK_COMMANDS: u8 = 0;
const ZONED_COMMANDS: u8 = 2;
/// A shutdown gets the time that the drive asks for, within these bounds.
const SHUTDOWN_TIMEOUTS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];

#[derive(PartialEq, Eq)]
pub(super) struct Description {
    pub(super) namespace: Namespace,
    pub(super) size_bytes: u64,
    pub(super) block_bytes: usize,
    pub(super) discards: bool,
    pub(super) zoning: Option<Zoning>,
    pub(super) shutdown_timeout: Duration,
    /// The drive's serial number and the namespace's identifiers. After a reset, they show that the
    /// drive is the same.
    identifiers: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Zoning {
    pub(super) zone_bytes: u64,
    pub(super) max_open: u32,
}

/// The offset and the length of a field of an Identify structure. Each has the specification's name.
type Field = (usize, usize);

/// The controller's longest transfer, time for a shutdown, optional commands, and atomic write.
const MDTS: Field = (77, 1);
const RTD3E: Field = (88, 4);
const ONCS: Field = (520, 2);
const AWUPF: Field = (528, 2);
/// The namespace's size, features, atomic write with its offset, and preferred write.
const NSZE: Field = (0, 8);
const NSFEAT: Field = (24, 1);
const NAWUPF: Field = (36, 2);
const NABO: Field = (42, 2);
const NPWG: Field = (64, 2);
/// The zones' peculiarities, the limits on active and open zones, and the first format's zone size.
const ZOC: Field = (0, 2);
const MAR: Field = (4, 4);
const MOR: Field = (8, 4);
const ZSZE: Field = (2816, 8);

/// The little-endian number in a field.
fn field(structure: &[u8], (offset, bytes): Field) -> u64 {
    structure[offset..][..bytes].iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl Description {
    /// Without a number, the drive must have just one namespace.
    pub(super) fn read(admin: &mut Admin, wanted: Option<u32>) -> io::Result<Self> {
        let id = choose_namespace(admin, wanted)?;
        let controller = admin.identify(Structure::Controller)?;
        let own = admin.identify(Structure::Namespace(id))?;
        let max_transfer_bytes = match field(&controller, MDTS) {
            0 => MAX_TRANSFER_BYTES,
            doublings => MAX_TRANSFER_BYTES.min(PAGE_BYTES << doublings.min(16)),
        };
        let namespace = Namespace::new(id, [&own, &controller], max_transfer_bytes)?;
        let zoning = match command_set(admin, id)? {
            BLOCK_COMMANDS => None,
            ZONED_COMMANDS => {
                let zoned = admin.identify(Structure::ZonedNamespace(id))?;
                Some(Zoning::new(&zoned, Namespace::format_in_use(&own), namespace.sector_bits)?)
            }
            other => {
                return Err(unsuitable(format!("its command set, {other}, is not for blocks")));
            }
        };
        let [shortest, longest] = SHUTDOWN_TIMEOUTS;
        Ok(Self {
            namespace,
            size_bytes: field(&own, NSZE) << namespace.sector_bits,
            block_bytes: physical_block_sectors(&own, &controller) << namespace.sector_bits,
            discards: field(&controller, ONCS) & 1 << 2 != 0,
            zoning,
            shutdown_timeout: Duration::from_micros(field(&controller, RTD3E))
                .clamp(shortest, longest),
            identifiers: [&controller[4..24], &own[104..128]].concat(),
        })
    }
}

fn choose_namespace(admin: &mut Admin, wanted: Option<u32>) -> io::Result<u32> {
    // NVMe 1.0 has no list of namespaces.
    if !admin.registers.follows(1) {
        return Ok(wanted.unwrap_or(1));
    }
    let list = admin.identify(Structure::ActiveNamespaces)?;
    let ids = list.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes));
    let active: Vec<_> = ids.take_while(|&id| id != 0).collect();
    match (wanted, &active[..]) {
        (Some(id), _) if active.contains(&id) => Ok(id),
        (None, &[only]) => Ok(only),
        (_, []) => Err(unsuitable("the drive has no namespace: create one with `nvme create-ns`")),
        (_, [.., last]) => Err(unsuitable(format!(
            "the drive has the namespaces {active:?}: name one of them after the address, as in \
             vfio:0000:01:00.0n{last}"
        ))),
    }
}

fn command_set(admin: &mut Admin, id: u32) -> io::Result<u8> {
    if !admin.registers.has_command_sets() {
        return Ok(BLOCK_COMMANDS);
    }
    let descriptors = admin.identify(Structure::Descriptors(id))?;
    // Each descriptor is a type, a length, two reserved bytes and a value.
    let mut rest = &descriptors[..];
    while let &[kind, len @ 1..=u8::MAX, _, _, value, ..] = rest {
        if kind == COMMAND_SET {
            return Ok(value);
        }
        rest = rest.get(4 + usize::from(len)..).unwrap_or_default();
    }
    Ok(BLOCK_COMMANDS)
}

/// The smaller of the unit in which the drive prefers to be written, and the unit that a power cut
/// cannot tear. Linux reports the same, so a store's write unit suits the drive on every back end.
fn physical_block_sectors(namespace: &[u8], controller: &[u8]) -> usize {
    let has_feature = |bit: u8| field(namespace, NSFEAT) & 1 << bit != 0;
    let preferred = if has_feature(4) { field(namespace, NPWG) } else { 0 };
    let atomic = match (field(namespace, NABO), field(namespace, NAWUPF)) {
        // The atomic units do not start at the first sector.
        (1.., _) => 0,
        (_, own @ 1..) if has_feature(1) => own,
        _ => field(controller, AWUPF),
    };
    (preferred.min(atomic) as usize + 1).next_power_of_two()
}

impl Zoning {
    fn new(zoned: &[u8], format: usize, sector_bits: u32) -> io::Result<Self> {
        let zone_bytes = field(&zoned[16 * format..], ZSZE) << sector_bits;
        if field(zoned, ZOC) != 0 || zone_bytes == 0 {
            return Err(unsuitable("the drive may resize or finish its zones by itself"));
        }
        // The limits on active and open zones count from zero, and their highest value is no limit.
        let limit = |which| (field(zoned, which) as u32).saturating_add(1);
        Ok(Self { zone_bytes, max_open: limit(MAR).min(limit(MOR)) })
    }
}
