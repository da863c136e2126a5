//! `cargo xtask kills`: a half-full store is overwritten many times while its server is killed
//! at random. After each restart every key is read and compared with a model.

mod load;
pub(crate) mod model;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use self::model::Model;
use crate::client::Client;
use crate::server::{Program, Server};

const CONNECTIONS: usize = 4;

/// The size of a run.
pub struct Plan {
    /// Fixes the requests and the server's settings. Where a kill lands still varies.
    pub seed: u64,
    /// How many times the server is killed under load.
    pub kills: u32,
    /// The size of the store's file.
    pub capacity_bytes: u64,
    /// How many times its capacity the store takes in acknowledged values, after it is filled.
    pub turnovers: u64,
}

/// The writes that were acknowledged.
#[derive(Default)]
struct Totals {
    sets: AtomicU64,
    deletes: AtomicU64,
    bytes: AtomicU64,
}

/// Runs the plan on a new store at `data`.
pub fn run(program: &(impl Program + ?Sized), data: &Path, plan: &Plan) -> Result<()> {
    println!("seed {}", plan.seed);
    run_on(program, data, plan).with_context(|| format!("seed {} failed", plan.seed))
}

fn run_on(program: &(impl Program + ?Sized), data: &Path, plan: &Plan) -> Result<()> {
    let mut rng = Rng::with_seed(plan.seed);
    let server = Server::start(program, data, &["--size", &plan.capacity_bytes.to_string()])?;
    let share = plan.capacity_bytes as usize / 2 / CONNECTIONS;
    let mut models = (0..CONNECTIONS)
        .map(|connection| load::fill(server.address(), connection, share, &mut rng))
        .collect::<Result<Vec<_>>>()?;
    server.kill()?;
    let backends = backends(program, data)?;

    let totals = Totals::default();
    let goal = plan.capacity_bytes * plan.turnovers;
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
        let live_bytes = verify(&server, &mut models)?;

        let done = totals.bytes.load(SeqCst);
        let even_share = goal.saturating_sub(done) / u64::from(plan.kills - kill + 1);
        let percent = if kill == plan.kills { 100 } else { rng.u64(5..195) };
        load_and_kill(server, &mut models, &mut rng, &totals, done + even_share * percent / 100)?;
        println!(
            "kill {kill:>3}: {threads} threads, {io:<8} {durability:<5} {:>3}% full, {:>5} MiB \
             acknowledged, {:>3} writes in doubt{}",
            100 * live_bytes / plan.capacity_bytes,
            totals.bytes.load(SeqCst) >> 20,
            models.iter().flat_map(|model| &model.in_doubt).flatten().count(),
            if early { ", after a kill while starting" } else { "" },
        );
    }

    // The second pass reads what a clean stop left.
    for _ in 0..2 {
        let server = Server::start(program, data, &[])?;
        verify(&server, &mut models)?;
        server.close()?;
    }
    println!(
        "{} kills, {} sets and {} deletes, {:.1} times the capacity: nothing acknowledged was \
         lost, and nothing deleted came back",
        plan.kills,
        totals.sets.load(SeqCst),
        totals.deletes.load(SeqCst),
        totals.bytes.load(SeqCst) as f64 / plan.capacity_bytes as f64,
    );
    Ok(())
}

/// The back ends from the one that `--io auto` settles on downward.
fn backends(program: &(impl Program + ?Sized), data: &Path) -> Result<&'static [&'static str]> {
    const ALL: &[&str] = &["uring", "aio", "blocking"];
    let server = Server::start(program, data, &[])?;
    let best = Client::connect(server.address())?.stats()?["udepot_backend"].clone();
    let place = ALL.iter().position(|name| best.ends_with(name));
    let (refused, allowed) = ALL.split_at(place.context("the back end is unknown")?);
    if !refused.is_empty() {
        // Not `eprintln!`, which the test harness hides.
        let notice = format!("NOT TESTED: this system refuses --io {}\n", refused.join(" and "));
        io::Write::write_all(&mut io::stderr(), notice.as_bytes())?;
    }
    Ok(allowed)
}

/// Checks every key, and that there are no others. Gives the size of the live values.
fn verify(server: &Server, models: &mut [Model]) -> Result<u64> {
    let mut client = Client::connect(server.address())?;
    for model in models.iter_mut() {
        model.verify(&mut client).context("after a restart")?;
    }
    let live = || models.iter().flat_map(Model::live);
    let (counted, expected) = (client.stats()?["curr_items"].parse::<usize>()?, live().count());
    ensure!(counted == expected, "the store counts {counted} keys, but {expected} can be read");
    Ok(live().map(|value| value.bytes as u64).sum())
}

/// Loads the server until `until_bytes` have been acknowledged in all, and kills it in full flow.
fn load_and_kill(
    server: Server,
    models: &mut [Model],
    rng: &mut Rng,
    totals: &Totals,
    until_bytes: u64,
) -> Result<()> {
    let (address, killing) = (server.address(), &AtomicBool::new(false));
    let (alarm, due) = sync_channel(1);
    let alarm = &alarm;
    let acknowledge = move |state: model::State| {
        if state.is_some() { &totals.sets } else { &totals.deletes }.fetch_add(1, SeqCst);
        let bytes = state.map_or(0, |value| value.bytes as u64);
        if totals.bytes.fetch_add(bytes, SeqCst) + bytes >= until_bytes {
            _ = alarm.try_send(());
        }
    };
    thread::scope(|scope| {
        let connections = models.iter_mut().map(|model| {
            let rng = rng.fork();
            scope.spawn(move || {
                let failure = load::run(address, model, rng, acknowledge);
                let expected = killing.load(SeqCst) && failure.is::<io::Error>();
                _ = alarm.try_send(());
                if expected { Ok(()) } else { Err(failure) }
            })
        });
        let connections: Vec<_> = connections.collect();
        due.recv()?;
        killing.store(true, SeqCst);
        let log = server.kill()?;
        let mut ends = connections.into_iter().map(|end| end.join().expect("it does not panic"));
        ends.try_for_each(|end| end).with_context(|| format!("under load, with this log:\n{log}"))
    })
}
