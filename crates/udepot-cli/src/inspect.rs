//! `check` and `repair`.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::{HumanBytes, ProgressBar};
use serde_json::json;
use udepot_core::Summary;
use udepot_io::BackendChoice;

use crate::arguments::{NewStore, StoreAt};
use crate::console::{Console, count, progress};
use crate::exit::{Failure, Status};
use crate::files::devices;
use crate::findings::{Listener, evictions, losses};

fn percent(doing: &'static str) -> ProgressBar {
    progress(doing, Some(1), "{percent}%")
}

pub(crate) fn check(at: &StoreAt, console: &Console) -> Result<Status> {
    let mut listener = Listener::new(percent("Checking"), !at.data.is_empty(), console);
    let summary = at.builder()?.check(|event| listener.hear(event))?;
    let whole = format!("{} ({})", count(summary.keys, "key"), HumanBytes(summary.bytes));
    let (status, text) = match summary.damaged + summary.lost + summary.gaps + summary.correctable {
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
    listener.conclude(&summary, json!({}), &text)?;
    Ok(status)
}

pub(crate) fn repair(
    damaged: &PathBuf,
    others: &[PathBuf],
    io: BackendChoice,
    new: &NewStore,
    console: &Console,
) -> Result<Status> {
    let real = |path: &PathBuf| match udepot_io::is_pci_name(path) {
        true => Some(udepot_io::absolute_name(path)),
        false => path.canonicalize().ok(),
    };
    let sources: Vec<_> = others.iter().chain([damaged]).filter_map(real).collect();
    if new.shape.data.iter().chain([&new.target]).filter_map(real).any(|one| sources.contains(&one))
    {
        let text = "repair leaves the damaged store as it is: give the new one another path";
        return Err(Failure(Status::Usage, text.into()).into());
    }
    let mut listener = Listener::new(percent("Repairing"), true, console);
    let source = devices(damaged, others, io);
    let summary = new.create(|builder| builder.repair(source, |event| listener.hear(event)))?;
    let Summary { keys, bytes, lost, gaps, doubtful, correctable, evicted, .. } = summary;
    let saved =
        format!("Saved {} ({}) into {:?}.", count(keys, "key"), HumanBytes(bytes), new.target);
    let mut text = saved + &evictions(&summary);
    text.extend((correctable > 0).then(|| format!(" Corrected: {}.", count(correctable, "bit"))));
    text += &format!(" Lost: {}. May have come back: {doubtful}.", losses(&summary));
    listener.conclude(&summary, json!({ "evicted": evicted }), &text)?;
    Ok(if lost + gaps + doubtful == 0 { Status::Done } else { Status::Partial })
}
