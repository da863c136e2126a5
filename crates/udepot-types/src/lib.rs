//! The options, batches and limits that uDepot's embedded store and its network client have in
//! common. Both re-export them, so applications need not depend on this crate.
//!
//! This crate is internal to uDepot. Only what `udepot-core` or `udepot-client`
//! re-exports of it is stable.
#![forbid(unsafe_code)]

mod batch;
pub mod load;
mod options;
mod plugin;
mod pool;
mod range;
mod readable;
mod retry;
pub mod sync;
#[cfg(feature = "serde")]
pub mod typed;
mod version;

pub use batch::{Action, Batch, Operation};
pub use options::{Change, Condition, Durability, Expiry, Mode, PutOptions};
pub use plugin::{PluginInfo, PluginOptions};
pub use pool::{PoolInfo, PoolOptions};
pub use range::KeyRange;
pub use readable::Readable;
pub use version::Version;

/// The longest key: 64 KiB.
pub const MAX_KEY_BYTES: usize = 64 << 10;
/// The longest value: 4 GiB.
pub const MAX_VALUE_BYTES: u64 = 4 << 30;
/// The longest value that is one record: 1 MiB. A longer one is *large*, and is cut into chunks.
pub const MAX_RECORD_VALUE_BYTES: usize = 1 << 20;
/// The most keys that one call takes: 65,536.
pub const MAX_KEYS_PER_CALL: usize = 1 << 16;
/// The largest batch, by [`Batch::bytes`]: 2 MiB.
pub const MAX_BATCH_BYTES: usize = 2 << 20;
/// The most keys that a transaction reads one by one or writes: 32,768.
pub const MAX_TRANSACTION_KEYS: usize = 1 << 15;
/// The most pools that a transaction uses: 256.
pub const MAX_TRANSACTION_POOLS: usize = 256;
/// How often a transaction is tried before its conflict is an error: 64.
pub const MAX_TRANSACTION_ATTEMPTS: u32 = 64;
/// The most pools beside the default one: 65,536.
pub const MAX_POOLS: usize = 1 << 16;
/// The longest name of a pool: 255 bytes.
pub const MAX_POOL_NAME_BYTES: usize = u8::MAX as usize;
/// The longest module of a plugin, and the longest response of one: 4,000,000 bytes.
pub const MAX_PLUGIN_BYTES: usize = 4_000_000;
/// The longest request to a plugin: 1 MiB.
pub const MAX_PLUGIN_REQUEST_BYTES: usize = 1 << 20;
