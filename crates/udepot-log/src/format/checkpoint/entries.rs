//! The index's entries in a checkpoint, sorted by fingerprint and packed.
//!
//! Room for two checkpoints is held back for every key, so an entry's size counts twice against the
//! capacity. Sorted fingerprints lie close together, and only the gaps between them are stored, in
//! a Rice code: the gap's low bits as they are, and the rest in unary. With `n` entries, that saves
//! about `log2(n) - 2` bits of each.

use bitstream_io::{BitRead, BitReader, BitWrite, BitWriter, LittleEndian};

use crate::format::{take, take_number};
use crate::{Address, Geometry};

/// A block's entries start with their count, two widths and the first fingerprint.
pub(super) const PREAMBLE_BYTES: usize = 4 + 1 + 1 + 6;
/// The size of an entry in format 1, which packs nothing.
pub(super) const FORMAT_1_BYTES: usize = 12;
/// No fingerprint and no address is wider.
const MAX_BITS: u8 = 48;

/// An entry of the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The leading bits of the key's hash: at most 48.
    pub fingerprint: u64,
    /// The address of the key's record.
    pub address: Address,
}

/// The widths with which one checkpoint's entries are packed.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    /// So many low bits of a gap are stored as they are.
    gap_bits: u32,
    address_bits: u32,
}

impl Packing {
    /// The tightest packing for `keys` entries.
    #[inline]
    pub fn new(geometry: &Geometry, keys: u64) -> Self {
        let gap_bits = geometry.fingerprint_bits.saturating_sub(u64::BITS - keys.leading_zeros());
        Self { gap_bits, address_bits: geometry.address_bits() }
    }

    /// The most that up to `keys` entries take, whatever their fingerprints: the gaps cannot add up
    /// to more than the range of all fingerprints.
    #[inline]
    pub fn most_bytes(geometry: &Geometry, keys: u64) -> u64 {
        let packing = Self::new(geometry, keys);
        let unary_bits = (1 << (geometry.fingerprint_bits - packing.gap_bits)) - 1;
        (keys * packing.least_bits() + unary_bits).div_ceil(8)
    }

    /// What an entry takes if its gap has no high bits.
    #[inline]
    pub(super) fn least_bits(self) -> u64 {
        (1 + self.gap_bits + self.address_bits).into()
    }

    /// Packs as many of the sorted `entries` as fit `into`, and removes those from `entries`. Returns
    /// the number of bytes used.
    pub(super) fn pack(self, entries: &mut &[Entry], into: &mut [u8]) -> usize {
        let (Some(first), Some((preamble, body))) =
            (entries.first().copied(), into.split_first_chunk_mut::<PREAMBLE_BYTES>())
        else {
            return 0;
        };
        let (room, mut used, mut count) = (8 * body.len() as u64, 0, 0);
        let (mut writer, mut previous) = (BitWriter::endian(body, LittleEndian), first.fingerprint);
        for entry in *entries {
            let gap = entry.fingerprint.checked_sub(previous).expect("the entries are sorted");
            let bits = self.least_bits() + (gap >> self.gap_bits);
            if used + bits > room {
                break;
            }
            self.write(&mut writer, gap, entry.address).expect("the room was measured");
            (used, count, previous) = (used + bits, count + 1, entry.fingerprint);
        }
        writer.byte_align().expect("the room is whole bytes");
        preamble[..4].copy_from_slice(&u32::to_le_bytes(count));
        (preamble[4], preamble[5]) = (self.gap_bits as u8, self.address_bits as u8);
        preamble[6..].copy_from_slice(&first.fingerprint.to_le_bytes()[..6]);
        *entries = &entries[count as usize..];
        PREAMBLE_BYTES + used.div_ceil(8) as usize
    }

    #[inline]
    fn write(self, writer: &mut impl BitWrite, gap: u64, address: Address) -> std::io::Result<()> {
        let (high, low) = ((gap >> self.gap_bits) as u32, gap & ((1 << self.gap_bits) - 1));
        // Nearly every entry fits one word, and one call costs a third of what three do.
        let bits = high + self.least_bits() as u32;
        if bits <= u64::BITS {
            return writer.write_var(bits, ((address.0 << self.gap_bits | low) << 1 | 1) << high);
        }
        writer.write_unary::<1>(high)?;
        writer.write_var(self.gap_bits, low)?;
        writer.write_var(self.address_bits, address.0)
    }
}

/// Shows `visit` the entries that were [packed](Packing::pack) into `bytes`. Returns `None`, perhaps
/// after some of them, if the bytes make no sense.
pub(super) fn unpack(mut bytes: &[u8], mut visit: impl FnMut(Entry)) -> Option<()> {
    if bytes.is_empty() {
        return Some(());
    }
    let count = u32::from_le_bytes(take(&mut bytes)?);
    let widths = take(&mut bytes).filter(|widths| widths.iter().all(|&bits| bits <= MAX_BITS))?;
    let [gap_bits, address_bits] = widths.map(u32::from);
    let mut fingerprint = take_number::<6>(&mut bytes)?;
    let mut reader = BitReader::endian(bytes, LittleEndian);
    for _ in 0..count {
        let high = u64::from(reader.read_unary::<1>().ok()?).checked_mul(1 << gap_bits)?;
        let gap = high | reader.read_var::<u64>(gap_bits).ok()?;
        fingerprint = fingerprint.checked_add(gap)?;
        visit(Entry { fingerprint, address: Address(reader.read_var(address_bits).ok()?) });
    }
    Some(())
}

/// As [`unpack`], for a block of format 1.
pub(super) fn read_format_1(mut bytes: &[u8], mut visit: impl FnMut(Entry)) -> Option<()> {
    while !bytes.is_empty() {
        let fingerprint = take_number::<6>(&mut bytes)?;
        visit(Entry { fingerprint, address: Address(take_number::<6>(&mut bytes)?) });
    }
    Some(())
}
