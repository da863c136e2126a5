//! Keys that expire unread must give back their room on the device and in the index.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Case;
use super::steps::{SMALL, SMALL_BYTES, start};
use crate::client::{Client, storage_request};
use crate::sandbox::Sandbox;
use crate::server::{PATIENCE, Server};

pub(super) const CASES: &[Case] = &[Case::new("expiry", unread)];

const TURNOVERS: u64 = 20;
const VALUE_BYTES: u64 = 1000;
/// What a key counts against `limit_maxbytes`, with its name and its expiry.
const CHARGE_BYTES: u64 = VALUE_BYTES + 88;
const BATCH: u64 = 1000;
const LIFE_SECONDS: u64 = 1;
/// Keys that may not have expired yet are kept under this share of `limit_maxbytes`.
const LIVE_PERCENT: u64 = 75;
const GAUGES: [&str; 4] = ["bytes", "curr_items", "hash_bytes", "RSS"];

fn unread(sandbox: &Sandbox) -> Result<String> {
    let data = sandbox.path("store");
    let (server, mut client) = start(sandbox, &data, SMALL)?;
    let live_batches = client.stat("limit_maxbytes")? * LIVE_PERCENT / 100 / CHARGE_BYTES / BATCH;
    let batches = (TURNOVERS * SMALL_BYTES).div_ceil(BATCH * VALUE_BYTES);
    let (value, mut deadlines) = ([7; VALUE_BYTES as usize], VecDeque::<Instant>::new());
    let mut samples = Vec::new();
    for batch in 0..batches {
        let request = |key| storage_request("set", &format!("k{key:08}"), 0, LIFE_SECONDS, &value);
        let requests: Vec<_> = (batch * BATCH..(batch + 1) * BATCH).map(request).collect();
        if deadlines.len() as u64 == live_batches {
            let oldest = deadlines.pop_front().expect("the store has room for a batch");
            thread::sleep(oldest.saturating_duration_since(Instant::now()));
        }
        client.send(requests.concat())?;
        let stored = (0..BATCH).try_for_each(|_| client.expect("STORED"));
        stored.with_context(|| format!("after {} keys", batch * BATCH))?;
        deadlines.push_back(Instant::now() + Duration::from_secs(LIFE_SECONDS));
        samples.push(sample(&server, &mut client)?);
    }

    let (early, late) = samples.split_at(samples.len() / 2);
    let mut peaks = Vec::new();
    for (place, name) in GAUGES.iter().enumerate() {
        let [early, late] =
            [early, late].map(|half| half.iter().map(|s| s[place]).max().unwrap_or(0));
        ensure!(late <= early + early / 4, "the peak of {name} grew from {early} to {late}");
        peaks.push(format!("{name} {early} and {late}"));
    }
    let emptied_in = wait_until_empty(&mut client)?;
    let (keys, expired) = (batches * BATCH, client.stat("udepot_expired")?);
    ensure!(expired == keys, "{keys} keys were stored, and {expired} expired");
    ensure!(data.metadata()?.len() == SMALL_BYTES, "the file changed its size");
    server.close()?;
    Ok(format!(
        "{keys} keys, {TURNOVERS} times the capacity, none refused; peaks in each half: {}; empty \
         {emptied_in:.1?} after the last",
        peaks.join(", ")
    ))
}

fn sample(server: &Server, client: &mut Client) -> Result<[u64; GAUGES.len()]> {
    let stats = client.stats()?;
    let stat = |place: usize| stats[GAUGES[place]].parse();
    Ok([stat(0)?, stat(1)?, stat(2)?, server.resident_bytes()?])
}

fn wait_until_empty(client: &mut Client) -> Result<Duration> {
    let start = Instant::now();
    while let left @ ((1.., _) | (_, 1..)) = (client.stat("curr_items")?, client.stat("bytes")?) {
        ensure!(start.elapsed() < PATIENCE, "{} keys and {} bytes are never swept", left.0, left.1);
        thread::sleep(Duration::from_millis(50));
    }
    Ok(start.elapsed())
}
