//! The seal: a small structure outside the log that says how far the log is durable.
//!
//! Recovery must tell damage to a durable commit from a write that a crash tore. Each commit says
//! how far the log before it was durable, but no commit vouches for the last commits. The seal
//! does. The seal's two slots are written in turn, so a torn write leaves the other slot intact.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::checksum::{Domain, Salt};
use crate::{Location, Sequence};

/// Where the slots are on the device.
pub const OFFSETS: [u64; 2] = [64 << 10, 192 << 10];
const MAGIC: [u8; 4] = *b"uDsl";

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Raw {
    checksum: U32,
    magic: [u8; 4],
    durable: U64,
    time_ms: U64,
}

/// The content of a seal's slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seal {
    /// The log is durable up to this number.
    pub durable: Sequence,
    /// A time that the store's clock has reached.
    pub time_ms: u64,
}

impl Seal {
    /// Combines two seals, taking the later value of each field.
    pub fn merge(self, other: Self) -> Self {
        Self { durable: self.durable.max(other.durable), time_ms: self.time_ms.max(other.time_ms) }
    }

    /// Writes the seal at the start of `into`.
    pub fn encode(&self, salt: Salt, into: &mut [u8]) {
        let raw = Raw {
            checksum: U32::ZERO,
            magic: MAGIC,
            durable: self.durable.0.into(),
            time_ms: self.time_ms.into(),
        };
        let into = &mut into[..size_of::<Raw>()];
        into.copy_from_slice(raw.as_bytes());
        salt.bind(Domain::Seal, Sequence(0), Location::default()).stamp(into);
    }

    /// Reads the seal at the start of `bytes`.
    pub fn decode(bytes: &[u8], salt: Salt) -> Option<Self> {
        let (raw, _) = Raw::ref_from_prefix(bytes).ok()?;
        let binding = salt.bind(Domain::Seal, Sequence(0), Location::default());
        (raw.magic == MAGIC && binding.verify(raw.as_bytes()))
            .then(|| Self { durable: Sequence(raw.durable.get()), time_ms: raw.time_ms.get() })
    }
}
