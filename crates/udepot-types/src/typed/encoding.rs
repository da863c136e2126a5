//! Values of Rust types, as bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// CBOR's tag 55799, which says that CBOR follows. Without it, other values would pass for CBOR: the
/// text `7` of a counter is the CBOR of -24.
const CBOR_TAG: &[u8] = b"\xd9\xd9\xf7";

/// Both encodings name their fields. So a struct can gain a field, and bytes of another type are an
/// error rather than a wrong value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Encoding {
    Cbor,
    Json,
}

impl Encoding {
    pub(super) fn encode(self, value: &impl Serialize) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        let written = match self {
            Self::Cbor => {
                bytes.extend(CBOR_TAG);
                ciborium::into_writer(value, &mut bytes).map_err(|cause| cause.to_string())
            }
            Self::Json => {
                serde_json::to_writer(&mut bytes, value).map_err(|cause| cause.to_string())
            }
        };
        written.map(|()| bytes)
    }

    pub(super) fn decode<V: DeserializeOwned>(self, bytes: &[u8]) -> Result<V, String> {
        match self {
            Self::Cbor => from_cbor(bytes),
            Self::Json => serde_json::from_slice(bytes).map_err(|cause| cause.to_string()),
        }
    }
}

fn from_cbor<V: DeserializeOwned>(bytes: &[u8]) -> Result<V, String> {
    const NOT_CBOR: &str = "it is not CBOR that a typed pool has written";
    let mut bytes = bytes.strip_prefix(CBOR_TAG).ok_or(NOT_CBOR)?;
    // A type that borrows text while it parses can read no text that is longer than this buffer.
    let mut scratch = vec![0; bytes.len()];
    match ciborium::de::from_reader_with_buffer(&mut bytes, &mut scratch) {
        Ok(value) if bytes.is_empty() => Ok(value),
        Err(ciborium::de::Error::Semantic(_, cause)) => Err(cause),
        Err(ciborium::de::Error::RecursionLimitExceeded) => Err("it is nested too deeply".into()),
        _ => Err(NOT_CBOR.into()),
    }
}
