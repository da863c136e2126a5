//! The server processes of one cluster, on loopback.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use udepot_client::{BlockingClient, Builder, Client, ClusterStatus, Role};

use super::relay::Relay;
use crate::server::{PATIENCE, Server};

struct Node {
    peers: Relay,
    native: Relay,
    server: Option<Server>,
}

/// Nodes whose addresses stay the same across restarts. Dropping it kills them.
pub struct Group {
    nodes: BTreeMap<u64, Node>,
    binary: PathBuf,
    flags: Vec<String>,
    founders: u64,
    /// The node that no peer reaches, or zero.
    isolated: Arc<AtomicU64>,
    directory: TempDir,
}

impl Group {
    /// Nodes 1 to `founders`, which are not started yet. Each will get `flags`.
    pub fn new(binary: &Path, scratch: &Path, founders: u64, flags: &[&str]) -> Result<Self> {
        let (flags, directory) =
            (flags.iter().map(|&flag| flag.into()).collect(), tempfile::tempdir_in(scratch)?);
        let mut group = Self {
            nodes: BTreeMap::new(),
            binary: binary.into(),
            flags,
            founders,
            isolated: Arc::default(),
            directory,
        };
        (1..=founders).try_for_each(|node| group.reserve(node))?;
        Ok(group)
    }

    /// Gives a further node its addresses.
    pub fn reserve(&mut self, node: u64) -> Result<()> {
        let isolated = self.isolated.clone();
        let is_cut = move |caller| [Some(node), caller].contains(&Some(isolated.load(SeqCst)));
        let (peers, native) = (Relay::new(Arc::new(is_cut))?, Relay::new(Arc::new(|_| false))?);
        self.nodes.insert(node, Node { peers, native, server: None });
        Ok(())
    }

    /// Kills a node, and forgets it.
    pub fn forget(&mut self, node: u64) {
        self.nodes.remove(&node);
        // A founder that is left alone on its list would found another group, if it lost its store.
        self.founders = 0;
    }

    /// The numbers of the nodes, running or not.
    pub fn numbers(&self) -> Vec<u64> {
        self.nodes.keys().copied().collect()
    }

    /// A node's store.
    pub fn data(&self, node: u64) -> PathBuf {
        self.directory.path().join(format!("{node}.udepot"))
    }

    /// Where peers reach a node.
    pub fn peer_address(&self, node: u64) -> String {
        self.nodes[&node].peers.address.to_string()
    }

    /// Where native clients reach a node.
    pub fn native_address(&self, node: u64) -> String {
        self.nodes[&node].native.address.to_string()
    }

    /// Starts a node's process, with further `flags`, and does not wait for it.
    pub fn spawn(&self, node: u64, flags: &[&str]) -> Result<Server> {
        let listed = self.nodes.keys().filter(|&&other| other <= self.founders || other == node);
        let list: Vec<_> =
            listed.map(|&other| format!("{other}={}", self.peer_address(other))).collect();
        let (number, list) = (node.to_string(), list.join(","));
        let mut all = vec!["--node", &number, "--cluster", &list, "--threads", "1"];
        all.extend(
            ["--peer-listen", "--native", "--admin", "--grpc"]
                .iter()
                .flat_map(|flag| [*flag, "127.0.0.1:0"]),
        );
        all.extend(self.flags.iter().map(String::as_str).chain(flags.iter().copied()));
        Server::spawn(self.binary.as_path(), &self.data(node), &all)
    }

    /// Starts a node unless it runs. A founder gets `--bootstrap`, until a node is forgotten.
    pub fn start(&mut self, node: u64) -> Result<()> {
        self.start_with(node, if node <= self.founders { &["--bootstrap"] } else { &[] })
    }

    /// The same with these further flags.
    pub fn start_with(&mut self, number: u64, flags: &[&str]) -> Result<()> {
        if self.nodes[&number].server.is_none() {
            let server = self.spawn(number, flags)?.listening()?;
            let peers = server
                .log()
                .lines()
                .find_map(|line| line.split_once("listening for peers on ")?.1.parse().ok());
            let node = self.nodes.get_mut(&number).expect("it was found");
            node.peers.lead_to(Some(peers.context("the server names no port for peers")?));
            node.native.lead_to(Some(server.address_of("native")));
            node.server = Some(server);
        }
        Ok(())
    }

    /// A node that runs.
    pub fn server(&mut self, node: u64) -> &mut Server {
        self.nodes.get_mut(&node).and_then(|node| node.server.as_mut()).expect("the node runs")
    }

    /// Takes a node's process, for the caller to end. No new connection reaches it.
    pub fn take(&mut self, node: u64) -> Server {
        let Node { peers, native, .. } = &self.nodes[&node];
        [peers, native].into_iter().for_each(|relay| relay.lead_to(None));
        self.take_running(node)
    }

    /// The same for a process that others can still connect to while it stops.
    pub fn take_running(&mut self, node: u64) -> Server {
        self.nodes.get_mut(&node).and_then(|node| node.server.take()).expect("the node runs")
    }

    /// Holds back all that `node` and its peers send each other, or with `None` nothing. The node can
    /// still forward its clients' requests.
    pub fn isolate(&self, node: Option<u64>) {
        self.isolated.store(node.unwrap_or(0), SeqCst);
    }

    /// A client of one node.
    pub fn builder(&self, node: u64) -> Builder {
        Client::builder(self.native_address(node)).timeout(PATIENCE)
    }

    /// A client of the whole group.
    pub fn client(&self) -> Result<BlockingClient> {
        let group =
            udepot_client::Server::group(self.nodes.keys().map(|&node| self.native_address(node)));
        Ok(Client::sharded([group]).timeout(PATIENCE).connect_blocking()?)
    }

    /// The cluster as one node describes it.
    pub fn status(&self, node: u64) -> Result<ClusterStatus> {
        Ok(self
            .builder(node)
            .timeout(Duration::from_secs(5))
            .connect_blocking()?
            .cluster_status()?)
    }

    /// Ends any partition, starts every node, and waits until all vote and follow one leader. Returns
    /// that leader.
    pub fn heal(&mut self) -> Result<u64> {
        self.isolate(None);
        self.numbers().into_iter().try_for_each(|node| self.start(node))?;
        let start = Instant::now();
        loop {
            let views: Vec<_> = self.nodes.keys().map(|&node| self.status(node)).collect();
            let is_whole = |view: &Result<ClusterStatus>| {
                view.as_ref().is_ok_and(|view| {
                    view.members.len() == self.nodes.len()
                        && view.members.iter().all(|member| {
                            member.role == Role::Leader
                                || member.role == Role::Follower
                                    && member.lag.is_some_and(|lag| lag < 50)
                                    && member
                                        .silence
                                        .is_some_and(|silence| silence < Duration::from_millis(300))
                        })
                })
            };
            if let Some(leader) = views[0]
                .as_ref()
                .ok()
                .and_then(|view| view.leader)
                .filter(|_| views.iter().all(is_whole))
            {
                return Ok(leader);
            }
            ensure!(start.elapsed() < PATIENCE, "the cluster does not recover: {views:?}");
            sleep(Duration::from_millis(50));
        }
    }
}
