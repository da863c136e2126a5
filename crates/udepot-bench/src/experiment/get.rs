//! GETs of random keys, beside fio reading as many sectors from the same data.

use std::time::Duration;

use anyhow::Result;
use udepot_load::{Sample, Work};

use super::usual::{DEPTH, OURS};
use crate::bench::Bench;
use crate::peer::fio;
use crate::report::Target::{AtLeast, AtMost};
use crate::subject::{Handle, Subject};

const SEND: &str = "uDepot, Send handle";
const SLEEPING: &str = "uDepot, no polling";
const POLLING_FIO: &str = "fio, polling";
const BATCH: u32 = 32;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (options, local) = (bench.options, bench.subject());
    let fixture = bench.fixture(options.value_bytes())?;
    let (depth, duration) = (options.depth.unwrap_or(DEPTH), options.duration());
    let get = |subject, work, depth| fixture.run(subject, &fixture.load(work, depth, duration));
    let [send, blocking] =
        [Handle::Send, Handle::Blocking].map(|handle| Subject { handle, ..local });
    let batch = BATCH.min(depth);

    let deep = bench.compare(
        &format!("GET, {} bytes, depth {depth}", fixture.value_bytes),
        &[
            (OURS, &|| get(local, Work::GET, depth)),
            (SEND, &|| get(send, Work::GET, depth)),
            ("uDepot, get_many", &|| get(local, Work::Many(batch as usize), depth / batch)),
            (fio::NAME, &|| fixture.fio(depth, duration)),
        ],
    )?;
    bench.report().figure("GET, local handle: of fio", deep.ratio(OURS, fio::NAME), AtLeast(0.95));
    bench.report().figure("GET, Send handle: of fio", deep.ratio(SEND, fio::NAME), AtLeast(0.9));
    if options.depth.is_some() {
        return Ok(());
    }

    let lone = bench.compare(
        &format!("GET, {} bytes, depth 1", fixture.value_bytes),
        &[
            (OURS, &|| get(local, Work::GET, 1)),
            (SLEEPING, &|| get(Subject { spin: Some(Duration::ZERO), ..local }, Work::GET, 1)),
            (SEND, &|| get(send, Work::GET, 1)),
            ("uDepot, blocking handle", &|| get(blocking, Work::GET, 1)),
            (POLLING_FIO, &|| fixture.read(fixture.job()?.polling(), 1, duration)),
            (fio::NAME, &|| fixture.fio(1, duration)),
        ],
    )?;
    let latency = |pair| lone.ratio_of(pair, |sample: &Sample| sample.latency_at(50.0));
    let [one, other] = [POLLING_FIO, fio::NAME].map(|theirs| latency([OURS, theirs]));
    let worse = if one.median > other.median { one } else { other };
    bench.report().figure(
        "GET at depth 1: median latency, of fio at its best",
        worse,
        AtMost(1.05),
    );
    bench.report().figure("The same with neither polling", latency([SLEEPING, fio::NAME]), None);

    let miss = || Ok(Sample { io_bytes: None, ..get(local, Work::Miss, 1)? });
    bench.compare("GET of absent keys", &[(OURS, &miss)]).map(drop)
}
