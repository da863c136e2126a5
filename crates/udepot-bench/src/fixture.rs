//! A closed store that holds keys, for uDepot and fio to read in turn.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use udepot_core::Stats;
use udepot_load::{Load, Sample, Work};

use crate::peer::dialect::Protocol;
use crate::peer::fio::{Job, Reads};
use crate::process::Server;
use crate::role::ServeTask;
use crate::scratch::Scratch;
use crate::subject::{Subject, roomy_capacity};

/// Enough GETs to tell how much one reads.
const PROBES: u64 = 20_000;

pub(crate) struct Fixture {
    pub(crate) scratch: Scratch,
    pub(crate) keys: u64,
    pub(crate) value_bytes: usize,
    /// As of the end of loading.
    pub(crate) stats: Stats,
    /// The part of the file that was written.
    data: Range<u64>,
    alignment: u64,
    mean_read_bytes: f64,
}

impl Fixture {
    pub(crate) fn new(scratch: Scratch, subject: Subject, inserts: &Load) -> Result<Self> {
        let (keys, value_bytes) = (inserts.calls, inserts.value_bytes);
        let store = subject.create(&scratch.file(), roomy_capacity(inserts))?;
        subject.run(&store, inserts)?;
        let stats = store.stats();
        let probes = Load { work: Work::GET, keys: 0..keys, calls: PROBES, ..inserts.clone() };
        let mean_read_bytes = subject.run(&store, &probes)?.io_bytes.context("no GET read")?;
        store.blocking().close()?;

        // Segments are handed out in order, so the data is at the start.
        let segments = scratch.segments()?;
        let data = segments.start..segments.end.min(segments.start + stats.device_write_bytes);
        scratch.fill_holes(data.clone())?;
        let alignment = scratch.alignment()?;
        Ok(Self { scratch, keys, value_bytes, stats, data, alignment, mean_read_bytes })
    }

    pub(crate) fn load(&self, work: Work, depth: u32, duration: Duration) -> Load {
        let Self { keys, value_bytes, .. } = *self;
        Load { work, depth, keys: 0..keys, value_bytes, duration, calls: u64::MAX }
    }

    pub(crate) fn run(&self, subject: Subject, load: &Load) -> Result<Sample> {
        let store = subject.open(&self.scratch.file())?;
        // An earlier run may have inserted more.
        let sample = subject.run(&store, &Load { keys: 0..store.stats().keys, ..load.clone() })?;
        store.blocking().close()?;
        Ok(sample)
    }

    /// The server on it, with one worker and no read cache.
    pub(crate) fn serve(&self, protocol: Protocol) -> Result<Server> {
        let path = self.scratch.file();
        Server::start(|address| ServeTask::new(path, address, protocol).command())
    }

    /// fio, reading as many sectors at a time as a GET does.
    pub(crate) fn fio(&self, depth: u32, duration: Duration) -> Result<Sample> {
        self.read(self.job()?, depth, duration)
    }

    pub(crate) fn data_bytes(&self) -> u64 {
        self.data.end - self.data.start
    }

    pub(crate) fn job(&self) -> Result<Job> {
        Job::new(&self.scratch, self.data.clone(), &self.stats)
    }

    pub(crate) fn read(&self, job: Job, depth: u32, duration: Duration) -> Result<Sample> {
        let Self { alignment, mean_read_bytes: mean_bytes, .. } = *self;
        job.read(&Reads { mean_bytes, alignment, depth, duration })
    }
}
