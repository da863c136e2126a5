//! Durable transfers between two random accounts, beside the transactions of fjall and redb.

use std::time::Instant;

use anyhow::{Context, Result};
use udepot_core::{Batch, LocalStore};
use udepot_load::transfers::{self, OPENING_BALANCE};
use udepot_load::{Latencies, Load, Sample, Work, dataset, on_threads};

use super::put::DEPTH;
use super::usual::OURS;
use crate::bench::Bench;
use crate::peer::crates;
use crate::report::Target::AtLeast;

/// There is an account for every so many of the usual keys.
const KEYS_PER_ACCOUNT: u64 = 50;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let load = bench.load(
        Work::GET,
        DEPTH,
        0..bench.options.keys / KEYS_PER_ACCOUNT,
        OPENING_BALANCE.len(),
    );
    let theirs = |peer| crates::run(peer, bench.scratch()?.directory(), &load);
    let comparison = bench.compare(
        &format!(
            "Durable transfers among {} accounts, {DEPTH} in flight, on one core",
            load.keys.end
        ),
        &[
            (OURS, &|| ours(bench, &load)),
            ("redb", &|| theirs("redb-transfers")),
            ("fjall", &|| theirs("fjall-transfers")),
            ("fjall, sharing flushes", &|| theirs("fjall-shared-flush-transfers")),
        ],
    )?;
    for family in ["redb", "fjall"] {
        let ratio = comparison.ratio_to_best(OURS, family);
        bench.report().figure(
            &format!("Transfers: times {family} at its best"),
            ratio,
            AtLeast(3.0),
        );
    }
    Ok(())
}

fn ours(bench: &Bench, load: &Load) -> Result<Sample> {
    let (scratch, accounts) = (bench.scratch()?, load.keys.end);
    let store = bench.subject().create(&scratch.file(), (256 << 20) + 256 * accounts)?;
    for first in (0..accounts).step_by(1000) {
        let mut batch = Batch::new();
        (first..accounts.min(first + 1000))
            .for_each(|account| _ = batch.put(dataset::key(account), OPENING_BALANCE));
        store.blocking().apply(&batch)?;
    }
    let deadline = Instant::now() + load.duration;
    let sample = on_threads(1, async |_| {
        let (local, driver) = store.local_on_tokio()?;
        let driver = tokio::task::spawn_local(driver);
        let spawn = |_| tokio::task::spawn_local(slot(local.clone(), accounts, deadline));
        let mut all = Latencies::default();
        for slot in (0..load.depth).map(spawn).collect::<Vec<_>>() {
            all.merge(&slot.await??);
        }
        drop(local);
        driver.await?;
        Ok(all)
    })?;
    transfers::audit(accounts, |key| Ok(store.blocking().get(key)?))?;
    store.blocking().close()?;
    Ok(sample)
}

async fn slot(store: LocalStore, accounts: u64, deadline: Instant) -> Result<Latencies> {
    transfers::repeat(accounts, deadline, async |legs| {
        let body = async |transaction: udepot_core::Transaction<LocalStore>| {
            for (key, amount) in legs {
                let balance = transaction.get(key).await?.context("an account is lost")?;
                transaction.put(key, transfers::add(&balance, amount)).await?;
            }
            Ok(())
        };
        store.transaction(body).await
    })
    .await
}
