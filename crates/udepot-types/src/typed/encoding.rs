//! Values of Rust types, as bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;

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
                ciborium::into_writer(value, &mut bytes).map_err(|cause| cause.to_string())
            }
            Self::Json => {
                serde_json::to_writer(&mut bytes, value).map_err(|cause| cause.to_string())
            }
        };
        written.map(|()| bytes)
    }

    pub(super) fn decode<V: DeserializeOwned>(self, mut bytes: &[u8]) -> Result<V, String> {
        match self {
            Self::Cbor => match ciborium::from_reader(&mut bytes) {
                Ok(value) if bytes.is_empty() => Ok(value),
                Err(ciborium::de::Error::Semantic(_, cause)) => Err(cause),
                Err(ciborium::de::Error::RecursionLimitExceeded) => {
                    Err("it is nested too deeply".into())
                }
                _ => Err("it is not CBOR".into()),
            },
            Self::Json => serde_json::from_slice(bytes).map_err(|cause| cause.to_string()),
        }
    }
}
