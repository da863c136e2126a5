//! `format`, `convert`, `grow` and `info`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use udepot_core::{Builder, Error, Mode, Segment};
use udepot_io::BackendChoice;

use crate::arguments::{Shape, StoreAt};
use crate::console::{Console, printable};
use crate::exit::{Failure, Status};
use crate::files::{devices, expect_drive, is_drive};
use crate::pools;
use crate::store::Handle;

const COLUMNS: usize = 64;
const MAX_ROWS: usize = 16;
const LEVELS: [char; 9] = ['_', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Whether a drive holds a store, or a part of one, in whatever state.
fn holds_store(path: &Path, io: BackendChoice) -> Result<bool> {
    // The limit ends the opening before it loads any key.
    match devices(path, &[], io).read_only(true).memory_limit(1).open() {
        Err(Error::NotAStore { .. } | Error::Unfinished { .. }) => Ok(false),
        Err(error @ (Error::Io { .. } | Error::Locked { .. })) => Err(error.into()),
        _ => Ok(true),
    }
}

pub(crate) fn format(
    path: &PathBuf,
    shape: &Shape,
    mode: Mode,
    force: bool,
    console: &Console,
) -> Result<Status> {
    for drive in shape.data.iter().chain([path]).filter(|path| !force && is_drive(path)) {
        let text = format!(
            "{drive:?} holds a store, and was left as it is: --format-device --force erases it"
        );
        ensure!(!holds_store(drive, shape.io)?, Failure(Status::Conflict, text));
    }
    let store = shape.builder(path)?.mode(mode).create()?.blocking();
    store.close()?;
    report_size("Formatted", path, &figures(&Handle::Local(store))?, console)
}

pub(crate) fn convert(at: &StoreAt, mode: Mode, console: &Console) -> Result<Status> {
    at.builder()?.convert(mode)?;
    let text = format!("{:?} is now a {mode}.", at.path);
    console.say(json!({ "mode": mode.to_string() }), text)?;
    Ok(Status::Done)
}

pub(crate) fn grow(at: &StoreAt, bytes: u64, console: &Console) -> Result<Status> {
    let (before, after) =
        at.change(|store| Ok((figures(store)?, store.grow(bytes).and_then(|()| figures(store))?)))?;
    let did = if after.segments > before.segments {
        "Grew"
    } else {
        "Gained no whole segment by setting"
    };
    report_size(did, &at.path, &after, console)
}

pub(crate) fn add(
    at: &StoreAt,
    paths: &[PathBuf],
    bytes: Option<u64>,
    format_device: bool,
    console: &Console,
) -> Result<Status> {
    // Only a store that is there grows.
    drop(at.builder()?.read_only(true).open()?);
    if format_device {
        expect_drive(paths.iter().map(PathBuf::as_path))?;
    }
    let builder = at.builder()?.add_devices(true).format_device(format_device);
    let builder = paths.iter().fold(builder, Builder::device);
    let store = bytes.into_iter().fold(builder, Builder::capacity).open_or_create()?.blocking();
    store.close()?;
    report_size("Grew", &at.path, &figures(&Handle::Local(store))?, console)
}

fn report_size(did: &str, path: &Path, stats: &Figures, console: &Console) -> Result<Status> {
    let [capacity, usable] = [stats.capacity_bytes, stats.usable_bytes].map(HumanBytes);
    console.say(
        json!(stats),
        format_args!("{did} {path:?} to {capacity}, of which {usable} hold data."),
    )?;
    Ok(Status::Done)
}

macro_rules! figures {
    ($($name:ident)*) => {
        #[derive(Serialize)]
        struct Figures {
            $($name: u64,)*
            mode: String,
            backend: String,
            direct_io: bool,
        }

        fn figures(store: &Handle) -> Result<Figures> {
            Ok(match store {
                Handle::Local(store) => {
                    let stats = store.stats();
                    let (backend, direct_io) = (stats.backend.to_string(), stats.direct_io);
                    Figures { $($name: stats.$name,)* mode: stats.mode.to_string(), backend, direct_io }
                }
                Handle::Remote(client) => {
                    let stats = client.stats()?;
                    let number = |name| stats.number(name).context("the server left out a figure");
                    let text = |name| printable(stats.text(name).unwrap_or("?").as_bytes());
                    let (mode, backend) = (text("mode"), text("backend"));
                    let direct_io = number("direct_io")? == 1;
                    Figures { $($name: number(stringify!($name))?,)* mode, backend, direct_io }
                }
            })
        }
    };
}

figures! {
    capacity_bytes max_capacity_bytes usable_bytes used_bytes keys max_keys index_bytes segments
    free_segments retired_segments devices
}

#[derive(Serialize)]
struct Info {
    #[serde(flatten)]
    object: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    segment_use: Option<SegmentUse>,
}

/// Segments become JSON one at a time, since a tree of a million values takes 100 MB.
struct SegmentUse(Vec<Segment>);

impl Serialize for SegmentUse {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|segment| match segment {
            Segment::Log { live_percent, .. } => json!(live_percent),
            Segment::Checkpoint => json!("checkpoint"),
            Segment::Retired => json!("retired"),
            _ => json!("free"),
        }))
    }
}

pub(crate) fn show(at: &StoreAt, console: &Console) -> Result<Status> {
    let store = at.read()?;
    let (stats, pools) = (figures(&store)?, store.pools()?);
    // A server does not tell of them one by one.
    let segments = if let Handle::Local(store) = &store { Some(store.segments()) } else { None };
    let mut object = json!(stats);
    object["pools"] = pools.iter().map(pools::object).collect();

    let Figures { keys, max_keys, free_segments, mode, backend, .. } = &stats;
    let [capacity, most, usable, used, index] = [
        stats.capacity_bytes,
        stats.max_capacity_bytes,
        stats.usable_bytes,
        stats.used_bytes,
        stats.index_bytes,
    ]
    .map(HumanBytes);
    let devices = Some(stats.devices).filter(|&count| count > 1);
    let devices = devices.map_or(String::new(), |count| format!(" on {count} devices"));
    let retired = Some(stats.retired_segments).filter(|&count| count > 0);
    let retired = retired.map_or(String::new(), |count| format!(" and {count} worn out (x)"));
    let text = [
        format!("Mode      {mode}"),
        format!("Size      {capacity}{devices}, and can grow to {most}"),
        format!(
            "Used      {used} of {usable} ({}%)",
            100 * stats.used_bytes / stats.usable_bytes.max(1)
        ),
        format!("Keys      {keys}, of at most {max_keys}"),
        format!("Index     {index} of memory"),
        format!(
            "I/O       {backend}, {}",
            if stats.direct_io { "direct" } else { "through the page cache" }
        ),
        format!("Segments  {}, of which {free_segments} are free{retired}", stats.segments),
        segments.as_ref().map_or(String::new(), |segments| format!("\n{}\n", picture(segments))),
        pools::table(&pools),
    ];
    console.say(Info { object, segment_use: segments.map(SegmentUse) }, text.join("\n"))?;
    Ok(Status::Done)
}

fn picture(segments: &[Segment]) -> String {
    let each = segments.len().div_ceil(COLUMNS * MAX_ROWS);
    let cells: Vec<char> = segments.chunks(each).map(cell).collect();
    let rows: String =
        cells.chunks(COLUMNS).map(|row| format!("  {}\n", String::from_iter(row))).collect();
    let scale = if each > 1 { format!("; {each} segments to a mark") } else { String::new() };
    format!("{rows}  · free, C checkpoint, _ only garbage, ▁ to █ live data{scale}")
}

fn cell(segments: &[Segment]) -> char {
    let live = |segment: &Segment| match *segment {
        Segment::Log { live_percent, .. } => Some(usize::from(live_percent)),
        _ => None,
    };
    match segments.iter().filter_map(live).reduce(|sum, one| sum + one) {
        Some(sum) => LEVELS[(8 * sum).div_ceil(100 * segments.len())],
        None if segments.contains(&Segment::Checkpoint) => 'C',
        None if segments.contains(&Segment::Retired) => 'x',
        None => '·',
    }
}
