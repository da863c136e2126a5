//! What the benchmark can ask of a child process, which is the benchmark's own program run again.

use std::collections::BTreeMap;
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
    Serve(ServeTask),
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

/// How the server runs.
#[derive(Serialize, Deserialize)]
pub(crate) struct ServeTask {
    pub(crate) path: PathBuf,
    pub(crate) size_bytes: Option<u64>,
    pub(crate) address: SocketAddr,
    pub(crate) protocol: Protocol,
    /// With a provider, the address is that of a fabric.
    pub(crate) provider: Option<String>,
    /// If not, its durability is `write`.
    pub(crate) is_sync: bool,
    /// Whether its back end is `mapped`.
    pub(crate) is_mapped: bool,
    /// With one, it is a cache.
    pub(crate) read_cache_bytes: u64,
    /// With a limit, the read cache has what the index leaves of it.
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) membership: Option<Membership>,
}

/// A server's place in a replicated group.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(crate) node: u64,
    pub(crate) nodes: BTreeMap<u64, String>,
    pub(crate) bootstrap: bool,
}

impl ServeTask {
    pub(crate) fn new(path: PathBuf, address: SocketAddr, protocol: Protocol) -> Self {
        let (size_bytes, provider, is_sync, is_mapped, read_cache_bytes, memory_bytes) =
            Default::default();
        Self {
            path,
            size_bytes,
            address,
            protocol,
            provider,
            is_sync,
            is_mapped,
            read_cache_bytes,
            memory_bytes,
            membership: None,
        }
    }

    pub(crate) fn command(self) -> Result<Command> {
        Role::Serve(self).command()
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
    pub(crate) address: String,
    pub(crate) server_process: u32,
    pub(crate) module: PathBuf,
    pub(crate) volumes: u64,
    pub(crate) quantum_updates: u64,
}
