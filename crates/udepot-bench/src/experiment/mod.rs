//! The experiments, a file each.

pub(crate) mod backends;
mod bindings;
mod bulk;
mod busy;
pub(crate) mod cdp;
mod churn;
mod cleaning;
mod depths;
mod devices;
mod engine;
mod get;
mod hits;
mod idle;
mod index;
pub(crate) mod large;
pub(crate) mod limit;
mod memcached;
pub(crate) mod memory;
mod mixes;
mod order;
mod overload;
mod peers;
mod put;
pub(crate) mod restart;
mod scale;
mod tcp;
mod threads;
mod transfers;
mod writes;
mod ycsb;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use crate::bench::Bench;
use crate::peer::{self, crates, cuckoo, fio, memcaslap, rocksdb, storage_daemon};

/// Our usual contender: the local handle.
const OURS: &str = "uDepot";
const ONE_THREAD: &str = "uDepot, one thread";
const TWO_THREADS: &str = "uDepot, two threads";
const DEPTH: u32 = 128;
const KIB: usize = 1024;

#[derive(Clone, Copy, Debug, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Experiment {
    /// GETs through each handle, at depths 128 and 1, beside fio
    Get,
    /// GETs beside RocksDB, fjall and foyer
    Peers,
    /// PUTs of new keys and of one key, beside fio and RocksDB
    Put,
    /// GETs and PUTs on io_uring, AIO and threads, at depths from 1 to 128
    Depths,
    /// GETs and PUTs on each back end that works on a file, beside fio
    Backends,
    /// From 1 to 24 simulated devices of fixed speed
    Devices,
    /// GETs on two threads against one
    Threads,
    /// PUTs on two threads against one, in memory and on a file, and their time under a lock
    Writes,
    /// The processor time of a GET of 100 bytes, on a device in memory
    Engine,
    /// Pipelined GETs of 1 KiB from the server, beside fio
    Tcp,
    /// The same over gRPC, beside bare tonic services
    Grpc,
    /// The server's memory with an idle connection for every 100 keys, up to 10,000
    Idle,
    /// The latency of native GETs at twice the load that the server can take
    Overload,
    /// memcaslap against the server, memcached and extstore
    Memcached,
    /// A lone client's small sets to a cache, beside memcached
    Set,
    /// Ten times the keys, at 1 KiB: the cost of a GET and of a PUT
    Scale,
    /// YCSB's mixes A, B, C, D and F at 1 KiB, from a light generator, beside fio
    Mixes,
    /// YCSB itself on the embedded store, beside RocksDB
    Ycsb,
    /// YCSB's workload E on an ordered pool, beside RocksDB
    YcsbRanges,
    /// YCSB itself on the server, beside memcached with extstore
    YcsbServer,
    /// What C, Java and Python add to a GET
    Bindings,
    /// Updates of the CDP index through its WebAssembly plugin, beside clients that keep it themselves
    Cdp,
    /// Opening a store of ten times the keys, closed and killed
    Restart,
    /// Peak memory while ten times the keys are loaded
    Memory,
    /// Peak memory under a memory limit, at work and in recovery
    Limit,
    /// A backup, a check and scans of a whole store, beside fio
    Bulk,
    /// A backup and a scan of 8 times the keys, under overwrites and without
    Busy,
    /// An ordered pool beside an unordered one: inserts, GETs, memory, and the reads of a prefix
    Order,
    /// Durable transfers between two keys, beside fjall and redb
    Transfers,
    /// A value of 4 GiB, written and read as a stream, beside fio
    Large,
    /// Write amplification, and the latency of GETs while the cleaner runs
    Cleaning,
    /// A cache's hits on two traces, beside exact LRU and a fixed reserve
    Hits,
    /// A full cache under sustained sets: write amplification, and how steady it is
    Churn,
    /// The index alone with 50 times the keys, beside libcuckoo
    Index,
    /// The latency of inserts while the index grows to 500 times the keys
    Growth,
}

impl Experiment {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().expect("none is hidden").get_name().to_owned()
    }

    /// Finds or builds its peers, and gives their versions. All that is done before any measuring.
    pub(crate) fn prepare(self) -> Result<Vec<String>> {
        Ok(match self {
            Self::Get | Self::Depths | Self::Tcp | Self::Mixes | Self::Bulk | Self::Large => {
                vec![fio::version()?]
            }
            Self::Backends => vec![fio::version()?, storage_daemon::version()?],
            Self::Put => vec![fio::version()?, rocksdb::version()?],
            Self::Peers => {
                let found = [fio::version()?, rocksdb::version()?];
                crates::build()?;
                found.into_iter().chain([crates::versions()?]).collect()
            }
            Self::Transfers => crates::build().and_then(|()| Ok(vec![crates::versions()?]))?,
            Self::Set => vec![peer::memcached::version()?],
            Self::Memcached => vec![peer::memcached::version()?, memcaslap::version()?],
            Self::Ycsb | Self::YcsbRanges | Self::Bindings => peer::bindings::build()?,
            Self::YcsbServer => {
                [vec![peer::memcached::version()?], peer::bindings::build()?].concat()
            }
            Self::Cdp => cdp::build().map(|()| Vec::new())?,
            Self::Index => cuckoo::build().map(|()| Vec::new())?,
            _ => Vec::new(),
        })
    }

    pub(crate) fn run(self, bench: &Bench) -> Result<()> {
        match self {
            Self::Get => get::run(bench),
            Self::Peers => peers::run(bench),
            Self::Put => put::run(bench),
            Self::Depths => depths::run(bench),
            Self::Backends => backends::run(bench),
            Self::Devices => devices::run(bench),
            Self::Threads => threads::run(bench),
            Self::Writes => writes::run(bench),
            Self::Engine => engine::run(bench),
            Self::Tcp => tcp::run(bench),
            Self::Grpc => tcp::grpc(bench),
            Self::Idle => idle::run(bench),
            Self::Overload => overload::run(bench),
            Self::Memcached => memcached::run(bench),
            Self::Set => memcached::lone_sets(bench),
            Self::Scale => scale::run(bench),
            Self::Mixes => mixes::run(bench),
            Self::Ycsb => ycsb::embedded(bench),
            Self::YcsbRanges => ycsb::ranges(bench),
            Self::YcsbServer => ycsb::served(bench),
            Self::Bindings => bindings::run(bench),
            Self::Cdp => cdp::run(bench),
            Self::Restart => restart::run(bench),
            Self::Memory => memory::run(bench),
            Self::Limit => limit::run(bench),
            Self::Bulk => bulk::run(bench),
            Self::Busy => busy::run(bench),
            Self::Order => order::run(bench),
            Self::Transfers => transfers::run(bench),
            Self::Large => large::run(bench),
            Self::Cleaning => cleaning::run(bench),
            Self::Hits => hits::run(bench),
            Self::Churn => churn::run(bench),
            Self::Index => index::rates(bench),
            Self::Growth => index::growth(bench),
        }
    }
}
