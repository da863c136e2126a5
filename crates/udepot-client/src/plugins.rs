//! Plugins. One runs on the server of the key that it is invoked on, and sees only that server's keys.

use bytes::Bytes;
use udepot_proto::command::{Command, Reply};

use crate::error::check_length;
use crate::handle::Inner;
use crate::{
    Error, MAX_PLUGIN_BYTES, MAX_PLUGIN_REQUEST_BYTES, MAX_RECORD_VALUE_BYTES, PluginInfo,
    PluginOptions, Result,
};

/// The server has a lower limit, and says which. This one keeps the frame within its own.
const MAX_NAME_BYTES: u64 = 1024;

fn copy(what: &str, bytes: &[u8], limit: usize) -> Result<Bytes> {
    check_length(what, bytes.len() as u64, limit as u64).map(|()| Bytes::copy_from_slice(bytes))
}

fn plugin_name(name: &str) -> Result<String> {
    check_length("name", name.len() as u64, MAX_NAME_BYTES).map(|()| name.into())
}

impl Inner {
    async fn invoke(&self, key: &[u8], value: Option<&[u8]>, request: &[u8]) -> Result<Bytes> {
        let value = value.map(|value| copy("value", value, MAX_RECORD_VALUE_BYTES)).transpose()?;
        let request = copy("request", request, MAX_PLUGIN_REQUEST_BYTES)?;
        match self.call_on(key, |key| Command::Invoke { key, value, request }).await? {
            Reply::Data(response) => Ok(response),
            _ => Err(Error::unexpected()),
        }
    }
}

methods! {
    /// Runs the pool's plugins on a request about `key`, as one transaction, and gives their
    /// response. It counts as a write, and so is never sent twice.
    async fn invoke(&self, key: impl AsRef<[u8]>, request: impl AsRef<[u8]>) -> Bytes {
        self.inner.invoke(key.as_ref(), None, request.as_ref()).await
    }

    /// The same, and the transaction starts by putting a value of up to [`MAX_RECORD_VALUE_BYTES`]
    /// under `key`. If a plugin refuses, that is not stored either.
    async fn invoke_put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, request: impl AsRef<[u8]>) -> Bytes {
        self.inner.invoke(key.as_ref(), Some(value.as_ref()), request.as_ref()).await
    }

    /// Attaches a WebAssembly module, binary or text, to this handle's pool on each server. It
    /// becomes the last layer, or takes the place of the plugin of its name.
    async fn attach_plugin(&self, name: &str, module: impl AsRef<[u8]>, options: PluginOptions) -> () {
        let module = copy("module", module.as_ref(), MAX_PLUGIN_BYTES)?;
        if module.is_empty() {
            return Err(Error::invalid("the module is not valid: it is empty"));
        }
        self.inner.call_all(Command::Attach { name: plugin_name(name)?, options, module }).await
    }

    /// The same for a plugin that the servers were built with.
    async fn attach_native_plugin(&self, name: &str, options: PluginOptions) -> () {
        self.inner.call_all(Command::Attach { name: plugin_name(name)?, options, module: Bytes::new() }).await
    }

    /// Takes a plugin off this handle's pool, on each server that has it.
    async fn detach_plugin(&self, name: &str) -> () {
        let command = Command::Detach { name: plugin_name(name)? };
        self.inner.bring_about(command, |error| matches!(error, Error::NoSuchPlugin { .. })).await
    }

    /// The plugins of this handle's pool, in the order in which they run. It is for one server.
    async fn plugins(&self) -> Vec<PluginInfo> {
        match self.inner.only_link("a list of plugins")?.call(self.inner.request(Command::ListPlugins)).await? {
            Reply::Plugins(plugins) => Ok(plugins),
            _ => Err(Error::unexpected()),
        }
    }
}
