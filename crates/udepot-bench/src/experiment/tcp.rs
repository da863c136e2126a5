//! Pipelined GETs from the server, with the client on another core.

use anyhow::Result;
use udepot_load::Work;

use super::{KIB, OURS};
use crate::bench::Bench;
use crate::child::Role;
use crate::peer::{fio, pipelined};
use crate::process::Server;
use crate::report::Target::AtLeast;

const CONNECTIONS: u32 = 8;
const DEPTH: u32 = 32;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let fixture = bench.fixture(KIB)?;
    let load = fixture.load(Work::GET, DEPTH, bench.options.duration());
    let path = fixture.scratch.file();
    let server = Server::start(|address| {
        Role::Serve { path, size_bytes: None, address, read_cache_bytes: 0 }.command()
    })?;
    let comparison = bench.compare(
        "GET over TCP, 1024 bytes, 8 connections of depth 32",
        &[
            (OURS, &|| bench.cores.on_second(|| pipelined::run(&server, CONNECTIONS, &load))),
            (fio::NAME, &|| fixture.fio(CONNECTIONS * DEPTH, load.duration)),
        ],
    )?;
    bench.report().figure(
        "Pipelined GET over TCP: of fio",
        comparison.ratio(OURS, fio::NAME),
        AtLeast(0.9),
    );
    Ok(())
}
