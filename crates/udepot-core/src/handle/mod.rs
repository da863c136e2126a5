//! The public handles, and the threads behind them.

mod blocking;
mod builder;
mod local;
mod open;
mod operations;
mod owner;
mod store;
mod workers;

pub use blocking::BlockingStore;
pub use builder::Builder;
pub use local::{LocalDriver, LocalStore};
#[cfg(feature = "simulation")]
pub(crate) use local::{Reactor, attach};
pub use store::Store;
