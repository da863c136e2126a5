//! Keys and values, both made from a key's number.

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

/// The length of every key.
pub const KEY_BYTES: usize = 16;
const STAMP_BYTES: usize = 8;

/// A letter for each four bits: memcached's text protocol takes it, and it sorts as the number does.
#[inline]
pub fn key(number: u64) -> [u8; KEY_BYTES] {
    std::array::from_fn(|place| b'a' + (number >> (60 - 4 * place) & 15) as u8)
}

/// Random bytes, which no device can compress, ready for [`stamp`].
pub fn blank_value(bytes: usize) -> Vec<u8> {
    let mut value = vec![0; bytes];
    SmallRng::from_os_rng().fill_bytes(&mut value);
    value
}

/// Marks both ends of `value` as this key's.
#[inline]
pub fn stamp(number: u64, value: &mut [u8]) {
    let (mark, bytes) = (mark(number), value.len());
    let (head, tail) = stamp_lengths(bytes);
    value[..head].copy_from_slice(&mark[..head]);
    value[bytes - tail..].copy_from_slice(&mark[..tail]);
}

/// Reads only the ends: the store verifies a checksum of the whole value.
#[inline]
pub fn is_stamped(number: u64, value: &[u8]) -> bool {
    let (mark, (head, tail)) = (mark(number), stamp_lengths(value.len()));
    value.starts_with(&mark[..head]) && value.ends_with(&mark[..tail])
}

/// Inverted, so that zeroed space does not pass for the first key's value.
#[inline]
fn mark(number: u64) -> [u8; STAMP_BYTES] {
    (!number).to_le_bytes()
}

/// The two stamps never overlap.
#[inline]
fn stamp_lengths(value_bytes: usize) -> (usize, usize) {
    let head = value_bytes.min(STAMP_BYTES);
    (head, (value_bytes - head).min(STAMP_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_passes_only_for_its_own_key_and_with_both_ends_whole() {
        for bytes in (1..=20).chain([4096]) {
            let mut value = blank_value(bytes);
            stamp(0, &mut value);
            assert!(is_stamped(0, &value), "{bytes}");
            assert!(!is_stamped(1, &value), "{bytes}");
            assert!(!is_stamped(0, &vec![0; bytes]), "{bytes}");
            for end in [0, bytes - 1] {
                let mut damaged = value.clone();
                damaged[end] ^= 1;
                assert!(!is_stamped(0, &damaged), "{bytes}");
            }
        }
    }
}
