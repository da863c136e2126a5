//! The server's memory with many connections, each of which has made one GET.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use udepot_load::{dataset, interrupt};

use super::usual::KIB;
use crate::bench::Bench;
use crate::peer::dialect::{Dialect, Protocol};
use crate::peer::pipelined::PATIENCE;
use crate::process::Server;
use crate::report::Target;
use crate::role::Role;
use crate::statistics::Spread;

/// Few, so that the index is no part of the figure.
const KEYS: u64 = 1000;
const MOST_CONNECTIONS: u64 = 10_000;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (fixture, connections) =
        (bench.new_fixture(KEYS, KIB)?, (bench.options.keys / 100).min(MOST_CONNECTIONS));
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let weigh = |name: &str, protocol, start: &dyn Fn() -> Result<Server>, is_ours| {
        bench.say(name);
        let once = |_| {
            let server = start()?;
            let sockets = (0..connections).map(|n| visit(&server, protocol, n % KEYS, is_ours));
            let _sockets = sockets.collect::<Result<Vec<_>>>().context("see `ulimit -Hn`")?;
            Ok(server.resident_bytes()? as f64 / f64::from(1 << 20))
        };
        let sizes = (0..bench.slow_rounds()).map(once).collect::<Result<Vec<_>>>()?;
        let name =
            format!("RAM of the whole server with {connections} idle connections, {name}: MiB");
        let target = is_ours.then_some(Target::AtMost(100.0));
        bench.report().figure(&name, Spread::of(sizes).expect("it ran"), target);
        anyhow::Ok(())
    };
    for protocol in [Protocol::Native, Protocol::Memcached, Protocol::Grpc] {
        weigh(protocol.name(), protocol, &|| fixture.serve(protocol), true)?;
    }
    let bare = || Server::start(|address| Role::Echo { address, value_bytes: Some(KIB) }.command());
    weigh("a bare tonic service", Protocol::Grpc, &bare, false)
}

fn visit(server: &Server, protocol: Protocol, key: u64, is_ours: bool) -> Result<TcpStream> {
    interrupt::check()?;
    let (mut socket, mut dialect) =
        (TcpStream::connect(server.address)?, Dialect::new(protocol, KIB));
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    dialect.ask(&dataset::key(key));
    loop {
        let reply = dialect.next_reply()?;
        socket.write_all(&dialect.output.split())?;
        if let Some((_, value)) = reply {
            let is_right = value.is_some_and(|value| !is_ours || dataset::is_stamped(key, &value));
            ensure!(is_right, "a wrong reply");
            return Ok(socket);
        }
        let mut buffer = [0; 2 * KIB];
        let bytes = socket.read(&mut buffer)?;
        ensure!(bytes > 0, "the server closed the connection");
        dialect.input.extend_from_slice(&buffer[..bytes]);
    }
}
