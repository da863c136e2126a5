//! What the command says: results as text or JSON, errors, and progress.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::{Value, json};

use crate::exit::Status;

pub(crate) struct Console {
    pub(crate) json: bool,
    /// Whether standard output carries data, so that results go to standard error.
    is_output_taken: Cell<bool>,
}

impl Console {
    pub(crate) fn new(json: bool) -> Self {
        Self { json, is_output_taken: Cell::new(false) }
    }

    pub(crate) fn give_up_output(&self) {
        self.is_output_taken.set(true);
    }

    /// Prints a result. Empty text prints nothing.
    pub(crate) fn say(&self, object: impl Serialize, text: impl Display) -> io::Result<()> {
        match if self.json { serde_json::to_string(&object)? } else { text.to_string() } {
            line if line.is_empty() => Ok(()),
            line if self.is_output_taken.get() => writeln!(io::stderr(), "{line}"),
            line => writeln!(io::stdout(), "{line}"),
        }
    }

    /// Prints a problem on standard error, if that can be done.
    pub(crate) fn complain(&self, object: Value, text: impl Display) {
        let line = if self.json { object.to_string() } else { format!("udepot: {text}") };
        _ = writeln!(io::stderr(), "{line}");
    }

    pub(crate) fn fail(&self, error: &anyhow::Error, status: Status) {
        if status != Status::ReaderGone {
            let text = format!("{error:#}");
            self.complain(json!({ "error": text, "status": status as u8 }), &text);
        }
    }
}

/// A bar on standard error, if that is a terminal. `unit` is how a template shows the position.
pub(crate) fn progress(doing: &'static str, total: Option<u64>, unit: &str) -> ProgressBar {
    let template = match total {
        Some(_) => format!("{doing} {{wide_bar}} {unit}, {{eta}} left"),
        None => format!("{doing} {{spinner}} {unit}"),
    };
    let style = ProgressStyle::with_template(&template).expect("the template is valid");
    total
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

pub(crate) const BYTES: &str = "{binary_bytes} at {binary_bytes_per_sec}";

/// Users' bytes as one line that does nothing to a terminal.
pub(crate) fn printable(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(char::is_control) => text.replace('\\', r"\\"),
        _ => bytes.escape_ascii().to_string(),
    }
}

/// "1 key", "2 keys".
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
