//! The text of an input file, and what its start says of its kind.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::rc::Rc;

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::IgnoredAny;

use crate::exit::{Failure, Status};
use crate::files::{BUFFER_BYTES, kind_of};

/// The kind of a file, and a table's header, must show within this much of its start.
pub(super) const SAMPLE_BYTES: u64 = 64 << 10;
/// The longest line, row or record.
pub(super) const MAX_RECORD_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    JsonLines,
    JsonArray,
    /// Objects that follow each other with no regard to lines, as `jq` prints them.
    JsonObjects,
    Table,
}

/// An input, as UTF-8 with no byte-order mark.
pub(super) struct Text {
    pub(super) kind: Kind,
    /// A copy of the input's start.
    pub(super) sample: Vec<u8>,
    /// The whole input.
    pub(super) reader: Box<dyn BufRead>,
}

/// An error that stops the import because the input is not what it must be.
pub(super) fn refusal(text: impl Into<String>) -> Failure {
    Failure(Status::Usage, text.into())
}

impl Text {
    /// Reads the start of `source`, and refuses a kind of file that cannot be imported.
    pub(super) fn open(source: impl Read + 'static) -> Result<Self> {
        let mut rest =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let mut sample = Vec::new();
        rest.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let kind = match kind(&sample) {
            Ok(kind) => kind,
            Err(other) => {
                bail!(refusal(format!("the input is not CSV, TSV or JSON records: it is {other}")))
            }
        };
        let reader =
            BufReader::with_capacity(BUFFER_BYTES, Cursor::new(sample.clone()).chain(rest));
        Ok(Self { kind, sample, reader: Box::new(reader) })
    }

    /// Whether the input may go on after the sample.
    pub(super) fn is_sample_cut(&self) -> bool {
        is_cut(&self.sample)
    }
}

/// The kind of a file that starts with `sample`, or else the name of what it is.
fn kind(sample: &[u8]) -> Result<Kind, &'static str> {
    if let Some(other) = kind_of(sample) {
        return Err(other);
    }
    let start = sample.trim_ascii_start();
    let second = start.get(1..).unwrap_or_default().trim_ascii_start().first();
    let is_markup = |pair: &[u8]| matches!(pair, b"</" | b"/>" | b"<?" | b"<!");
    match (start.first(), second) {
        (None, _) => Ok(Kind::JsonLines),
        (Some(b'{'), Some(b'"' | b'}')) => Ok(layout_of_objects(start, is_cut(sample))),
        (Some(b'['), Some(b'{' | b']')) => Ok(Kind::JsonArray),
        _ if sample.contains(&0) => Err("binary data, or UTF-16 with no byte-order mark"),
        (Some(b'['), _) if is_array(start) => Err("a JSON array of something other than objects"),
        (Some(b'<'), _) if start.windows(2).any(is_markup) => Err("XML or HTML"),
        _ => Ok(Kind::Table),
    }
}

fn is_cut(sample: &[u8]) -> bool {
    sample.len() as u64 == SAMPLE_BYTES
}

/// The length of the JSON value at the start of `text`.
fn first_value_bytes(text: &[u8]) -> serde_json::Result<usize> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    values.next().transpose().map(|_| values.byte_offset())
}

/// Whether `text` is JSON arrays, and not a table with a title in brackets.
fn is_array(text: &[u8]) -> bool {
    match first_value_bytes(text) {
        Ok(bytes) => matches!(text[bytes..].trim_ascii_start(), [] | [b'[', ..]),
        Err(error) => error.is_eof(),
    }
}

/// Objects are JSON Lines unless the first one spans lines, or shares its line with the next.
fn layout_of_objects(text: &[u8], is_cut: bool) -> Kind {
    let line = text.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let is_free = match first_value_bytes(text) {
        Ok(bytes) => line.get(bytes..).is_none_or(|rest| rest.trim_ascii().starts_with(b"{")),
        Err(error) if error.is_eof() && is_cut => line.len() < text.len(),
        Err(_) => line.trim_ascii() == b"{",
    };
    if is_free { Kind::JsonObjects } else { Kind::JsonLines }
}

/// How far a parser has read. It also bounds the memory of a parser that gathers a whole record.
#[derive(Default)]
pub(super) struct Meter {
    line: Cell<u64>,
    /// The last byte that was read.
    last: Cell<Option<u8>>,
    record_bytes: Cell<u64>,
}

/// A reader that keeps a [`Meter`]. A read stops at the end of a line, so a parser that has just given a
/// record has read no line beyond it.
pub(super) struct Metered<R>(pub(super) R, pub(super) Rc<Meter>);

impl Meter {
    /// The number of the line that the last byte read is on.
    pub(super) fn line(&self) -> u64 {
        self.line.get()
    }

    pub(super) fn end_record(&self) {
        self.record_bytes.set(0);
    }
}

impl<R: BufRead> Read for Metered<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Self(reader, meter) = self;
        if meter.record_bytes.get() > MAX_RECORD_BYTES {
            let cause =
                format!("a record is longer than {MAX_RECORD_BYTES} bytes: is a quote left open?");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let ready = reader.fill_buf()?;
        let ready = &ready[..ready.len().min(into.len())];
        let Some(part) = ready.split_inclusive(|byte| b"\r\n".contains(byte)).next() else {
            return Ok(0);
        };
        let starts_line = starts_line(meter.last.replace(part.last().copied()), part[0]);
        meter.line.update(|line| line + u64::from(starts_line));
        meter.record_bytes.update(|bytes| bytes + part.len() as u64);
        let count = part.len();
        into[..count].copy_from_slice(part);
        reader.consume(count);
        Ok(count)
    }
}

/// Whether `byte` is the first of a line. A line ends with LF, CRLF or CR.
fn starts_line(before: Option<u8>, byte: u8) -> bool {
    matches!(before, None | Some(b'\n')) || before == Some(b'\r') && byte != b'\n'
}

pub(super) fn line_ends(text: &[u8]) -> u64 {
    let next = text.iter().skip(1).chain(&[0]);
    text.iter().zip(next).filter(|&(&byte, &next)| starts_line(Some(byte), next)).count() as u64
}
