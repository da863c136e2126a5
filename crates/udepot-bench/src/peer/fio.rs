//! fio, doing the store's I/O with no store: the most that the device gives one core.

use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use udepot_core::{Backend, Stats};

use udepot_load::{PERCENTILES, Sample};

use super::fio_output;
use crate::process::{execute, require};
use crate::scratch::{FILE_NAME, Scratch};

pub(crate) const NAME: &str = "fio";

/// Has glibc put fio's buffers in huge pages, as ours are.
const HUGE_PAGES: &str =
    "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216:glibc.malloc.mmap_threshold=33554432";

/// The version of the fio on the `PATH`.
pub(crate) fn version() -> Result<String> {
    require(NAME, "--version", "fio")
}

/// Random reads.
pub(crate) struct Reads {
    pub(crate) mean_bytes: f64,
    pub(crate) alignment: u64,
    pub(crate) depth: u32,
    pub(crate) duration: Duration,
}

/// Sequential writes, and a flush at the end.
pub(crate) struct Writes {
    pub(crate) mean_bytes: f64,
    pub(crate) alignment: u64,
    pub(crate) count: u64,
    pub(crate) depth: u32,
    pub(crate) flush_each: bool,
}

/// A run of fio on part of the scratch file.
pub(crate) struct Job {
    command: Command,
    span_bytes: u64,
    is_async: bool,
    polls: bool,
}

impl Job {
    /// fio reaches the file the way that the store did, by its `stats`.
    pub(crate) fn new(scratch: &Scratch, span: Range<u64>, stats: &Stats) -> Result<Self> {
        let engine = match stats.backend {
            Backend::Uring => "io_uring",
            Backend::Aio => "libaio",
            Backend::Blocking => "psync",
            other => bail!("fio has no engine that matches the back end {other}"),
        };
        let percentiles = PERCENTILES.map(|rank| rank.to_string()).join(":");
        let mut command = Command::new(NAME);
        // fio splits a path at each colon, so it gets a bare name.
        command.current_dir(scratch.directory()).args([
            "--output-format=json",
            "--name=udepot-bench",
            &format!("--filename={FILE_NAME}"),
            "--allow_file_create=0",
            &format!("--offset={}", span.start),
            &format!("--ioengine={engine}"),
            &format!("--direct={}", u8::from(stats.direct_io)),
            // Without this, fio rounds the larger of two sizes down to a multiple of the smaller.
            "--bs_unaligned=1",
            "--thread",
            "--group_reporting",
            "--disk_util=0",
            "--lat_percentiles=1",
            &format!("--percentile_list={percentiles}"),
        ]);
        command.env("GLIBC_TUNABLES", HUGE_PAGES);
        if stats.backend == Backend::Uring {
            command.args(["--registerfiles", "--fixedbufs"]);
        }
        let is_async = stats.backend != Backend::Blocking;
        Ok(Self { command, span_bytes: span.end - span.start, is_async, polls: false })
    }

    /// Has it look for completions in a loop, and never sleep.
    pub(crate) fn polling(self) -> Self {
        Self { polls: true, ..self }
    }

    pub(crate) fn read(mut self, reads: &Reads) -> Result<Sample> {
        let Reads { mean_bytes, alignment, depth, duration } = *reads;
        self.command.args([
            "--readonly",
            "--rw=randread",
            &format!("--size={}", self.span_bytes),
            "--norandommap",
            "--randrepeat=0",
            &format!("--bssplit={}", size_mix(mean_bytes, alignment)),
            &format!("--blockalign={alignment}"),
            "--time_based",
            &format!("--runtime={}ms", duration.as_millis()),
        ]);
        self.finish(depth)
    }

    /// Reads all of its part once, 1 MiB at a time. An operation is 1 KiB.
    pub(crate) fn read_in_order(mut self) -> Result<Sample> {
        self.command.args([
            "--readonly",
            "--rw=read",
            "--bs=1M",
            &format!("--size={}", self.span_bytes),
        ]);
        let depth = if self.is_async { 8 } else { 1 };
        let sample = self.finish(depth)?;
        Ok(Sample { operations: sample.operations * 1024.0, latency_us: None, ..sample })
    }

    pub(crate) fn write(mut self, writes: &Writes) -> Result<Sample> {
        let Writes { mean_bytes, alignment, count, depth, flush_each } = *writes;
        // Each thread gets its own part of the file, so that no write falls on another's.
        let threads = if self.is_async { 1 } else { u64::from(depth) };
        let part_bytes = self.span_bytes / threads / alignment * alignment;
        let units = (mean_bytes * count.div_ceil(threads) as f64 / alignment as f64).ceil() as u64;
        self.command.args([
            "--rw=write",
            &format!("--size={part_bytes}"),
            &format!("--offset_increment={part_bytes}"),
            &format!("--bssplit={}", size_mix(mean_bytes, alignment)),
            &format!("--io_size={}", units * alignment),
            // Unlike a separate flush, O_DSYNC follows its write, and counts in its latency.
            if flush_each { "--sync=dsync" } else { "--sync=none" },
            "--end_fsync=1",
        ]);
        self.finish(depth)
    }

    fn finish(mut self, depth: u32) -> Result<Sample> {
        if self.is_async {
            self.command.args([
                &format!("--iodepth={depth}"),
                &format!("--iodepth_batch_submit={depth}"),
                &format!("--iodepth_batch_complete_min={}", u8::from(!self.polls)),
                &format!("--iodepth_batch_complete_max={depth}"),
            ]);
        } else {
            self.command.arg(format!("--numjobs={depth}"));
        }
        fio_output::parse(&execute(&mut self.command)?)
            .with_context(|| format!("cannot use the output of {:?}", self.command))
    }
}

/// The two aligned sizes around `mean_bytes`, each with the percentage that gives that mean.
fn size_mix(mean_bytes: f64, alignment: u64) -> String {
    let hundredths = ((mean_bytes * 100.0 / alignment as f64).round() as u64).max(100);
    let (smaller, larger_share) = (hundredths / 100 * alignment, hundredths % 100);
    match larger_share {
        0 => format!("{smaller}/100"),
        _ => format!("{smaller}/{}:{}/{larger_share}", 100 - larger_share, smaller + alignment),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mix_of_sizes_has_the_mean_that_was_asked_for() {
        assert_eq!(size_mix(4608.0, 512), "4608/100");
        assert_eq!(size_mix(4659.2, 512), "4608/90:5120/10");
        assert_eq!(size_mix(5119.0, 512), "5120/100");
        assert_eq!(size_mix(7168.0, 4096), "4096/25:8192/75");
    }
}
