//! A store with no room: how much of it is users' data, and whether it can get out again.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::keys::{BATCH, Keys, Reply, VALUE_BYTES, deletes, sets};
use super::steps::start;
use super::{Case, MIB};
use crate::client::Client;
use crate::sandbox::Sandbox;

pub(super) const CASES: &[Case] = &[
    Case::new("full-store-256m", |sandbox| full(sandbox, 256 * MIB, 80)),
    Case::new("full-store-4g", |sandbox| full(sandbox, 4096 * MIB, 88)),
];

const KILLS: usize = 10;
const FREED_KEYS: usize = 5000;

fn full(sandbox: &Sandbox, capacity_bytes: u64, least_percent: u64) -> Result<String> {
    let (data, mut keys) = (sandbox.path("store"), Keys::new());
    let (mut server, mut client) = start(sandbox, &data, &["--size", &capacity_bytes.to_string()])?;
    fill_up(&mut keys, &mut client, capacity_bytes)?;
    let (most, file_bytes) = (keys.live(), data.metadata()?.len());
    let percent = (100 * most * VALUE_BYTES) as f64 / file_bytes as f64;
    ensure!(percent >= least_percent as f64, "values are only {percent:.1}% of the file");

    // Keys from all over the store use up its slack, so that the kills find the cleaner at work.
    let scattered = |count| {
        let mut chosen = BTreeSet::new();
        while chosen.len() < count {
            chosen.insert(fastrand::usize(..most as usize));
        }
        Vec::from_iter(chosen)
    };
    let mut rewritten_bytes = 0;
    while client.stat("udepot_relocated_bytes")? == 0 {
        ensure!(rewritten_bytes < capacity_bytes, "the cleaner never starts");
        let chosen = scattered(BATCH);
        keys.write(&mut client, &[deletes(chosen.clone()), sets(chosen)].concat())?;
        rewritten_bytes += BATCH as u64 * VALUE_BYTES;
    }
    for _ in 0..KILLS {
        let mut writes = Vec::new();
        for pair in scattered(BATCH / 2).chunks_exact(2) {
            writes.extend([deletes([pair[0]]), sets([pair[0], pair[1]])].concat());
        }
        keys.send(&mut client, &writes)?;
        for &write in &writes[..fastrand::usize(..writes.len())] {
            let reply = keys.receive(&mut client, write)?;
            ensure!(matches!(reply, Reply::Done | Reply::Full), "a write got {reply:?}");
        }
        server.kill()?;
        (server, client) = start(sandbox, &data, &[])?;
        keys.settle(&mut client)?;
        keys.0.verify_keys(&mut client, writes.iter().map(|&(key, _)| key))?;
        fill_up(&mut keys, &mut client, capacity_bytes)?;
    }
    server.close()?;

    let (server, mut client) = start(sandbox, &data, &[])?;
    let before = keys.live();
    ensure!(before >= most, "the store held {most} keys, and after the kills only {before}");
    keys.write(&mut client, &deletes(scattered(FREED_KEYS)))?;
    let freed = before - keys.live();
    keys.write(&mut client, &sets(keys.fresh(freed as usize)))?;
    let relocated_bytes = client.stat("udepot_relocated_bytes")?;
    ensure!(relocated_bytes > 0, "the sets did not need the cleaner");
    server.kill()?;

    let (server, mut client) = start(sandbox, &data, &[])?;
    keys.settle(&mut client)?;
    keys.0.verify(&mut client)?;
    server.close()?;
    Ok(format!(
        "{most} values of 4 KiB are {percent:.1}% of the file; after {KILLS} kills while full, \
         {freed} deletes made room for as many sets ({} MiB relocated), and all keys read",
        relocated_bytes >> 20
    ))
}

/// Adds keys until one is refused for space.
fn fill_up(keys: &mut Keys, client: &mut Client, capacity_bytes: u64) -> Result<()> {
    for _ in 0..=capacity_bytes / VALUE_BYTES / BATCH as u64 {
        let mut replies = keys.attempt(client, &sets(keys.fresh(BATCH)))?;
        replies.remove(&Reply::Done);
        if !replies.is_empty() {
            ensure!(replies.keys().eq([&Reply::Full]), "while filling, sets got {replies:?}");
            return Ok(());
        }
    }
    bail!("the store took more than its capacity")
}
