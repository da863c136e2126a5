//! Reads JSON records: one to a line, in an array, or one after another.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::ops::RangeInclusive;
use std::rc::Rc;

use anyhow::{Result, bail};
use serde::de::{Deserializer as _, Error as _, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Error};

use super::entry::{Entry, Sink, as_object};
use super::fields::{Fields, find, listed};
use super::text::{Kind, MAX_RECORD_BYTES, Meter, Metered, Text, line_ends, refusal};

/// Each of several files that were joined has this at its start.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A record's fields, with their values as they were written, so that no number is rounded.
type Record<'a> = BTreeMap<String, &'a RawValue>;

/// Turns the text of each record into an entry.
struct Records<'a, 'b> {
    /// `None` if the records are entries as `export` writes them.
    fields: Option<Fields<'a>>,
    is_first: bool,
    sink: &'a mut Sink<'b>,
}

pub(super) fn read(text: Text, fields: Option<Fields<'_>>, sink: &mut Sink<'_>) -> Result<()> {
    let mut records = Records { fields, is_first: true, sink };
    if matches!(text.kind, Kind::JsonLines) {
        return records.read_lines(text.reader);
    }
    let meter = Rc::<Meter>::default();
    let mut parser = Deserializer::from_reader(Metered(text.reader, meter.clone()));
    let mut take = |record: &RawValue| {
        let record = record.get().as_bytes();
        meter.end_record();
        records.take(meter.line() - line_ends(record)..=meter.line(), record)
    };
    let broken = |error: Error| match error.is_io() {
        true => anyhow::Error::from(std::io::Error::from(error)),
        false => refusal(format!("the JSON is broken: {error}")).into(),
    };
    if matches!(text.kind, Kind::JsonObjects) {
        return parser
            .into_iter::<Box<RawValue>>()
            .try_for_each(|record| take(&record.map_err(broken)?));
    }
    let mut failure = None;
    let parsed = parser.deserialize_seq(Elements(|record: &RawValue| {
        take(record).map_err(|error| failure = Some(error))
    }));
    failure.map_or_else(|| parsed.and_then(|()| parser.end()).map_err(broken), Err)
}

/// Hands each element of an array to a function as it is parsed, so the array is never in memory.
struct Elements<F>(F);

impl<'de, F: FnMut(&RawValue) -> Result<(), ()>> Visitor<'de> for Elements<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
        while let Some(element) = elements.next_element::<Box<RawValue>>()? {
            self.0(&element).map_err(|()| A::Error::custom("the import has stopped"))?;
        }
        Ok(())
    }
}

impl Records<'_, '_> {
    /// Each line is parsed by itself, so that broken JSON costs only its line.
    fn read_lines(&mut self, mut reader: impl BufRead) -> Result<()> {
        let mut text = Vec::new();
        for line in 1.. {
            text.clear();
            let count = reader.by_ref().take(MAX_RECORD_BYTES + 1).read_until(b'\n', &mut text)?;
            let record = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text).trim_ascii();
            if count == 0 {
                break;
            } else if count as u64 > MAX_RECORD_BYTES && !text.ends_with(b"\n") {
                reader.skip_until(b'\n')?;
                let cause = format!(
                    "it is longer than {MAX_RECORD_BYTES} bytes: give a longer value in parts"
                );
                (self.sink)(line..=line, Err(cause))?;
            } else if !record.is_empty() {
                self.take(line..=line, record)?;
            }
        }
        Ok(())
    }

    fn take(&mut self, lines: RangeInclusive<u64>, record: &[u8]) -> Result<()> {
        if std::mem::take(&mut self.is_first) {
            self.check_first(record)?;
        }
        (self.sink)(
            lines,
            self.fields.map_or_else(|| Entry::parse(record), |fields| pick(record, fields)),
        )
    }

    /// If the first record has the wrong fields, the others have too. One message then says so.
    fn check_first(&self, text: &[u8]) -> Result<()> {
        let Ok(record) = serde_json::from_slice::<Record<'_>>(text) else { return Ok(()) };
        let names = record.keys().map(String::as_str);
        let lacks = |wanted: &&str| find(names.clone(), wanted).is_none();
        let is_nested = |wanted: &str| {
            let value = find(names.clone(), wanted).and_then(|at| record.values().nth(at));
            value.is_some_and(|value| value.get().starts_with(['{', '[']))
        };
        let problem = match self.fields {
            Some(Fields { key, .. }) if is_nested(key) => {
                Some(format!("the first record's `{key}` is no string or number, so it is no key"))
            }
            Some(Fields { key, value }) => [key]
                .into_iter()
                .chain(value)
                .find(lacks)
                .map(|name| format!("the first record has no field `{name}`")),
            None => (!Entry::has_fields(&names))
                .then(|| "name the key's field with --key-field".to_owned()),
        };
        match problem {
            Some(problem) => bail!(refusal(format!("{problem}: the fields are {}", listed(names)))),
            None => Ok(()),
        }
    }
}

/// Makes an entry of a record's `fields`.
fn pick(text: &[u8], fields: Fields<'_>) -> Result<Entry, String> {
    let record: Record<'_> = as_object(text)?;
    let field = |wanted: &str| {
        let found =
            find(record.keys().map(String::as_str), wanted).and_then(|at| record.values().nth(at));
        found
            .filter(|value| value.get() != "null")
            .copied()
            .ok_or_else(|| format!("it has no `{wanted}`"))
    };
    let key = crate::line::key_text(field(fields.key)?)
        .map_err(|cause| format!("{}: {cause}", fields.key))?;
    let value = match fields.value.map(field).transpose()?.map(RawValue::get) {
        Some(string) if string.starts_with('"') => {
            serde_json::from_str::<String>(string).map_err(|cause| cause.to_string())?.into_bytes()
        }
        Some(other) => compact(other.as_bytes()),
        None => compact(text),
    };
    Entry::plain(key.into_bytes(), value)
}

/// Valid JSON without the space between its tokens, so that a file's layout does not change its values.
fn compact(json: &[u8]) -> Vec<u8> {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let keeps = |&byte: &u8| {
        is_in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_in_string || !byte.is_ascii_whitespace()
    };
    json.iter().copied().filter(keeps).collect()
}
