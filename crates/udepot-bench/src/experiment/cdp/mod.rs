//! The CDP index as a plugin, beside clients that keep it themselves on plain keys.
//!
//! Each run has a new server, with `sync` durability, and a client process. That fills every volume
//! until quanta age out, and then times one quantum of updates for each, one at a time, with the
//! summary and the ageing out that they bring. Last it times queries, whose answers must agree.

mod client;
mod index;
mod plain;
mod pushed;

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use udepot_load::Sample;

use self::client::Measured;
pub(crate) use self::client::play;
use crate::bench::{Bench, Entrant};
use crate::options::USUAL_KEYS;
use crate::peer::dialect::Protocol;
use crate::process::{Server, execute};
use crate::report::Target;
use crate::role::{CdpDesign, CdpTask, Role};
use crate::statistics::Spread;

/// As in the paper's section 4.1.
const VOLUMES: u32 = 6;
const QUANTUM_UPDATES: u64 = 1 << 16;
const MIB: f64 = (1 << 20) as f64;

static MODULE: OnceLock<PathBuf> = OnceLock::new();

/// Each with its name in the tables and in JSON.
const DESIGNS: [(CdpDesign, &str, &str); 4] = [
    (CdpDesign::Plugin, "WebAssembly plugin", "ado"),
    (CdpDesign::Native, "native plugin", "native"),
    (CdpDesign::Pools, "plain client, a pool for each quantum", "pools"),
    (CdpDesign::Plain, "plain client", "plain"),
];

type Figure = fn(&Measured) -> f64;

pub(super) fn build() -> Result<()> {
    let mut cargo = Command::new("cargo");
    cargo.args(["xtask", "plugins", "--build"]).stderr(Stdio::inherit());
    let printed = execute(cargo.current_dir(env!("CARGO_MANIFEST_DIR")))?;
    let directory = printed.lines().last().context("no directory was named")?;
    MODULE.get_or_init(|| PathBuf::from(directory).join("udepot_cdp.wasm"));
    Ok(())
}

fn once(bench: &Bench, design: CdpDesign) -> Result<Measured> {
    let volumes = u64::from(bench.options.depth.unwrap_or(VOLUMES));
    let quantum_updates =
        (QUANTUM_UPDATES * bench.options.keys / USUAL_KEYS).min(udepot_cdp::MAX_QUANTUM_UPDATES);
    // It has room for each update's commit, so that neither side cleans.
    let size_bytes = Some((128 << 20) + volumes * quantum_updates * (6 << 10));
    let scratch = bench.scratch()?;
    let server = Server::start(|address| {
        let (path, protocol) = (scratch.file(), Protocol::Native);
        Role::Serve {
            path,
            size_bytes,
            address,
            protocol,
            is_sync: true,
            read_cache_bytes: 0,
            memory_bytes: None,
        }
        .command()
    })?;
    let module = MODULE.get().expect("the experiment was prepared").clone();
    let task = CdpTask {
        design,
        address: server.address,
        server_process: server.id(),
        module,
        volumes,
        quantum_updates,
    };
    let printed = bench.cores.on_second(|| execute(&mut Role::Cdp(task).command()?))?;
    Ok(Measured { server_peak_bytes: server.peak_bytes()?, ..serde_json::from_str(&printed)? })
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let all = &RefCell::new(Vec::<(CdpDesign, Measured)>::new());
    let runs = DESIGNS.map(|(design, ..)| {
        move || {
            let measured = once(bench, design)?;
            let agrees = all.borrow().iter().all(|(_, other)| other.answers == measured.answers);
            ensure!(agrees, "the designs give different answers");
            all.borrow_mut().push((design, measured.clone()));
            Ok(measured.updates)
        }
    });
    let entrants: Vec<Entrant> =
        DESIGNS.iter().zip(&runs).map(|((_, name, _), run)| (*name, run as _)).collect();
    let race = bench.race(
        "CDP updates, sync, one at a time for each volume",
        bench.slow_rounds(),
        &entrants,
    )?;

    let mut report = bench.report();
    report.add(&race);
    let [ours, _, pools, plain] = DESIGNS.map(|(_, name, _)| name);
    report.figure(
        "CDP updates, plugin to plain client",
        race.ratio(ours, plain),
        Target::AtLeast(1.0),
    );
    report.figure("CDP updates, plugin to plain client with pools", race.ratio(ours, pools), None);
    for (design, name, short) in DESIGNS {
        report.headline(format!("{short}_updates_per_second"), race.spread(name, Sample::rate));
        let figures: [(_, _, Figure); 4] = [
            ("median query: ms", "query_ms", |one| one.query_ms[one.query_ms.len() / 2]),
            ("longest query: ms", "longest_query_ms", |one| one.query_ms[one.query_ms.len() - 1]),
            ("client's peak RAM: MiB", "client_memory_mib", |one| {
                one.client_peak_bytes as f64 / MIB
            }),
            ("server's peak RAM: MiB", "server_memory_mib", |one| {
                one.server_peak_bytes as f64 / MIB
            }),
        ];
        for (what, key, figure) in figures {
            let all = all.borrow();
            let rounds = all.iter().filter(|(its, _)| *its == design).map(|(_, one)| figure(one));
            let measured = Spread::of(rounds).expect("it ran");
            report.figure(&format!("CDP, {name}, {what}"), measured, None);
            report.headline(format!("{short}_{key}"), measured);
        }
    }
    Ok(())
}
