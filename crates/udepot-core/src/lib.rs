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

mod engine;
mod error;
mod handle;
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

pub use error::{Error, Part, Result, Shortage};
pub use handle::{BlockingStore, Builder, LocalDriver, LocalStore, Store};
pub use options::{Change, Condition, Durability, Expiry, PutOptions};
pub use stats::Stats;
pub use udepot_io::Backend;
pub use udepot_log::superblock::KeyHash;
pub use value::{Value, Version};

/// The longest key: 64 KiB.
pub const MAX_KEY_BYTES: usize = udepot_log::record::MAX_KEY_BYTES;
/// The longest value: 1 MiB.
pub const MAX_VALUE_BYTES: usize = udepot_log::record::MAX_VALUE_BYTES;
/// The most keys that one call takes: 65,536.
pub const MAX_KEYS_PER_CALL: usize = 1 << 16;
