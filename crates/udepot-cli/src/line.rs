//! An entry as a line of JSON, which `export` writes and `import` reads.

use std::io::{self, Write};
use std::ops::Range;
use std::time::SystemTime;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::store::{Label, Reader};

/// A longer value takes several lines, so that neither side holds it whole.
const PART_BYTES: u64 = 8 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a key and a value")]
pub(crate) struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", default, deserialize_with = "optional_key")]
    pub(crate) key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) value_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) flags: Option<Whole>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expires_ms: Option<Whole>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stale: Option<bool>,
    /// Only `get` gives it, and `import` passes it over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) version: Option<u64>,
    /// Where in the value this part starts, and how long all parts are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) offset: Option<Whole>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) total_bytes: Option<Whole>,
}

/// A number, which may be written as `7.0`: data frames do so in a column that has gaps.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Whole(pub(crate) u64);

impl TryFrom<f64> for Whole {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        let is_whole = number >= 0.0 && number.fract() == 0.0;
        is_whole.then_some(Self(number as u64)).ok_or("it must be a whole number, from 0")
    }
}

/// The key that a JSON string or number stands for.
///
/// A number is taken as it is written, so that no digit of a long id is lost. Only a zero fraction is
/// dropped, since data frames write `7.0` for 7.
pub(crate) fn key_text(value: &RawValue) -> Result<String, String> {
    let json = value.get();
    match json.as_bytes() {
        [b'"', ..] => serde_json::from_str(json).map_err(|_| "it is not valid Unicode".into()),
        [b'-' | b'0'..=b'9', ..] => Ok(match json.split_once('.') {
            Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole.into(),
            _ => json.into(),
        }),
        _ => Err("a key must be a string or a number".into()),
    }
}

fn optional_key<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let value = Option::<&RawValue>::deserialize(input)?;
    value.map(key_text).transpose().map_err(serde::de::Error::custom)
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
    /// The names of the fields.
    pub(crate) const FIELDS: [&str; 11] = [
        "pool",
        "key",
        "key_base64",
        "value",
        "value_base64",
        "flags",
        "expires_ms",
        "stale",
        "version",
        "offset",
        "total_bytes",
    ];

    pub(crate) fn of_key(pool: &str, key: &[u8]) -> Self {
        let (key, key_base64) = encode(key);
        Self {
            pool: (!pool.is_empty()).then(|| pool.to_owned()),
            key,
            key_base64,
            ..Self::default()
        }
    }

    pub(crate) fn with_version(self, version: u64) -> Self {
        Self { version: Some(version), ..self }
    }

    pub(crate) fn with_value(self, value: &[u8], Label { flags, expiry, is_stale }: Label) -> Self {
        let ((value, value_base64), flags) =
            (encode(value), (flags != 0).then_some(Whole(flags.into())));
        let (expires_ms, stale) = (expiry.map(milliseconds).map(Whole), is_stale.then_some(true));
        Self { value, value_base64, flags, expires_ms, stale, ..self }
    }

    pub(crate) fn write(&self, output: &mut impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut *output, self)?;
        output.write_all(b"\n")
    }

    /// Writes the line, or the lines, of this key with a range of its value.
    pub(crate) fn write_value(
        self,
        reader: &Reader,
        range: Range<u64>,
        output: &mut impl Write,
    ) -> Result<()> {
        let is_whole = range == (0..reader.len()) && reader.len() <= PART_BYTES;
        for start in (range.start..range.end.max(range.start + 1)).step_by(PART_BYTES as usize) {
            let part = reader.read_range(start..range.end.min(start + PART_BYTES))?;
            let (offset, total_bytes) =
                (!is_whole).then_some((Whole(start), Whole(reader.len()))).unzip();
            let line = Self { offset, total_bytes, ..self.clone() };
            line.with_value(&part, reader.label()).write(output)?;
        }
        Ok(())
    }
}
