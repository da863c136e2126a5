//! Attaching and invoking plugins.

use bytes::Bytes;
use udepot_proto::command::{Command, Reply};

use crate::calls::{bounded_copy, plugin_name};
#[cfg(doc)]
use crate::*;
use crate::{Error, MAX_PLUGIN_BYTES, PluginInfo, PluginOptions, Result};

methods! {
    /// Runs the pool's plugins on a request about `key`, as one transaction, and returns their
    /// response.
    ///
    /// The plugins run on the server of `key`, and see only that server's keys. An invocation counts as
    /// a write, so it is never sent twice.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchPlugin`] if the pool has no plugin, [`Error::PluginRefused`] if a plugin turns
    /// the request down, [`Error::PluginStopped`] if one traps or passes a limit, and the errors of
    /// [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// // This plugin appends the request to the value, and responds with the result.
    /// # let module = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugins/append.wat"));
    /// client.attach_plugin("append", module, PluginOptions::new()).await?;
    /// client.invoke("log", "a").await?;
    /// assert_eq!(client.invoke("log", "b").await?, "ab");
    /// ```
    async fn invoke(&self, key: impl AsRef<[u8]>, request: impl AsRef<[u8]>) -> Result<Bytes> {
        self.target.invoke(key.as_ref(), None, request.as_ref()).await
    }

    /// Stores a value under `key` and runs the pool's plugins on a request, as one transaction. Returns
    /// the plugins' response.
    ///
    /// The value has up to [`MAX_RECORD_VALUE_BYTES`]. If a plugin refuses, the value is not stored.
    ///
    /// # Errors
    ///
    /// The errors of [`invoke`](Self::invoke).
    ///
    /// # Examples
    ///
    /// ```
    /// // This plugin appends the request to the value, and responds with the result.
    /// # let module = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugins/append.wat"));
    /// client.attach_plugin("append", module, PluginOptions::new()).await?;
    /// assert_eq!(client.invoke_put("log", "a", "b").await?, "ab");
    /// ```
    async fn invoke_put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, request: impl AsRef<[u8]>) -> Result<Bytes> {
        self.target.invoke(key.as_ref(), Some(value.as_ref()), request.as_ref()).await
    }

    /// Attaches a WebAssembly module, binary or text, to this handle's pool on each server. The plugin
    /// replaces the one of its name, or else runs after the pool's other plugins.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the module is not valid, [`Error::TooLarge`] beyond
    /// [`MAX_PLUGIN_BYTES`], and the errors of [any write](Error#writes). With several servers the
    /// change is not atomic, so repeat the call after a failure.
    ///
    /// # Examples
    ///
    /// ```
    /// # let module = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugins/append.wat"));
    /// client.attach_plugin("append", module, PluginOptions::new()).await?;
    /// assert_eq!(client.plugins().await?.len(), 1);
    /// ```
    async fn attach_plugin(&self, name: &str, module: impl AsRef<[u8]>, options: PluginOptions) -> Result<()> {
        let module = bounded_copy("module", module.as_ref(), MAX_PLUGIN_BYTES)?;
        if module.is_empty() {
            return Err(Error::invalid("the module is not valid: it is empty"));
        }
        self.target.call_all(Command::Attach { name: plugin_name(name)?, options, module }).await
    }

    /// Attaches a plugin that the servers were built with to this handle's pool, on each server.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchPlugin`] if a server was built without it, and the errors of
    /// [any write](Error#writes). With several servers the change is not atomic, so repeat the call
    /// after a failure.
    ///
    /// # Examples
    ///
    /// ```
    /// // The stock server is built with no native plugin.
    /// let attached = client.attach_native_plugin("cdp", PluginOptions::new()).await;
    /// assert!(matches!(attached, Err(Error::NoSuchPlugin { .. })));
    /// ```
    async fn attach_native_plugin(&self, name: &str, options: PluginOptions) -> Result<()> {
        self.target.call_all(Command::Attach { name: plugin_name(name)?, options, module: Bytes::new() }).await
    }

    /// Takes a plugin off this handle's pool, on each server that has it. The pool's keys stay.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchPlugin`] if no server has it, and the errors of [any write](Error#writes). With
    /// several servers the change is not atomic, so repeat the call after a failure.
    ///
    /// # Examples
    ///
    /// ```
    /// # let module = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugins/append.wat"));
    /// client.attach_plugin("append", module, PluginOptions::new()).await?;
    /// client.detach_plugin("append").await?;
    /// assert!(client.plugins().await?.is_empty());
    /// ```
    async fn detach_plugin(&self, name: &str) -> Result<()> {
        let command = Command::Detach { name: plugin_name(name)? };
        self.target.bring_about(command, |error| matches!(error, Error::NoSuchPlugin { .. })).await
    }

    /// Returns the plugins of this handle's pool on one server, in the order in which they run.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the client has several servers, and the errors of
    /// [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// # let module = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugins/append.wat"));
    /// client.attach_plugin("append", module, PluginOptions::new()).await?;
    /// assert_eq!(client.plugins().await?[0].name, "append");
    /// ```
    async fn plugins(&self) -> Result<Vec<PluginInfo>> {
        match self.target.only_link("a list of plugins")?.call(self.target.request(Command::ListPlugins)).await? {
            Reply::Plugins(plugins) => Ok(plugins),
            _ => Err(Error::unexpected()),
        }
    }
}
