//! The parts that need a process of their own: to be killed, weighed, or timed apart.

use std::num::NonZeroUsize;

use anyhow::Result;
use udepot_core::{Durability, Mode};
use udepot_server::{Endpoint, Listener};

use crate::experiment::{backends, cdp, large, limit, memory, restart};
use crate::peer::{echo, write_through};
use crate::role::Role;

pub(crate) fn play(role: &str) -> Result<()> {
    match serde_json::from_str(role)? {
        Role::Serve {
            path,
            size_bytes,
            address,
            protocol,
            is_sync,
            read_cache_bytes,
            memory_bytes,
        } => {
            let mut config = udepot_server::Config::default();
            (config.data, config.size_bytes) = (vec![path], size_bytes);
            config.listeners = vec![Listener::new(protocol.service(), Endpoint::Tcp(address))];
            (config.threads, config.pin_workers) = (NonZeroUsize::new(1), true);
            config.durability = Some(if is_sync { Durability::Sync } else { Durability::Write });
            config.plugins = udepot_ado::Options::new().native("cdp", udepot_cdp::Cdp);
            config.read_cache_bytes = read_cache_bytes;
            (config.memory_bytes, config.elastic_read_cache) =
                (memory_bytes, memory_bytes.is_some());
            config.mode = if read_cache_bytes > 0 { Mode::Cache } else { Mode::Store };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            Ok(runtime.block_on(udepot_server::serve(config, std::future::pending()))?)
        }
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
