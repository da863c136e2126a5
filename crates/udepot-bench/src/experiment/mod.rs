//! The experiments, a file each.

pub(crate) mod backends;
mod bindings;
mod bulk;
mod busy;
mod catch_up;
pub(crate) mod cdp;
mod churn;
mod cleaning;
mod cluster;
mod depths;
mod devices;
mod engine;
mod fabric;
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
mod usual;
mod vfio;
mod writes;
mod ycsb;

use anyhow::Result;

use crate::bench::Bench;
use crate::catalog::Experiment;
use crate::peer::{self, crates, cuckoo, fio, memcaslap, rocksdb, storage_daemon};

/// Finds or builds an experiment's peers, and gives their versions. This is done before any measuring.
pub(crate) fn prepare(experiment: Experiment) -> Result<Vec<String>> {
    Ok(match experiment {
        Experiment::Get
        | Experiment::Depths
        | Experiment::Tcp
        | Experiment::Mixes
        | Experiment::Bulk
        | Experiment::Large => {
            vec![fio::version()?]
        }
        Experiment::Backends => vec![fio::version()?, storage_daemon::version()?],
        Experiment::Put => vec![fio::version()?, rocksdb::version()?],
        Experiment::Peers => {
            let found = [fio::version()?, rocksdb::version()?];
            crates::build()?;
            found.into_iter().chain([crates::versions()?]).collect()
        }
        Experiment::Transfers => crates::build().and_then(|()| Ok(vec![crates::versions()?]))?,
        Experiment::Cluster => vec![peer::etcd::version()?],
        Experiment::Set => vec![peer::memcached::version()?],
        Experiment::Memcached => vec![peer::memcached::version()?, memcaslap::version()?],
        Experiment::Ycsb | Experiment::YcsbRanges | Experiment::Bindings => {
            peer::bindings::build()?
        }
        Experiment::YcsbServer => {
            [vec![peer::memcached::version()?], peer::bindings::build()?].concat()
        }
        Experiment::Cdp => cdp::build().map(|()| Vec::new())?,
        Experiment::Index => cuckoo::build().map(|()| Vec::new())?,
        _ => Vec::new(),
    })
}

pub(crate) fn run(experiment: Experiment, bench: &Bench) -> Result<()> {
    match experiment {
        Experiment::Get => get::run(bench),
        Experiment::Peers => peers::run(bench),
        Experiment::Put => put::run(bench),
        Experiment::Depths => depths::run(bench),
        Experiment::Backends => backends::run(bench),
        Experiment::Vfio => vfio::run(bench),
        Experiment::Devices => devices::run(bench),
        Experiment::Threads => threads::run(bench),
        Experiment::Writes => writes::run(bench),
        Experiment::Engine => engine::run(bench),
        Experiment::Tcp => tcp::run(bench),
        Experiment::Grpc => tcp::grpc(bench),
        Experiment::Fabric => fabric::run(bench),
        Experiment::Cluster => cluster::run(bench),
        Experiment::CatchUp => catch_up::run(bench),
        Experiment::Idle => idle::run(bench),
        Experiment::Overload => overload::run(bench),
        Experiment::Memcached => memcached::run(bench),
        Experiment::Set => memcached::lone_sets(bench),
        Experiment::Scale => scale::run(bench),
        Experiment::Mixes => mixes::run(bench),
        Experiment::Ycsb => ycsb::embedded(bench),
        Experiment::YcsbRanges => ycsb::ranges(bench),
        Experiment::YcsbServer => ycsb::served(bench),
        Experiment::Bindings => bindings::run(bench),
        Experiment::Cdp => cdp::run(bench),
        Experiment::Restart => restart::run(bench),
        Experiment::Memory => memory::run(bench),
        Experiment::Limit => limit::run(bench),
        Experiment::Bulk => bulk::run(bench),
        Experiment::Busy => busy::run(bench),
        Experiment::Order => order::run(bench),
        Experiment::Transfers => transfers::run(bench),
        Experiment::Large => large::run(bench),
        Experiment::Cleaning => cleaning::run(bench),
        Experiment::Hits => hits::run(bench),
        Experiment::Churn => churn::run(bench),
        Experiment::Index => index::rates(bench),
        Experiment::Growth => index::growth(bench),
    }
}
