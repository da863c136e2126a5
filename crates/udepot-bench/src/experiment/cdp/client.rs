//! The client's process: the same load for each design.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use procfs::process::Process;
use serde::{Deserialize, Serialize};
use udepot_cdp::{Extent, MAX_UPDATES_PER_CALL, Update};
use udepot_client::{Client, PluginOptions};
use udepot_load::{Latencies, Sample, Stopwatch};

use super::index::{Index, KEPT_QUANTA};
use super::plain::Plain;
use super::pushed::Pushed;
use crate::peer::pipelined::PATIENCE;
use crate::process::{cpu_seconds, peak_bytes};
use crate::role::{CdpDesign, CdpTask};

/// As in the paper's section 4.1.
const VOLUME_BLOCKS: u64 = 1 << 20;
const LONGEST_WRITE_BLOCKS: u64 = 100;
const QUERIES: usize = 60;
const QUERY_BLOCKS: u64 = 100_000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Measured {
    /// With the processor time of the client and the server.
    pub(super) updates: Sample,
    /// In order.
    pub(super) query_ms: Vec<f64>,
    pub(super) answers: u64,
    pub(super) client_peak_bytes: u64,
    #[serde(default)]
    pub(super) server_peak_bytes: u64,
}

/// A volume's writes. Each has its number as its time.
struct Writes {
    rng: fastrand::Rng,
    count: u64,
    managed: u64,
}

impl Writes {
    fn next(&mut self) -> Update {
        let blocks = self.rng.u64(1..=LONGEST_WRITE_BLOCKS);
        let extent = Extent {
            start: self.rng.u64(..=VOLUME_BLOCKS - blocks),
            blocks,
            managed: self.managed,
        };
        (self.count, self.managed) = (self.count + 1, self.managed + blocks);
        Update { time_ns: self.count, extent }
    }
}

pub(crate) fn play(task: &CdpTask) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let measured = runtime.block_on(async {
        let client = Client::builder(&task.address).timeout(PATIENCE).connect().await?;
        let (names, size) =
            ((0..task.volumes).map(|number| format!("v{number}")), task.quantum_updates);
        let options = PluginOptions::new();
        match task.design {
            CdpDesign::Plugin => {
                client.attach_plugin("cdp", std::fs::read(&task.module)?, options).await?
            }
            CdpDesign::Native => client.attach_native_plugin("cdp", options).await?,
            CdpDesign::Plain | CdpDesign::Pools => {}
        }
        if matches!(task.design, CdpDesign::Plugin | CdpDesign::Native) {
            measure(
                task,
                &client,
                try_join_all(names.map(|name| Pushed::open(&client, name, size))).await?,
            )
            .await
        } else {
            let has_pools = task.design == CdpDesign::Pools;
            measure(
                task,
                &client,
                try_join_all(names.map(|name| Plain::open(&client, name, size, has_pools))).await?,
            )
            .await
        }
    })?;
    println!("{}", serde_json::to_string(&measured)?);
    Ok(())
}

async fn measure(task: &CdpTask, client: &Client, indexes: Vec<impl Index>) -> Result<Measured> {
    let (size, server) = (task.quantum_updates, Process::new(task.server_process as i32)?);
    let mut volumes = Vec::new();
    for (mut index, number) in indexes.into_iter().zip(0..) {
        let mut writes = Writes { rng: fastrand::Rng::with_seed(number), count: 0, managed: 0 };
        // The volumes end their quanta at different times, and none at the end of the run.
        let total = (KEPT_QUANTA + 1) * size + size * (2 * number + 1) / (2 * task.volumes);
        while writes.count < total {
            let count = (total - writes.count).min(MAX_UPDATES_PER_CALL as u64);
            index.append(&(0..count).map(|_| writes.next()).collect::<Vec<_>>()).await?;
        }
        index.settle().await?;
        volumes.push((index, writes));
    }

    let (latencies, server_cpu) = (RefCell::new(Latencies::default()), cpu_seconds(&server)?);
    let reads =
        async || client.stats().await?.number("device_reads").context("no reads are counted");
    let (reads_before, stopwatch) = (reads().await?, Stopwatch::start());
    try_join_all(volumes.iter_mut().map(async |(index, writes)| {
        for _ in 0..size {
            let start = Instant::now();
            index.append(&[writes.next()]).await?;
            latencies.borrow_mut().record(start.elapsed(), 1);
        }
        index.settle().await
    }))
    .await?;
    let mut updates = stopwatch.sample(&latencies.borrow());
    updates.cpu_seconds += cpu_seconds(&server)? - server_cpu;
    updates.disk_reads = Some(reads().await? - reads_before);

    let (mut rng, mut answers, mut query_ms) =
        (fastrand::Rng::with_seed(0), DefaultHasher::new(), Vec::new());
    for (index, writes) in volumes.iter().cycle().take(QUERIES) {
        let (time_ns, first) =
            (writes.count - rng.u64(..KEPT_QUANTA * size), rng.u64(..VOLUME_BLOCKS - QUERY_BLOCKS));
        let start = Instant::now();
        let map = index.query(time_ns, first..first + QUERY_BLOCKS).await?;
        query_ms.push(start.elapsed().as_secs_f64() * 1e3);
        map.iter()
            .for_each(|extent| (extent.start, extent.blocks, extent.managed).hash(&mut answers));
    }
    query_ms.sort_by(f64::total_cmp);
    let client_peak_bytes = peak_bytes(&Process::myself()?)?;
    Ok(Measured {
        updates,
        query_ms,
        answers: answers.finish(),
        client_peak_bytes,
        server_peak_bytes: 0,
    })
}
