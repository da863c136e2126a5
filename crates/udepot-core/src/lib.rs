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
//! | [`BlockingStore`] | plain threads | the caller's thread, or a worker when many read at once |
//!
//! Every handle has pools, conditions, expiry, batches, [bulk loads](Store::load), scans,
//! [ranges](Store::range), [snapshots](Store::snapshot) and [transactions](Store::transaction). For a
//! test, [`Store::temporary`] makes a store that leaves nothing behind.
//!
//! | Cargo feature | What it adds |
//! |---|---|
//! | `serde` | `TypedPool`, whose keys and values are Rust types |
//! | `metrics` | `Builder::metrics`, which reports the statistics through the `metrics` crate |
//! | `tokio` | `Store::local_on_tokio`, the fastest handle under Tokio |
//! | `spdk` | The back end for SPDK's vhost-user-blk target, on Linux |
//! | `vfio` | uDepot's own NVMe driver, in user space, on Linux |
#![forbid(unsafe_code)]

mod backup;
mod budget;
mod bulk;
mod engine;
mod error;
mod fill;
mod generate;
mod handle;
mod inspect;
mod log;
mod maintain;
#[cfg(feature = "measurement")]
pub mod measurement;
#[doc(hidden)]
pub mod metric;
mod pending;
mod recover;
#[doc(hidden)]
pub mod replica;
#[cfg(feature = "simulation")]
pub mod simulation;
mod snapshot;
mod stats;
mod sync;
mod trace;
mod value;
mod volume;
mod write;

pub use backup::verify_backup;
#[doc(hidden)]
pub use engine::{GetOutcome, GetStep, PendingGet};
pub use error::{Error, Interruption, Part, Result, Shortage};
#[doc(hidden)]
pub use handle::GetQueue;
#[cfg(feature = "plugins")]
pub use handle::extension;
pub use handle::{
    BlockingItems, BlockingStore, Builder, Items, LocalDriver, LocalItems, LocalStore, Reader,
    Snapshot, Store, Transaction, Writer,
};
pub use inspect::{Event, Finding, Harm, Summary};
pub use stats::{Segment, Stats};
pub use udepot_io::{Backend, Probe};
pub use udepot_log::superblock::KeyHash;
pub use udepot_types::load::LoadError;
#[cfg(feature = "serde")]
pub use udepot_types::typed::{BlockingTypedPool, Key, TypedPool, TypedRange};
pub use udepot_types::{
    Batch, Change, Condition, Durability, Expiry, KeyRange, MAX_BATCH_BYTES, MAX_KEY_BYTES,
    MAX_KEYS_PER_CALL, MAX_POOL_NAME_BYTES, MAX_POOLS, MAX_RECORD_VALUE_BYTES,
    MAX_TRANSACTION_ATTEMPTS, MAX_TRANSACTION_KEYS, MAX_TRANSACTION_POOLS, MAX_VALUE_BYTES, Mode,
    PoolInfo, PoolOptions, PutOptions, Readable, Version,
};
pub use value::{Entry, Value};

const _: () = assert!(
    MAX_KEY_BYTES == udepot_log::record::MAX_KEY_BYTES
        && MAX_VALUE_BYTES == udepot_log::large::MAX_LARGE_BYTES
        && MAX_RECORD_VALUE_BYTES == udepot_log::record::MAX_VALUE_BYTES
);

/// The most devices that a store has: 64.
pub const MAX_DEVICES: usize = udepot_log::MAX_DEVICES;

/// The most scans and backups that are open at once: 256.
pub const MAX_SCANS: usize = 256;

/// The most snapshots and ranges that are open at once: 4,096.
pub const MAX_SNAPSHOTS: usize = 4096;

/// The most ranges that all open transactions have read together: 16,384.
pub const MAX_TRANSACTION_RANGES: usize = 16_384;
