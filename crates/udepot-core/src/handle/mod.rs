//! The public handles, and the threads behind them.

#[macro_use]
mod macros;

mod blocking;
mod builder;
mod convert;
mod discover;
#[cfg(feature = "plugins")]
pub mod extension;
mod filler;
mod fit;
mod get_queue;
mod host;
mod items;
mod local;
mod offline;
mod open;
mod operations;
mod options;
mod pools;
mod ranges;
mod readable;
mod reader;
mod scans;
mod shared;
mod snapshot;
mod store;
mod transaction;
mod workers;
mod writer;

pub use blocking::BlockingStore;
pub use builder::Builder;
pub use get_queue::GetQueue;
pub use items::{BlockingItems, Items, LocalItems};
pub use local::{LocalDriver, LocalStore};
#[cfg(feature = "simulation")]
pub(crate) use local::{Reactor, attach};
pub use reader::Reader;
pub use snapshot::Snapshot;
pub use store::Store;
pub use transaction::Transaction;
pub use writer::Writer;
