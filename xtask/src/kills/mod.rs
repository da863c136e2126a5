//! `cargo xtask kills`: a half-full store is overwritten many times while its server is killed
//! at random. After each restart every key is read and compared with a model.

mod load;
pub(crate) mod model;
pub(crate) mod workload;

use std::io;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;

use self::workload::Workload;
use crate::client::Client;
use crate::server::{Program, Server};

/// The size of a run.
#[derive(Clone, Copy)]
pub struct Plan {
    /// Fixes the requests and the server's settings. Where a kill lands still varies.
    pub seed: u64,
    /// How many times the server is killed under load.
    pub kills: u32,
    /// The size of each of the store's devices.
    pub capacity_bytes: u64,
    /// How much it is filled with.
    pub live_bytes: u64,
    /// How many times that it then takes in acknowledged values.
    pub turnovers: u64,
    /// What `--io` is. With none, the back ends for files take turns.
    pub io: Option<&'static str>,
}

/// Runs the plan on a new store at `data`.
pub fn run(program: &(impl Program + ?Sized), data: &Path, plan: &Plan) -> Result<()> {
    println!("seed {}", plan.seed);
    run_on(program, data, plan).with_context(|| format!("seed {} failed", plan.seed))
}

fn run_on(program: &(impl Program + ?Sized), data: &Path, plan: &Plan) -> Result<()> {
    let mut rng = Rng::with_seed(plan.seed);
    let server = Server::start(program, data, &["--size", &plan.capacity_bytes.to_string()])?;
    let mut workload = Workload::fill(&server, plan.live_bytes, rng.fork())?;
    server.kill()?;
    let backends = plan.io.map_or_else(|| backends(program, data), |io| Ok(vec![io]))?;

    let goal = plan.live_bytes * plan.turnovers;
    for kill in 1..=plan.kills {
        let threads = rng.choice(["1", "2", "3", "4"]).expect("not empty");
        let durability = rng.choice(["sync", "write"]).expect("not empty");
        let io = backends[kill as usize % backends.len()];
        let flags = ["--threads", threads, "--io", io, "--durability", durability];
        let (early, delay) = (rng.u8(..4) == 0, Duration::from_micros(rng.u64(..30_000)));
        if early {
            // The delay only picks a moment, which is likely to be during recovery.
            let server = Server::spawn(program, data, &flags)?;
            thread::sleep(delay);
            server.kill()?;
        }
        let server = Server::start(program, data, &flags)?;
        let live_bytes = workload.verify(&server)?;

        let done = workload.totals().bytes;
        let even_share = goal.saturating_sub(done) / u64::from(plan.kills - kill + 1);
        let percent = if kill == plan.kills { 100 } else { rng.u64(5..195) };
        workload.load_and_kill(server, even_share * percent / 100)?;
        println!(
            "kill {kill:>3}: {threads} threads, {io:<8} {durability:<5} {:>3} MiB live, {:>5} MiB \
             acknowledged, {:>3} writes in doubt{}",
            live_bytes >> 20,
            workload.totals().bytes >> 20,
            workload.writes_in_doubt(),
            if early { ", after a kill while starting" } else { "" },
        );
    }

    // The second pass reads what a clean stop left.
    for _ in 0..2 {
        let server = Server::start(program, data, &[])?;
        workload.verify(&server)?;
        server.close()?;
    }
    println!(
        "{} kills, {} sets and {} deletes, {:.1} times the data: nothing acknowledged was \
         lost, and nothing deleted came back",
        plan.kills,
        workload.totals().sets,
        workload.totals().deletes,
        workload.totals().bytes as f64 / plan.live_bytes as f64,
    );
    Ok(())
}

/// The back ends from the one that `--io auto` settles on downward.
fn backends(program: &(impl Program + ?Sized), data: &Path) -> Result<Vec<&'static str>> {
    const ALL: &[&str] = &["uring", "aio", "blocking", "mapped"];
    let server = Server::start(program, data, &[])?;
    let best = Client::connect(server.address())?.stats()?["udepot_backend"].clone();
    let place = ALL.iter().position(|name| best.ends_with(name));
    let (refused, allowed) = ALL.split_at(place.context("the back end is unknown")?);
    if !refused.is_empty() {
        // Not `eprintln!`, which the test harness hides.
        let notice = format!("NOT TESTED: this system refuses --io {}\n", refused.join(" and "));
        io::Write::write_all(&mut io::stderr(), notice.as_bytes())?;
    }
    Ok(allowed.to_vec())
}
