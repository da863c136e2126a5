//! What the benchmark can ask of a child process, which is the benchmark's own program run again.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use udepot_load::Load;

use crate::peer::dialect::Protocol;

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
    Cdp(CdpTask),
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

/// Where the CDP index is kept.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum CdpDesign {
    Plugin,
    /// The same code, built into the server.
    Native,
    /// The paper's: a key for each update, and deletes.
    Plain,
    /// The same with a pool for each quantum, which is dropped whole.
    Pools,
}

/// The work of a client of the CDP index.
#[derive(Serialize, Deserialize)]
pub(crate) struct CdpTask {
    pub(crate) design: CdpDesign,
    pub(crate) address: SocketAddr,
    pub(crate) server_process: u32,
    pub(crate) module: PathBuf,
    pub(crate) volumes: u64,
    pub(crate) quantum_updates: u64,
}
