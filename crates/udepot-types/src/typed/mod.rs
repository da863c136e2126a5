//! Pools whose keys and values are Rust types.
//!
//! [`TypedPool`] wraps a handle of the store or of the client, or a snapshot or a transaction of
//! either. It turns keys into bytes by [`Key`], and values by serde. Both encodings are stored, so
//! neither may ever change.

mod blocking;
mod encoding;
pub mod handle;
mod key;
mod pool;
mod range;

pub use blocking::BlockingTypedPool;
pub use key::Key;
pub use pool::TypedPool;
pub use range::TypedRange;
