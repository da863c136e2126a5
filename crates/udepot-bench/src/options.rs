//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, ValueEnum, value_parser};
use serde::{Serialize, Serializer};
use udepot_core::MAX_RECORD_VALUE_BYTES;
use udepot_io::BackendChoice;

use crate::catalog::Experiment;

pub(crate) const USUAL_KEYS: u64 = 1_000_000;

/// Measures uDepot beside fio and other stores: on the same disk and cores, in alternating rounds.
#[derive(Debug, Parser, Serialize)]
#[command(version)]
pub(crate) struct Options {
    /// What to measure [default: everything]
    #[arg(value_enum)]
    experiments: Vec<Experiment>,

    /// A directory on the disk to measure. All files are made, and removed, in a new one inside it
    #[arg(long, default_value = ".")]
    #[serde(skip)]
    pub(crate) dir: PathBuf,

    /// A directory for report.md, report.json and the SVG plots
    #[arg(long, value_name = "DIR")]
    #[serde(skip)]
    pub(crate) out: Option<PathBuf>,

    /// Print JSON, with every round's figures, in place of the tables
    #[arg(long)]
    #[serde(skip)]
    pub(crate) json: bool,

    /// The keys in a store. Some experiments take a multiple of it
    #[arg(long, default_value_t = USUAL_KEYS, value_parser = value_parser!(u64).range(1000..=1 << 30))]
    pub(crate) keys: u64,

    /// How long each contender runs in a round
    #[arg(long, default_value_t = 2.0, value_parser = seconds)]
    pub(crate) seconds: f64,

    /// How many times each contender runs. Slow experiments take at most three rounds
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=1000))]
    pub(crate) rounds: u32,

    /// Operations in flight, for `get` and `put`, YCSB's threads, and volumes for `cdp` [default: 128,
    /// 64, 64 and 6]
    #[arg(long, value_parser = value_parser!(u32).range(1..=4096))]
    pub(crate) depth: Option<u32>,

    /// The size of a value, such as 100 or 4K, where an experiment names none [default: 4K]
    #[arg(long = "value-size", value_name = "SIZE", value_parser = size)]
    value_bytes: Option<usize>,

    /// Leave out the disk, for `cdp`, and measure only on tmpfs
    #[arg(long)]
    pub(crate) stand_in: bool,

    /// When a PUT is acknowledged, for `put`
    #[arg(long, value_enum, default_value_t = Durability::Sync)]
    pub(crate) durability: Durability,

    /// The I/O back end, for the embedded store and for fio
    #[arg(long, default_value = "auto", value_parser = file_backend())]
    #[serde(serialize_with = "backend_name")]
    pub(crate) io: BackendChoice,

    /// The core to measure on. Clients and second threads take another [default: the first allowed]
    #[arg(long)]
    #[serde(skip)]
    pub(crate) core: Option<usize>,

    /// How the benchmark starts itself as a child
    #[arg(long, hide = true)]
    #[serde(skip)]
    pub(crate) role: Option<String>,
}

impl Options {
    pub(crate) fn experiments(&self) -> &[Experiment] {
        if self.experiments.is_empty() { Experiment::value_variants() } else { &self.experiments }
    }

    pub(crate) fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }

    pub(crate) fn value_bytes(&self) -> usize {
        self.value_bytes.unwrap_or(4096)
    }

    /// Whether these are the settings that the targets are stated for.
    pub(crate) fn is_usual(&self) -> bool {
        (self.keys, self.depth, self.value_bytes) == (USUAL_KEYS, None, None)
            && self.durability == Durability::Sync
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Durability {
    /// Once it is written and flushed
    Sync,
    /// Once it is written
    Write,
    /// Once it is in memory
    Buffer,
}

impl From<Durability> for udepot_core::Durability {
    fn from(durability: Durability) -> Self {
        match durability {
            Durability::Sync => Self::Sync,
            Durability::Write => Self::Write,
            Durability::Buffer => Self::Buffer,
        }
    }
}

/// Takes only the back ends that fio has too, and that work on any file.
fn file_backend() -> impl TypedValueParser<Value = BackendChoice> {
    PossibleValuesParser::new(["auto", "uring", "aio", "blocking"])
        .try_map(|name| BackendChoice::from_str(&name, false))
}

fn backend_name<S: Serializer>(choice: &BackendChoice, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(choice.to_possible_value().expect("none is hidden").get_name())
}

fn size(text: &str) -> Result<usize> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text)?;
    ensure!(
        bytes <= MAX_RECORD_VALUE_BYTES as u64,
        "a value has at most {MAX_RECORD_VALUE_BYTES} bytes"
    );
    Ok(bytes as usize)
}

fn seconds(text: &str) -> Result<f64> {
    let seconds = text.parse()?;
    // fio counts time in whole milliseconds.
    ensure!((0.01..=86_400.0).contains(&seconds), "it must be from 0.01 to 86400");
    Ok(seconds)
}
