//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use clap::{Parser, ValueEnum, value_parser};
use serde::Serialize;
use udepot_core::{Backend, MAX_VALUE_BYTES};

use crate::experiment::Experiment;

/// Measures uDepot beside fio: on the same file and the same core, in alternating rounds.
#[derive(Debug, Parser, Serialize)]
#[command(version)]
pub(crate) struct Options {
    /// What to measure
    #[arg(value_enum, default_values_t = [Experiment::Put, Experiment::Get])]
    pub(crate) experiments: Vec<Experiment>,

    /// A directory on the disk to measure. The store is made, and removed, in a new one inside it
    #[arg(long, default_value = ".")]
    #[serde(skip)]
    pub(crate) dir: PathBuf,

    /// Operations in flight
    #[arg(long, default_value_t = 128, value_parser = value_parser!(u32).range(1..=4096))]
    pub(crate) depth: u32,

    /// The size of a value, such as 100 or 4KiB
    #[arg(long = "value-size", value_name = "SIZE", default_value = "4KiB", value_parser = size)]
    pub(crate) value_bytes: usize,

    /// The keys that GETs choose from, and the most that a round of PUTs inserts
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..=1 << 40))]
    pub(crate) keys: u64,

    /// When a PUT is acknowledged
    #[arg(long, value_enum, default_value_t = Durability::Sync)]
    pub(crate) durability: Durability,

    /// The I/O back end, for the store and for fio
    #[arg(long, value_enum, default_value_t = Io::Auto)]
    pub(crate) io: Io,

    /// Which of the store's handles to use
    #[arg(long, value_enum, default_value_t = Handle::Local)]
    pub(crate) handle: Handle,

    /// How long each contender runs in a round
    #[arg(long, default_value_t = 3.0, value_parser = seconds)]
    pub(crate) seconds: f64,

    /// How many times each contender runs
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub(crate) rounds: u32,

    /// The core that everything runs on [default: the first that is allowed]
    #[arg(long)]
    #[serde(skip)]
    pub(crate) core: Option<usize>,

    /// Print JSON, with every round's figures, in place of the table
    #[arg(long)]
    #[serde(skip)]
    pub(crate) json: bool,
}

impl Options {
    pub(crate) fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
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

#[derive(Clone, Copy, Debug, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Io {
    Auto,
    Uring,
    Aio,
    Blocking,
}

impl Io {
    pub(crate) fn backend(self) -> Option<Backend> {
        match self {
            Self::Auto => None,
            Self::Uring => Some(Backend::Uring),
            Self::Aio => Some(Backend::Aio),
            Self::Blocking => Some(Backend::Blocking),
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Handle {
    /// Does the I/O on the calling thread
    Local,
    /// Queues to one worker thread, on the same core
    Send,
}

fn size(text: &str) -> Result<usize> {
    let size: ByteSize = text.parse().map_err(|_| anyhow!("give a size such as 100 or 4KiB"))?;
    let largest = ByteSize(MAX_VALUE_BYTES as u64);
    ensure!(size <= largest, "a value is at most {largest}");
    Ok(size.as_u64() as usize)
}

fn seconds(text: &str) -> Result<f64> {
    let seconds = text.parse()?;
    // fio counts time in whole milliseconds.
    ensure!((0.01..=86_400.0).contains(&seconds), "it must be from 0.01 to 86400");
    Ok(seconds)
}
