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
use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use udepot_fabric::Provider;
use udepot_load::Sample;

use self::client::Measured;
pub(crate) use self::client::play;
use crate::bench::{Bench, Entrant};
use crate::options::USUAL_KEYS;
use crate::peer::dialect::Protocol;
use crate::process::{Server, execute};
use crate::report::Target;
use crate::role::{CdpDesign, CdpTask, Role, ServeTask};
use crate::scratch::Scratch;
use crate::statistics::Spread;
use crate::transport::Transport;

/// As in the paper's section 4.1.
const VOLUMES: u32 = 6;
const QUANTUM_UPDATES: u64 = 1 << 16;
/// The paper's section 4.3 has this of its plugin, to its plain client.
const PAPERS_RATIO: f64 = 1.43;
const MIB: f64 = (1 << 20) as f64;

static MODULE: OnceLock<PathBuf> = OnceLock::new();

/// Each with its name in the tables and in JSON.
const DESIGNS: [(CdpDesign, &str, &str); 4] = [
    (CdpDesign::Plugin, "WebAssembly plugin", "ado"),
    (CdpDesign::Native, "native plugin", "native"),
    (CdpDesign::Pools, "plain client, a pool for each quantum", "pools"),
    (CdpDesign::Plain, "plain client", "plain"),
];

/// Where the server keeps its data, and how the client reaches it.
#[derive(Clone, Copy)]
struct Setting {
    /// Whether a mapped file on tmpfs stands in for the paper's persistent memory, which needs no flush.
    is_stand_in: bool,
    transport: Transport,
    /// What its names in JSON start with.
    prefix: &'static str,
}

/// In the last, shared memory also stands in for the paper's RDMA.
const SETTINGS: [Setting; 3] = [
    Setting { is_stand_in: false, transport: Transport::Tcp, prefix: "" },
    Setting { is_stand_in: true, transport: Transport::Tcp, prefix: "stand_in_" },
    Setting {
        is_stand_in: true,
        transport: Transport::Fabric(Provider::Shm),
        prefix: "stand_in_shm_",
    },
];

impl Display for Setting {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let medium =
            if self.is_stand_in { "tmpfs (a stand-in for persistent memory)" } else { "the disk" };
        write!(formatter, "on {medium} over {}", self.transport.name())
    }
}

type Figure = fn(&Measured) -> f64;

pub(super) fn build() -> Result<()> {
    let mut cargo = Command::new("cargo");
    cargo.args(["xtask", "plugins", "--build"]).stderr(Stdio::inherit());
    let printed = execute(cargo.current_dir(env!("CARGO_MANIFEST_DIR")))?;
    let directory = printed.lines().last().context("no directory was named")?;
    MODULE.get_or_init(|| PathBuf::from(directory).join("udepot_cdp.wasm"));
    Ok(())
}

fn once(bench: &Bench, setting: Setting, design: CdpDesign) -> Result<Measured> {
    let volumes = u64::from(bench.options.depth.unwrap_or(VOLUMES));
    let quantum_updates =
        (QUANTUM_UPDATES * bench.options.keys / USUAL_KEYS).min(udepot_cdp::MAX_QUANTUM_UPDATES);
    // It has room for each update's commit, so that neither side cleans.
    let commit_bytes = if setting.is_stand_in { 2 << 10 } else { 6 << 10 };
    let size_bytes = Some((128 << 20) + volumes * quantum_updates * commit_bytes);
    let scratch = if setting.is_stand_in { Scratch::in_memory() } else { bench.scratch() }?;
    let server = Server::start(|address| {
        let (provider, is_mapped) = (setting.transport.provider(), setting.is_stand_in);
        let usual = ServeTask::new(scratch.file(), address, Protocol::Native);
        ServeTask { size_bytes, provider, is_sync: true, is_mapped, ..usual }.command()
    })?;
    let module = MODULE.get().expect("the experiment was prepared").clone();
    let task = CdpTask {
        design,
        address: setting.transport.address(server.address),
        server_process: server.id(),
        module,
        volumes,
        quantum_updates,
    };
    let printed = bench.cores.on_second(|| execute(&mut Role::Cdp(task).command()?))?;
    Ok(Measured { server_peak_bytes: server.peak_bytes()?, ..serde_json::from_str(&printed)? })
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let settings =
        SETTINGS.into_iter().filter(|setting| bench.options.stand_in <= setting.is_stand_in);
    settings
        .filter(|setting| setting.transport.is_available(bench))
        .try_for_each(|setting| race(bench, setting))
}

fn race(bench: &Bench, setting: Setting) -> Result<()> {
    let all = &RefCell::new(Vec::<(CdpDesign, Measured)>::new());
    let runs = DESIGNS.map(|(design, ..)| {
        move || {
            let measured = once(bench, setting, design)?;
            let agrees = all.borrow().iter().all(|(_, other)| other.answers == measured.answers);
            ensure!(agrees, "the designs give different answers");
            all.borrow_mut().push((design, measured.clone()));
            Ok(measured.updates)
        }
    });
    let entrants: Vec<Entrant> =
        DESIGNS.iter().zip(&runs).map(|((_, name, _), run)| (*name, run as _)).collect();
    let work = format!("CDP updates, sync, one at a time for each volume, {setting}");
    let rounds = if setting.is_stand_in { bench.options.rounds } else { bench.slow_rounds() };
    let race = bench.race(&work, rounds, &entrants)?;

    let mut report = bench.report();
    report.add(&race);
    let target = Target::AtLeast(if setting.is_stand_in { PAPERS_RATIO } else { 1.0 });
    let [module, native, pools, plain] = DESIGNS.map(|(_, name, _)| name);
    for ours in [module, native] {
        for theirs in [plain, pools] {
            report.figure(
                &format!("CDP updates {setting}: {ours} to {theirs}"),
                race.ratio(ours, theirs),
                target,
            );
        }
    }
    for (design, name, short) in DESIGNS {
        let short = format!("{}{short}", setting.prefix);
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
            report.figure(&format!("CDP {setting}, {name}, {what}"), measured, None);
            report.headline(format!("{short}_{key}"), measured);
        }
    }
    Ok(())
}
