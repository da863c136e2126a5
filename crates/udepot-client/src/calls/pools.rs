//! The calls on pools. Every server has every pool, and a change to a pool is not atomic across them.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::try_join_all;
use udepot_proto::command::{Command, Reply, Request};

use super::target::Target;
use crate::link::Link;
use crate::{Error, MAX_POOL_NAME_BYTES, PoolInfo, PoolOptions, Result};

impl Target {
    pub(crate) fn pool(&self, name: &str) -> Result<Self> {
        if name.len() > MAX_POOL_NAME_BYTES {
            return Err(Error::invalid(format!(
                "a pool's name has at most {MAX_POOL_NAME_BYTES} bytes"
            )));
        }
        Ok(Self { pool: Bytes::copy_from_slice(name.as_bytes()), ..self.clone() })
    }

    pub(crate) async fn pools(&self) -> Result<Vec<PoolInfo>> {
        loop {
            let layout = self.layout();
            let lists: Vec<_> = layout.links().map(|link| list_pools(self, link)).collect();
            let lists = try_join_all(lists).await;
            if !self.has_changed(layout).await {
                return Ok(merge(lists?.into_iter().flatten()));
            }
        }
    }

    pub(crate) async fn pool_info(&self) -> Result<PoolInfo> {
        let parts = self.call_each(Command::PoolInfo).await.into_iter().map(|reply| page(reply?));
        merge(parts.collect::<Result<Vec<_>>>()?.into_iter().flat_map(|(pools, _)| pools))
            .pop()
            .ok_or_else(Error::unexpected)
    }

    pub(crate) async fn create_pool(&self, name: &str, options: PoolOptions) -> Result<Self> {
        let (target, command) = (
            self.pool(name)?,
            Command::CreatePool {
                quota_bytes: options.quota_bytes,
                is_ordered: options.is_ordered,
            },
        );
        target.bring_about(command, |error| matches!(error, Error::PoolExists { .. })).await?;
        Ok(target)
    }

    pub(crate) async fn pool_or_create(&self, name: &str, options: PoolOptions) -> Result<Self> {
        // Looking comes first, since a token that may use a pool may lack the right to create one.
        let pool = self.pool(name)?;
        match pool.pool_info().await {
            Err(Error::NoSuchPool { .. }) => match self.create_pool(name, options).await {
                Err(Error::PoolExists { .. }) => Ok(pool),
                created => created,
            },
            found => found.map(|_| pool),
        }
    }

    /// Sends a change to every server. `was_done` tells the error of a server that has the change
    /// already, and such an error counts only if every server gives it.
    pub(crate) async fn bring_about(
        &self,
        command: Command,
        was_done: fn(&Error) -> bool,
    ) -> Result<()> {
        let mut replies = self.call_each(command).await;
        if !replies.iter().all(|reply| reply.as_ref().is_err_and(was_done)) {
            replies.retain(|reply| !reply.as_ref().is_err_and(was_done));
        }
        replies.into_iter().try_for_each(|reply| reply.map(drop))
    }
}

fn page(reply: Reply) -> Result<(Vec<PoolInfo>, bool)> {
    if let Reply::Pools(pools, has_more) = reply {
        Ok((pools, has_more))
    } else {
        Err(Error::unexpected())
    }
}

/// The pools of one server, in the handle's view if it has one.
pub(crate) async fn list_pools(target: &Target, link: &Link) -> Result<Vec<PoolInfo>> {
    list_pools_by(link, target.request(Command::ListPools).command).await
}

/// `listing` asks for one page.
pub(crate) async fn list_pools_by(link: &Link, listing: Command) -> Result<Vec<PoolInfo>> {
    let (mut all, mut from) = (Vec::new(), String::new());
    loop {
        let (pools, has_more) = page(
            link.call(Request { pool: from.clone().into(), command: listing.clone() }).await?,
        )?;
        all.extend(pools);
        // The last starts the next page.
        match all.pop_if(|_| has_more) {
            Some(last) if last.name > from && last.name.len() <= MAX_POOL_NAME_BYTES => {
                from = last.name
            }
            Some(_) => return Err(Error::unexpected()),
            None => return Ok(all),
        }
    }
}

/// Adds up the servers' parts of each pool.
fn merge(parts: impl IntoIterator<Item = PoolInfo>) -> Vec<PoolInfo> {
    let mut pools = BTreeMap::<String, PoolInfo>::new();
    for part in parts {
        let add = |pool: &mut PoolInfo| {
            (pool.keys, pool.bytes) =
                (pool.keys.saturating_add(part.keys), pool.bytes.saturating_add(part.bytes));
            pool.is_ordered &= part.is_ordered;
            pool.quota_bytes =
                pool.quota_bytes.zip(part.quota_bytes).map(|(sum, one)| sum.saturating_add(one));
        };
        pools.entry(part.name.clone()).and_modify(add).or_insert(part);
    }
    pools.into_values().collect()
}
