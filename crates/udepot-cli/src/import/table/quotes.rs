//! Checks a table's quotes before the CSV parser sees them.
//!
//! The parser accepts any input. To it, a stray quote starts a cell that runs to the next quote or to
//! the end of the file, so the rows between would be lost without a word.

use std::io::{self, Read};
use std::rc::Rc;

use crate::import::text::{Meter, refusal};

pub(super) const QUOTE_ADVICE: &str = "if the quotes in this file are only text, give --no-quotes";

#[derive(Clone, Copy, PartialEq)]
enum State {
    CellStart,
    Plain,
    Quoted,
    /// After a quote in a quoted cell. It closes the cell, unless another quote follows.
    Quote,
    Closed,
}

/// A reader that fails at a quoted cell that does not end properly. It drops the space around quoted
/// cells, which the parser would take for text.
pub(super) struct CheckedQuotes<R> {
    text: R,
    separator: u8,
    /// Whether space at a cell's start is padding.
    is_padded: bool,
    meter: Rc<Meter>,
    state: State,
    /// The line on which the last quoted cell began.
    opened: u64,
}

impl<R> CheckedQuotes<R> {
    /// `meter` must measure `text`, which must begin between two rows.
    pub(super) fn new(text: R, separator: u8, is_padded: bool, meter: Rc<Meter>) -> Self {
        Self { text, separator, is_padded, meter, state: State::CellStart, opened: 0 }
    }

    fn fault(&self, what: &str) -> io::Error {
        io::Error::other(refusal(format!("a quote in line {} {what}: {QUOTE_ADVICE}", self.opened)))
    }

    /// Takes the next byte, and returns whether the parser is to see it.
    fn step(&mut self, byte: u8) -> io::Result<bool> {
        use State::{CellStart, Closed, Plain, Quote, Quoted};
        let ends_cell = byte == self.separator || byte == b'\r' || byte == b'\n';
        let is_kept;
        (self.state, is_kept) = match (self.state, byte) {
            (Quoted, b'"') => (Quote, true),
            (Quoted, _) | (Quote, b'"') => (Quoted, true),
            _ if ends_cell => (CellStart, true),
            (CellStart, b'"') => {
                self.opened = self.meter.line();
                (Quoted, true)
            }
            (CellStart, b' ') if self.is_padded => (CellStart, false),
            (CellStart | Plain, _) => (Plain, true),
            (Quote | Closed, b' ') => (Closed, false),
            (Quote | Closed, _) => return Err(self.fault("is not closed at the end of a cell")),
        };
        Ok(is_kept)
    }
}

impl<R: Read> Read for CheckedQuotes<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.text.read(into)?;
            if count == 0 && self.state == State::Quoted {
                return Err(self.fault("is never closed"));
            }
            let mut kept = 0;
            for at in 0..count {
                into[kept] = into[at];
                kept += usize::from(self.step(into[at])?);
            }
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}
