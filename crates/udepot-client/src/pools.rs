//! Pools. A handle works on one, and gives handles for the others. Each server has each pool, and
//! a change to one is not atomic across them: after a failure, make it again.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::try_join_all;
use udepot_proto::command::{Command, Reply, Request};

use crate::handle::Inner;
use crate::link::Link;
use crate::{Error, Expiry, MAX_POOL_NAME_BYTES, PoolInfo, PoolOptions, Result};

impl Inner {
    pub(crate) fn pool(&self, name: &str) -> Result<Self> {
        if name.len() > MAX_POOL_NAME_BYTES {
            return Err(Error::invalid(format!(
                "a pool's name has at most {MAX_POOL_NAME_BYTES} bytes"
            )));
        }
        Ok(Self { pool: Bytes::copy_from_slice(name.as_bytes()), ..self.clone() })
    }

    /// An error that says that it was done before counts only if every server gives it.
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
pub(crate) async fn list(inner: &Inner, link: &Link) -> Result<Vec<PoolInfo>> {
    let (mut all, mut from) = (Vec::new(), String::new());
    loop {
        let (pools, has_more) = page(
            link.call(Request { pool: from.clone().into(), ..inner.request(Command::ListPools) })
                .await?,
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

methods! {
    /// A handle like this one, for whichever pool has this name at the time of each call. The
    /// default pool's name is empty.
    plain fn pool(&self, name: &str) -> Result<Self> {
        Ok(Self { inner: self.inner.pool(name)? })
    }

    /// Every pool that the token may read, by name, with the sums of all servers.
    async fn pools(&self) -> Vec<PoolInfo> {
        let lists: Vec<_> = self.inner.links().map(|link| list(&self.inner, link)).collect();
        Ok(merge(try_join_all(lists).await?.into_iter().flatten()))
    }

    /// The same of this handle's pool.
    async fn pool_info(&self) -> PoolInfo {
        let parts = self.inner.call_each(Command::PoolInfo).await.into_iter().map(|reply| page(reply?));
        merge(parts.collect::<Result<Vec<_>>>()?.into_iter().flat_map(|(pools, _)| pools)).pop().ok_or_else(Error::unexpected)
    }

    /// Creates a key space on each server that lacks it, and gives a handle for it. A quota is for
    /// each server.
    async fn create_pool(&self, name: &str, options: PoolOptions) -> Self {
        let (inner, command) = (self.inner.pool(name)?, Command::CreatePool { quota_bytes: options.quota_bytes, is_ordered: options.is_ordered });
        inner.bring_about(command, |error| matches!(error, Error::PoolExists { .. })).await?;
        Ok(Self { inner })
    }

    /// Removes a pool and its keys, from each server that has it.
    async fn drop_pool(&self, name: &str) -> () {
        self.inner.pool(name)?.bring_about(Command::DropPool, |error| matches!(error, Error::NoSuchPool { .. })).await
    }

    /// Removes every key of this handle's pool, and cancels its deadline.
    async fn clear(&self) -> () {
        self.inner.call_all(Command::Clear).await
    }

    /// Has this handle's pool cleared at a deadline. [`Expiry::Never`] cancels that.
    async fn clear_at(&self, deadline: Expiry) -> () {
        self.inner.call_all(Command::ClearAt(deadline)).await
    }

    /// Makes this handle's pool ordered on each server, or removes its order. The servers go on
    /// serving while they build it. A build that outlasts the time-out goes on: call again to wait for it.
    async fn set_ordered(&self, is_ordered: bool) -> () {
        self.inner.call_all(Command::SetOrdered(is_ordered)).await
    }

    /// Sets or lifts the quota that this handle's pool has on each server.
    async fn set_quota(&self, bytes: Option<u64>) -> () {
        self.inner.call_all(Command::SetQuota { quota_bytes: bytes }).await
    }
}
