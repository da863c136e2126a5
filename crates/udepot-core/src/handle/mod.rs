//! The public handles, and the threads behind them.
#![warn(clippy::missing_errors_doc)]

#[macro_use]
mod macros;
#[macro_use]
mod methods;

mod blocking;
mod blocking_reads;
mod builder;
mod convert;
mod discover;
#[cfg(feature = "metrics")]
mod exporter;
#[cfg(feature = "plugins")]
#[expect(clippy::missing_errors_doc, reason = "it is not for users")]
pub mod extension;
mod filler;
mod fit;
#[expect(clippy::missing_errors_doc, reason = "it is not for users")]
mod get_queue;
mod host;
mod items;
mod load;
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
#[cfg(feature = "serde")]
mod typed;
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
