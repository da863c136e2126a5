//! The native client over libfabric's providers, beside TCP.
//!
//! The store is a mapped file on tmpfs, so that the transport is most of a request's cost. The server
//! and the client each have a core, and one connection.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use udepot_client::Client;
use udepot_fabric::Provider;
use udepot_load::{Latencies, Sample, Stopwatch, dataset, interrupt};

use crate::bench::{Bench, Entrant};
use crate::peer::dialect::Protocol;
use crate::peer::pipelined::PATIENCE;
use crate::process::Server;
use crate::role::ServeTask;
use crate::scratch::Scratch;
use crate::transport::Transport;

const STORE_BYTES: u64 = 256 << 20;
const DATA_BYTES: usize = 16 << 20;
const MAX_KEYS: usize = 10_000;

#[derive(Clone, Copy)]
struct Shape {
    is_put: bool,
    value_bytes: usize,
    depth: usize,
}

const SHAPES: [Shape; 5] = [
    Shape { is_put: false, value_bytes: 100, depth: 1 },
    Shape { is_put: false, value_bytes: 1024, depth: 64 },
    Shape { is_put: true, value_bytes: 1024, depth: 64 },
    Shape { is_put: false, value_bytes: 1 << 20, depth: 4 },
    Shape { is_put: true, value_bytes: 1 << 20, depth: 4 },
];

pub(super) fn run(bench: &Bench) -> Result<()> {
    let all = [Transport::Fabric(Provider::Shm), Transport::Fabric(Provider::Tcp), Transport::Tcp];
    let transports: Vec<_> = all.into_iter().filter(|one| one.is_available(bench)).collect();
    let names: Vec<_> = transports.iter().map(|transport| transport.name()).collect();
    for shape @ Shape { is_put, value_bytes, depth } in SHAPES {
        let runs: Vec<_> =
            transports.iter().map(|&transport| move || once(bench, transport, shape)).collect();
        let entrants: Vec<Entrant> =
            names.iter().zip(&runs).map(|(name, run)| (&name[..], run as _)).collect();
        let kind = if is_put { "PUT" } else { "GET" };
        bench.compare(
            &format!("{kind} of {value_bytes} bytes, {depth} in flight, from tmpfs"),
            &entrants,
        )?;
    }
    Ok(())
}

/// The sample has the processor time of both the client and the server.
fn once(bench: &Bench, transport: Transport, shape: Shape) -> Result<Sample> {
    let scratch = Scratch::in_memory()?;
    let server = Server::start(|address| {
        let (size_bytes, provider) = (Some(STORE_BYTES), transport.provider());
        let usual = ServeTask::new(scratch.file(), address, Protocol::Native);
        ServeTask { size_bytes, provider, is_sync: true, is_mapped: true, ..usual }.command()
    })?;
    bench.cores.on_second(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(
            Client::builder(transport.address(server.address)).timeout(PATIENCE).connect(),
        )?;
        let keys = (DATA_BYTES / shape.value_bytes).min(MAX_KEYS) as u64;
        let mut value = dataset::blank_value(shape.value_bytes);
        for number in 0..keys {
            dataset::stamp(number, &mut value);
            runtime.block_on(client.put(dataset::key(number), &value))?;
        }
        let run = |duration| runtime.block_on(load(&client, shape, keys, duration));
        run(bench.options.duration() / 10)?;
        let (sample, server_time) = server.time(|| run(bench.options.duration()))?;
        Ok(Sample { cpu_seconds: sample.cpu_seconds + server_time.cpu_seconds, ..sample })
    })
}

async fn load(client: &Client, shape: Shape, keys: u64, duration: Duration) -> Result<Sample> {
    let (latencies, deadline) = (RefCell::new(Latencies::default()), Instant::now() + duration);
    let repeat = async |_| {
        let (mut random, mut value) =
            (fastrand::Rng::new(), dataset::blank_value(shape.value_bytes));
        while let start = Instant::now()
            && start < deadline
        {
            interrupt::check()?;
            let number = random.u64(..keys);
            if shape.is_put {
                dataset::stamp(number, &mut value);
                client.put(dataset::key(number), &value).await?;
            } else {
                let found = client.get(dataset::key(number)).await?;
                ensure!(
                    found.is_some_and(|found| dataset::is_stamped(number, &found)),
                    "the value of key {number} is wrong"
                );
            }
            latencies.borrow_mut().record(start.elapsed(), 1);
        }
        Ok(())
    };
    let stopwatch = Stopwatch::start();
    try_join_all((0..shape.depth).map(repeat)).await?;
    Ok(stopwatch.sample(&latencies.borrow()))
}
