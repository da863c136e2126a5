//! A cache of a tenth of the data, with 64 requests in flight and no read cache.

use std::cell::Cell;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use udepot_core::{Builder, Durability, LocalStore, MAX_RECORD_VALUE_BYTES, Mode};
use udepot_load::dataset::{self, KEY_BYTES};
use udepot_load::{Latencies, interrupt, on_threads};
use udepot_log::Geometry;

use crate::bench::Bench;
use crate::options::USUAL_KEYS;
use crate::report::Target::{AtLeast, AtMost};
use crate::statistics::Spread;
use crate::subject::Subject;
use crate::trace::Trace;

const DEPTH: usize = 64;
const FIXED_RESERVE_PERCENT: u8 = 25;
const DIDACACHE_LENGTH: f64 = 1.5;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let scale = bench.options.keys as f64 / USUAL_KEYS as f64;
    let [small, large] = [128 << 20, 512 << 20]
        .map(|bytes: u64| ((bytes as f64 * scale) as u64).max(Geometry::MIN_CAPACITY));
    compare(bench, "Zipf 0.9", &Trace::zipf(10 * small), small, true)?;
    compare(bench, "Zipf 0.9", &Trace::zipf(10 * large), large, false)?;
    let trace = Trace::didacache(10 * small, DIDACACHE_LENGTH * scale.min(1.0));
    compare(bench, "DIDACache's workload", &trace, small, true)
}

fn compare(bench: &Bench, name: &str, trace: &Trace, bytes: u64, tries_fixed: bool) -> Result<()> {
    let name = format!("{name}, {} MiB", bytes >> 20);
    bench.say(&name);
    let figure = |what: &str, measured: f64, target| {
        bench.report().figure(&format!("{name}: {what}"), Spread::once(measured), target)
    };
    let [hits, written, held] = replay(bench, trace, bytes, None)?;
    figure("the hit ratio", hits, None);
    figure("of exact LRU", hits / trace.exact_lru(bytes), Some(AtLeast(0.95)));
    figure("the share of the file that keys and values take", held, None);
    figure("bytes written for each stored", written, Some(AtMost(2.5)));
    if tries_fixed {
        let [fixed, ..] = replay(bench, trace, bytes, Some(FIXED_RESERVE_PERCENT))?;
        figure("times the hits with a fixed reserve of 25%", hits / fixed, Some(AtLeast(1.0)));
    }
    Ok(())
}

/// The hit ratio, the write amplification and the share of the file in use, once it is warm.
fn replay(bench: &Bench, trace: &Trace, bytes: u64, reserve: Option<u8>) -> Result<[f64; 3]> {
    let (scratch, subject) =
        (bench.scratch()?, Subject { durability: Durability::Write, ..bench.subject() });
    let builder = subject.builder(&scratch.file()).capacity(bytes).mode(Mode::Cache);
    let store = reserve.into_iter().fold(builder, Builder::fixed_reserve).create()?;
    let (warming, counted) = trace.requests.split_at(trace.warming);
    let results = std::sync::Mutex::new([0.0; 3]);
    on_threads(1, async |_| {
        let (local, driver) = store.local_on_tokio()?;
        let driver = tokio::task::spawn_local(driver);
        request(&local, trace, warming).await?;
        let before = local.stats();
        let stored = request(&local, trace, counted).await?;
        let after = local.stats();
        *results.lock().expect("nothing panics") = [
            (after.hits - before.hits) as f64 / counted.len() as f64,
            (after.device_write_bytes - before.device_write_bytes) as f64 / stored as f64,
            after.keys as f64 * stored as f64 / (after.puts - before.puts) as f64 / bytes as f64,
        ];
        drop(local);
        driver.await?;
        Ok(Latencies::default())
    })?;
    store.blocking().close()?;
    Ok(results.into_inner()?)
}

/// Returns the bytes of the keys and values that it set.
async fn request(cache: &LocalStore, trace: &Trace, requests: &[u32]) -> Result<usize> {
    let (next, blank) = (Cell::new(0), dataset::blank_value(MAX_RECORD_VALUE_BYTES));
    let client = async || {
        let mut stored = 0;
        while let Some(&number) = requests.get(next.replace(next.get() + 1)) {
            interrupt::check()?;
            let (key, bytes) =
                (dataset::key(number.into()), trace.value_bytes[number as usize] as usize);
            if let Some(value) = cache.get(key).await? {
                ensure!(
                    value.len() == bytes && dataset::is_stamped(number.into(), &value),
                    "a value is wrong"
                );
            } else {
                let mut value = blank[..bytes].to_vec();
                dataset::stamp(number.into(), &mut value);
                cache.put(key, value).await?;
                stored += KEY_BYTES + bytes;
            }
        }
        Ok(stored)
    };
    Ok(try_join_all((0..DEPTH).map(|_| client())).await?.into_iter().sum())
}
