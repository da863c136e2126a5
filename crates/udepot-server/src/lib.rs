//! uDepot as a server. The binaries `udepot-server` and `udepot-memcached` are flags, logging and
//! signals around [`serve`].
//!
//! One thread accepts connections and deals them to pinned workers. A request then stays on its
//! worker's core: the protocol turns it into commands, the connection's pipeline overlaps them,
//! and the worker's own handle on the store carries them out.
//!
//! ```no_run
//! # async fn example() -> Result<(), udepot_server::Error> {
//! let mut config = udepot_server::Config::default();
//! config.data = "app.udepot".into();
//! udepot_server::serve(config, async { drop(tokio::signal::ctrl_c().await) }).await
//! # }
//! ```
#![forbid(unsafe_code)]

mod command;
mod config;
mod connection;
mod counters;
mod downtime;
mod error;
mod listener;
mod memcached;
mod output;
mod pipeline;
mod server;
mod socket;
mod tls;
mod users;
mod worker;

pub use config::{Config, Endpoint, Limits, MemcachedRules};
pub use error::Error;
pub use server::{serve, serve_and_announce};
pub use tls::{Tls, TlsOptions};
pub use users::Users;
