//! Plugins. One runs on the server of the key that it is invoked on, and sees only that server's keys.

use bytes::Bytes;
use udepot_proto::command::{Command, Reply};

use super::target::Target;
use crate::error::check_length;
use crate::{Error, MAX_PLUGIN_REQUEST_BYTES, MAX_RECORD_VALUE_BYTES, Result};

/// The server has a lower limit, and says which. This one keeps the frame within its own.
const MAX_NAME_BYTES: u64 = 1024;

pub(crate) fn bounded_copy(what: &str, bytes: &[u8], limit: usize) -> Result<Bytes> {
    check_length(what, bytes.len() as u64, limit as u64).map(|()| Bytes::copy_from_slice(bytes))
}

pub(crate) fn plugin_name(name: &str) -> Result<String> {
    check_length("name", name.len() as u64, MAX_NAME_BYTES).map(|()| name.into())
}

impl Target {
    pub(crate) async fn invoke(
        &self,
        key: &[u8],
        value: Option<&[u8]>,
        request: &[u8],
    ) -> Result<Bytes> {
        let value =
            value.map(|value| bounded_copy("value", value, MAX_RECORD_VALUE_BYTES)).transpose()?;
        let request = bounded_copy("request", request, MAX_PLUGIN_REQUEST_BYTES)?;
        match self.call_on(key, |key| Command::Invoke { key, value, request }).await? {
            Reply::Data(response) => Ok(response),
            _ => Err(Error::unexpected()),
        }
    }
}
