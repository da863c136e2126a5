//! Active Data Objects: plugins that run inside a store, beside the data. An invocation is a
//! transaction on one pool, within limits of time and memory.
//!
//! ```
//! use udepot_ado::{Context, Options, Plugin, PluginOptions, Plugins, Refusal};
//!
//! struct Reverse;
//!
//! impl Plugin for Reverse {
//!     async fn invoke(&self, context: &mut Context, key: &[u8], _: &[u8]) -> Result<(), Refusal> {
//!         let mut value = context.get(key).await.ok_or("there is no such key")?;
//!         value.reverse();
//!         context.put(key, &value).await;
//!         context.respond(&value).await;
//!         Ok(())
//!     }
//! }
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("app.udepot");
//! # tokio::runtime::Runtime::new()?.block_on(async {
//! let store = udepot_core::Store::builder(path).capacity(64 << 20).open_or_create()?;
//! let plugins = Plugins::open(&store, Options::new().native("reverse", Reverse))?;
//! plugins.attach_native(&store, "reverse", PluginOptions::new()).await?;
//! assert_eq!(plugins.invoke_put(&store, "k", "abc", "").await?, "cba");
//! # Ok::<(), udepot_ado::Error>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! With the feature `wasm`, [`Plugins::attach`] takes WebAssembly modules. Those are sandboxed. A
//! native plugin is trusted: nothing stops it between two calls of its [`Context`].
#![forbid(unsafe_code)]

mod background;
mod callbacks;
mod error;
mod host;
mod invocation;
mod memory;
mod native;
mod options;
mod plugin_metadata;
mod plugins;
mod queue;
mod registry;
mod session;
mod stack;
mod threads;
mod transaction;
#[cfg(feature = "wasm")]
mod wasm;

pub use error::{Error, Result, Stop};
pub use options::Options;
pub use plugins::{Handle, Plugins};
pub use udepot_plugin::{Context, Plugin, Refusal};
pub use udepot_types::{MAX_PLUGIN_BYTES, MAX_PLUGIN_REQUEST_BYTES, PluginInfo, PluginOptions};
