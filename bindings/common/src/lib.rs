//! What the C, Java and Python bindings share, so that each holds only its language's side.
//!
//! A [`Store`] is a pool of a store that is open here, or of one on servers, with the same calls
//! and the same [`Kind`]s of error. Options are names and values, and conditions are numbers. This
//! is not a stable interface: Rust programs use `udepot-core` and `udepot-client`.
#![forbid(unsafe_code)]

#[macro_use]
mod backend;

mod error;
mod handles;
mod held;
mod options;
mod scan;
mod session;
mod signals;
mod store;
mod terms;

pub use backend::{Found, Value};
pub use error::{Error, Kind, Result, guard};
pub use handles::Handles;
pub use options::Setting;
pub use scan::{Bounds, Scan};
pub use store::{Store, Usage};
pub use terms::{Terms, Writes};
pub use udepot_core::{MAX_KEYS_PER_CALL, PoolInfo};
