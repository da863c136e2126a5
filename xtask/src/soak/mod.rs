//! `cargo xtask soak`: one server, for a long time, in rounds of load and then idleness.

mod load;
mod model;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use self::load::Load;
use crate::client::Client;
use crate::sandbox::Sandbox;
use crate::server::{PATIENCE, Server};

const FLAGS: &[&str] = &["--size", "256M", "--io", "uring", "--threads", "2"];
const CLIENTS: usize = 4;
const LOAD_TIME: Duration = Duration::from_secs(8);
const LONGEST_IDLE_MS: u64 = 4000;
const ROUNDS_PER_REPORT: usize = 12;
/// The statistics that show the work in the background, each of which must rise after the warm-up.
const BACKGROUND: [&str; 3] = ["udepot_relocated_bytes", "udepot_checkpoints", "udepot_expired"];

/// The server at the end of a round, with one connection.
struct Sample {
    resident_bytes: u64,
    descriptors: usize,
    background: Vec<u64>,
}

/// Runs the soak. Its first third is the warm-up, and the last is compared with the second.
pub fn run(sandbox: &Sandbox, minutes: u32, requests_per_second: u32, seed: u64) -> Result<()> {
    println!("seed {seed}");
    let mut rng = Rng::with_seed(seed);
    let pace = Duration::from_secs(CLIENTS as u64) / requests_per_second;
    let mut loads: Vec<_> = (0..CLIENTS).map(|name| Load::new(name, rng.fork(), pace)).collect();
    let data = sandbox.path("soak.udepot");
    let server = Server::start(sandbox, &data, FLAGS)?;
    let samples = match soak(&server, &mut loads, &mut rng, minutes) {
        Ok(samples) => samples,
        Err(error) => {
            let log = server.kill().unwrap_or_else(|ended| ended.to_string());
            return Err(error.context(format!("under load, with this log:\n{log}")));
        }
    };
    let log = server.close()?;
    // A first start warns that the store is new, in case its path was a mistake.
    let is_expected = |line: &str| line.contains(" INFO ") || line.contains("created a new store");
    ensure!(log.lines().all(is_expected), "the server complained:\n{log}");

    let server = Server::start(sandbox, &data, FLAGS)?;
    let address = server.address();
    loads.iter_mut().try_for_each(|load| load.verify(address)).context("after a restart")?;
    server.close()?;
    println!(
        "{minutes} minutes, {} requests, every answer right; the slowest pipeline took {:.0?}",
        loads.iter().map(|load| load.requests).sum::<u64>(),
        loads.iter().map(|load| load.slowest).max().unwrap_or_default(),
    );
    println!("{}", judge(&samples)?);
    Ok(())
}

fn soak(server: &Server, loads: &mut [Load], rng: &mut Rng, minutes: u32) -> Result<Vec<Sample>> {
    let (address, start) = (server.address(), Instant::now());
    let mut watcher = Client::connect(address)?;
    let mut samples = Vec::new();
    while start.elapsed() < Duration::from_secs(60) * minutes {
        let until = Instant::now() + LOAD_TIME;
        thread::scope(|scope| {
            let clients =
                loads.iter_mut().map(|load| scope.spawn(move || load.run(address, until)));
            let clients: Vec<_> = clients.collect();
            clients.into_iter().try_for_each(|client| client.join().expect("it does not panic"))
        })?;
        thread::sleep(Duration::from_millis(rng.u64(..LONGEST_IDLE_MS)));
        let sample = sample(server, &mut watcher)?;
        if samples.len() % ROUNDS_PER_REPORT == 0 {
            println!(
                "{:>5} s: RSS {:>6} KiB, {} descriptors, {:>2}% full, {:>5} MiB relocated, \
                 {:>4} checkpoints, {:>6} keys expired",
                start.elapsed().as_secs(),
                sample.resident_bytes >> 10,
                sample.descriptors,
                100 * watcher.stat("bytes")? / watcher.stat("limit_maxbytes")?,
                sample.background[0] >> 20,
                sample.background[1],
                sample.background[2],
            );
        }
        samples.push(sample);
    }
    loads.iter_mut().try_for_each(|load| load.verify(address))?;
    Ok(samples)
}

fn sample(server: &Server, watcher: &mut Client) -> Result<Sample> {
    let start = Instant::now();
    while watcher.stat("curr_connections")? > 1 {
        ensure!(start.elapsed() < PATIENCE, "the server keeps connections that were closed");
        thread::sleep(Duration::from_millis(10));
    }
    Ok(Sample {
        resident_bytes: server.resident_bytes()?,
        descriptors: server.descriptors()?,
        background: BACKGROUND.iter().map(|name| watcher.stat(name)).collect::<Result<_>>()?,
    })
}

/// Memory is flat if its median grows by at most a twentieth. The allocator moves single samples
/// by more.
fn judge(samples: &[Sample]) -> Result<String> {
    let warm = &samples[samples.len() / 3..];
    let (first, last) = (&warm[0], &warm[warm.len() - 1]);
    for (place, name) in BACKGROUND.iter().enumerate() {
        ensure!(last.background[place] > first.background[place], "{name} did not rise");
    }
    let descriptors: Vec<_> = warm.iter().map(|sample| sample.descriptors).collect();
    ensure!(descriptors.iter().all(|&n| n == first.descriptors), "descriptors: {descriptors:?}");

    let median_kib = |samples: &[Sample]| {
        let mut sizes: Vec<_> = samples.iter().map(|sample| sample.resident_bytes >> 10).collect();
        sizes.sort_unstable();
        sizes[sizes.len() / 2]
    };
    let (early, late) = warm.split_at(warm.len() / 2);
    let (early, late) = (median_kib(early), median_kib(late));
    let memory = format!("median RSS {early} KiB in the second third and {late} KiB in the last");
    ensure!(late <= early + early / 20, "memory grows: {memory}");
    Ok(format!("{memory}; always {} descriptors", first.descriptors))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(change: impl Fn(u64, &mut Sample)) -> bool {
        let samples = (0..90).map(|round| {
            let background = vec![round; BACKGROUND.len()];
            let mut sample = Sample { resident_bytes: 30 << 20, descriptors: 20, background };
            change(round, &mut sample);
            sample
        });
        judge(&samples.collect::<Vec<_>>()).is_ok()
    }

    #[test]
    fn only_growth_in_the_warm_up_passes() {
        assert!(passes(|round, sample| sample.resident_bytes += round.min(30) << 20));
        assert!(!passes(|round, sample| sample.resident_bytes += round << 17));
        assert!(!passes(|round, sample| sample.descriptors += usize::from(round > 80)));
        assert!(!passes(|_, sample| sample.background[1] = 1));
    }
}
