//! The index in the client, as in the paper's section 4.3. It has all that is kept in memory, and
//! answers queries from there. The server has a copy, with a key for each update, from which the
//! client could be rebuilt.
//!
//! It summarises with the plugin's own code, natively. Summaries are stored, and old quanta deleted
//! in batches, in the background.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::Result;
use tokio::task::JoinSet;
use udepot_cdp::{Extent, Update, overlay};
use udepot_client::{Batch, Client, PoolOptions};

use super::index::{Index, KEPT_QUANTA};

const DELETES_PER_BATCH: u64 = 256;

struct Quantum {
    /// The map at its start.
    base: Vec<Extent>,
    updates: Vec<Update>,
    /// Where its updates are stored.
    pool: Client,
}

pub(super) struct Plain {
    client: Client,
    name: String,
    size: u64,
    has_pools: bool,
    /// The number of the first of these. The last is not full.
    first: u64,
    quanta: VecDeque<Quantum>,
    background: JoinSet<Result<()>>,
}

fn key(name: &str, letter: u8, number: u64) -> Vec<u8> {
    [name.as_bytes(), &[letter], &number.to_be_bytes()].concat()
}

impl Quantum {
    fn map(&self, time_ns: u64, blocks: Range<u64>) -> Vec<Extent> {
        let updates = self.updates.iter().take_while(|update| update.time_ns <= time_ns);
        let writes = self.base.iter().copied().chain(updates.map(|update| update.extent));
        overlay(
            &writes.filter(|extent| extent.meets(&blocks)).collect::<Vec<_>>(),
            blocks,
            usize::MAX,
        )
        .0
    }
}

impl Plain {
    pub(super) async fn open(
        client: &Client,
        name: String,
        size: u64,
        has_pools: bool,
    ) -> Result<Self> {
        let (quanta, background) = Default::default();
        let mut plain =
            Self { client: client.clone(), name, size, has_pools, first: 0, quanta, background };
        plain.begin_quantum(Vec::new()).await.map(|()| plain)
    }

    fn pool_name(&self, quantum: u64) -> String {
        format!("{}/{quantum}", self.name)
    }

    async fn begin_quantum(&mut self, base: Vec<Extent>) -> Result<()> {
        let name = self.pool_name(self.first + self.quanta.len() as u64);
        let pool = match self.has_pools {
            true => self.client.create_pool(&name, PoolOptions::new()).await?,
            false => self.client.clone(),
        };
        self.quanta.push_back(Quantum {
            base,
            updates: Vec::with_capacity(self.size as usize),
            pool,
        });
        Ok(())
    }

    async fn end_quantum(&mut self) -> Result<()> {
        let summary = self.quanta.back().expect("one is open").map(u64::MAX, 0..u64::MAX);
        let (client, mut bytes) = (self.client.clone(), Vec::new());
        Extent::encode_all(&summary, &mut bytes);
        let summary_key = key(&self.name, b's', self.first + self.quanta.len() as u64);
        self.background.spawn(async move { Ok(client.put(summary_key, bytes).await.map(drop)?) });
        self.begin_quantum(summary).await?;
        if self.quanta.len() as u64 > KEPT_QUANTA + 1 {
            let (client, name, old) = (self.client.clone(), self.name.clone(), self.first);
            let (pool, updates) = (
                self.has_pools.then(|| self.pool_name(old)),
                old * self.size..(old + 1) * self.size,
            );
            self.background.spawn(async move {
                client.delete(key(&name, b's', old)).await?;
                if let Some(pool) = pool {
                    return Ok(client.drop_pool(&pool).await?);
                }
                for first in updates.clone().step_by(DELETES_PER_BATCH as usize) {
                    let mut batch = Batch::new();
                    for number in first..updates.end.min(first + DELETES_PER_BATCH) {
                        batch.delete(key(&name, b'u', number));
                    }
                    client.apply(&batch).await?;
                }
                Ok(())
            });
            self.quanta.pop_front();
            self.first += 1;
        }
        Ok(())
    }
}

impl Index for Plain {
    async fn append(&mut self, mut updates: &[Update]) -> Result<()> {
        while !updates.is_empty() {
            let start = (self.first + self.quanta.len() as u64 - 1) * self.size;
            let open = self.quanta.back_mut().expect("one is open");
            let count = updates.len().min(self.size as usize - open.updates.len());
            let (now, next) =
                (updates.split_off(..count).expect("counted"), start + open.updates.len() as u64);
            if let [update] = now {
                open.pool.put(key(&self.name, b'u', next), update.encode()).await?;
            } else {
                let mut batch = Batch::new();
                for (update, number) in now.iter().zip(next..) {
                    batch.put(key(&self.name, b'u', number), update.encode());
                }
                open.pool.apply(&batch).await?;
            }
            open.updates.extend(now);
            if open.updates.len() as u64 == self.size {
                self.end_quantum().await?;
            }
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result<()> {
        std::mem::take(&mut self.background).join_all().await.into_iter().collect()
    }

    async fn query(&self, time_ns: u64, blocks: Range<u64>) -> Result<Vec<Extent>> {
        let has_begun = |quantum: &Quantum| {
            quantum.updates.first().is_some_and(|first| first.time_ns <= time_ns)
        };
        Ok(self.quanta[self.quanta.partition_point(has_begun).saturating_sub(1)]
            .map(time_ns, blocks))
    }
}
