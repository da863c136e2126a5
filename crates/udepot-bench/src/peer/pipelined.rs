//! A client that keeps many GETs in flight on each connection, and checks every reply.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use udepot_load::{Latencies, Load, Sample, dataset, interrupt, on_threads};

use super::dialect::{Dialect, Protocol};
use crate::process::{Server, ServerTime};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const CONNECTIONS: u32 = 8;
pub(crate) const DEPTH: u32 = 32;

/// What the server answers with.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    Store,
    /// The request, which is therefore a value and no key.
    Echo,
    /// One value, whatever the key.
    Fixed,
}

/// The depth is that of each connection. The processor time is the server's.
pub(crate) fn run(
    server: &Server,
    protocol: Protocol,
    source: Source,
    load: &Load,
) -> Result<Sample> {
    let address = server.address;
    let client = async |_| {
        let latencies = RefCell::default();
        let all = try_join_all(
            (0..CONNECTIONS).map(|_| converse(address, protocol, source, load, &latencies)),
        );
        tokio::time::timeout(load.duration + PATIENCE, all)
            .await
            .context("the server is silent")??;
        Ok(latencies.take())
    };
    let (sample, ServerTime { cpu_seconds, user_share }) = server.time(|| on_threads(1, client))?;
    Ok(Sample { cpu_seconds, user_share, ..sample })
}

async fn converse(
    address: SocketAddr,
    protocol: Protocol,
    source: Source,
    load: &Load,
    latencies: &RefCell<Latencies>,
) -> Result<()> {
    let mut socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (mut dialect, mut value) =
        (Dialect::new(protocol, load.value_bytes), dataset::blank_value(load.value_bytes));
    let (mut asked, mut now) = (HashMap::default(), Instant::now());
    let deadline = now + load.duration;
    loop {
        interrupt::check()?;
        while now < deadline && asked.len() < load.depth as usize {
            let number = fastrand::u64(load.keys.clone());
            let id = if source == Source::Echo {
                dataset::stamp(number, &mut value);
                dialect.ask(&value)
            } else {
                dialect.ask(&dataset::key(number))
            };
            asked.insert(id, (number, now));
        }
        if asked.is_empty() {
            return Ok(());
        }
        socket.write_all_buf(&mut dialect.output).await?;
        dialect.input.reserve(2 * (load.value_bytes + 128) * load.depth as usize);
        ensure!(socket.read_buf(&mut dialect.input).await? > 0, "the server closed the connection");
        now = Instant::now();
        while let Some((id, value)) = dialect.next_reply()? {
            let (number, sent) = asked.remove(&id).context("the server replied unasked")?;
            let value = value.context("the server is overloaded")?;
            let is_right = value.len() == load.value_bytes
                && (source == Source::Fixed || dataset::is_stamped(number, &value));
            ensure!(is_right, "a wrong reply for key {number}");
            latencies.borrow_mut().record(now - sent, 1);
        }
    }
}
