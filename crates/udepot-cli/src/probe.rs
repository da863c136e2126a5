//! `info --probe`.

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use serde_json::{Map, json};
use udepot_core::{Backend, Probe};

use crate::arguments::StoreAt;
use crate::console::Console;
use crate::exit::Status;

/// As `udepot-server --io` has it.
fn flag(backend: Backend) -> String {
    if backend == Backend::Uring { "uring".to_owned() } else { backend.to_string() }
}

pub(crate) fn show(at: &StoreAt, console: &Console) -> Result<Status> {
    // It refuses a server.
    drop(at.builder()?);
    let path = &at.path;
    let probe = Probe::at(path).with_context(|| format!("no back end works on {path:?}"))?;
    let backends: Map<_, _> = probe
        .backends
        .iter()
        .map(|(backend, why)| (flag(*backend), json!({ "works": why.is_none(), "why_not": why })))
        .collect();
    let object = json!({
        "kind": probe.kind,
        "size_bytes": probe.size_bytes,
        "sector_bytes": probe.sector_bytes,
        "direct_io": probe.direct_io,
        "durable_writes": probe.durable_writes,
        "discards": probe.discards,
        "polled": probe.polled,
        "zone_bytes": probe.zone_bytes,
        "max_open_zones": probe.max_open_zones,
        "backends": backends,
        "default": flag(probe.usual),
        "recommended": flag(probe.advice),
        "hint": probe.hint,
    });

    let either = |holds: bool, yes: &str, no: &str| if holds { yes } else { no }.to_owned();
    let size = match probe.size_bytes {
        0 => String::new(),
        bytes => format!(" of {}", HumanBytes(bytes)),
    };
    let limit = probe.max_open_zones.map_or(String::new(), |most| format!(", {most} open at most"));
    let zones = probe.zone_bytes.map(|bytes| format!("each holds {}{limit}", HumanBytes(bytes)));
    let mut rows = vec![
        ("Device", format!("{}{size}, with sectors of {} bytes", probe.kind, probe.sector_bytes)),
        ("I/O", either(probe.direct_io, "direct", "through the page cache")),
        ("Durability", either(probe.durable_writes, "in one request", "by a write and a flush")),
        ("Polling", either(probe.polled, "yes", "no")),
        ("Discards", either(probe.discards, "yes", "no")),
        ("Zones", zones.unwrap_or("none".to_owned())),
        ("", String::new()),
    ];
    let names: Vec<_> = probe.backends.iter().map(|(backend, _)| flag(*backend)).collect();
    for (name, (_, why)) in names.iter().zip(&probe.backends) {
        rows.push((name, why.as_ref().map_or("works".to_owned(), |why| format!("no: {why}"))));
    }
    let default = either(probe.advice == probe.usual, ", which is the default here", "");
    let mut text: String = rows
        .iter()
        .map(|(name, value)| format!("{name:<13}{value}").trim_end().to_owned() + "\n")
        .collect();
    text += &format!("\nFor the server, choose --io {}{default}.", flag(probe.advice));
    text.extend(probe.hint.map(|hint| format!(" It will use interrupts, since {hint}.")));
    console.say(object, text)?;
    Ok(Status::Done)
}
