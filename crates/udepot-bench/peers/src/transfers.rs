//! Durable transfers in fjall and redb, with a thread for each that is in flight.

use std::time::Instant;

use anyhow::{Context, Result};
use fjall::{KeyspaceCreateOptions, OptimisticTxDatabase, PersistMode, Readable};
use redb::{ReadableDatabase, ReadableTable, TableDefinition};
use udepot_load::dataset::{self, KEY_BYTES};
use udepot_load::transfers::{self, OPENING_BALANCE};
use udepot_load::{Sample, on_threads};

use crate::Order;

fn race(
    order: &Order,
    transfer: impl Fn([([u8; KEY_BYTES], i64); 2]) -> Result<()> + Sync,
) -> Result<Sample> {
    let deadline = Instant::now() + order.load().duration;
    on_threads(order.depth as usize, async |_| {
        transfers::repeat(order.keys, deadline, async |legs| transfer(legs)).await
    })
}

/// With `shares_flushes`, a transfer commits to the journal and flushes afterwards. One flush then covers
/// the commits of other threads too.
pub(crate) fn fjall(order: &Order, shares_flushes: bool) -> Result<Sample> {
    let database = OptimisticTxDatabase::builder(&order.directory).open()?;
    let accounts = database.keyspace("accounts", KeyspaceCreateOptions::default)?;
    for account in 0..order.keys {
        accounts.insert(&dataset::key(account)[..], &OPENING_BALANCE[..])?;
    }
    database.persist(PersistMode::SyncAll)?;
    let mode = if shares_flushes { PersistMode::Buffer } else { PersistMode::SyncData };
    let sample = race(order, |legs| {
        loop {
            let mut transaction = database.write_tx()?.durability(Some(mode));
            for (key, amount) in legs {
                let balance = transaction.get(&accounts, key)?.context("an account is lost")?;
                transaction.insert(&accounts, &key[..], &transfers::add(&balance, amount)[..]);
            }
            if transaction.commit()?.is_ok() {
                break;
            }
        }
        if shares_flushes {
            database.persist(PersistMode::SyncData)?;
        }
        Ok(())
    })?;
    transfers::audit(order.keys, |key| Ok(accounts.get(key)?))?;
    Ok(sample)
}

pub(crate) fn redb(order: &Order) -> Result<Sample> {
    const ACCOUNTS: TableDefinition<&[u8], [u8; 8]> = TableDefinition::new("accounts");
    let database = redb::Database::create(order.directory.join("redb"))?;
    let opening = database.begin_write()?;
    let mut accounts = opening.open_table(ACCOUNTS)?;
    for account in 0..order.keys {
        accounts.insert(&dataset::key(account)[..], OPENING_BALANCE)?;
    }
    drop(accounts);
    opening.commit()?;
    let sample = race(order, |legs| {
        let transaction = database.begin_write()?;
        let mut accounts = transaction.open_table(ACCOUNTS)?;
        for (key, amount) in legs {
            let balance = accounts.get(&key[..])?.context("an account is lost")?.value();
            accounts.insert(&key[..], transfers::add(&balance, amount))?;
        }
        drop(accounts);
        Ok(transaction.commit()?)
    })?;
    let accounts = database.begin_read()?.open_table(ACCOUNTS)?;
    transfers::audit(order.keys, |key| Ok(accounts.get(key)?.map(|balance| balance.value())))?;
    Ok(sample)
}
