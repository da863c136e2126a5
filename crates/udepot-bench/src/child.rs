//! The parts that need a process of their own: to be killed, weighed, or timed apart.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use udepot_core::{Durability, Mode};
use udepot_load::Load;
use udepot_server::{Endpoint, Listener};

use crate::experiment::{backends, cdp, large, limit, memory, restart};
use crate::peer::dialect::Protocol;
use crate::peer::{echo, write_through};

#[derive(Serialize, Deserialize)]
pub(crate) enum Role {
    /// The server, with one worker.
    Serve {
        path: PathBuf,
        size_bytes: Option<u64>,
        address: SocketAddr,
        protocol: Protocol,
        /// If not, its durability is `write`.
        is_sync: bool,
        /// With one, it is a cache.
        read_cache_bytes: u64,
        /// With a limit, the read cache has what the index leaves of it.
        memory_bytes: Option<u64>,
    },
    /// A bare tonic service. With a size, it answers with a value of that from memory.
    Echo {
        address: SocketAddr,
        value_bytes: Option<usize>,
    },
    /// A bare server that writes each set to a new file.
    WriteThrough {
        address: SocketAddr,
        path: PathBuf,
    },
    Cdp(cdp::Task),
    Vhost {
        socket: PathBuf,
        load: Load,
    },
    Weigh {
        path: PathBuf,
        keys: u64,
    },
    Stream {
        path: PathBuf,
        pieces: u64,
    },
    Limited {
        path: PathBuf,
        most: u64,
    },
    Churn {
        path: PathBuf,
        value_bytes: usize,
        tail_bytes: u64,
    },
}

impl Role {
    pub(crate) fn command(&self) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("--role").arg(serde_json::to_string(self)?);
        Ok(command)
    }
}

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
