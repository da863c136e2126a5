//! A client for uDepot servers, over the native protocol. It has the operations of the embedded
//! store.
//!
//! ```no_run
//! # async fn example() -> udepot_client::Result<()> {
//! let client = udepot_client::Client::connect("127.0.0.1:7411").await?;
//! client.put("k", "v").await?;
//! assert_eq!(client.get("k").await?.as_deref(), Some(&b"v"[..]));
//! # Ok(()) }
//! ```
//!
//! | Handle | For |
//! |---|---|
//! | [`Client`] | any executor |
//! | [`BlockingClient`] | plain threads |
//!
//! A handle and its clones share one connection to each server, on which calls that are made at
//! the same time are pipelined. A connection that breaks is made again. Reads are then sent again;
//! a write that may have reached the server is not, and fails with [`Error::Uncertain`].
//!
//! With [several servers](Client::sharded), each key lives on one of them, chosen by ketama. A
//! [`Rebalancer`] changes that list while it is in use. Each server may be a [replicated group](Server::group).
//!
//! With the Cargo feature `serde`, `TypedPool` wraps a handle so that its keys and values are Rust types.
//! With the feature `fabric`, an address of the form `fabric://HOST:PORT` reaches a server over RDMA.
#![forbid(unsafe_code)]
#![warn(clippy::missing_errors_doc)]

mod calls;
mod error;
mod group;
mod handle;
mod link;
mod placement;
mod rebalance;
mod server;
mod tls;
mod value;

pub use error::{Error, Result};
pub use group::{ClusterStatus, Member, Role};
pub use handle::{
    BlockingClient, BlockingItems, Builder, Client, Items, Reader, Snapshot, Transaction, Writer,
};
pub use rebalance::{Placement, Progress, Rebalancer, Stage};
pub use server::Server;
pub use udepot_types::load::LoadError;
#[cfg(feature = "serde")]
pub use udepot_types::typed::{BlockingTypedPool, Key, TypedPool, TypedRange};
pub use udepot_types::{
    Batch, Change, Condition, Expiry, KeyRange, MAX_BATCH_BYTES, MAX_KEY_BYTES, MAX_KEYS_PER_CALL,
    MAX_PLUGIN_BYTES, MAX_PLUGIN_REQUEST_BYTES, MAX_POOL_NAME_BYTES, MAX_RECORD_VALUE_BYTES,
    MAX_TRANSACTION_ATTEMPTS, MAX_TRANSACTION_KEYS, MAX_VALUE_BYTES, PluginInfo, PluginOptions,
    PoolInfo, PoolOptions, PutOptions, Readable, Version,
};
pub use value::{Entry, Stats, Value};
