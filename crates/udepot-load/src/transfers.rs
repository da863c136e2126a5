//! Transfers between two accounts, each a transaction that reads both and writes both.

use std::time::Instant;

use anyhow::{Result, ensure};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::dataset::{self, KEY_BYTES};
use crate::{Latencies, interrupt};

/// What every account starts with.
pub const OPENING_BALANCE: [u8; 8] = 1000i64.to_le_bytes();

fn number(balance: &[u8]) -> i64 {
    i64::from_le_bytes(balance.try_into().expect("a balance has 8 bytes"))
}

/// The balance after `amount` is added to it.
pub fn add(balance: &[u8], amount: i64) -> [u8; 8] {
    (number(balance) + amount).to_le_bytes()
}

/// Makes one transfer after another until `deadline`. `transfer` gets two keys, each with its amount.
pub async fn repeat(
    accounts: u64,
    deadline: Instant,
    transfer: impl AsyncFn([([u8; KEY_BYTES], i64); 2]) -> Result<()>,
) -> Result<Latencies> {
    let (mut random, mut latencies) = (SmallRng::from_os_rng(), Latencies::default());
    let mut began = Instant::now();
    while began < deadline {
        interrupt::check()?;
        let from = random.random_range(0..accounts);
        let to = (from + random.random_range(1..accounts)) % accounts;
        transfer([(dataset::key(from), -1), (dataset::key(to), 1)]).await?;
        let ended = Instant::now();
        latencies.record(ended - std::mem::replace(&mut began, ended), 1);
    }
    Ok(latencies)
}

/// Fails unless the accounts have the total that they started with.
pub fn audit<B: AsRef<[u8]>>(
    accounts: u64,
    balance: impl Fn(&[u8]) -> Result<Option<B>>,
) -> Result<()> {
    let mut gain = 0;
    for account in 0..accounts {
        gain += balance(&dataset::key(account))?.map_or(0, |one| number(one.as_ref()))
            - number(&OPENING_BALANCE);
    }
    ensure!(gain == 0, "the transfers have changed the total by {gain}");
    Ok(())
}
