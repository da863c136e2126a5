//! memcached, with one worker.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process::{Server, require};

pub(crate) const NAME: &str = "memcached";
/// The least with which extstore's buffers leave room for items.
pub(crate) const LEAST_MEMORY_MIB: u64 = 16;

pub(crate) fn version() -> Result<String> {
    require(NAME, "--version", "memcached")
}

/// With `extstore`, values that do not fit its memory go to a file of that many MiB in a directory.
pub(crate) fn start(memory_mib: u64, extstore: Option<(&Path, u64)>) -> Result<Server> {
    Server::start(|address| {
        let mut command = Command::new(NAME);
        command.args(["--threads=1", "--udp-port=0", &format!("--memory-limit={memory_mib}")]);
        command.args([format!("--listen={}", address.ip()), format!("--port={}", address.port())]);
        // It runs as root only when told to, and ignores this otherwise.
        command.arg("--user=root");
        if let Some((directory, mib)) = extstore {
            // Values move out as soon as they are cold, or it evicts under a stream of sets.
            let tuning =
                "ext_page_size=8,ext_wbuf_size=2,ext_threads=8,ext_item_age=0,ext_max_sleep=10000";
            command
                .current_dir(directory)
                .arg(format!("--extended={tuning},ext_path=extstore:{mib}M"));
        }
        Ok(command)
    })
}
