//! Pipelined GETs from the server, with the client on another core.

use anyhow::Result;
use udepot_load::Work;

use super::usual::KIB;
use crate::bench::Bench;
use crate::fixture::Fixture;
use crate::peer::dialect::Protocol;
use crate::peer::fio;
use crate::peer::pipelined::{self, CONNECTIONS, DEPTH, Source};
use crate::process::Server;
use crate::report::Target::AtLeast;
use crate::role::Role;

const SHAPE: &str = "1024 bytes, 8 connections of depth 32";

/// A store has one server at a time, so each run starts its own, and warms it up.
pub(super) fn gets(
    bench: &Bench,
    fixture: &Fixture,
    server: &Server,
    protocol: Protocol,
    source: Source,
) -> Result<udepot_load::Sample> {
    let run = |duration| {
        let load = fixture.load(Work::GET, DEPTH, duration);
        bench.cores.on_second(|| pipelined::run(server, protocol, source, &load))
    };
    run(bench.options.duration() / 10)?;
    bench.measure(|| run(bench.options.duration()))
}

fn ours(bench: &Bench, fixture: &Fixture, protocol: Protocol) -> Result<udepot_load::Sample> {
    gets(bench, fixture, &fixture.serve(protocol)?, protocol, Source::Store)
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (fixture, [native, text]) = (bench.fixture(KIB)?, [Protocol::Native, Protocol::Memcached]);
    let comparison = bench.compare(
        &format!("GET over TCP, {SHAPE}"),
        &[
            (native.name(), &|| ours(bench, &fixture, native)),
            (text.name(), &|| ours(bench, &fixture, text)),
            (fio::NAME, &|| fixture.fio(CONNECTIONS * DEPTH, bench.options.duration())),
        ],
    )?;
    for name in [native.name(), text.name()] {
        bench.report().figure(
            &format!("Pipelined GET, {name}: of fio"),
            comparison.ratio(name, fio::NAME),
            AtLeast(0.9),
        );
    }
    Ok(())
}

pub(super) fn grpc(bench: &Bench) -> Result<()> {
    let (fixture, grpc) = (bench.fixture(KIB)?, Protocol::Grpc);
    let bare = |value_bytes, source| {
        let server = Server::start(|address| Role::Echo { address, value_bytes }.command())?;
        gets(bench, &fixture, &server, grpc, source)
    };
    let comparison = bench.compare(
        &format!("GET over gRPC, {SHAPE}"),
        &[
            (grpc.name(), &|| ours(bench, &fixture, grpc)),
            ("tonic, one value from memory", &|| bare(Some(KIB), Source::Fixed)),
            ("tonic, echo", &|| bare(None, Source::Echo)),
        ],
    )?;
    bench.report().figure(
        "GET over gRPC: of the faster bare tonic service",
        comparison.ratio_to_best(grpc.name(), "tonic"),
        AtLeast(0.8),
    );
    Ok(())
}
