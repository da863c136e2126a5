//! A table's header, which turns each row below it into an entry.

use super::rows::{Dialect, Row};
use crate::console::count;
use crate::import::entry::Entry;
use crate::import::fields::{Fields, find};

pub(super) struct Header {
    pub(super) dialect: Dialect,
    pub(super) line: u64,
    /// The offset of the byte after the header.
    pub(super) end_byte: u64,
    pub(super) names: Vec<String>,
    /// Whether the names have space around them. The file was then typed or aligned that way, and
    /// the space around its other cells is no data either.
    pub(super) is_padded: bool,
    key: usize,
    value: Option<usize>,
}

impl Header {
    /// Takes `row` as a header, if it has the names of `fields`.
    pub(super) fn of(row: &Row, dialect: Dialect, fields: Fields<'_>) -> Option<Self> {
        let key = find(row.names(), fields.key)?;
        let value = match fields.value {
            Some(name) => Some(find(row.names(), name)?),
            None => None,
        };
        let cells: Vec<_> = row.cells.iter().take(row.width).collect();
        let has_space = |pair: &[&str]| pair[0].ends_with(' ') || pair[1].starts_with(' ');
        let is_aligned = cells.iter().any(|cell| cell.ends_with("  "));
        Some(Self {
            dialect,
            line: *row.lines.start(),
            end_byte: row.end_byte,
            names: row.names().map(str::to_owned).collect(),
            is_padded: cells.len() > 1 && (is_aligned || cells.windows(2).all(has_space)),
            key,
            value,
        })
    }

    pub(super) fn named(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str).filter(|name| !name.is_empty())
    }

    /// Whether the column of this name goes into the entries.
    pub(super) fn uses(&self, name: &str) -> bool {
        self.value.is_none_or(|value| name == self.names[value] || name == self.names[self.key])
    }

    /// Whether `row` has a cell for each column, and no text beyond them.
    pub(super) fn fits(&self, row: &Row) -> bool {
        (row.width..=row.cells.len()).contains(&self.names.len())
    }

    /// Whether `row` is this header again, as in files that were joined. In a table of one column, it
    /// may as well be a key.
    pub(super) fn is_repeated_by(&self, row: &Row) -> bool {
        self.names.len() > 1 && row.names().eq(self.names.iter().map(String::as_str))
    }

    /// Whether `row` has the header's names, in any order.
    pub(super) fn is_reordered_by(&self, row: &Row) -> bool {
        let has = |name: &String| row.names().any(|cell| cell == name);
        self.names.len() > 1 && row.width == self.names.len() && self.names.iter().all(has)
    }

    /// Whether `row` could be a header too, since it has the names of the key and the value.
    pub(super) fn is_like(&self, row: &Row) -> bool {
        let has = |column: usize| find(row.names(), &self.names[column]).is_some();
        row.width > 1 && has(self.key) && self.value.is_none_or(has)
    }

    pub(super) fn entry(&self, row: &Row) -> Result<Entry, String> {
        if !self.fits(row) {
            let cells = count(row.cells.len() as u64, "cell");
            return Err(format!("it has {cells}, and the header has {}", self.names.len()));
        }
        let cell = |column: usize| match self.is_padded {
            true => row.cells[column].trim(),
            false => &row.cells[column],
        };
        let value = self.value.map_or_else(|| self.to_json(cell), |column| cell(column).to_owned());
        Entry::plain(cell(self.key).into(), value.into_bytes())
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
