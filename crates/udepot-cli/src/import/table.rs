//! Reads CSV and TSV, as spreadsheets save them.
//!
//! The names of the wanted fields show both the separator and the header: the header is the first row
//! that has those names, and the separator is the one under which there is such a row.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::Read;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, StringRecord};

use super::entry::{Entry, Sink};
use super::fields::{Fields, find, listed};
use super::text::{Meter, Metered, SAMPLE_BYTES, Text, line_ends, refusal};
use crate::console::count;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows may come before the header, such as a title.
const MAX_TITLE_ROWS: usize = 100;
/// This row is appended to the input. The CSV parser takes a quote that is never closed for a cell that
/// runs to the end, and then this row does not arrive by itself.
const LAST_ROW: &[u8] = b"\0end of the input\0";
const NOT_UTF8: &str = "it is not UTF-8: save the file as CSV UTF-8";

/// The fields of a table that needs no `--key-field`, since it has no other columns.
const OWN_FIELDS: Fields<'static> = Fields { key: "key", value: Some("value") };

struct Header {
    separator: u8,
    /// How many rows come before it.
    place: usize,
    names: Vec<String>,
    /// Whether the names have space around them. The file was then typed or aligned that way, and
    /// the space around its other cells is no data either.
    is_padded: bool,
    key: usize,
    value: Option<usize>,
}

fn parser<R: Read>(separator: u8, text: R) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text)
}

/// A row's length without the empty cells at its end.
fn width(row: &StringRecord) -> usize {
    row.len() - row.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

/// The first rows of `sample` that are not empty, each with its place among all rows.
fn first_rows(sample: &[u8], separator: u8) -> Vec<(usize, StringRecord)> {
    let rows = parser(separator, sample).into_byte_records().map_while(Result::ok);
    let rows = rows.map(StringRecord::from_byte_record_lossy).enumerate();
    rows.filter(|(_, row)| width(row) > 0).take(MAX_TITLE_ROWS + 2).collect()
}

impl Header {
    fn find(sample: &[u8], fields: Fields<'_>) -> Option<Self> {
        let headers = SEPARATORS.into_iter().filter_map(|separator| {
            let rows = first_rows(sample, separator);
            rows.iter().enumerate().find_map(|(number, (place, row))| {
                // A title may be just the key's name. The row below it is wider then.
                let is_title = width(row) == 1
                    && rows.get(number + 1).is_some_and(|(_, next)| width(next) > 1);
                Self::of(row, separator, *place, fields).filter(|_| !is_title)
            })
        });
        headers.min_by_key(|header| Reverse(header.names.len()))
    }

    fn of(row: &StringRecord, separator: u8, place: usize, fields: Fields<'_>) -> Option<Self> {
        let cells: Vec<_> = row.iter().take(width(row)).collect();
        let column = |name| find(cells.iter().copied(), name);
        let value = match fields.value {
            Some(name) => Some(column(name)?),
            None => None,
        };
        let names = cells.iter().map(|name| name.trim().to_owned()).collect();
        let is_padded = cells.len() > 1 && cells[1..].iter().all(|name| *name != name.trim());
        Some(Self { separator, place, names, is_padded, key: column(fields.key)?, value })
    }

    /// Finds the header, or says what to do about its absence.
    fn require(sample: &[u8], fields: Option<Fields<'_>>) -> Result<Self> {
        let found = Self::find(sample, fields.unwrap_or(OWN_FIELDS));
        let Some(header) = found.filter(|header| fields.is_some() || header.named().count() == 2)
        else {
            let rows = SEPARATORS.into_iter().flat_map(|separator| first_rows(sample, separator));
            let widest =
                rows.map(|(_, row)| row).min_by_key(|row| Reverse(width(row))).unwrap_or_default();
            let problem = match fields {
                None => {
                    "the input looks like CSV, so name the key's column with --key-field".to_owned()
                }
                Some(Fields { key, value }) => {
                    let value = value.map_or(String::new(), |value| format!(" and `{value}`"));
                    format!(
                        "the input is neither JSON records nor CSV with a header that has `{key}`{value}"
                    )
                }
            };
            bail!(refusal(format!("{problem}: its first full row has {}", listed(widest.iter()))));
        };
        let mut seen = HashSet::new();
        let is_used = |name: &str| {
            header
                .value
                .is_none_or(|value| name == header.names[value] || name == header.names[header.key])
        };
        if let Some(twice) = header.named().find(|name| !seen.insert(*name) && is_used(name)) {
            bail!(refusal(format!(
                "the header has {} twice: rename one",
                listed([twice].into_iter())
            )));
        }
        Ok(header)
    }

    fn named(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str).filter(|name| !name.is_empty())
    }

    /// The entry of a row, or `None` for an empty row or a repeated header, as in files that were joined.
    fn entry(&self, row: ByteRecord) -> Result<Option<Entry>, String> {
        let row = StringRecord::from_byte_record(row).map_err(|_| NOT_UTF8)?;
        let width = width(&row);
        let as_names =
            row.iter().take(width).map(|cell| cell.trim_start_matches('\u{feff}').trim());
        if width == 0 || self.names.len() > 1 && as_names.eq(self.names.iter().map(String::as_str))
        {
            return Ok(None);
        }
        if width > self.names.len() || row.len() < self.names.len() {
            let cells = count(row.len() as u64, "cell");
            return Err(format!("it has {cells}, and the header has {}", self.names.len()));
        }
        let cell = |column: usize| if self.is_padded { row[column].trim() } else { &row[column] };
        let value = self.value.map_or_else(|| self.to_json(cell), |column| cell(column).to_owned());
        Entry::plain(cell(self.key).into(), value.into_bytes()).map(Some)
    }

    /// A row as an object of strings. A column with no name is `column_N`, and is left out if it is empty.
    fn to_json<'a>(&self, cell: impl Fn(usize) -> &'a str) -> String {
        let members = self.names.iter().enumerate().filter_map(|(column, name)| {
            match (&**name, cell(column)) {
                ("", "") => None,
                ("", text) => Some((format!("column_{}", column + 1), text)),
                (_, text) => Some((name.clone(), text)),
            }
        });
        members.collect::<serde_json::Value>().to_string()
    }
}

pub(super) fn read(text: Text, fields: Option<Fields<'_>>, sink: &mut Sink<'_>) -> Result<()> {
    if let Err(error) = str::from_utf8(&text.sample) {
        // The sample may end in the middle of a character.
        let is_cut = error.error_len().is_none() && text.sample.len() as u64 == SAMPLE_BYTES;
        let line = line_ends(&text.sample[..error.valid_up_to()]) + 1;
        ensure!(is_cut, refusal(format!("line {line}: {NOT_UTF8}")));
    }
    let header = Header::require(&text.sample, fields)?;
    let (meter, end) = (Rc::<Meter>::default(), b"\n".chain(LAST_ROW).chain(&b"\n"[..]));
    let mut parser = parser(header.separator, Metered(text.reader.chain(end), meter.clone()));
    let mut row = ByteRecord::new();
    for place in 0.. {
        parser.read_byte_record(&mut row).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(cause) => anyhow::Error::from(cause),
            other => anyhow::anyhow!("cannot parse the CSV: {other:?}"),
        })?;
        meter.end_record();
        let line = meter.line().saturating_sub(line_ends(row.as_slice()));
        if row.is_empty() || row.as_slice() == LAST_ROW {
            break;
        } else if row.as_slice().trim_ascii_end().ends_with(LAST_ROW) {
            // The last line end is in the cell, and starts no line.
            bail!(refusal(format!("a quote in line {} is never closed", line + 1)));
        } else if place > header.place
            && let Some(entry) = header.entry(row.clone()).transpose()
        {
            sink(line, entry)?;
        }
    }
    Ok(())
}
