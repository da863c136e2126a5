//! Which node of which cluster a server is.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use udepot_core::{Durability, Mode};
use udepot_replica::{MAX_ADDRESS_BYTES, MAX_MEMBERS, MAX_NODE};

use crate::{Config, Error, Tls, TlsOptions};

/// The settings of a member of a replicated group. Start from [`Cluster::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cluster {
    /// This node's number, from 1 to 65,535.
    pub node: u64,
    /// The `HOST:PORT` at which peers reach each node, by the node's number. It must have this node.
    /// The others count only while the cluster is founded.
    pub nodes: BTreeMap<u64, String>,
    /// Whether the nodes found a cluster if none of them belongs to one.
    pub bootstrap: bool,
    /// Where to listen for peers, or `None` for this node's address.
    pub listen: Option<SocketAddr>,
    pub(crate) tls: Option<Tls>,
}

impl Cluster {
    /// A node that founds nothing, and has no TLS.
    pub fn new(node: u64, nodes: BTreeMap<u64, String>) -> Self {
        Self { node, nodes, bootstrap: false, listen: None, tls: None }
    }

    /// Has peers authenticate each other by mutual TLS. The files are in PEM: this node's certificate
    /// chain, its key, and the authorities of all nodes' certificates. Whoever has a certificate from
    /// those authorities can read and write the whole store.
    ///
    /// # Errors
    ///
    /// [`Error::File`] if a file cannot be used.
    pub fn use_tls(
        &mut self,
        chain: PathBuf,
        key: PathBuf,
        authorities: PathBuf,
    ) -> Result<(), Error> {
        let (client_authorities, allows_tls12, dials) = (Some(authorities), false, true);
        self.tls = Some(
            TlsOptions { client_authorities, allows_tls12, dials, ..TlsOptions::new(chain, key) }
                .load()?,
        );
        Ok(())
    }

    /// Refuses settings that no member can have, and returns where to listen for peers.
    pub(super) fn check(&self, config: &Config) -> Result<SocketAddr, Error> {
        let refuse = |cause: String| Err(Error::Settings { cause });
        if config.mode != Mode::Store
            || config.durability.is_some_and(|level| level != Durability::Sync)
        {
            return refuse("a member of a cluster is a store with the durability `sync`: shard a cache instead".into());
        }
        if self.nodes.len() > MAX_MEMBERS {
            return refuse(format!(
                "--cluster has {} nodes, and the limit is {MAX_MEMBERS}",
                self.nodes.len()
            ));
        }
        for (node, address) in &self.nodes {
            let port = address
                .rsplit_once(':')
                .filter(|(host, _)| !host.is_empty() && !host.contains('/'));
            if !(1..=MAX_NODE).contains(node) {
                return refuse(format!(
                    "--cluster has node {node}, and a node has a number from 1 to {MAX_NODE}"
                ));
            }
            if address.len() > MAX_ADDRESS_BYTES
                || !port.is_some_and(|(_, port)| matches!(port.parse::<u16>(), Ok(1..)))
            {
                return refuse(format!(
                    "node {node} has the address {address:?}: give HOST:PORT, with a port other than 0"
                ));
            }
            if self.nodes.range(..node).any(|(_, other)| other == address) {
                return refuse(format!("--cluster gives the address {address:?} to two nodes"));
            }
        }
        let Some(own) = self.nodes.get(&self.node) else {
            return refuse(format!("--cluster lacks this node, which is number {}", self.node));
        };
        let found = || {
            own.to_socket_addrs()?
                .next()
                .ok_or_else(|| std::io::Error::other("the host has no address"))
        };
        self.listen
            .map_or_else(found, Ok)
            .or_else(|cause| refuse(format!("cannot listen for peers on {own}: {cause}")))
    }
}
