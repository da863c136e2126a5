//! Hashing keys. Checkpoints store the leading bits of each hash, so the hash function is part of
//! the on-device format.

use siphasher::sip::SipHasher13;

use crate::superblock::KeyHash;

/// A store's hash function, with its secret.
#[derive(Clone, Copy, Debug)]
pub struct Hasher {
    /// The hash function.
    pub function: KeyHash,
    /// The function's secret key, which the superblock stores.
    pub key: [u64; 2],
}

impl Hasher {
    /// The hash of a key in the pool with this id.
    #[inline]
    pub fn hash(&self, pool: u32, bytes: &[u8]) -> u64 {
        let first = self.key[0] ^ u64::from(pool);
        match self.function {
            KeyHash::City => cityhasher::hash_with_seed(bytes, first),
            KeyHash::Sip13 => SipHasher13::new_with_keys(first, self.key[1]).hash(bytes),
        }
    }
}
