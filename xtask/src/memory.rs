//! `cargo xtask memory`: both servers filled with small items, with no flag for their memory.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::client::Client;
use crate::server::{Program, Server};
use crate::workspace;

const DATA_LIMIT_MIB: u64 = 100;
/// More than twice what `-m 64` holds.
const ITEMS: u64 = 4_000_000;
const ITEMS_PER_SEND: u64 = 10_000;

/// A server under `RLIMIT_DATA`.
struct Limited<'a>(&'a Path);

impl Program for Limited<'_> {
    fn command(&self) -> Command {
        let mut command = Command::new("prlimit");
        command.arg(format!("--data={}", DATA_LIMIT_MIB << 20)).arg(self.0);
        command
    }
}

/// Takes the paths of `udepot-server` and `udepot-memcached`.
pub fn run(server: &Path, memcached: &Path) -> Result<()> {
    let directory = tempfile::tempdir_in(workspace::target()?)?;
    let path = |name| directory.path().join(name);

    let flags = ["--threads", "2", "--durability", "write"];
    let store = Server::start(&Limited(server), &path("store"), &flags)?;
    let mut client = overfill(&store)?;
    ensure!(client.stat("store_no_memory")? > 0, "the store refused no key");
    client.set("0", "a key that it has can still be written")?;
    let keys = client.stat("curr_items")?;
    store.close()?;
    let store = Server::start(&Limited(server), &path("store"), &flags)?;
    ensure!(Client::connect(store.address())?.stat("curr_items")? == keys, "keys are missing");
    store.close()?;
    println!("under {DATA_LIMIT_MIB} MiB a store took {keys} keys, refused more, and opened again");

    let cache = Server::start_memcached(&Limited(memcached), &path("small"), "1G", &["-t", "2"])?;
    let mut client = overfill(&cache)?;
    let evicted = client.stat("udepot_evicted_for_memory")?;
    ensure!(evicted > 0 && client.stat("store_no_memory")? == 0, "the cache did not evict");
    println!("a cache kept {} keys there, and evicted {evicted}", client.stat("curr_items")?);
    cache.close()?;

    let cache = Server::start_memcached(memcached, &path("large"), "4G", &[])?;
    let kept = fill(&cache, ITEMS, 200)?.stat("curr_items")?;
    ensure!(kept == ITEMS, "without -m, a cache of 4 GiB kept only {kept} of {ITEMS} items");
    println!("without -m it kept {kept} items in {} MiB of memory", cache.peak_bytes()? >> 20);
    cache.close().map(drop)
}

/// Sets a quarter more keys than the server says it holds.
fn overfill(server: &Server) -> Result<Client> {
    let most = Client::connect(server.address())?.stat("udepot_max_keys")?;
    fill(server, most + most / 4, 1)
}

fn fill(server: &Server, items: u64, value_bytes: usize) -> Result<Client> {
    let (mut client, value) = (Client::connect(server.address())?, "v".repeat(value_bytes));
    for first in (0..items).step_by(ITEMS_PER_SEND as usize) {
        let set = |key| format!("set {key} 0 0 {value_bytes} noreply\r\n{value}\r\n");
        client.send((first..items.min(first + ITEMS_PER_SEND)).map(set).collect::<String>())?;
    }
    client.send("mn\r\n")?;
    client.expect("MN").map(|()| client)
}
