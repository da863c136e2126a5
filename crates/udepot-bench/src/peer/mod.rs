//! The programs that uDepot is measured against, and those that put load on a server.

pub(crate) mod bindings;
pub(crate) mod crates;
pub(crate) mod cuckoo;
pub(crate) mod dialect;
pub(crate) mod echo;
pub(crate) mod fio;
mod fio_output;
pub(crate) mod memcached;
pub(crate) mod memcaslap;
pub(crate) mod page_cache;
pub(crate) mod pipelined;
pub(crate) mod rocksdb;
pub(crate) mod storage_daemon;
pub(crate) mod write_through;
pub(crate) mod ycsb;

use std::path::{Path, PathBuf};

/// The source of the peers that are built here.
fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers")
}

/// Where they are built: in Cargo's target directory, beside this program's own.
fn built() -> anyhow::Result<PathBuf> {
    let directory = std::env::current_exe()?.with_file_name("peers");
    std::fs::create_dir_all(&directory)?;
    Ok(directory)
}
