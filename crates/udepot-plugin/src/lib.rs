//! Write plugins that run inside uDepot, beside the data.
//!
//! ```
//! use udepot_plugin::{Context, Plugin, Result};
//!
//! /// Appends the request to the key's value, and responds with the new length.
//! struct Append;
//!
//! impl Plugin for Append {
//!     async fn invoke(&self, context: &mut Context, key: &[u8], request: &[u8]) -> Result<()> {
//!         let end = context.len(key).await.unwrap_or(0);
//!         context.write(key, end, request).await;
//!         context.respond((end + request.len() as u64).to_string().as_bytes()).await;
//!         Ok(())
//!     }
//! }
//!
//! udepot_plugin::export!(Append);
//! ```
//!
//! Built as a `cdylib` for `wasm32-unknown-unknown`, that is a module for `udepot plugin attach`.
//! Built into an application, it is a native plugin for `udepot-ado`.

mod call;
mod context;
#[cfg(target_family = "wasm")]
pub mod guest;
#[cfg(not(target_family = "wasm"))]
mod mailbox;

pub use context::{Context, PoolInfo};

/// What `udepot-ado` runs plugins with. It is not a stable interface.
#[cfg(all(feature = "host", not(target_family = "wasm")))]
pub mod host {
    pub use crate::call::{Call, MODULE, Reply, SIGNATURES, Signature, encode_list, split_list};
    pub use crate::mailbox::Mailbox;
}

/// Code that runs against one pool. Each run is a transaction: its writes commit together when it
/// returns `Ok`, and otherwise not at all.
///
/// A run is started over if another writer has changed a key that it read. So it should have no
/// effect but through its [`Context`], and may meanwhile see keys that do not fit together.
pub trait Plugin: Send + Sync + 'static {
    /// Answers a client's request about `key`.
    fn invoke(
        &self,
        context: &mut Context,
        key: &[u8],
        request: &[u8],
    ) -> impl Future<Output = Result<()>> + Send;

    /// Does what was [scheduled](Context::schedule). A restart forgets that, so this is also called
    /// with an empty key and request at each opening, and whenever the pool's plugins change.
    fn work(
        &self,
        context: &mut Context,
        key: &[u8],
        request: &[u8],
    ) -> impl Future<Output = Result<()>> + Send {
        let _ = (context, key, request);
        async { Ok(()) }
    }
}

/// The result of a run.
pub type Result<T, E = Refusal> = std::result::Result<T, E>;

/// Why a plugin turns a request down. `?` makes one of any error or text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(String);

impl Refusal {
    /// What the client is told.
    pub fn message(&self) -> &str {
        &self.0
    }
}

impl<T: std::fmt::Display> From<T> for Refusal {
    fn from(cause: T) -> Self {
        Self(cause.to_string())
    }
}

/// Makes this [`Plugin`] the one that the crate's WebAssembly module runs. The expression is
/// evaluated for each run. For any other target, this does nothing.
#[macro_export]
macro_rules! export {
    ($plugin:expr) => {
        #[cfg(target_family = "wasm")]
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = "invoke")]
            extern "C" fn invoke(key_bytes: usize, request_bytes: usize) {
                let plugin = &$plugin;
                // SAFETY: only the host calls this.
                unsafe { $crate::guest::run(plugin, false, key_bytes, request_bytes) }
            }

            #[unsafe(export_name = "work")]
            extern "C" fn work(key_bytes: usize, request_bytes: usize) {
                let plugin = &$plugin;
                // SAFETY: only the host calls this.
                unsafe { $crate::guest::run(plugin, true, key_bytes, request_bytes) }
            }
        };
    };
}
