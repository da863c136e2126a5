//! An entry to import, and the parsing of one that `export` has written.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use udepot_core::{Expiry, MAX_KEY_BYTES, MAX_VALUE_BYTES, PutOptions};

use crate::line::{Line, Whole};

/// 1973 in milliseconds, and the year 5138 in seconds.
const EARLIEST_EXPIRY_MS: u64 = 100_000_000_000;

/// Takes the lines of each record, with the record's entry or the reason why it is bad.
/// An error stops the import.
pub(super) type Sink<'a> =
    dyn FnMut(RangeInclusive<u64>, Result<Entry, String>) -> anyhow::Result<()> + 'a;

/// A key with its value, or with one part of its value.
pub(super) struct Entry {
    pub(super) pool: Option<String>,
    pub(super) key: Vec<u8>,
    pub(super) value: Vec<u8>,
    pub(super) options: PutOptions,
    pub(super) offset: u64,
    pub(super) total_bytes: u64,
    pub(super) has_expired: bool,
}

fn decode(name: &str, text: Option<String>, base64: Option<String>) -> Result<Vec<u8>, String> {
    match (text, base64) {
        (Some(text), None) => Ok(text.into_bytes()),
        (None, Some(text)) => BASE64_STANDARD
            .decode(text)
            .map_err(|error| format!("`{name}_base64` is not base64: {error}")),
        (None, None) => Err(format!("it has neither `{name}` nor `{name}_base64`")),
        (Some(_), Some(_)) => Err(format!("it has both `{name}` and `{name}_base64`")),
    }
}

/// Parses one JSON object, or says in users' terms why `bytes` are none.
pub(super) fn as_object<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, String> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or("it is not UTF-8: save the file as that")?;
    if !text.starts_with('{') {
        return Err("it is not a JSON object: each record must be one".into());
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    // The parser knows only this line, and would call it the first.
    let cause = |error: &dyn ToString| error.to_string().replace(" at line 1 column", " at column");
    let line = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        match error.inner().is_data() {
            true => cause(&error),
            false => cause(error.inner()),
        }
    })?;
    parser.end().map(|()| line).map_err(|error| match text.contains('\r') {
        true => "its objects are parted by CR alone: end each line with LF or CRLF".into(),
        false => cause(&error),
    })
}

fn check_key(key: &[u8]) -> Result<(), String> {
    match key.len() {
        ..=MAX_KEY_BYTES => Ok(()),
        bytes => Err(format!("the key has {bytes} bytes, and the limit is {MAX_KEY_BYTES}")),
    }
}

impl Entry {
    /// An entry with no pool, flags or expiry. An empty key stands for a missing one.
    pub(super) fn plain(key: Vec<u8>, value: Vec<u8>) -> Result<Self, String> {
        if key.is_empty() {
            return Err("its key is empty".into());
        }
        check_key(&key)?;
        let (options, total_bytes) = (PutOptions::new(), value.len() as u64);
        Ok(Self { pool: None, key, value, options, offset: 0, total_bytes, has_expired: false })
    }

    /// Whether an object with these fields is meant as a [`Line`].
    pub(super) fn has_fields<'a>(names: &(impl Iterator<Item = &'a str> + Clone)) -> bool {
        names.clone().all(|name| Line::FIELDS.contains(&name))
    }

    /// Parses a [`Line`].
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let line: Line = as_object(bytes)?;
        let key = decode("key", line.key, line.key_base64)?;
        let value = decode("value", line.value, line.value_base64)?;
        check_key(&key)?;
        let [flags, expires_ms, offset, total_bytes] =
            [line.flags, line.expires_ms, line.offset, line.total_bytes]
                .map(|field| field.map(|Whole(number)| number));
        let (offset, total_bytes) =
            (offset.unwrap_or(0), total_bytes.unwrap_or(value.len() as u64));
        if total_bytes > MAX_VALUE_BYTES || offset.saturating_add(value.len() as u64) > total_bytes
        {
            return Err(format!(
                "the part must end within `total_bytes`, which is at most {MAX_VALUE_BYTES}"
            ));
        }
        if expires_ms.is_some_and(|ms| ms < EARLIEST_EXPIRY_MS) {
            return Err(
                "`expires_ms` is too small for milliseconds since 1970: is it in seconds?".into()
            );
        }
        let flags = flags.unwrap_or(0).try_into().map_err(|_| "`flags` has more than 32 bits")?;
        let expiry = expires_ms.map(|ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms));
        let options = PutOptions::new()
            .flags(flags)
            .stale(line.stale == Some(true))
            .expiry(expiry.map_or(Expiry::Never, Expiry::At));
        let has_expired = expiry.is_some_and(|expiry| expiry <= SystemTime::now());
        Ok(Self { pool: line.pool, key, value, options, offset, total_bytes, has_expired })
    }
}
