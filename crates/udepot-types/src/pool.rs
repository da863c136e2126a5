//! Key spaces.

use std::time::SystemTime;

/// The options of a pool. The default has no quota and no order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct PoolOptions {
    /// See [`quota`](Self::quota()).
    pub quota_bytes: Option<u64>,
    /// See [`ordered`](Self::ordered).
    pub is_ordered: bool,
}

impl PoolOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the most that [`PoolInfo::bytes`] may reach.
    pub fn quota(self, bytes: u64) -> Self {
        Self { quota_bytes: Some(bytes), ..self }
    }

    /// Sets whether the pool keeps its keys in order, which `range` and `range_keys` need.
    pub fn ordered(self, is_ordered: bool) -> Self {
        Self { is_ordered, ..self }
    }
}

/// A pool's state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolInfo {
    /// Its name. The default pool's is empty.
    pub name: String,
    /// Its keys. An expired one counts until it is swept.
    pub keys: u64,
    /// The lengths of its keys and values, and those of their records' headers: about 30 bytes each.
    pub bytes: u64,
    /// The most that `bytes` may reach.
    pub quota_bytes: Option<u64>,
    /// When it is to be cleared.
    pub clear_at: Option<SystemTime>,
    /// Whether it keeps its keys in order.
    pub is_ordered: bool,
}
