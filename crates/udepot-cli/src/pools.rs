//! `pool`.

use std::time::SystemTime;

use anyhow::Result;
use indicatif::{HumanBytes, HumanDuration};
use serde_json::{Value, json};
use udepot_core::{Expiry, PoolInfo, PoolOptions};

use crate::arguments::{PoolCommand, StoreAt};
use crate::console::{Console, printable};
use crate::exit::Status;
use crate::line::milliseconds;
use crate::store::Handle;

pub(crate) fn run(command: &PoolCommand, console: &Console) -> Result<Status> {
    let change = |at: &StoreAt, name: &str, change: &dyn Fn(Handle) -> Result<()>| {
        at.change(|store| change(store.pool(name)?).and_then(|()| store.pool(name)?.pool_info()))
    };
    let pool = match command {
        PoolCommand::List { store } => {
            let pools = store.read()?.pools()?;
            console.say(
                json!({ "pools": pools.iter().map(object).collect::<Value>() }),
                table(&pools),
            )?;
            return Ok(Status::Done);
        }
        PoolCommand::Drop { store, name } => {
            store.change(|store| store.drop_pool(name))?;
            console.say(json!({ "dropped": name }), "")?;
            return Ok(Status::Done);
        }
        PoolCommand::Create { store, name, quota, ordered } => {
            let options = quota
                .iter()
                .copied()
                .fold(PoolOptions::new().ordered(*ordered), PoolOptions::quota);
            store.change(|store| store.create_pool(name, options)?.pool_info())?
        }
        PoolCommand::Clear { store, name, after, cancel } => {
            change(store, name, &|pool| match after {
                Some(after) => pool.clear_at(Expiry::After(*after)),
                None if *cancel => pool.clear_at(Expiry::Never),
                None => pool.clear(),
            })?
        }
        PoolCommand::Order { store, name, remove } => {
            change(store, name, &|pool| pool.set_ordered(!remove))?
        }
        PoolCommand::Quota { store, name, size } => {
            change(store, name, &|pool| pool.set_quota(*size))?
        }
    };
    console.say(object(&pool), "")?;
    Ok(Status::Done)
}

pub(crate) fn object(pool: &PoolInfo) -> Value {
    json!({
        "name": pool.name,
        "keys": pool.keys,
        "bytes": pool.bytes,
        "quota_bytes": pool.quota_bytes,
        "clear_at_ms": pool.clear_at.map(milliseconds),
        "ordered": pool.is_ordered,
    })
}

pub(crate) fn table(pools: &[PoolInfo]) -> String {
    let row = |[keys, bytes, quota, cleared, ordered, name]: [&str; 6]| {
        format!("{keys:>12}  {bytes:>11}  {quota:>11}  {cleared:>11}  {ordered:>7}  {name}")
    };
    let rows = pools.iter().map(|pool| {
        let left = pool.clear_at.map(|at| at.duration_since(SystemTime::now()).unwrap_or_default());
        row([
            &pool.keys.to_string(),
            &HumanBytes(pool.bytes).to_string(),
            &pool.quota_bytes.map_or("-".into(), |quota| HumanBytes(quota).to_string()),
            &left.map_or("-".into(), |left| HumanDuration(left).to_string()),
            if pool.is_ordered { "yes" } else { "-" },
            &if pool.name.is_empty() {
                "(default)".into()
            } else {
                printable(pool.name.as_bytes())
            },
        ])
    });
    let header = row(["Keys", "Bytes", "Quota", "Cleared in", "Ordered", "Pool"]);
    [header].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}
