//! A replicated group of three beside etcd's. All members and the client share the two cores.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use udepot_load::{Choice, Load, Sample, Work, on_threads};

use super::usual::{DEPTH, KIB, OURS};
use crate::bench::Bench;
use crate::group;
use crate::peer::etcd;
use crate::process::{Server, await_ready};
use crate::report::Target::{AtLeast, AtMost};
use crate::scratch::Scratch;
use crate::statistics::Spread;

const STORE_BYTES: u64 = 1 << 30;
/// A group holds one key for every so many of the usual keys.
const KEY_DIVISOR: u64 = 50;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let keys = 0..bench.options.keys / KEY_DIVISOR;
    let inserts = Bench::chore(Work::INSERT, 0..0, KIB, keys.end);
    for (place, is_in_memory) in [("the disk", false), ("tmpfs", true)] {
        let scratch = || if is_in_memory { Scratch::in_memory() } else { bench.scratch() };
        for (kind, work, calls) in [
            ("Durable PUT of a new key", Work::INSERT, STORE_BYTES / 2 / KIB as u64),
            ("Durable overwrite", Work::overwrite(Choice::Uniform), u64::MAX),
            ("Linearizable GET", Work::GET, u64::MAX),
        ] {
            let load = Load { calls, ..bench.load(work, DEPTH, keys.clone(), KIB) };
            let once = |start: &dyn Fn(&Scratch) -> Result<Vec<Server>>,
                        run: fn(&[Server], &Load) -> Result<Sample>| {
                bench.cores.on_both(|| {
                    let scratch = scratch()?;
                    let members = start(&scratch)?;
                    run(&members, &inserts)?;
                    bench.measure(|| with_their_time(&members, || run(&members, &load)))
                })
            };
            let comparison = bench.compare(
                &format!("{kind}, 1024 bytes, {DEPTH} in flight, three nodes on {place}"),
                &[
                    (OURS, &|| once(&|at| group::start(at.directory(), STORE_BYTES), group::run)),
                    (etcd::NAME, &|| once(&|at| etcd::start(at.directory()), theirs)),
                ],
            )?;
            let ratio = comparison.ratio(OURS, etcd::NAME);
            bench.report().figure(&format!("{kind}, on {place}: times etcd"), ratio, AtLeast(3.0));
        }
    }
    let rounds = (0..bench.options.rounds).map(|_| bench.cores.on_both(|| cost(bench, &inserts)));
    let (bytes, pauses): (Vec<_>, Vec<_>) = rounds.collect::<Result<_>>()?;
    let [bytes, pauses] = [bytes, pauses].map(|all| Spread::of(all).expect("a round has run"));
    let mut report = bench.report();
    report.figure("Bytes that the busiest node writes: times a single server", bytes, AtMost(1.3));
    report.figure("The pause in writes after the leader is killed, in s", pauses, AtMost(2.0));
    Ok(())
}

fn theirs(members: &[Server], load: &Load) -> Result<Sample> {
    let leader = members[0].address;
    on_threads(1, async |_| load.run(etcd::Client::connect(leader).await?).await)
}

/// Gives the sample the processor time of the servers, in place of the client's.
fn with_their_time(servers: &[Server], run: impl FnOnce() -> Result<Sample>) -> Result<Sample> {
    let total = || servers.iter().map(Server::cpu_seconds).sum::<Result<f64>>();
    let (before, sample, after) = (total()?, run()?, total()?);
    Ok(Sample { cpu_seconds: after - before, user_share: None, ..sample })
}

/// Gives how many times a single server's bytes a member writes, and the seconds that a failover takes.
fn cost(bench: &Bench, inserts: &Load) -> Result<(f64, f64)> {
    let scratch = bench.scratch()?;
    let single = most_written(&[group::serve(scratch.file(), Some(STORE_BYTES), None)?], inserts)?;
    let mut members = group::start(scratch.directory(), STORE_BYTES)?;
    let member = most_written(&members, inserts)?;

    let client = group::client(&members).connect_blocking()?;
    client.put("before", "the kill")?;
    let start = Instant::now();
    drop(members.remove(0));
    await_ready("a new leader", || client.put("after", "the kill").ok())?;
    Ok((member / single, start.elapsed().as_secs_f64()))
}

/// The most bytes that any of the servers writes to its device for the load.
fn most_written(servers: &[Server], load: &Load) -> Result<f64> {
    let written = || -> Result<Vec<u64>> {
        let one = |server| {
            let stats = group::client(server).connect_blocking()?.stats()?;
            stats.number("device_write_bytes").context("the server does not count its writes")
        };
        servers.chunks(1).map(one).collect()
    };
    let before = written()?;
    group::run(servers, load)?;
    // The slower follower, and each store's seal, come later than the last reply.
    std::thread::sleep(Duration::from_secs(1));
    let most = written()?.into_iter().zip(before).map(|(after, before)| after - before).max();
    Ok(most.expect("there is a server") as f64)
}
