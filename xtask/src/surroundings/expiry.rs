//! Keys that expire unread must give back their room on the device and in the index.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::steps::{SMALL, SMALL_BYTES, start};
use super::{Case, MIB};
use crate::client::{Client, storage_request};
use crate::sandbox::Sandbox;
use crate::server::{PATIENCE, Server};

pub(super) const CASES: &[Case] = &[Case::new("expiry", unread)];

const TURNOVERS: u64 = 20;
const VALUE_BYTES: u64 = 1000;
/// What a key counts against `limit_maxbytes`, with its name and its expiry.
const CHARGE_BYTES: u64 = VALUE_BYTES + 88;
const SEGMENT_BYTES: u64 = 9 * MIB / 4;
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
    let keys = batches * BATCH;
    let left = drain(&mut client, keys)?;
    ensure!(data.metadata()?.len() == SMALL_BYTES, "the file changed its size");
    server.close()?;
    Ok(format!(
        "{keys} keys, {TURNOVERS} times the capacity, none refused; peaks in each half: {}; {left} \
         left in the end",
        peaks.join(", ")
    ))
}

fn sample(server: &Server, client: &mut Client) -> Result<[u64; GAUGES.len()]> {
    let stats = client.stats()?;
    let stat = |place: usize| stats[GAUGES[place]].parse();
    Ok([stat(0)?, stat(1)?, stat(2)?, server.resident_bytes()?])
}

/// An open segment is not swept. Filler closes the users' one, so all must go but what the cleaner
/// has moved to its own. Gives the number of keys that are left.
fn drain(client: &mut Client, keys: u64) -> Result<u64> {
    (0..3).try_for_each(|_| client.set("filler", vec![0; MIB as usize]))?;
    client.send("delete filler\r\n")?;
    client.expect("DELETED")?;
    let start = Instant::now();
    loop {
        let moved = client.stat("udepot_relocated_bytes")?.min(SEGMENT_BYTES) / VALUE_BYTES;
        let (left, expired) = (client.stat("curr_items")?, client.stat("udepot_expired")?);
        let bytes = client.stat("bytes")?;
        if left <= moved && left + expired == keys && bytes <= left * 2 * CHARGE_BYTES {
            return Ok(left);
        }
        let is_patient = start.elapsed() < PATIENCE;
        ensure!(is_patient, "of {keys} keys {expired} expired, and {left} stay in {bytes} bytes");
        thread::sleep(Duration::from_millis(50));
    }
}
