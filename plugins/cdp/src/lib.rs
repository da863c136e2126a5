//! An example plugin: an index for continuous data protection, which says where each block of a
//! volume was kept at any time. It follows section 3 of *A High-Performance Persistent Memory
//! Key-Value Store with Near-Memory Compute* (Waddington and others, 2021).
//!
//! A volume's updates are cut into *quanta* of a fixed count. In the background each full quantum
//! gets a *summary*, the whole map at its end, and the oldest quanta age out. A query starts from
//! the last summary before its time, and lays the later updates over it.
//!
//! [`Cdp`] is the plugin, and [`Volume`] its client.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use udepot_cdp::{Extent, Settings, Volume};
//! use udepot_client::Client;
//!
//! let servers = [Client::connect("127.0.0.1:7411").await?, Client::connect("127.0.0.1:7421").await?];
//! let mut volume = Volume::open(servers.into(), "db-7", Settings::default()).await?;
//! let then = volume.update(Extent { start: 64, blocks: 8, managed: 9000 }).await?;
//! volume.update(Extent { start: 60, blocks: 8, managed: 9008 }).await?;
//! assert_eq!(volume.query(then, 66..68).await?, [Extent { start: 66, blocks: 2, managed: 9002 }]);
//! # Ok(()) }
//! ```
#![deny(unsafe_code)]

#[cfg(not(target_family = "wasm"))]
mod client;
mod overlay;
mod plugin;
mod wire;

#[cfg(not(target_family = "wasm"))]
pub use client::{Error, Result, Volume, query};
pub use overlay::{Extent, overlay};
pub use plugin::Cdp;
pub use wire::{MAX_QUANTUM_UPDATES, MAX_UPDATES_PER_CALL, Settings, Status, Update};

udepot_plugin::export!(Cdp);
