//! Reads CSV and TSV, as spreadsheets save them.
//!
//! [`search`] finds the separator and the [`header`] in the file's start. [`quotes`] checks the text
//! below the header, and [`rows`] parses it.

mod header;
mod quotes;
mod rows;
mod search;

use std::io::{self, Read};
use std::rc::Rc;

use anyhow::{Result, bail, ensure};

use self::quotes::{CheckedQuotes, QUOTE_ADVICE};
use self::rows::{Dialect, Rows};
use super::entry::Sink;
use super::fields::Fields;
use super::text::{Meter, Metered, Text, line_ends, refusal};

/// What the user has said about a table.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) header_line: Option<u64>,
    /// Whether a double quote at a cell's start begins a quoted cell.
    pub(super) has_quotes: bool,
}

pub(super) fn read(
    text: Text,
    fields: Option<Fields<'_>>,
    layout: Layout,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let not_utf8 =
        |line| refusal(format!("line {line}: it is not UTF-8: save the file as CSV UTF-8"));
    if let Err(error) = str::from_utf8(&text.sample) {
        let is_in_character = error.error_len().is_none() && text.is_sample_cut();
        ensure!(is_in_character, not_utf8(line_ends(&text.sample[..error.valid_up_to()]) + 1));
    }
    let header = search::header(&text, fields, layout)?;
    let meter = Rc::<Meter>::default();
    let mut reader = Metered(text.reader, meter.clone());
    io::copy(&mut reader.by_ref().take(header.end_byte), &mut io::sink())?;
    let Dialect { separator, has_quotes } = header.dialect;
    let reader: Box<dyn Read> = match has_quotes {
        true => Box::new(CheckedQuotes::new(reader, separator, header.is_padded, meter.clone())),
        false => Box::new(reader),
    };
    for row in Rows::new(reader, header.dialect, meter) {
        let row = row?;
        let line = *row.lines.start();
        ensure!(row.is_utf8, not_utf8(line));
        if header.is_repeated_by(&row) {
            continue;
        }
        let starts_table = layout.header_line.is_none() && row.follows_gap && header.is_like(&row);
        if starts_table || header.is_reordered_by(&row) {
            bail!(refusal(format!(
                "line {line} looks like the header of another table: import each table by itself"
            )));
        }
        if separator == b'\t' && row.holds_rows(separator) {
            bail!(refusal(format!("a quote in line {line} encloses whole rows: {QUOTE_ADVICE}")));
        }
        sink(row.lines.clone(), header.entry(&row))?;
    }
    Ok(())
}
