//! Printing what `check`, `repair`, `backup` and `verify` find.

use std::io;

use indicatif::ProgressBar;
use serde_json::{Value, json};
use udepot_core::{Event, Finding, Harm, Summary};

use crate::console::{Console, count, printable};
use crate::line::Line;

/// Prints each finding as it comes.
pub(crate) struct Listener<'a> {
    console: &'a Console,
    names_devices: bool,
    bar: ProgressBar,
    failure: io::Result<()>,
    /// The last finding, and how often it has come again.
    last: Option<(Finding, u64)>,
}

impl<'a> Listener<'a> {
    pub(crate) fn new(bar: ProgressBar, names_devices: bool, console: &'a Console) -> Self {
        Self { console, names_devices, bar, failure: Ok(()), last: None }
    }

    pub(crate) fn hear(&mut self, event: Event) {
        match event {
            Event::Progress { done, total, .. } => {
                self.bar.set_length(total);
                self.bar.set_position(done);
            }
            Event::Found(finding) if self.failure.is_ok() => match &mut self.last {
                Some((last, repeats)) if *last == finding && !self.console.json => *repeats += 1,
                _ => {
                    self.failure =
                        self.bar.suspend(|| self.print_repeats().and(self.print(&finding)));
                    self.last = Some((finding, 0));
                }
            },
            _ => {}
        }
    }

    fn print_repeats(&self) -> io::Result<()> {
        let repeats = self.last.as_ref().map_or(0, |&(_, repeats)| repeats);
        if repeats == 0 {
            Ok(())
        } else {
            self.console.say(Value::Null, format_args!("  and {repeats} more like it"))
        }
    }

    fn print(
        &self,
        Finding { harm, path, offset, what, pool, key, .. }: &Finding,
    ) -> io::Result<()> {
        let (name, label) = match harm {
            Harm::None => ("harmless", "Harmless"),
            Harm::Lost => ("lost", "Lost"),
            Harm::Gap => ("gap", "Missing"),
            Harm::Doubtful => ("doubtful", "May have come back"),
            Harm::Correctable => ("correctable", "Correctable"),
            _ => ("damaged", "Damaged"),
        };
        let mut object = key.as_ref().map_or(json!({}), |key| json!(Line::of_key("", key)));
        let mut text = label.to_owned();
        text.extend(offset.map(|offset| format!(", at byte {offset}")));
        text.extend(
            path.as_ref().filter(|_| self.names_devices).map(|path| format!(" of {path:?}")),
        );
        object["path"] = json!(path.as_ref().map(|path| path.to_string_lossy()));
        if let Some(pool) = pool {
            object["pool"] = json!(pool);
            text.extend(
                (!pool.is_empty()).then(|| format!(", pool \"{}\"", printable(pool.as_bytes()))),
            );
        }
        text.extend(key.as_ref().map(|key| format!(", key \"{}\"", printable(key))));
        (object["finding"], object["offset"], object["what"]) =
            (json!(name), json!(offset), json!(what));
        self.console.say(object, format_args!("{text}: {what}"))
    }

    /// Prints the summary. `more` has the fields that only this command adds to it.
    pub(crate) fn conclude(self, summary: &Summary, more: Value, text: &str) -> io::Result<()> {
        self.bar.finish_and_clear();
        self.print_repeats()?;
        let Summary { keys, bytes, damaged, lost, gaps, doubtful, correctable, .. } = *summary;
        let mut object = json!({
            "ok": damaged + lost + gaps + doubtful + correctable == 0,
            "keys": keys,
            "bytes": bytes,
            "damaged": damaged,
            "lost": lost,
            "gaps": gaps,
            "doubtful": doubtful,
            "correctable": correctable,
        });
        for (name, value) in more.as_object().into_iter().flatten() {
            object[name] = value.clone();
        }
        self.failure.and_then(|()| self.console.say(object, text))
    }
}

/// "2 keys, and an unknown number in 1 gap of the log".
pub(crate) fn losses(Summary { lost, gaps, .. }: &Summary) -> String {
    let mut text = count(*lost, "key");
    text.extend(
        (*gaps > 0)
            .then(|| format!(", and an unknown number in {} of the log", count(*gaps, "gap"))),
    );
    text
}

/// A sentence on the keys that a new cache had no room for, if any.
pub(crate) fn evictions(Summary { evicted, .. }: &Summary) -> String {
    match evicted {
        0 => String::new(),
        _ => format!(" The cache had no room for {evicted} of them."),
    }
}
