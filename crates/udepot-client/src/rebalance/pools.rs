//! Gives one server the pools and the plugins of another.

use bytes::Bytes;
use udepot_proto::command::{Command, Reply, Request, ShardCommand};

use crate::calls::list_pools_by;
use crate::link::Link;
use crate::{Error, Expiry, PluginInfo, PoolInfo, Result};

pub(super) fn request(pool: &PoolInfo, command: Command) -> Request {
    Request { pool: Bytes::copy_from_slice(pool.name.as_bytes()), command }
}

pub(super) async fn list(link: &Link) -> Result<Vec<PoolInfo>> {
    list_pools_by(link, Command::ListPools).await
}

pub(super) async fn plugins(link: &Link, pool: &PoolInfo) -> Result<Vec<PluginInfo>> {
    match link.call(request(pool, Command::ListPlugins)).await? {
        Reply::Plugins(plugins) => Ok(plugins),
        _ => Err(Error::unexpected()),
    }
}

/// Adds what `link` lacks, and removes nothing. A pool that is there keeps its quota, if it has one.
pub(super) async fn copy(model: &Link, link: &Link) -> Result<()> {
    let present = list(link).await?;
    for pool in list(model).await? {
        let (quota_bytes, is_ordered) = (pool.quota_bytes, pool.is_ordered);
        let mut changes = Vec::new();
        let own = present.iter().find(|own| own.name == pool.name);
        match own {
            None => changes.push(Command::CreatePool { quota_bytes, is_ordered }),
            Some(own) => {
                let lacks_quota = own.quota_bytes.is_none() && quota_bytes.is_some();
                changes.extend(lacks_quota.then_some(Command::SetQuota { quota_bytes }));
                changes
                    .extend((is_ordered && !own.is_ordered).then_some(Command::SetOrdered(true)));
            }
        }
        changes.extend(pool.clear_at.map(|time| Command::ClearAt(Expiry::At(time))));
        for change in changes {
            link.call(request(&pool, change)).await?;
        }
        // An attachment replaces the plugin of its name, and keeps that plugin's place.
        for PluginInfo { name, options, .. } in plugins(model, &pool).await? {
            let asking = Command::Shard(ShardCommand::Module { name: name.clone() }.into());
            let Reply::Data(module) = model.call(request(&pool, asking)).await? else {
                return Err(Error::unexpected());
            };
            link.call(request(&pool, Command::Attach { name, options, module })).await?;
        }
    }
    Ok(())
}
