//! JSON Lines: an entry to a line.

mod export;
mod import;

use std::io::{self, Write};
use std::ops::Range;
use std::time::SystemTime;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use udepot_core::{BlockingStore, Reader};

pub(crate) use export::{export, pass_damage};
pub(crate) use import::import;

/// A longer value takes several lines, so that neither side holds it whole.
const PART_BYTES: u64 = 8 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a key and a value")]
pub(crate) struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) value_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) flags: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expires_ms: Option<u64>,
    /// Only `get` gives it, and `import` passes it over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) version: Option<u64>,
    /// Where in the value this part starts, and how long all parts are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) total_bytes: Option<u64>,
}

pub(crate) fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

/// As text if it is that, and otherwise in base64.
fn encode(bytes: &[u8]) -> (Option<String>, Option<String>) {
    let is_binary = |letter: char| letter.is_control() && !matches!(letter, '\n' | '\r' | '\t');
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(is_binary) => (Some(text.to_owned()), None),
        _ => (None, Some(BASE64_STANDARD.encode(bytes))),
    }
}

impl Line {
    pub(crate) fn of_key(pool: &str, key: &[u8]) -> Self {
        let (key, key_base64) = encode(key);
        Self {
            pool: (!pool.is_empty()).then(|| pool.to_owned()),
            key,
            key_base64,
            ..Self::default()
        }
    }

    fn with_value(self, value: &[u8], flags: u32, expiry: Option<SystemTime>) -> Self {
        let ((value, value_base64), flags) = (encode(value), (flags != 0).then_some(flags));
        Self { value, value_base64, flags, expires_ms: expiry.map(milliseconds), ..self }
    }

    pub(crate) fn write(&self, output: &mut impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut *output, self)?;
        output.write_all(b"\n")
    }

    /// Writes the line, or the lines, of this key with a range of its value.
    pub(crate) fn write_value(
        self,
        reader: &Reader<BlockingStore>,
        range: Range<u64>,
        output: &mut impl Write,
    ) -> Result<()> {
        let is_whole = range == (0..reader.len()) && reader.len() <= PART_BYTES;
        for start in (range.start..range.end.max(range.start + 1)).step_by(PART_BYTES as usize) {
            let part = reader.read_range(start..range.end.min(start + PART_BYTES))?;
            let (offset, total_bytes) = (!is_whole).then_some((start, reader.len())).unzip();
            let line = Self { offset, total_bytes, ..self.clone() };
            line.with_value(&part, reader.flags(), reader.expiry()).write(output)?;
        }
        Ok(())
    }
}
