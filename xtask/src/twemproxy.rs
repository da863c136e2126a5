//! `cargo xtask twemproxy`: three servers behind the example's configuration, on free ports.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use udepot_client::{BlockingClient, Error};

use crate::client::{Client, set_request};
use crate::server::{PATIENCE, Server};
use crate::workspace;

const KEYS: usize = 20_000;
const EXAMPLE_PROXY: &str = "127.0.0.1:11300";

struct Node {
    name: String,
    data: PathBuf,
    /// For memcached's protocol, and for the native one.
    addresses: [String; 2],
}

impl Node {
    fn start(&self, binary: &Path) -> Result<Server> {
        let [memcache, native] = &self.addresses;
        let flags = ["--size", "128M", "--memcache", memcache, "--native", native];
        Server::start(binary, &self.data, &flags)
    }
}

/// A quarter have a hash tag, which may be empty or unclosed.
fn key(number: usize) -> String {
    match number % 12 {
        0 => format!("cart:{{{}}}:{number}", number % 97),
        1 => format!("{{}}{number}"),
        2 => format!("}}{{{number}"),
        _ => format!("key:{number}"),
    }
}

/// Runs the check.
pub fn run(binary: &Path) -> Result<()> {
    let directory = tempfile::tempdir_in(workspace::target()?)?;
    let (mut nodes, mut servers) = (Vec::new(), Vec::new());
    for name in ["node1", "node2", "node3"] {
        let (data, addresses) = (directory.path().join(name), ["127.0.0.1:0"; 2].map(String::from));
        let mut node = Node { name: name.into(), data, addresses };
        let server = node.start(binary)?;
        node.addresses = ["memcached", "native"].map(|port| server.address_of(port).to_string());
        nodes.push(node);
        servers.push(server);
    }
    for weights in [[1, 2, 7], [3, 11, 11]] {
        let (_proxy, address) = start_proxy(directory.path(), &nodes, weights)?;
        let client = connect(&nodes, weights)?;
        fill(address, &client, weights)?;
        client.clear()?;
        builder(&nodes, weights).rebalancer()?.forget()?;
    }
    let (_proxy, address) = start_proxy(directory.path(), &nodes, [1; 3])?;
    let client = connect(&nodes, [1; 3])?;
    fill(address, &client, [1; 3])?;

    servers.remove(1).kill()?;
    let lost = read_all(address, &client, Some(&nodes[1].name))?;
    ensure!(lost > 0, "the server that was killed had no key");
    println!("with {} killed, its {lost} keys fail and the others are served", nodes[1].name);
    servers.push(nodes[1].start(binary)?);
    read_all(address, &connect(&nodes, [1; 3])?, None)?;
    println!("it is back with its share: all {KEYS} keys are served");
    servers.into_iter().try_for_each(|server| server.close().map(drop))
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

fn start_proxy(place: &Path, nodes: &[Node], weights: [u32; 3]) -> Result<(Server, SocketAddr)> {
    let example = workspace::root().join("examples/twemproxy/nutcracker.yml");
    let (mut text, address) = (fs::read_to_string(example)?, free_address()?);
    let mut swap = |old: &str, new: &str| {
        ensure!(text.contains(old), "the example has no {old}");
        text = text.replace(old, new);
        Ok(())
    };
    swap(EXAMPLE_PROXY, &address.to_string())?;
    for (number, (node, weight)) in (1..).zip(nodes.iter().zip(weights)) {
        swap(&format!("127.0.0.1:1130{number}:1"), &format!("{}:{weight}", node.addresses[0]))?;
    }
    fs::write(place.join("nutcracker.yml"), text)?;
    let mut command = Command::new("/usr/sbin/nutcracker");
    command.current_dir(place).args(["--conf-file", "nutcracker.yml", "--pid-file", "pid"]);
    command.args(["--output", "log", "--stats-addr", "127.0.0.1", "--stats-port"]);
    command.arg(free_address()?.port().to_string());
    let (proxy, start) = (Server::launch(command)?, Instant::now());
    while Client::connect(address).is_err() {
        ensure!(start.elapsed() < PATIENCE, "twemproxy does not listen");
        sleep(Duration::from_millis(20));
    }
    Ok((proxy, address))
}

fn connect(nodes: &[Node], weights: [u32; 3]) -> Result<BlockingClient> {
    Ok(builder(nodes, weights).connect_blocking()?)
}

fn builder(nodes: &[Node], weights: [u32; 3]) -> udepot_client::Builder {
    let servers = nodes.iter().zip(weights).map(|(node, weight)| {
        udepot_client::Server::new(&node.addresses[1]).name(&node.name).weight(weight)
    });
    udepot_client::Client::sharded(servers).hash_tag(*b"{}").wait_for_server(false)
}

/// Stores every key through the proxy, and sees that each is where the client would look.
fn fill(proxy: SocketAddr, client: &BlockingClient, weights: [u32; 3]) -> Result<()> {
    let mut proxy = Client::connect(proxy)?;
    for numbers in Vec::from_iter(0..KEYS).chunks(500) {
        let sets = numbers.iter().map(|&n| set_request(&key(n), 0, n.to_string().as_bytes()));
        proxy.exchange(&sets.collect::<Vec<_>>().concat(), |proxy| {
            numbers.iter().try_for_each(|_| proxy.expect("STORED"))
        })?;
    }
    let mut shares = Vec::new();
    for (name, server) in client.servers() {
        let keys = server.keys("").collect::<Result<Vec<_>, _>>()?;
        let stray = keys.iter().find(|key| client.server_of(key) != name);
        let stray = stray.map(|key| String::from_utf8_lossy(key));
        ensure!(stray.is_none(), "twemproxy put {stray:?} on {name}, and the client would not");
        shares.push(keys.len());
    }
    ensure!(shares.iter().sum::<usize>() == KEYS, "the servers have {shares:?} of {KEYS} keys");
    println!(
        "with weights {weights:?} the shares are {shares:?}, and the client agrees on each key"
    );
    Ok(())
}

/// Reads every key both ways. Those of the server that is `down` must fail, and are counted.
fn read_all(proxy: SocketAddr, client: &BlockingClient, down: Option<&str>) -> Result<usize> {
    let (mut proxy, mut failures) = (Client::connect(proxy)?, 0);
    for number in 0..KEYS {
        let (key, value) = (key(number), number.to_string().into_bytes());
        if Some(client.server_of(&key)) == down {
            proxy.send(format!("get {key}\r\n"))?;
            let (line, direct) = (proxy.line()?, client.get(&key));
            ensure!(line.starts_with("SERVER_ERROR"), "twemproxy said {line:?} for {key}");
            ensure!(matches!(direct, Err(Error::Unreachable { .. })), "{direct:?} for {key}");
            failures += 1;
        } else {
            let proxied = proxy.get(&key).with_context(|| format!("{key}, through twemproxy"))?;
            ensure!(proxied.as_ref() == Some(&value), "twemproxy gave {proxied:?} for {key}");
            ensure!(client.get(&key)?.as_deref() == Some(&value), "a wrong value for {key}");
        }
    }
    Ok(failures)
}
