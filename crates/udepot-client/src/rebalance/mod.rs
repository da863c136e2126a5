//! Changing a list of servers while clients use it.
//!
//! All state is in the stores' records, so a rebalance that was cut short is resumed by starting it again.

mod keys;
mod plan;
mod pools;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use bytes::Bytes;
use futures_util::future::join_all;
use udepot_proto::command::{Command, Request, ShardCommand};
use udepot_proto::placement::{self as record, Phase, Shard, check_list};

use self::keys::Reporter;
use self::plan::Plan;
use crate::link::{Connector, Expected};
use crate::placement::{Named, newest, place, read, shards_of};
use crate::{Error, Result, Server};

/// How often a rebalance starts again by itself, after a server has restarted or has changed its leader.
const MAX_RESUMPTIONS: usize = 8;

/// Changes and repairs the list of servers that the stores have recorded. Its methods block, and need a
/// token with `admin` on `*`. [`Builder::rebalancer`](crate::Builder::rebalancer) makes one.
///
/// # Examples
///
/// ```
/// # use udepot_client::*;
/// # let servers = [0; 2].map(|_| udepot_server::TemporaryServer::start().unwrap());
/// # let [first, second] = servers.each_ref().map(|server| server.address());
/// let (a, b) = (Server::new(first).name("a"), Server::new(second).name("b"));
/// let rebalancer = Client::sharded([a.clone()]).rebalancer()?;
/// rebalancer.rebalance([a, b], |progress| {
///     println!("{:?}: {} keys", progress.stage, progress.keys);
///     std::ops::ControlFlow::Continue(())
/// })?;
/// # Ok::<(), Error>(())
/// ```
pub struct Rebalancer {
    connector: Connector,
    list: List,
    hash_tag: Option<[u8; 2]>,
}

/// A list, with its links in the same order.
struct List {
    shards: Vec<Shard>,
    servers: Vec<Named>,
}

/// What a rebalance is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// It reads the old servers' keys, to see that they can be moved. Nothing has changed yet.
    Checking,
    /// It gives the new servers the pools and the plugins.
    Preparing,
    /// It copies keys to their new servers.
    Copying,
    /// It deletes the copied keys from their old servers.
    Cleaning,
}

/// How far a rebalance has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// What it is doing.
    pub stage: Stage,
    /// How many of the old servers' keys the stage has passed.
    pub keys: u64,
    /// How many keys the old servers had when the stage began.
    pub total_keys: u64,
    /// How many keys this call has copied.
    pub copied_keys: u64,
    /// The length of their values.
    pub copied_bytes: u64,
}

/// A store's record of the list that it belongs to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Placement {
    /// The store's own name.
    pub name: String,
    /// The number of the list, from 1. Each rebalance adds one.
    pub epoch: u64,
    /// Whether a rebalance to this list has begun and not finished.
    pub is_moving: bool,
    /// The list's [hash tag](crate::Builder::hash_tag).
    pub hash_tag: Option<[u8; 2]>,
    /// The list, in the form that [`Server::list`] reads.
    pub servers: String,
}

impl List {
    /// It shares the links of `known`.
    fn new(connector: &Connector, servers: &[Server], known: Option<&Self>) -> Result<Self> {
        let shards = shards_of(servers)?;
        check_list(&shards).map_err(Error::invalid)?;
        let mut addresses = BTreeSet::new();
        let mut link_of = |server, shard: &Shard| {
            let mut known = known.iter().flat_map(|known| known.shards.iter().zip(&known.servers));
            match known
                .find(|(other, _)| other.name == shard.name || other.address == shard.address)
            {
                Some((other, (_, link)))
                    if (&other.name, &other.address) == (&shard.name, &shard.address) =>
                {
                    Ok(link.clone())
                }
                None if addresses.insert(shard.address.clone()) => {
                    connector.link(server, None, false)
                }
                _ => Err(Error::invalid(format!(
                    "the server {:?} at {:?} shares its name or its address with another: a server keeps both in a rebalance",
                    shard.name, shard.address
                ))),
            }
        };
        let named = servers
            .iter()
            .zip(&shards)
            .map(|(server, shard)| Ok((shard.name.clone(), link_of(server, shard)?)));
        Ok(Self { servers: named.collect::<Result<_>>()?, shards })
    }

    fn has(&self, name: &str) -> bool {
        self.shards.iter().any(|shard| shard.name == name)
    }
}

impl Rebalancer {
    pub(crate) fn new(
        connector: Connector,
        servers: &[Server],
        hash_tag: Option<[u8; 2]>,
    ) -> Result<Self> {
        Ok(Self { list: List::new(&connector, servers, None)?, connector, hash_tag })
    }

    /// Moves the keys of every pool to the list `to`, while clients read and write them. Clients reach a
    /// new server at the address that `to` has for it.
    ///
    /// `report` is called at the start of each stage, and after each key. If it breaks, or if the call
    /// fails, the keys stay readable and writable. A call with the same two lists then resumes the move.
    ///
    /// # Errors
    ///
    /// - [`Error::Misplaced`] if the stores have recorded another list, or one has been replaced.
    /// - [`Error::InvalidArgument`] if a new server is not empty, a server is a cache, a pool has a
    ///   scheduled clear, a key is on a wrong server, or a key of a pool with plugins has no hash tag.
    /// - [`Error::Interrupted`] if `report` breaks.
    /// - The errors of [writes](Error#writes).
    pub fn rebalance(
        &self,
        to: impl IntoIterator<Item = impl Into<Server>>,
        mut report: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Progress> {
        let to: Vec<_> = to.into_iter().map(Into::into).collect();
        let to = List::new(&self.connector, &to, Some(&self.list))?;
        let (mut reporter, mut resumptions) = (Reporter::new(&mut report), 0);
        loop {
            let run = async {
                Plan::new(&self.list, &to, self.hash_tag, &mut reporter)
                    .await?
                    .run(&mut reporter)
                    .await
            };
            match pollster::block_on(run) {
                Err(
                    Error::Interrupted { .. }
                    | Error::Uncertain { .. }
                    | Error::Restarted { .. }
                    | Error::Unavailable { .. }
                    | Error::Overloaded { .. },
                ) if !reporter.is_stopped() && resumptions < MAX_RESUMPTIONS => resumptions += 1,
                result => return result.map(|()| reporter.progress()),
            }
        }
    }

    /// Returns each server's name, with its store's record. Any token may read those.
    pub fn placements(&self) -> Vec<(String, Result<Option<Placement>>)> {
        let describe = |(_, record): (_, record::Placement)| {
            let servers =
                record.servers.iter().map(|Shard { name, weight, address }| match weight {
                    1 => format!("{name}={address}"),
                    _ => format!("{name}*{weight}={address}"),
                });
            let servers = servers.collect::<Vec<_>>().join(",");
            let record::Placement { name, epoch, phase, hash_tag, .. } = record;
            Placement { name, epoch, is_moving: phase.is_move(), hash_tag, servers }
        };
        let answers =
            pollster::block_on(join_all(self.list.servers.iter().map(|(_, link)| read(link))));
        let names = self.list.shards.iter().map(|shard| shard.name.clone());
        names
            .zip(answers)
            .map(|(name, answer)| (name, answer.map(|placed| placed.record.map(describe))))
            .collect()
    }

    /// Accepts the store that the server `name` has now in place of the one that it had. The keys that
    /// it lacks are then absent. It gets the other servers' record, and their pools and plugins.
    ///
    /// # Errors
    ///
    /// - [`Error::InvalidArgument`] if the recorded list has no such name, if no other server has a
    ///   record, or if the store has the record of another server.
    /// - The errors of [writes](Error#writes).
    pub fn accept(&self, name: &str) -> Result<()> {
        let Some((_, link)) = self.list.servers.iter().find(|(known, _)| known == name) else {
            return Err(Error::invalid(format!("the list has no server called {name:?}")));
        };
        pollster::block_on(async {
            let others: Vec<_> =
                self.list.servers.iter().filter(|(other, _)| other != name).collect();
            let answers = join_all(others.iter().map(|(_, link)| read(link))).await;
            let models = others
                .iter()
                .zip(&answers)
                .filter_map(|(other, answer)| Some((&other.1, newest(answer.iter())?)));
            let Some((model, record)) = models.max_by_key(|(_, record)| record.step()) else {
                return Err(Error::invalid("no other server that can be reached has a placement"));
            };
            if !record.servers.iter().chain(&record.previous).any(|shard| shard.name == name) {
                return Err(Error::invalid(format!(
                    "the recorded list has no server called {name:?}: a rebalance adds one"
                )));
            }
            let placed = read(link).await?;
            let expected =
                |earliest| Expected::Placed { id: record.id, earliest }.check(name, &placed);
            if expected(record.earliest_step()).is_ok() {
                return Ok(());
            }
            if placed.record.is_some() {
                expected((1, Phase::Forming)).map_err(Error::invalid)?;
            }
            pools::copy(model, link).await?;
            let version = placed.record.as_ref().map(|(version, _)| *version);
            place(link, version, record::Placement { name: name.into(), ..record.clone() })
                .await
                .map(drop)
        })
    }

    /// Removes the record from each server's store. No key moves, and nothing guards the keys until a
    /// client records its list again.
    ///
    /// # Errors
    ///
    /// - [`Error::InvalidArgument`] during a rebalance, when the record says which copy of a key counts.
    /// - The errors of [writes](Error#writes).
    pub fn forget(&self) -> Result<()> {
        pollster::block_on(async {
            for (name, link) in &self.list.servers {
                let record = match read(link).await {
                    Err(Error::Damaged { .. }) => None,
                    placed => placed?.record,
                };
                if record.is_some_and(|(_, record)| record.phase.is_move()) {
                    return Err(Error::invalid(format!(
                        "the server {name:?} is in a rebalance: finish that first"
                    )));
                }
            }
            for (_, link) in &self.list.servers {
                let command = Command::Shard(ShardCommand::Forget.into());
                link.call(Request { pool: Bytes::new(), command }).await?;
            }
            Ok(())
        })
    }
}

impl std::fmt::Debug for Rebalancer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Rebalancer")
            .field("servers", &self.list.shards)
            .finish_non_exhaustive()
    }
}
