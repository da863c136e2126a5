//! The defaults that follow the host: how much memory each part gets, and where workers run.

use std::num::NonZeroUsize;

use crate::{Config, Endpoint, Error, Listener};

const MIB: u64 = 1 << 20;
/// The program, its statistics, and the connections' own memory.
const PROCESS_BYTES: u64 = 16 * MIB;
/// The least that leaves a store room to work.
const LEAST_STORE_BYTES: u64 = 30 * MIB;
/// The threads beside the workers: those of logging, opening, maintenance and plugins.
const OTHER_THREADS: u64 = 6;
/// Resource limits count a thread's whole stack, and the address space that its heap reserves.
const STACK_BYTES: u64 = 5 * MIB / 2;
const HEAP_RESERVE_BYTES: u64 = 64 * MIB;

/// The memory that a server with this many workers may use, by the host, its cgroup and its rlimits.
fn allowed_bytes(workers: usize) -> u64 {
    let (limits, threads) = (udepot_io::memory_allowance(), workers as u64 + OTHER_THREADS);
    let less = |limit: Option<u64>, each: u64| Some(limit?.saturating_sub(threads * each));
    let limits = [
        limits.physical_bytes,
        limits.cgroup_bytes,
        less(limits.data_left_bytes, STACK_BYTES),
        less(limits.address_space_left_bytes, STACK_BYTES + HEAP_RESERVE_BYTES),
    ];
    limits.into_iter().flatten().min().unwrap_or(u64::MAX)
}

/// The default of what connections share: an eighth of the allowance, within bounds.
pub(crate) fn connection_bytes() -> u64 {
    let workers = udepot_io::usable_cores();
    (allowed_bytes(workers) / 8).clamp(8 * MIB, (16 * MIB * workers as u64).max(256 * MIB))
}

/// The default of what plugins share: a quarter of the allowance, within bounds.
fn plugin_bytes(allowed_bytes: u64) -> u64 {
    (allowed_bytes / 4).clamp(12 * MIB, 1024 * MIB)
}

/// The default limits of plugins. The total must hold three modules.
pub(crate) fn plugin_options() -> udepot_ado::Options {
    let total = plugin_bytes(allowed_bytes(udepot_io::usable_cores()));
    udepot_ado::Options::new().total_memory_limit(total).memory_limit((total / 3).min(64 * MIB))
}

/// A store's memory limit.
#[derive(Clone, Copy)]
pub(crate) struct StoreMemory {
    pub(crate) limit_bytes: u64,
    /// How far the limit may rise for a store that would not open otherwise.
    pub(crate) ceiling_bytes: u64,
}

impl StoreMemory {
    /// The limit that is set, or else what connections and plugins leave of the host's.
    pub(crate) fn new(config: &Config) -> Self {
        let allowed = allowed_bytes(workers(config));
        if let Some(bytes) = config.memory_bytes {
            if bytes > allowed {
                tracing::warn!(
                    "the store may take {bytes} bytes of memory, but the host allows {allowed}: \
                     set a lower limit or none, or the server may be killed as it fills"
                );
            }
            return Self { limit_bytes: bytes, ceiling_bytes: bytes };
        }
        let ceiling_bytes = allowed.saturating_sub(PROCESS_BYTES).max(LEAST_STORE_BYTES);
        // The kernel's share, such as socket buffers, comes out of what idle plugins leave. On a
        // large host that is too little, and an eighth of the allowance is left instead.
        let is_fabric = |listener: &&Listener| matches!(listener.endpoint, Endpoint::Fabric { .. });
        let shares = 1 + config.listeners.iter().filter(is_fabric).count() as u64;
        let connections = config.limits.buffer_bytes.saturating_mul(shares);
        let others = connections.saturating_add(plugin_bytes(allowed).max(allowed / 8));
        let limit_bytes = ceiling_bytes.saturating_sub(others).max(LEAST_STORE_BYTES);
        udepot_io::arena_bytes_within(limit_bytes as usize / 5);
        Self { limit_bytes, ceiling_bytes }
    }
}

fn workers(config: &Config) -> usize {
    config.threads.map_or_else(udepot_io::usable_cores, NonZeroUsize::get)
}

/// The core of each worker, if it is pinned. Fewer workers than cores are left to the scheduler,
/// since every such server on the host would choose the same cores.
pub(crate) fn worker_cores(config: &Config) -> Result<Vec<Option<usize>>, Error> {
    let (cores, workers) = (udepot_io::allowed_cores().map_err(Error::spawn)?, workers(config));
    let is_pinned = config.pin_workers || workers >= cores.len();
    Ok(cores.iter().cycle().take(workers).map(|&core| is_pinned.then_some(core)).collect())
}
