//! The rows of a table that are not empty, with their places in the file.

use std::io::Read;
use std::ops::RangeInclusive;
use std::rc::Rc;

use anyhow::{Result, anyhow};
use csv::{ByteRecord, ErrorKind, ReaderBuilder, StringRecord};

use crate::exit::Failure;
use crate::import::text::{Meter, line_ends};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Dialect {
    pub(super) separator: u8,
    pub(super) has_quotes: bool,
}

pub(super) struct Row {
    pub(super) cells: StringRecord,
    /// The number of cells without the empty ones at the end.
    pub(super) width: usize,
    /// If this is false, the bad bytes in `cells` have been replaced.
    pub(super) is_utf8: bool,
    pub(super) lines: RangeInclusive<u64>,
    /// The offset of the byte after the row.
    pub(super) end_byte: u64,
    /// Whether an empty row comes just before this one.
    pub(super) follows_gap: bool,
}

impl Row {
    /// The cells as the names of columns. The parser leaves the quotes on a cell that starts with a
    /// space, or with the byte-order mark of a file that was appended.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.width).map(|column| {
            let name = self.cells[column].trim_start_matches('\u{feff}').trim();
            name.strip_prefix('"').and_then(|name| name.strip_suffix('"')).unwrap_or(name)
        })
    }

    /// Whether the row spans lines that each have the separators of a whole row. Two quotes that are
    /// only text have then joined those rows.
    pub(super) fn holds_rows(&self, separator: u8) -> bool {
        let further_lines = (self.lines.end() - self.lines.start()) as usize;
        let enclosed = || self.cells.as_slice().bytes().filter(|&byte| byte == separator).count();
        let per_line = self.cells.len() - 1;
        further_lines > 0 && per_line > 0 && enclosed() >= further_lines * per_line
    }
}

pub(super) struct Rows<R> {
    parser: csv::Reader<R>,
    meter: Rc<Meter>,
    /// The last line of the row that was given last.
    line: u64,
}

impl<R: Read> Rows<R> {
    /// `meter` must measure `text`.
    pub(super) fn new(text: R, dialect: Dialect, meter: Rc<Meter>) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(dialect.separator).quoting(dialect.has_quotes);
        let parser = builder.has_headers(false).flexible(true).from_reader(text);
        Self { parser, line: meter.line(), meter }
    }

    fn read(&mut self) -> Result<Option<Row>> {
        loop {
            let mut cells = ByteRecord::new();
            if !self.parser.read_byte_record(&mut cells).map_err(cause)? {
                return Ok(None);
            }
            self.meter.end_record();
            let last = self.meter.line();
            let first = last.saturating_sub(cells.iter().map(line_ends).sum());
            let (is_utf8, cells) = match StringRecord::from_byte_record(cells) {
                Ok(cells) => (true, cells),
                Err(bad) => (false, StringRecord::from_byte_record_lossy(bad.into_byte_record())),
            };
            let empty = cells.iter().rev().take_while(|cell| cell.trim().is_empty()).count();
            if empty < cells.len() {
                return Ok(Some(Row {
                    width: cells.len() - empty,
                    cells,
                    is_utf8,
                    lines: first..=last,
                    end_byte: self.parser.position().byte(),
                    follows_gap: first > std::mem::replace(&mut self.line, last) + 1,
                }));
            }
        }
    }
}

impl<R: Read> Iterator for Rows<R> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// The error of the parser's input, as it was before the parser wrapped it.
fn cause(error: csv::Error) -> anyhow::Error {
    match error.into_kind() {
        ErrorKind::Io(cause) => cause.downcast::<Failure>().map_or_else(Into::into, Into::into),
        other => anyhow!("cannot parse the CSV: {other:?}"),
    }
}
