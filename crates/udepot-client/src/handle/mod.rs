//! The public handles. Each method documents one call, and leaves the work to [`crate::calls`].

#[macro_use]
mod macros;
#[macro_use]
mod methods;

mod block_on;
mod builder;
mod client;
mod groups;
mod items;
mod operations;
mod plugins;
mod pools;
mod ranges;
mod readable;
mod reader;
mod scans;
mod servers;
mod snapshot;
mod transaction;
#[cfg(feature = "serde")]
mod typed;
mod writer;

pub use builder::Builder;
pub use client::{BlockingClient, Client};
pub use items::{BlockingItems, Items};
pub use reader::Reader;
pub use snapshot::Snapshot;
pub use transaction::Transaction;
pub use writer::Writer;
