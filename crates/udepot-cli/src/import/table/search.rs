//! Finds a table's separator and header in the start of its file.
//!
//! The header has the names of the wanted fields. A title or a row of data may have them too, under
//! the right separator or another. So the header is the first such row whose columns fit the rows
//! below it. If a second row may as well be the header, the user must choose.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Result, bail};

use super::Layout;
use super::header::Header;
use super::rows::{Dialect, Row, Rows};
use crate::import::fields::{Fields, listed};
use crate::import::text::{Meter, Metered, SAMPLE_BYTES, Text, refusal};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header must be among this many rows, unless the user names its line.
const MAX_HEADER_ROWS: usize = 100;
/// A header is judged by this many rows below it.
const JUDGING_ROWS: usize = 100;
/// A title may have this many rows with no empty row between it and the header.
const TITLE_ROWS: usize = 5;

/// The fields of a table that needs no `--key-field`, since it has no other columns.
const OWN_FIELDS: Fields<'static> = Fields { key: "key", value: Some("value") };

/// A row that has the wanted names.
struct Candidate<'a> {
    header: Header,
    below: &'a [Row],
}

impl Candidate<'_> {
    fn fits_most_rows(&self) -> bool {
        let rows = self.below.iter().take(JUDGING_ROWS);
        2 * rows.clone().filter(|row| self.header.fits(row)).count() > rows.len()
    }

    /// The best candidate has the lowest rank. Under a wrong separator every row has one cell, so a
    /// header of one column proves less than a wider one.
    fn rank(&self) -> impl Ord + use<> {
        let (fits, columns) = (self.fits_most_rows(), self.header.names.len());
        (Reverse((fits, columns > 1)), self.header.line, Reverse(columns))
    }

    /// The line of a later row that would be the header if this one were part of a title.
    fn rival(&self) -> Option<u64> {
        let Self { header, below } = self;
        let mut rows = below.iter().take(MAX_HEADER_ROWS).enumerate();
        let (_, rival) = rows.find(|&(number, row)| {
            (number < TITLE_ROWS || row.follows_gap)
                && number + 1 < below.len()
                && header.is_like(row)
                && !header.is_reordered_by(row)
        })?;
        Some(*rival.lines.start())
    }
}

/// The whole rows of the sample, under each separator.
fn readings(text: &Text, layout: Layout) -> [(Dialect, Vec<Row>); SEPARATORS.len()] {
    SEPARATORS.map(|separator| {
        let dialect = Dialect { separator, has_quotes: layout.has_quotes };
        let meter = Rc::<Meter>::default();
        let rows = Rows::new(Metered(&text.sample[..], meter.clone()), dialect, meter);
        let rows = rows.map_while(Result::ok);
        (dialect, rows.filter(|row| row.end_byte < SAMPLE_BYTES).collect())
    })
}

/// Finds the header, or says what the user can do.
pub(super) fn header(text: &Text, fields: Option<Fields<'_>>, layout: Layout) -> Result<Header> {
    let readings = readings(text, layout);
    let candidates = readings.iter().flat_map(|(dialect, rows)| {
        let may_be_header = |&(number, row): &(usize, &Row)| match layout.header_line {
            Some(line) => *row.lines.start() == line,
            None => number < MAX_HEADER_ROWS,
        };
        rows.iter().enumerate().filter(may_be_header).filter_map(|(number, row)| {
            let header = Header::of(row, *dialect, fields.unwrap_or(OWN_FIELDS))?;
            Some(Candidate { header, below: &rows[number + 1..] })
        })
    });
    let best = candidates.min_by_key(Candidate::rank);
    let Some(best) = best.filter(|best| fields.is_some() || best.header.named().count() == 2)
    else {
        let rows = readings.iter().flat_map(|(_, rows)| rows.iter().take(MAX_HEADER_ROWS));
        let widest = rows.min_by_key(|row| Reverse(row.width));
        bail!(refusal(absence(fields, layout, widest)));
    };
    if let (Some(rival), None) = (best.rival(), layout.header_line) {
        bail!(refusal(format!(
            "line {} or line {rival} may be the header: name the right one with --header-line",
            best.header.line
        )));
    }
    let (header, mut seen) = (best.header, HashSet::new());
    if let Some(twice) = header.named().find(|name| !seen.insert(*name) && header.uses(name)) {
        bail!(refusal(format!("the header has {} twice: rename one", listed([twice].into_iter()))));
    }
    Ok(header)
}

/// The message for a file with no header. The `widest` row is the one that is most like a header.
fn absence(fields: Option<Fields<'_>>, layout: Layout, widest: Option<&Row>) -> String {
    let problem = match fields {
        None => "the input looks like CSV, so name the key's column with --key-field".to_owned(),
        Some(Fields { key, value }) => {
            let value = value.map_or(String::new(), |value| format!(" and `{value}`"));
            let line = layout.header_line.map_or(String::new(), |line| format!(" in line {line}"));
            format!(
                "the input is neither JSON records nor CSV with a header{line} that has `{key}`{value}"
            )
        }
    };
    match widest {
        Some(row) => format!("{problem}: its first full row has {}", listed(row.names())),
        None => format!("{problem}: its first {} KiB have no whole row", SAMPLE_BYTES >> 10),
    }
}
