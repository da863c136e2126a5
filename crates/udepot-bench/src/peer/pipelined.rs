//! A memcached client that keeps many GETs in flight on each connection, and checks every reply.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use udepot_load::dataset::{self, KEY_BYTES};
use udepot_load::{Latencies, Load, Sample, interrupt, on_threads};

use crate::process::Server;

const PATIENCE: Duration = Duration::from_secs(60);
const START: &[u8] = b"VALUE ";
const END: &[u8] = b"\r\nEND\r\n";

/// The depth is that of each connection. The processor time is the server's.
pub(crate) fn run(server: &Server, connections: u32, load: &Load) -> Result<Sample> {
    let (address, before) = (server.address, server.cpu_seconds()?);
    let sample = on_threads(1, async |_| {
        let latencies = RefCell::default();
        let all = try_join_all((0..connections).map(|_| converse(address, load, &latencies)));
        tokio::time::timeout(load.duration + PATIENCE, all)
            .await
            .context("the server is silent")??;
        Ok(latencies.take())
    })?;
    Ok(Sample { cpu_seconds: server.cpu_seconds()? - before, ..sample })
}

async fn converse(address: SocketAddr, load: &Load, latencies: &RefCell<Latencies>) -> Result<()> {
    let mut socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let header_bytes = START.len() + KEY_BYTES + format!(" 0 {}\r\n", load.value_bytes).len();
    let reply_bytes = header_bytes + load.value_bytes + END.len();
    let mut input = Vec::with_capacity(reply_bytes * load.depth as usize);
    let (mut asked, mut output, mut now) = (VecDeque::new(), Vec::new(), Instant::now());
    let deadline = now + load.duration;
    loop {
        interrupt::check()?;
        while now < deadline && asked.len() < load.depth as usize {
            let number = fastrand::u64(load.keys.clone());
            output.extend(b"get ".iter().chain(&dataset::key(number)).chain(b"\r\n"));
            asked.push_back((number, now));
        }
        if asked.is_empty() {
            return Ok(());
        }
        socket.write_all(&output).await?;
        output.clear();
        ensure!(socket.read_buf(&mut input).await? > 0, "the server closed the connection");
        now = Instant::now();
        for reply in input.chunks_exact(reply_bytes) {
            let (number, sent) = asked.pop_front().context("the server replied unasked")?;
            let value = &reply[header_bytes..][..load.value_bytes];
            let is_right = reply.starts_with(START) && reply.ends_with(END);
            ensure!(
                is_right && dataset::is_stamped(number, value),
                "a wrong reply for key {number}"
            );
            latencies.borrow_mut().record(now - sent, 1);
        }
        input.drain(..input.len() / reply_bytes * reply_bytes);
    }
}
