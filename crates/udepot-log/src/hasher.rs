//! The hash of keys. Checkpoints hold its leading bits, so it is part of the format.

use siphasher::sip::SipHasher13;

use crate::superblock::KeyHash;

/// A store's hash function, with its secret.
#[derive(Clone, Copy, Debug)]
pub struct Hasher {
    /// Which function.
    pub function: KeyHash,
    /// Its secret.
    pub key: [u64; 2],
}

impl Hasher {
    /// The hash of a key.
    #[inline]
    pub fn hash(&self, bytes: &[u8]) -> u64 {
        match self.function {
            KeyHash::City => cityhasher::hash_with_seed(bytes, self.key[0]),
            KeyHash::Sip13 => SipHasher13::new_with_keys(self.key[0], self.key[1]).hash(bytes),
        }
    }
}
