//! Checking each order against the keys of its pool.
//!
//! The check meets keys and leaves in no order, and keeps neither. It adds up a hash of each key and
//! its expiry on both sides, and the sums agree only if the keys do.

use std::collections::BTreeMap;
use std::sync::Arc;

use udepot_log::leaf;
use udepot_log::record::Record;

use super::{Harm, Reporter};
use crate::volume::{Now, Order, Volume};

/// What was met of one order.
struct Tally {
    order: Arc<Order>,
    /// The hashes of the pool's keys, less those of the order's.
    balance: u64,
    leaves: u64,
    is_damaged: bool,
}

pub(super) struct OrderAudit<'a> {
    volume: &'a Volume,
    /// A key that had expired by then may be on either side alone.
    now: Now,
    /// By the id of the pool.
    tallies: BTreeMap<u32, Tally>,
    /// The id of each pool, by the id of its order.
    pools: BTreeMap<u32, u32>,
}

impl<'a> OrderAudit<'a> {
    pub(super) fn new(volume: &'a Volume, now: Now) -> Self {
        let table = volume.orders.lock().table().clone();
        let complete = table.values().filter(|order| order.state.is_complete());
        let tally = |order: &Arc<Order>| {
            (order.ids.id, Tally { order: order.clone(), balance: 0, leaves: 0, is_damaged: false })
        };
        let pools = complete.clone().map(|order| (order.ids.order_id, order.ids.id)).collect();
        Self { volume, now, tallies: complete.map(tally).collect(), pools }
    }

    /// Adds what another thread has met.
    pub(super) fn add(&mut self, other: Self) {
        for (sum, tally) in self.tallies.values_mut().zip(other.tallies.into_values()) {
            sum.balance = sum.balance.wrapping_add(tally.balance);
            sum.leaves += tally.leaves;
            sum.is_damaged |= tally.is_damaged;
        }
    }

    fn hash(volume: &Volume, now: Now, key: &[u8], expiry_ms: u64) -> u64 {
        let is_live = expiry_ms == 0 || expiry_ms > now.store_ms;
        if is_live {
            volume.key(0, key).hash.wrapping_mul(2u64.wrapping_mul(expiry_ms) | 1)
        } else {
            0
        }
    }

    /// Counts the live record of a key.
    #[inline]
    pub(super) fn take_key(&mut self, Record { header, key }: &Record<'_>) {
        if let Some(tally) = self.tallies.get_mut(&header.pool) {
            tally.balance = tally.balance.wrapping_add(Self::hash(
                self.volume,
                self.now,
                key,
                header.expiry_ms,
            ));
        }
    }

    /// Counts a live leaf, whose value may be unreadable.
    pub(super) fn take_leaf(&mut self, order_id: u32, separator: &[u8], value: Option<&[u8]>) {
        let Some(tally) = self.pools.get(&order_id).and_then(|pool| self.tallies.get_mut(pool))
        else {
            return;
        };
        let Tally { order, balance, leaves, is_damaged } = tally;
        let mut known = order.leaves.from(separator);
        let (leaf, next) =
            (known.next().filter(|leaf| leaf.separator() == separator), known.next());
        let take = |key: &[u8], expiry_ms| {
            *is_damaged |= key < separator || next.is_some_and(|next| key >= next.separator());
            *balance = balance.wrapping_sub(Self::hash(self.volume, self.now, key, expiry_ms));
        };
        let merged = leaf
            .zip(value)
            .and_then(|(leaf, value)| leaf::merge(separator, (value, leaf.delta()), take));
        (*leaves, *is_damaged) = (*leaves + 1, *is_damaged || merged.is_none());
    }

    /// Reports the orders that are wrong. Keys that are lost, which were reported already, leave the
    /// sums apart too.
    pub(super) fn finish(mut self, reporter: &mut Reporter<'_>) {
        // An order's first leaf has no record until it is first written.
        let orders = self.tallies.values().map(|tally| &tally.order);
        let unwritten: Vec<_> = orders
            .filter(|order| order.leaves.from(&[]).take(1).any(|first| !first.is_stored()))
            .map(|order| order.ids.order_id)
            .collect();
        unwritten.into_iter().for_each(|order_id| self.take_leaf(order_id, &[], Some(&[])));
        for Tally { order, balance, leaves, is_damaged } in self.tallies.into_values() {
            let what = if is_damaged || leaves != order.leaves.size().leaves {
                "part of the pool's order is unreadable; the store builds it again when a range or a write meets that"
            } else if balance != 0 && reporter.summary.lost == 0 {
                "the pool's order disagrees with its keys; take the order off the pool, and give it one again"
            } else {
                continue;
            };
            reporter.report_of(Harm::Damaged, None, what, Some(&order.name), None);
        }
    }
}
