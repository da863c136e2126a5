//! The parts that need a process of their own: to be killed, weighed, or timed apart.

use std::num::NonZeroUsize;

use anyhow::Result;
use udepot_core::{Backend, Durability, Mode};
use udepot_server::{Cluster, Endpoint, Listener};

use crate::experiment::{backends, cdp, large, limit, memory, restart};
use crate::peer::{echo, write_through};
use crate::role::{Role, ServeTask};

pub(crate) fn play(role: &str) -> Result<()> {
    match serde_json::from_str(role)? {
        Role::Serve(task) => serve(task),
        Role::Echo { address, value_bytes } => echo::serve(address, value_bytes),
        Role::WriteThrough { address, path } => write_through::serve(address, &path),
        Role::Cdp(task) => cdp::play(&task),
        Role::Vhost { socket, load } => backends::through_socket(&socket, &load),
        Role::Weigh { path, keys } => memory::weigh(&path, keys),
        Role::Stream { path, pieces } => large::stream(&path, pieces),
        Role::Limited { path, most } => limit::live(&path, most),
        Role::Churn { path, value_bytes, tail_bytes } => {
            restart::churn(&path, value_bytes, tail_bytes)
        }
    }
}

fn serve(task: ServeTask) -> Result<()> {
    let mut config = udepot_server::Config::default();
    (config.data, config.size_bytes) = (vec![task.path], task.size_bytes);
    let endpoint = match task.provider.as_deref() {
        None => Endpoint::Tcp(task.address),
        provider => Endpoint::fabric(task.address, provider),
    };
    config.listeners = vec![Listener::new(task.protocol.service(), endpoint)];
    (config.threads, config.pin_workers) = (NonZeroUsize::new(1), task.membership.is_none());
    config.cluster = task.membership.map(|membership| {
        let mut cluster = Cluster::new(membership.node, membership.nodes);
        cluster.bootstrap = membership.bootstrap;
        cluster
    });
    config.durability = Some(if task.is_sync { Durability::Sync } else { Durability::Write });
    config.io = task.is_mapped.then_some(Backend::Mapped);
    config.plugins = udepot_ado::Options::new().native("cdp", udepot_cdp::Cdp);
    config.read_cache_bytes = task.read_cache_bytes;
    (config.memory_bytes, config.elastic_read_cache) =
        (task.memory_bytes, task.memory_bytes.is_some());
    config.mode = if task.read_cache_bytes > 0 { Mode::Cache } else { Mode::Store };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(udepot_server::serve(config, std::future::pending()))?)
}
