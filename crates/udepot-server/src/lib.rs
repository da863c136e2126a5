//! uDepot as a server. The binaries `udepot-server` and `udepot-memcached` are flags, logging and
//! signals around [`serve`].
//!
//! One thread accepts connections and deals them to workers. A request then stays on its
//! worker's thread. A protocol's codec decodes it to a command, the connection's pipeline decides
//! when that starts, and the worker's executor carries it out on its own handle on the store.
//!
//! ```no_run
//! # async fn example() -> Result<(), udepot_server::Error> {
//! let mut config = udepot_server::Config::default();
//! config.data = vec!["app.udepot".into()];
//! udepot_server::serve(config, async { drop(tokio::signal::ctrl_c().await) }).await
//! # }
//! ```
#![forbid(unsafe_code)]

mod admin;
mod auth;
mod cluster;
mod config;
mod connection;
mod counters;
mod error;
mod executor;
mod exposure;
mod fabric;
mod forwarded;
mod frames;
mod grpc;
mod latencies;
mod linger;
mod listener;
mod memcached;
mod memory;
mod native;
mod opening;
mod pipeline;
mod pool_requests;
mod server;
mod sizing;
mod socket;
mod stream;
mod temporary;
mod tls;
mod worker;

pub use auth::{Tokens, Users};
pub use cluster::Cluster;
pub use config::{Config, Endpoint, Limits, Listener, MemcachedRules, Service};
pub use error::Error;
pub use server::{Ready, serve, serve_and_announce};
pub use temporary::TemporaryServer;
pub use tls::{Tls, TlsOptions};
