//! Members of a replicated group on loopback, each with one worker.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use udepot_client::{BlockingClient, Builder, Client, Role, Value};
use udepot_load::{Load, Sample, on_threads};

use crate::peer::dialect::Protocol;
use crate::peer::pipelined::PATIENCE;
use crate::process::{Server, await_ready, free_address};
use crate::role::{Membership, ServeTask};

/// A server with durable writes. It is a member if it has a `membership`.
pub(crate) fn serve(
    path: PathBuf,
    size_bytes: Option<u64>,
    membership: Option<Membership>,
) -> Result<Server> {
    Server::start(|address| {
        let usual = ServeTask::new(path, address, Protocol::Native);
        ServeTask { size_bytes, membership, is_sync: true, ..usual }.command()
    })
}

/// A client of one server, or of the members of one group.
pub(crate) fn client(servers: &[Server]) -> Builder {
    let addresses = servers.iter().map(|server| server.address.to_string());
    Client::sharded([udepot_client::Server::group(addresses)]).timeout(PATIENCE)
}

/// Founds a group of three, and gives its members with the leader first.
pub(crate) fn start(directory: &Path, size_bytes: u64) -> Result<Vec<Server>> {
    let nodes: BTreeMap<_, _> =
        (1..=3).map(|node| Ok((node, free_address()?.to_string()))).collect::<Result<_>>()?;
    let member = |&node: &u64| {
        let membership = Membership { node, nodes: nodes.clone(), bootstrap: true };
        serve(directory.join(format!("{node}.udepot")), Some(size_bytes), Some(membership))
    };
    let mut members = nodes.keys().map(member).collect::<Result<Vec<_>>>()?;
    let leader = await_voters(&client(&members).connect_blocking()?, nodes.len())?;
    members.swap(0, leader as usize - 1);
    Ok(members)
}

/// Waits until the group has so many members with a vote, and gives its leader.
pub(crate) fn await_voters(client: &BlockingClient, count: usize) -> Result<u64> {
    await_ready("the group's members", || {
        let status = client.cluster_status().ok()?;
        let voters = status.members.iter().filter(|member| member.role != Role::Learner);
        status.leader.filter(|_| voters.count() == count)
    })
}

struct Native(Client);

impl udepot_load::Client for Native {
    type Value = Value;

    async fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        Ok(self.0.get(key).await?)
    }

    async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.0.put(key, value).await.map(drop)?)
    }
}

/// Runs the load on one thread and one connection.
pub(crate) fn run(servers: &[Server], load: &Load) -> Result<Sample> {
    let builder = client(servers);
    on_threads(1, async |_| load.run(Native(builder.clone().connect().await?)).await)
}
