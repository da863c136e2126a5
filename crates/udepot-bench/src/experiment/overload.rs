//! Native GETs at twice the rate that the server can take. They are sent on a schedule, whatever
//! comes back, and each is timed from when it was due.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Buf;
use foldhash::HashMap;
use futures_util::future::try_join_all;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use udepot_load::{Latencies, dataset, interrupt};

use super::tcp;
use super::usual::KIB;
use crate::bench::Bench;
use crate::peer::dialect::{Dialect, Protocol};
use crate::peer::pipelined::{CONNECTIONS, PATIENCE, Source};
use crate::report::Target::AtMost;
use crate::statistics::Spread;

/// The load lasts this many runs. A queue that grew would be as many times longer in the last.
const PARTS: usize = 5;
const TICK: Duration = Duration::from_millis(1);

struct Flood {
    keys: u64,
    /// Of each connection.
    rate: f64,
    start: Instant,
    part: Duration,
    /// Of the GETs that were served, by the part in which they were due.
    latencies: RefCell<[Latencies; PARTS]>,
    served: Cell<u64>,
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let fixture = bench.fixture(KIB)?;
    let mut rounds = Vec::new();
    for round in 1..=bench.slow_rounds() {
        bench.say(format!("round {round}"));
        let server = fixture.serve(Protocol::Native)?;
        let capacity = tcp::gets(bench, &fixture, &server, Protocol::Native, Source::Store)?.rate();
        let (keys, rate, part) =
            (fixture.keys, 2.0 * capacity / f64::from(CONNECTIONS), bench.options.duration());
        let flood = Flood {
            keys,
            rate,
            start: Instant::now(),
            part,
            latencies: RefCell::default(),
            served: Cell::new(0),
        };
        bench.cores.on_second(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let all = try_join_all((0..CONNECTIONS).map(|_| flood.converse(server.address)));
            runtime
                .block_on(async { tokio::time::timeout(PARTS as u32 * part + PATIENCE, all).await })
                .context("the server is silent")?
        })?;
        let share = flood.served.get() as f64 / flood.start.elapsed().as_secs_f64() / capacity;
        let (parts, mut all) = (flood.latencies.take(), Latencies::default());
        parts.iter().for_each(|part| all.merge(part));
        let [median, tail, ..] = all.percentiles_us();
        let growth = parts[PARTS - 1].percentiles_us()[1] / parts[0].percentiles_us()[1];
        rounds.push([median / 1e3, tail / 1e3, all.longest_us() / 1e3, growth, share]);
    }
    let figures = [
        ("median, ms", None),
        ("p99, ms", None),
        ("longest, ms", None),
        ("p99 of the last fifth, of the first", Some(AtMost(1.5))),
        ("rate, of that without overload", None),
    ];
    for (place, (name, target)) in figures.into_iter().enumerate() {
        let spread = Spread::of(rounds.iter().map(|round| round[place])).expect("it ran");
        bench.report().figure(&format!("GETs served at twice the load: {name}"), spread, target);
    }
    Ok(())
}

impl Flood {
    async fn converse(&self, address: SocketAddr) -> Result<()> {
        let mut socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let total = (self.rate * self.part.as_secs_f64() * PARTS as f64) as u64;
        let (mut dialect, mut asked, mut sent) =
            (Dialect::new(Protocol::Native, KIB), HashMap::default(), 0);
        let mut ticks = tokio::time::interval(TICK);
        while sent < total || !asked.is_empty() {
            dialect.input.reserve(256 * KIB);
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    interrupt::check()?;
                    while sent < total.min((self.start.elapsed().as_secs_f64() * self.rate) as u64) {
                        let number = fastrand::u64(..self.keys);
                        asked.insert(dialect.ask(&dataset::key(number)), number);
                        sent += 1;
                    }
                    match socket.try_write(&dialect.output) {
                        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                        written => dialect.output.advance(written?),
                    }
                }
                read = socket.read_buf(&mut dialect.input) => ensure!(read? > 0, "the server closed the connection"),
            }
            let now = self.start.elapsed();
            while let Some((id, value)) = dialect.next_reply()? {
                let number = asked.remove(&id).context("the server replied unasked")?;
                let Some(value) = value else { continue };
                ensure!(dataset::is_stamped(number, &value), "a wrong reply for key {number}");
                let due = Duration::from_secs_f64(id as f64 / self.rate);
                let part = (due.div_duration_f64(self.part) as usize).min(PARTS - 1);
                self.latencies.borrow_mut()[part].record(now.saturating_sub(due), 1);
                self.served.set(self.served.get() + 1);
            }
        }
        Ok(())
    }
}
