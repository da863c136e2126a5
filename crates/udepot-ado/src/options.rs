//! The limits of plugins, and those that are built in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::native::Native;
use crate::{Error, Plugin, Result};

const MIN_MEMORY_BYTES: u64 = 1 << 20;
const USUAL_TOTAL_BYTES: u64 = 1 << 30;
const MAX_TIME: Duration = Duration::from_secs(3600);

/// How a store's plugins run. None of it is stored.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) time: Duration,
    pub(crate) work_time: Duration,
    pub(crate) memory_bytes: u64,
    total_memory_bytes: Option<u64>,
    pub(crate) natives: BTreeMap<String, Arc<dyn Native>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            time: Duration::from_secs(5),
            work_time: Duration::from_secs(60),
            memory_bytes: 64 << 20,
            total_memory_bytes: None,
            natives: BTreeMap::new(),
        }
    }
}

impl Options {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers a plugin that [`attach_native`](crate::Plugins::attach_native) can attach. A pool
    /// that has it needs it registered at each opening.
    pub fn native(mut self, name: &str, plugin: impl Plugin) -> Self {
        self.natives.insert(name.into(), Arc::new(plugin));
        self
    }

    /// Sets how long an invocation may take up to its commit, with all its layers, waits and
    /// tries. The default is 5 s, and the most an hour.
    pub fn time_limit(self, time: Duration) -> Self {
        Self { time, ..self }
    }

    /// The same for a piece of background work. The default is 60 s.
    pub fn work_time_limit(self, work_time: Duration) -> Self {
        Self { work_time, ..self }
    }

    /// Sets the most memory that a module may have, and the most that the keys and values of one
    /// run may take. The default is 64 MiB for each, and the least 1 MiB.
    pub fn memory_limit(self, memory_bytes: u64) -> Self {
        Self { memory_bytes, ..self }
    }

    /// Sets the most that all runs take together. The default is a quarter of the memory that the
    /// process is allowed, up to 1 GiB. The least is three times
    /// [`memory_limit`](Self::memory_limit).
    pub fn total_memory_limit(self, total_memory_bytes: u64) -> Self {
        Self { total_memory_bytes: Some(total_memory_bytes), ..self }
    }

    /// The most that all runs take together in this process.
    pub(crate) fn total_bytes(&self) -> u64 {
        self.total_bytes_within(udepot_io::memory_allowance().least_bytes().unwrap_or(u64::MAX))
    }

    fn total_bytes_within(&self, allowed_bytes: u64) -> u64 {
        let usual = (allowed_bytes / 4).max(self.memory_bytes.saturating_mul(3));
        self.total_memory_bytes.unwrap_or(usual.min(USUAL_TOTAL_BYTES))
    }

    pub(crate) fn check(&self) -> Result<()> {
        if [self.time, self.work_time].iter().any(|time| time.is_zero() || *time > MAX_TIME) {
            return Err(Error::invalid("a plugin's time limit is above zero, and at most an hour"));
        }
        let (one, total) = (self.memory_bytes, self.total_bytes());
        if one < MIN_MEMORY_BYTES || one > total / 3 {
            return Err(Error::invalid(format!(
                "a plugin's memory limit is {one} bytes, and must be from {MIN_MEMORY_BYTES} to a \
                 third of the {total} for all plugins"
            )));
        }
        Ok(())
    }
}

impl std::fmt::Debug for Options {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Options")
            .field("time_limit", &self.time)
            .field("work_time_limit", &self.work_time)
            .field("memory_limit", &self.memory_bytes)
            .field("total_memory_limit", &self.total_bytes())
            .field("natives", &self.natives.keys())
            .finish()
    }
}

#[test]
fn the_default_total_follows_the_memory_that_is_allowed() {
    let total =
        |options: Options, mebibytes: u64| options.total_bytes_within(mebibytes << 20) >> 20;
    assert_eq!([256, 2048, 65_536].map(|allowed| total(Options::new(), allowed)), [192, 512, 1024]);
    assert_eq!(total(Options::new().total_memory_limit(2 << 30), 256), 2048);
}
