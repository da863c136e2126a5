//! The *folder*: the task that keeps the orders' deltas short, by rewriting leaves.
//!
//! It works in rounds. Each takes the leaves that are due and, while the deltas together are too long,
//! the next ones in turn. Only the folder changes leaves, and a round ends once its writes are applied.
//! So what it has read stays true, and meanwhile a delta can only grow at its end.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::Poll;

use futures_lite::future::or;
use futures_util::future::join_all;
use udepot_io::Driver;

use super::rewrite::{Chosen, Merged};
use super::room::fit;
use crate::engine::{Engine, IoContext};
use crate::log::{Answer, Log, outcome};
use crate::maintain::Signals;
use crate::maintain::background::Background;
use crate::trace::reached;
use crate::volume::{PoolIds, Stage, Volume};
use crate::write::Submission;
use crate::{Error, Result};

/// A round has at most so many leaves, and ends once their deltas take so many blocks.
const ROUND_LEAVES: usize = 256;
const ROUND_BLOCKS: usize = 2;
/// How many leaves a round looks at, which bounds how long it holds the orders' lock.
const ROUND_STEPS: usize = 4096;
/// An order is built again once the device has failed its reads in so many rounds in a row.
const MAX_FAILED_ROUNDS: u32 = 8;

/// A pool's id, and the separator of one of its leaves.
type LeafName = (u32, Vec<u8>);

struct Folder<'a> {
    engine: &'a Engine,
    volume: &'a Volume,
    io: Background<'a>,
    /// The leaf whose turn is next.
    hand: LeafName,
    failed_rounds: u32,
}

/// Folds until the cleaner stops.
pub(in crate::maintain) async fn fold_orders(engine: &Engine, driver: &Driver, signals: &Signals) {
    let (volume, log, io) = (&*engine.volume, engine.log(), Background::new(engine, driver));
    let mut folder = Folder { engine, volume, io, hand: LeafName::default(), failed_rounds: 0 };
    while !signals.has_stopped.get() {
        let (fold_bytes, ticks, has_orders) =
            log.with(|log| (fit(volume, log), log.ticks(), !volume.orders.is_empty()));
        // The room follows the index's memory and the store's space, so it is set again at each tick.
        let is_later = |log: &mut Log| {
            let has_changed =
                if has_orders { log.ticks() > ticks } else { !volume.orders.is_empty() };
            (signals.has_stopped.get() || has_changed).then_some(false)
        };
        let is_needed = poll_fn(|context| {
            match volume.orders.poll_needs_folding(fold_bytes, context.waker()) {
                true => Poll::Ready(true),
                false => Poll::Pending,
            }
        });
        let result = if or(is_needed, log.until(is_later)).await {
            folder.round(fold_bytes).await
        } else {
            Ok(())
        };
        let has_failed = result.is_err();
        let ticks = log.with(|log| {
            log.change_accounts(|accounts| accounts.order_room_mut().fault = result.err());
            // A build may be waiting for room.
            if volume.orders.lock().unfinished().next().is_some() {
                log.notify();
            }
            log.ticks()
        });
        if has_failed {
            rest(engine, signals, ticks).await;
        }
        futures_lite::future::yield_now().await;
    }
}

/// After a round that failed at this count of `ticks`, waits until another is worth trying. The fault
/// stands for one tick, so later writes wait for a new round.
async fn rest(engine: &Engine, signals: &Signals, ticks: u64) {
    let log = engine.log();
    log.until(|log| (signals.has_stopped.get() || log.ticks() > ticks).then_some(())).await;
    let applied = log.with(|log| {
        log.change_accounts(|accounts| accounts.order_room_mut().fault = None);
        log.applied()
    });
    let is_wanted = |log: &mut Log| {
        let is_building = || engine.volume.orders.lock().unfinished().next().is_some();
        signals.has_stopped.get() || log.applied() > applied || log.awaits_fold() || is_building()
    };
    log.until(|log| is_wanted(log).then_some(())).await;
}

impl Folder<'_> {
    async fn round(&mut self, fold_bytes: u64) -> Result<()> {
        self.engine.log().check_health()?;
        let reads = self
            .choose(fold_bytes)
            .into_iter()
            .map(|(name, chosen)| async { (name, self.merge(chosen).await) });
        let mut merged: BTreeMap<_, _> = join_all(reads).await.into_iter().collect();
        let (mut answers, mut result) = (Vec::new(), Ok(()));
        while let Some((_, first)) = merged.pop_first() {
            match self.with_neighbour(first, &mut merged).await {
                Ok(Some(leaf)) => answers.push(self.submit(&leaf)),
                Ok(None) => {}
                Err(error) => result = Err(error),
            }
        }
        self.failed_rounds = if result.is_err() { self.failed_rounds + 1 } else { 0 };
        for answer in answers {
            let written = async { outcome(answer?).await };
            result = result.and(written.await.map(drop));
        }
        // Under `buffer` a write is answered before it is applied.
        if self.engine.stage() == Stage::Decided {
            self.engine.log().wait_until_applied().await?;
        }
        result
    }

    /// The leaves of the next round. The deltas are too long from `fold_bytes` on.
    fn choose(&mut self, fold_bytes: u64) -> BTreeMap<LeafName, Chosen> {
        let (volume, mut orders) = (self.volume, self.volume.orders.lock());
        let (mut chosen, mut bytes) = (BTreeMap::new(), 0);
        let most_bytes = ROUND_BLOCKS * volume.geometry.block_bytes as usize;
        let mut add = |ids: PoolIds, leaf| {
            let leaf = Chosen::new(volume, ids, leaf);
            bytes += leaf.delta_bytes();
            chosen.insert((ids.id, leaf.separator.clone()), leaf);
            chosen.len() < ROUND_LEAVES && bytes < most_bytes
        };
        let (due, size) = (orders.take_due(ROUND_LEAVES), orders.size());
        let leaf_of = |(pool, separator): &LeafName| {
            let order = orders.table().get(pool)?;
            Some((order.ids, order.leaves.from(separator).next()?))
        };
        let taken = due
            .iter()
            .take_while(|name| leaf_of(name).is_none_or(|(ids, leaf)| add(ids, leaf)))
            .count();
        // Down to well below the threshold, so that a steady writer does not start a round for each leaf.
        let mut excess =
            (size.delta_bytes + volume.budget.delta_step_bytes / 4).saturating_sub(fold_bytes);
        if taken == due.len() && size.delta_bytes > fold_bytes {
            let (first, separator) = std::mem::take(&mut self.hand);
            let leaves = orders.table().range(first..).flat_map(|(&pool, order)| {
                let start = if pool == first { &separator[..] } else { &[] };
                order.leaves.from(start).map(|leaf| (order.ids, leaf))
            });
            let mut has_room = true;
            for (step, (ids, leaf)) in leaves.enumerate() {
                if !has_room || excess == 0 || step == ROUND_STEPS {
                    self.hand = (ids.id, leaf.separator().to_vec());
                    break;
                }
                // A leaf with a shorter delta than most is not yet worth its write.
                let delta_bytes = leaf.delta().len() as u64;
                if delta_bytes * size.leaves >= size.delta_bytes {
                    reached("a leaf is folded in its turn", || true);
                    (has_room, excess) = (add(ids, leaf), excess.saturating_sub(delta_bytes));
                }
            }
        }
        due.into_iter()
            .skip(taken + 1)
            .for_each(|(pool, separator)| orders.make_due(pool, separator));
        chosen.retain(|_, leaf| {
            orders.get(leaf.ids).is_some_and(|order| order.state.follows_writes())
        });
        chosen
    }

    /// `None` if the leaf's order is gone, or has to be built again.
    async fn merge(&self, chosen: Chosen) -> Result<Option<Merged>> {
        let ids = chosen.ids;
        match chosen.merge(self.volume, &self.io).await {
            Ok(merged) => Ok(Some(merged)),
            Err(error @ Error::Io { .. }) if self.failed_rounds < MAX_FAILED_ROUNDS => Err(error),
            Err(error) => {
                // The leaves of a pool that was cleared may be gone already.
                if self.volume.orders.lock().lose(ids) {
                    reached("a fold meets a damaged leaf", || true);
                    tracing::warn!("{error}: the order is built again");
                }
                Ok(None)
            }
        }
    }

    /// Joins a leaf that has few keys left with the next one, which may be among the `others`.
    async fn with_neighbour(
        &self,
        first: Result<Option<Merged>>,
        others: &mut BTreeMap<LeafName, Result<Option<Merged>>>,
    ) -> Result<Option<Merged>> {
        let Some(mut first) = first? else { return Ok(None) };
        let next = first.is_sparse(self.volume.budget.leaf_bytes).then(|| {
            let orders = self.volume.orders.lock();
            let next = orders.get(first.ids)?.leaves.from(first.separator()).nth(1)?;
            Some(Chosen::new(self.volume, first.ids, next))
        });
        let Some(next) = next.flatten() else { return Ok(Some(first)) };
        let next = match others.remove(&(first.ids.id, next.separator.clone())) {
            Some(next) => next,
            None => self.merge(next).await,
        };
        reached("two leaves are joined", || matches!(next, Ok(Some(_))));
        Ok(next?.map(|next| {
            first.absorb(next);
            first
        }))
    }

    fn submit(&self, merged: &Merged) -> Result<Answer> {
        let writes = merged.writes(self.volume.budget.leaf_bytes);
        reached("a leaf is split", || writes.len() > 2);
        let fold = Submission::Batch(writes.into());
        self.engine.writes().submit(self.io.caller(), &self.engine.default_pool(), &fold)
    }
}
