//! `check` and `repair`.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use indicatif::{HumanBytes, ProgressBar};
use serde_json::{Value, json};
use udepot_core::{Event, Finding, Harm, Summary};

use crate::arguments::{NewStore, StoreAt};
use crate::console::{Console, count, printable, progress};
use crate::exit::{Failure, Status};
use crate::files::devices;
use crate::lines::Line;

/// Prints each finding as it comes.
struct Listener<'a> {
    console: &'a Console,
    names_devices: bool,
    bar: ProgressBar,
    failure: io::Result<()>,
    /// The last finding, and how often it has come again.
    last: Option<(Finding, u64)>,
}

impl<'a> Listener<'a> {
    fn new(doing: &'static str, names_devices: bool, console: &'a Console) -> Self {
        Self {
            console,
            names_devices,
            bar: progress(doing, Some(1), "{percent}%"),
            failure: Ok(()),
            last: None,
        }
    }

    fn hear(&mut self, event: Event) {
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

    fn conclude(self, summary: &Summary, text: &str) -> io::Result<()> {
        self.bar.finish_and_clear();
        self.print_repeats()?;
        let Summary { keys, bytes, damaged, lost, gaps, doubtful, .. } = *summary;
        let object: Value = json!({
            "ok": damaged + lost + gaps + doubtful == 0,
            "keys": keys,
            "bytes": bytes,
            "damaged": damaged,
            "lost": lost,
            "gaps": gaps,
            "doubtful": doubtful,
        });
        self.failure.and_then(|()| self.console.say(object, text))
    }
}

pub(crate) fn check(at: &StoreAt, console: &Console) -> Result<Status> {
    let mut listener = Listener::new("Checking", !at.data.is_empty(), console);
    let summary = at.builder()?.check(|event| listener.hear(event))?;
    let whole = format!("{} ({})", count(summary.keys, "key"), HumanBytes(summary.bytes));
    let (status, text) = match summary.damaged + summary.lost + summary.gaps {
        0 => (Status::Done, format!("{:?} is sound: {whole}.", at.path)),
        all => {
            let (all, lost) = (count(all, "finding"), count(summary.lost, "key"));
            let text = format!(
                "{:?} is damaged: {all}, {lost} known to be lost, {whole} verified.",
                at.path
            );
            let stop =
                if summary.gaps > 0 { " It does not open, so the check ended there." } else { "" };
            (Status::Damaged, text + stop + " `udepot repair` saves what can be read.")
        }
    };
    listener.conclude(&summary, &text)?;
    Ok(status)
}

pub(crate) fn repair(
    damaged: &PathBuf,
    others: &[PathBuf],
    new: &NewStore,
    console: &Console,
) -> Result<Status> {
    let real = |path: &PathBuf| path.canonicalize().ok();
    let sources: Vec<_> = others.iter().chain([damaged]).filter_map(real).collect();
    if new.shape.data.iter().chain([&new.target]).filter_map(real).any(|one| sources.contains(&one))
    {
        let text = "repair leaves the damaged store as it is: give the new one another path";
        return Err(Failure(Status::Usage, text.into()).into());
    }
    let mut listener = Listener::new("Repairing", true, console);
    let summary = new
        .create(|builder| builder.repair(devices(damaged, others), |event| listener.hear(event)))?;
    let Summary { keys, bytes, lost, gaps, doubtful, .. } = summary;
    let saved =
        format!("Saved {} ({}) into {:?}.", count(keys, "key"), HumanBytes(bytes), new.target);
    let mut losses = count(lost, "key");
    losses.extend(
        (gaps > 0).then(|| format!(", and an unknown number in {} of the log", count(gaps, "gap"))),
    );
    let text = format!("{saved} Lost: {losses}. May have come back: {doubtful}.");
    listener.conclude(&summary, &text)?;
    Ok(if lost + gaps + doubtful == 0 { Status::Done } else { Status::Partial })
}
