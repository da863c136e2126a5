//! Requests and responses. Each is a few words of 8 bytes, little-endian, and then perhaps a list of
//! updates or of extents. The plugin stores the same forms.
//!
//! | A request's words | Then | The response |
//! |---|---|---|
//! | `CREATE`, [`Settings`] | | [`Status`] |
//! | `CONFIGURE`, [`Settings`] | | |
//! | `STATUS` | | [`Status`] |
//! | `APPEND`, the count and the digest so far | updates | |
//! | `QUERY`, time, first block, end, least and most count | | count, block reached, extents |
//! | `READ`, first update | | updates |
//! | `EXPORTED`, quantum | | |
//! | `DELETE`, 1 to begin or 0 only to ask | | 1 while a deletion is under way, and then 0 |
//! | `SEED`, dropped quanta, the time and the digest at their end, whether it is the last | extents | |
#![cfg_attr(target_family = "wasm", allow(dead_code))]

use std::time::Duration;

use crate::Extent;

pub(crate) const CREATE: u64 = 1;
pub(crate) const STATUS: u64 = 2;
pub(crate) const APPEND: u64 = 3;
pub(crate) const QUERY: u64 = 4;
pub(crate) const READ: u64 = 5;
pub(crate) const EXPORTED: u64 = 6;
pub(crate) const CONFIGURE: u64 = 7;
pub(crate) const DELETE: u64 = 8;
pub(crate) const SEED: u64 = 9;

/// The most updates in a quantum: 262,144.
pub const MAX_QUANTUM_UPDATES: u64 = 1 << 18;
/// The most updates that are appended together: 4,096.
pub const MAX_UPDATES_PER_CALL: usize = 4096;
/// The most updates that one `READ` gives.
pub(crate) const UPDATES_PER_READ: u64 = 1 << 16;
/// The most extents in a part of a summary, and so in one `SEED`.
pub(crate) const EXTENTS_PER_PART: usize = 4096;
/// It is odd, so that multiplying by it loses nothing. The next constant undoes that.
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
const UNMIXER: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(MIXER.wrapping_mul(UNMIXER) == 1);
pub(crate) const UPDATE_BYTES: usize = 28;
pub(crate) const EXTENT_BYTES: usize = 24;

pub(crate) fn words(words: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(8 * words.len());
    words.iter().for_each(|word| bytes.extend_from_slice(&word.to_le_bytes()));
    bytes
}

/// The first words, and what follows them.
pub(crate) fn split<const N: usize>(bytes: &[u8]) -> Result<([u64; N], &[u8]), &'static str> {
    let (words, rest) = bytes.split_at_checked(8 * N).ok_or("a message or a value is cut short")?;
    Ok((std::array::from_fn(|n| u64::from_le_bytes(words.as_chunks().0[n])), rest))
}

/// One write of a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Update {
    /// Nanoseconds since 1970. A volume's times never fall.
    pub time_ns: u64,
    /// What was written, and where it went. It has from 1 to 2³² − 1 blocks.
    pub extent: Extent,
}

impl Update {
    /// Its 28 bytes: time, start, managed (8 each), blocks (4).
    pub fn encode(&self) -> [u8; UPDATE_BYTES] {
        let (Extent { start, blocks, managed }, mut bytes) = (self.extent, [0; UPDATE_BYTES]);
        bytes[..24]
            .copy_from_slice([self.time_ns, start, managed].map(u64::to_le_bytes).as_flattened());
        bytes[24..].copy_from_slice(&(blocks as u32).to_le_bytes());
        bytes
    }

    /// Whether it may follow an update of this time.
    pub(crate) fn check(&self, last_ns: u64) -> Result<(), &'static str> {
        let Extent { start, blocks, managed } = self.extent;
        if !(1..=u32::MAX.into()).contains(&blocks)
            || start.max(managed).checked_add(blocks).is_none()
        {
            return Err("an extent has from 1 to 4,294,967,295 blocks, all below 2^64 - 1");
        }
        if self.time_ns < last_ns {
            Err("an update is earlier than the one before it")
        } else {
            Ok(())
        }
    }

    pub(crate) fn list(bytes: &[u8]) -> impl DoubleEndedIterator<Item = Self> {
        bytes.as_chunks::<UPDATE_BYTES>().0.iter().map(|bytes| {
            let (words, blocks) = bytes.as_chunks();
            let word = |n: usize| u64::from_le_bytes(words[n]);
            let blocks = u32::from_le_bytes(blocks.as_chunks().0[0]).into();
            Self { time_ns: word(0), extent: Extent { start: word(1), blocks, managed: word(2) } }
        })
    }

    /// The digest of a history, after this update. It tells histories apart, and is no defence
    /// against a forger.
    pub(crate) fn chain(&self, digest: u64) -> u64 {
        let Extent { start, blocks, managed } = self.extent;
        let mix = |digest: u64, word: u64| (digest ^ word).wrapping_mul(MIXER).rotate_left(29);
        mix(mix(mix(mix(digest, self.time_ns), start), blocks), managed)
    }

    /// The digest of a history before this update, which is its last.
    pub(crate) fn unchain(&self, digest: u64) -> u64 {
        let Extent { start, blocks, managed } = self.extent;
        let unmix = |digest: u64, word: u64| digest.rotate_right(29).wrapping_mul(UNMIXER) ^ word;
        [managed, blocks, start, self.time_ns].into_iter().fold(digest, unmix)
    }
}

impl Extent {
    /// Appends the 24 bytes of each: start, blocks, managed.
    pub fn encode_all(extents: &[Self], into: &mut Vec<u8>) {
        into.reserve(extents.len() * EXTENT_BYTES);
        for &Self { start, blocks, managed } in extents {
            into.extend_from_slice(
                [start.to_le_bytes(), blocks.to_le_bytes(), managed.to_le_bytes()].as_flattened(),
            );
        }
    }

    pub(crate) fn list(bytes: &[u8]) -> impl Iterator<Item = Self> {
        bytes.as_chunks::<EXTENT_BYTES>().0.iter().map(|bytes| {
            let word = |n: usize| u64::from_le_bytes(bytes.as_chunks().0[n]);
            Self { start: word(0), blocks: word(1), managed: word(2) }
        })
    }
}

/// How a volume is cut up, and how much of its past is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The updates in a quantum, which are fixed when the volume is created. The default is 65,536.
    pub quantum_updates: u64,
    /// A quantum ages out once this many full ones follow it. The default is 10.
    pub keep_quanta: u64,
    /// It also does once its last update is this old, by the server's clock. The default is never.
    pub keep_for: Option<Duration>,
    /// Whether a quantum that is due stays until [`export`](crate::Volume::export) has taken it.
    pub exports: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { quantum_updates: 1 << 16, keep_quanta: 10, keep_for: None, exports: false }
    }
}

impl Settings {
    pub(crate) fn to_words(self) -> [u64; 4] {
        let keep_ns = self.keep_for.and_then(|span| span.as_nanos().try_into().ok());
        [self.quantum_updates, self.keep_quanta, keep_ns.unwrap_or(u64::MAX), self.exports.into()]
    }

    pub(crate) fn from_words([quantum_updates, keep_quanta, keep_ns, exports]: [u64; 4]) -> Self {
        let keep_for = (keep_ns != u64::MAX).then(|| Duration::from_nanos(keep_ns));
        Self { quantum_updates, keep_quanta, keep_for, exports: exports != 0 }
    }
}

/// A volume on one server. Quanta are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// How many it has ever had.
    pub updates: u64,
    pub(crate) digest: u64,
    /// The time of the last.
    pub last_ns: u64,
    /// The earliest time that a query may ask for.
    pub horizon_ns: u64,
    /// How many quanta have aged out.
    pub dropped_quanta: u64,
    /// How many have been summarised.
    pub summarised_quanta: u64,
    /// A quantum that is due, and waits to be exported.
    pub to_export: Option<u64>,
    /// Its settings on this server.
    pub settings: Settings,
}

impl Status {
    /// The number of the first update that has not aged out.
    pub(crate) fn oldest_update(&self) -> u64 {
        self.dropped_quanta * self.settings.quantum_updates
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let tip = [self.updates, self.digest, self.last_ns];
        let quanta =
            [self.dropped_quanta, self.summarised_quanta, self.to_export.unwrap_or(u64::MAX)];
        words(&[&tip[..], &[self.horizon_ns], &quanta, &self.settings.to_words()].concat())
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, &'static str> {
        let ([updates, digest, last_ns, horizon_ns, dropped_quanta, summarised_quanta, next], rest) =
            split(bytes)?;
        let (to_export, settings) =
            ((next != u64::MAX).then_some(next), Settings::from_words(split(rest)?.0));
        Ok(Self {
            updates,
            digest,
            last_ns,
            horizon_ns,
            dropped_quanta,
            summarised_quanta,
            to_export,
            settings,
        })
    }
}
