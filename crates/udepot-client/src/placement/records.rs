//! Reading and writing the stores' records of their placement.

use bytes::Bytes;
use futures_util::future::try_join_all;
use udepot_proto::command::{Command, Placed, Reply, Request, ShardCommand};
use udepot_proto::placement::{Phase, Placement, Shard, check_list, is_same_list};

use super::layout::Named;
use crate::link::Link;
use crate::{Error, Result, Server, Version};

/// The most servers that a message names.
const SHOWN_SERVERS: usize = 8;

/// The list as a placement has it. It is checked if it has more than one server, or a name.
pub(crate) fn shards_of(servers: &[Server]) -> Result<Vec<Shard>> {
    let shards = servers.iter().map(Server::shard).collect::<Result<Vec<_>>>()?;
    if !matches!(servers, [Server { name: None, .. }]) {
        check_list(&shards).map_err(Error::invalid)?;
    }
    Ok(shards)
}

/// A list's names and weights, for a message.
pub(crate) fn describe(servers: &[Shard], hash_tag: Option<[u8; 2]>) -> String {
    let names = servers.iter().take(SHOWN_SERVERS).map(|Shard { name, weight, .. }| match weight {
        1 => format!("{name:?}"),
        _ => format!("{name:?}*{weight}"),
    });
    let more = if servers.len() > SHOWN_SERVERS { ", ..." } else { "" };
    let tag =
        hash_tag.map_or("no hash tag".into(), |tag| format!("the hash tag {}", tag.escape_ascii()));
    format!("[{}{more}] with {tag}", names.collect::<Vec<_>>().join(", "))
}

fn placed(reply: Reply) -> Result<Placed> {
    if let Reply::Placed(placed) = reply { Ok(*placed) } else { Err(Error::unexpected()) }
}

/// Does not wait for a server that is down.
pub(crate) async fn read(link: &Link) -> Result<Placed> {
    placed(link.probe(Command::Shard(ShardCommand::Placement.into())).await?)
}

/// Replaces the record that has the version `expected`. Returns the record that the store has afterwards.
pub(crate) async fn place(
    link: &Link,
    expected: Option<Version>,
    placement: Placement,
) -> Result<(Version, Placement)> {
    let command = Command::Shard(ShardCommand::Place { expected, placement }.into());
    let reply = link.call(Request { pool: Bytes::new(), command }).await?;
    placed(reply)?.record.ok_or_else(|| Error::interrupted("the placement was removed meanwhile"))
}

/// The record that is furthest on, unless all are still forming.
pub(crate) fn newest<'a>(answers: impl IntoIterator<Item = &'a Placed>) -> Option<&'a Placement> {
    let records =
        answers.into_iter().filter_map(|placed| placed.record.as_ref().map(|(_, record)| record));
    records.filter(|record| record.phase != Phase::Forming).max_by_key(|record| record.step())
}

/// Gives stores that have no settled record their first list.
///
/// A record is settled only once every store has one. So a store with no record beside a settled one
/// has been replaced. Clients that do this at once agree through the server whose name is first.
pub(crate) async fn form(
    servers: &[Named],
    shards: &[Shard],
    hash_tag: Option<[u8; 2]>,
) -> Result<()> {
    let (name, first) = servers.iter().min_by_key(|(name, _)| name).expect("a list has a server");
    let proposal = Placement {
        id: fastrand::u64(..),
        name: name.clone(),
        epoch: 1,
        phase: Phase::Forming,
        hash_tag,
        servers: shards.to_vec(),
        previous: Vec::new(),
    };
    let (_, agreed) = place(first, None, proposal).await?;
    if agreed.phase != Phase::Forming {
        return Ok(());
    }
    let check = |name: &str, record: &Placement| {
        let is_same = is_same_list(&record.servers, shards) && record.hash_tag == hash_tag;
        if record.id == agreed.id && record.name == name && is_same {
            return Ok(());
        }
        Err(Error::misplaced(format!(
            "the server {name:?} has been claimed as {:?} of {}: check the list, or run `udepot placement forget`",
            record.name,
            describe(&record.servers, record.hash_tag)
        )))
    };
    check(name, &agreed)?;
    let claims = servers
        .iter()
        .map(|(name, link)| place(link, None, Placement { name: name.clone(), ..agreed.clone() }));
    let records = try_join_all(claims.collect::<Vec<_>>()).await?;
    servers.iter().zip(&records).try_for_each(|((name, _), (_, record))| check(name, record))?;
    let forming =
        servers.iter().zip(records).filter(|(_, (_, record))| record.phase == Phase::Forming);
    let settling = forming.map(|((_, link), (version, record))| {
        place(link, Some(version), Placement { phase: Phase::Settled, ..record })
    });
    try_join_all(settling.collect::<Vec<_>>()).await.map(drop)
}
