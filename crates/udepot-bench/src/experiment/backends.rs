//! Each back end that can reach a file, on the same file as fio. The others need an NVMe drive.

use std::cell::Cell;
use std::path::Path;

use anyhow::Result;
use udepot_core::{Backend, Stats};
use udepot_load::{Load, Sample, Work};

use super::put::{self, Trial};
use super::usual::DEPTH;
use crate::bench::{Bench, Entrant};
use crate::peer::fio;
use crate::peer::storage_daemon::Daemon;
use crate::process::execute;
use crate::role::Role;
use crate::scratch::Scratch;
use crate::subject::Subject;

const BACKENDS: [(&str, Backend); 5] = [
    ("io_uring", Backend::Uring),
    ("AIO", Backend::Aio),
    ("threads", Backend::Blocking),
    ("mapped, through the page cache", Backend::Mapped),
    ("spdk, to qemu-storage-daemon", Backend::Spdk),
];

fn here(backend: Backend, path: &Path, load: &Load) -> Result<(Sample, Stats)> {
    let subject = Subject { backend: Some(backend), ..Subject::default() };
    let store = subject.open(path)?;
    let (sample, stats) = (subject.run(&store, load)?, store.stats());
    store.blocking().close()?;
    Ok((sample, stats))
}

/// This needs a process of its own. From then on all its buffers are in memory that the target
/// can map, whose small pages would slow every later run.
pub(crate) fn through_socket(socket: &Path, load: &Load) -> Result<()> {
    println!("{}", serde_json::to_string(&here(Backend::Spdk, socket, load)?.0)?);
    Ok(())
}

/// The daemon has the second core, and its time is not counted.
fn on(bench: &Bench, scratch: &Scratch, backend: Backend, load: &Load) -> Result<Sample> {
    let sample = if backend == Backend::Spdk {
        let daemon = bench.cores.on_second(|| Daemon::start(scratch))?;
        let role = Role::Vhost { socket: daemon.socket(), load: load.clone() };
        serde_json::from_str(&execute(&mut role.command()?)?)?
    } else {
        here(backend, &scratch.file(), load)?.0
    };
    // What the mapped back end has left in the page cache is no part of the next run.
    scratch.fill_holes(0..0)?;
    Ok(sample)
}

fn compare(
    bench: &Bench,
    work: &str,
    ours: impl Fn(Backend) -> Result<Sample>,
    theirs: &dyn Fn() -> Result<Sample>,
) -> Result<()> {
    let (ours, names) = (&ours, BACKENDS.map(|(name, _)| name));
    let runs = BACKENDS.map(|(_, backend)| move || ours(backend));
    let mut entrants: Vec<Entrant> =
        names.into_iter().zip(&runs).map(|(name, run)| (name, run as _)).collect();
    entrants.push((fio::NAME, theirs));
    bench.compare(work, &entrants).map(drop)
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (bytes, duration) = (bench.options.value_bytes(), bench.options.duration());
    let fixture = bench.fixture(bytes)?;
    let gets = fixture.load(Work::GET, DEPTH, duration);
    compare(
        bench,
        &format!("GET, {bytes} bytes, depth {DEPTH}, by back end"),
        |backend| on(bench, &fixture.scratch, backend, &gets),
        &|| fixture.fio(DEPTH, duration),
    )?;

    let puts =
        Load { calls: bench.options.keys / 3, ..bench.load(Work::INSERT, put::DEPTH, 0..0, bytes) };
    let (trial, model) =
        (Trial { bench, subject: bench.subject(), is_used: true }, Cell::new(None));
    let ours = |backend| {
        let scratch = trial.empty_store(&puts)?;
        if backend != Backend::Uring {
            return on(bench, &scratch, backend, &puts);
        }
        let (sample, stats) = here(backend, &scratch.file(), &puts)?;
        model.set(Some((sample, stats)));
        Ok(sample)
    };
    compare(
        bench,
        &format!("sync PUT, {bytes} bytes, depth {}, a used file, by back end", put::DEPTH),
        ours,
        &|| trial.imitate(&puts, model.take().expect("ours ran first")),
    )
}
