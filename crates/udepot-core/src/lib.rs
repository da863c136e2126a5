//! uDepot: a key-value store that runs at the speed of an NVMe drive, and is durable by default.
//!
//! ```
//! use udepot_core::Store;
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("app.udepot");
//! # futures_lite::future::block_on(async {
//!
//! let store = Store::builder(path).capacity(64 << 20).open_or_create()?;
//! store.put("k", "v").await?;
//! assert_eq!(store.get("k").await?.as_deref(), Some(&b"v"[..]));
//! store.delete("k").await?;
//! store.close().await
//! # })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Three handles have the same operations, and may be used side by side:
//!
//! | Handle | For | Its reads run on |
//! |---|---|---|
//! | [`Store`] | any executor | a worker thread |
//! | [`LocalStore`] | thread-per-core applications | the application's thread, with no hop |
//! | [`BlockingStore`] | plain threads | the caller's thread |
#![forbid(unsafe_code)]

mod backup;
mod batch;
mod budget;
mod engine;
mod error;
mod fill;
mod generate;
mod handle;
mod inspect;
mod log;
mod maintain;
mod options;
mod recover;
#[cfg(feature = "simulation")]
pub mod simulation;
mod stats;
mod sync;
mod trace;
mod value;
mod volume;

pub use batch::Batch;
pub use error::{Error, Interruption, Part, Result, Shortage};
pub use handle::{
    BlockingItems, BlockingStore, Builder, Items, LocalDriver, LocalItems, LocalStore, Reader,
    Store, Writer,
};
pub use inspect::{Event, Finding, Harm, Summary};
pub use options::{Change, Condition, Durability, Expiry, Mode, PoolOptions, PutOptions};
pub use stats::{PoolInfo, Segment, Stats};
pub use udepot_io::Backend;
pub use udepot_log::superblock::KeyHash;
pub use value::{Entry, Value, Version};

/// The longest key: 64 KiB.
pub const MAX_KEY_BYTES: usize = udepot_log::record::MAX_KEY_BYTES;
/// The longest value: 4 GiB.
pub const MAX_VALUE_BYTES: u64 = udepot_log::large::MAX_LARGE_BYTES;
/// The longest value that is one record: 1 MiB. A longer one is *large*, and is cut into chunks.
pub const MAX_RECORD_VALUE_BYTES: usize = udepot_log::record::MAX_VALUE_BYTES;
/// The most keys that one call takes: 65,536.
pub const MAX_KEYS_PER_CALL: usize = 1 << 16;
/// The largest batch, by [`Batch::bytes`]: 2 MiB.
pub const MAX_BATCH_BYTES: usize = 2 << 20;
/// The most pools beside the default one: 65,536.
pub const MAX_POOLS: usize = 1 << 16;
/// The longest name of a pool: 255 bytes.
pub const MAX_POOL_NAME_BYTES: usize = u8::MAX as usize;
/// The most scans and backups that are open at once: 256.
pub const MAX_SCANS: usize = 256;
