//! Reading a range of an ordered pool, as of a snapshot.
//!
//! The keys come from the [order](crate::volume::Orders): each leaf is read and merged with its
//! delta. Their values are then ordinary gets, many at a time, in which neighbours on the device share
//! a read. A leaf whose values keep taking reads of their own is noted as *scattered*, for the cleaner.

use std::ops::ControlFlow;
use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use udepot_log::leaf::{self, KeyList};

use super::{GetOutcome, IoContext, PoolSnapshot};
use crate::generate::Outlet;
use crate::trace::reached;
use crate::volume::{Count, Key, Leaf, Order};
use crate::{Entry, Error, KeyRange, Result, Value};

/// A range reads its first two leaves one by one, and then up to this many at a time.
const MAX_LEAVES_IN_FLIGHT: usize = 16;
/// A range without a limit starts with so many values in flight, and doubles that.
const FIRST_VALUES_IN_FLIGHT: usize = 16;
const MAX_VALUES_IN_FLIGHT: usize = 128;
/// No further value is read ahead once those in flight take this much.
const READ_AHEAD_BYTES: usize = 1 << 20;
const UNREADABLE_LEAF: &str = "part of the pool's order is unreadable; it is built again by itself";

/// How much of each value a range reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Values {
    None,
    /// As a scan does: of a large value, only the length.
    Small,
    Whole,
}

/// One key of a range.
pub(crate) struct Listed {
    pub(super) entry: Entry,
    /// In the store's time. Zero is never.
    pub(super) expiry_ms: u64,
    /// The key's order, if the value took a read that clustering could save.
    scattered_in: Option<Weak<Order>>,
}

impl Listed {
    pub(super) fn new(entry: Entry, expiry_ms: u64) -> Self {
        Self { entry, expiry_ms, scattered_in: None }
    }

    fn with(mut self, value_bytes: u64, value: Option<Value>) -> Self {
        (self.entry.value_bytes, self.entry.value) = (value_bytes, value);
        self
    }

    /// Hands the entry to the application. Only now does its read count towards clustering, since a
    /// caller who stops at the end of a page has the next page read the following values again.
    pub(crate) fn into_entry(self) -> Entry {
        if let Some(order) = self.scattered_in.and_then(|order| order.upgrade())
            && let Some(leaf) = order.leaves.from(&self.entry.key).next()
        {
            leaf.note_value_read();
        }
        self.entry
    }

    pub(crate) fn into_key(self) -> Vec<u8> {
        self.entry.key
    }

    /// The key and its value, which was read [whole](Values::Whole).
    pub(crate) fn into_pair(self) -> (Vec<u8>, Value) {
        let entry = self.into_entry();
        (entry.key, entry.value.expect("the value was read whole"))
    }
}

/// The keys of a range, some leaves at a time.
struct Listing<'a> {
    view: &'a PoolSnapshot,
    /// What is left of the range. `None` after its last leaf.
    rest: Option<KeyRange>,
    leaves_read: usize,
    /// The damage that the last leaves had, and that has yet to be reported.
    damage: Option<Error>,
}

impl Listing<'_> {
    /// Up to `most` of the next keys in the range's direction, which may be none.
    async fn next(&mut self, io: &impl IoContext, most: usize) -> Result<Option<Vec<Listed>>> {
        let Some(range) = self.rest.take().filter(|range| !range.is_empty()) else {
            return Ok(None);
        };
        let (order, count) = (self.view.order()?, self.leaves_read.clamp(1, MAX_LEAVES_IN_FLIGHT));
        let (leaves, rest): (Vec<_>, _) = if range.is_reversed {
            let mut has_start = false;
            let is_needed = |leaf: &&Leaf| {
                !std::mem::replace(&mut has_start, leaf.separator() <= &range.start[..])
            };
            let leaves: Vec<_> = order
                .leaves
                .below(range.end.as_deref())
                .take_while(is_needed)
                .take(count)
                .collect();
            let rest = leaves.last().map(|last| range.clone().below(last.separator()));
            (leaves, rest)
        } else {
            let is_before_end =
                |leaf: &&Leaf| range.end.as_deref().is_none_or(|end| leaf.separator() < end);
            let mut leaves = order.leaves.from(&range.start).take_while(is_before_end);
            let some = leaves.by_ref().take(count).collect();
            (some, leaves.next().map(|next| range.clone().at_least(next.separator())))
        };
        (self.rest, self.leaves_read) = (rest, self.leaves_read + leaves.len());
        let mut listed = Vec::new();
        for keys in join_all(leaves.into_iter().map(|leaf| self.read(io, leaf, &range, most))).await
        {
            let keys = match keys {
                Err(error @ Error::Damaged { .. }) => {
                    self.damage = Some(error);
                    continue;
                }
                keys => keys?,
            };
            listed.reserve(keys.len().min(most));
            let place = |step| if range.is_reversed { keys.len() - 1 - step } else { step };
            for (key, expiry_ms) in (0..keys.len()).map(|step| keys.get(place(step))) {
                let entry = Entry { key: key.to_vec(), value: None, value_bytes: 0 };
                listed.push(Listed::new(entry, expiry_ms));
                if listed.len() == most {
                    self.rest = Some(range.clone().after(key));
                    return Ok(Some(listed));
                }
            }
        }
        Ok(Some(listed))
    }

    /// The keys of one leaf that lie in `range`, and had not expired. A forward range takes only the
    /// first `most`. A reversed range takes all, since a leaf can only be decoded forwards.
    async fn read(
        &self,
        io: &impl IoContext,
        leaf: &Leaf,
        range: &KeyRange,
        most: usize,
    ) -> Result<KeyList> {
        let (PoolSnapshot { snapshot, ids, .. }, engine) = (self.view, self.view.engine());
        let key = engine.volume.key(ids.order_id, leaf.separator());
        let stored = match leaf.is_stored() {
            true => snapshot.find(io, key, |_| u64::MAX).await.transpose(),
            false => None,
        };
        let bytes = match &stored {
            Some(Ok((value, _))) => Some(&value[..]),
            Some(Err(Error::Damaged { .. })) => None,
            Some(Err(error)) => return Err(error.clone()),
            None => (!leaf.is_stored()).then_some(&[][..]),
        };
        // A range starts or ends somewhere in the leaf, and so takes about half of it.
        let mut keys = KeyList::for_encoded(bytes.map_or(0, <[u8]>::len) / 2);
        let (mut live, mut doubt, mut has_begun) = (0, None, false);
        let value_reads = leaf.value_reads();
        let take = |key: &[u8], expiry_ms| {
            has_begun = has_begun || leaf::compare(key, &range.start).is_ge();
            let has_enough = keys.len() == most && !range.is_reversed;
            let is_done =
                has_enough || range.end.as_ref().is_some_and(|end| leaf::compare(key, end).is_ge());
            let is_wanted = has_begun && !is_done;
            if snapshot.expiry_ms(expiry_ms).is_some() {
                live += 1;
                if is_wanted {
                    keys.push(key, expiry_ms);
                }
            } else if doubt.is_none() && is_wanted {
                doubt = snapshot.check_expired(engine.volume.key(ids.id, key)).err();
            }
            // With more live keys than counted reads, the leaf is neither empty nor scattered.
            match is_done && live > value_reads {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        };
        let merge = |bytes| leaf::merge_until(leaf.separator(), (bytes, leaf.delta()), take);
        if bytes.and_then(merge).is_none() {
            return Err(self.give_up(stored.and_then(Result::err)));
        }
        doubt.map_or(Ok(()), Err)?;
        // Otherwise every range would wade through the leaves at the head of a queue.
        if live == 0 && !leaf.separator().is_empty() {
            reached("a range meets a leaf without keys", || true);
            engine.volume.orders.lock().make_due(ids.id, leaf.separator().to_vec());
        }
        // Reading each value once is never worth moving them all.
        let can_cluster = !engine.is_read_only && !engine.volume.budget.is_cache();
        if can_cluster
            && value_reads > live.min(Leaf::MAX_VALUE_READS - 1)
            && engine.volume.orders.lock().note_scattered(*ids, leaf.separator())
        {
            leaf.forget_value_reads();
        }
        Ok(keys)
    }

    /// Has the order built again, since one of its leaves is unreadable.
    #[cold]
    fn give_up(&self, cause: Option<Error>) -> Error {
        let (engine, what) = (self.view.engine(), UNREADABLE_LEAF);
        reached("a range meets a damaged leaf", || true);
        if !engine.is_read_only {
            engine.volume.orders.lock().lose(self.view.ids);
        }
        match cause {
            Some(Error::Damaged { path, offset, .. }) => Error::Damaged { path, offset, what },
            _ => Error::Damaged { path: engine.volume.path.clone(), offset: 0, what },
        }
    }
}

impl PoolSnapshot {
    /// Sends the range's keys, some at a time. A damaged value or leaf is an item, and any other error the end.
    pub(crate) async fn range(
        &self,
        io: &impl IoContext,
        range: KeyRange,
        values: Values,
        outlet: Outlet<Vec<Result<Listed>>>,
    ) -> Result<()> {
        self.engine().check_open()?;
        // Only a key's record tells it from a stray, which may share a live key's fingerprint.
        let values = match (values, self.order()?.may_have_strays) {
            (Values::None, true) => Values::Small,
            _ => values,
        };
        let io = io.overlapping();
        let mut left = range.limit.map_or(usize::MAX, |limit| limit as usize);
        let mut depth =
            if range.limit.is_some() { MAX_VALUES_IN_FLIGHT } else { FIRST_VALUES_IN_FLIGHT };
        let mut listing = Listing {
            view: self,
            rest: Some(range).filter(|_| !self.is_overdue),
            leaves_read: 0,
            damage: None,
        };
        while left > 0
            && let Some(listed) = listing.next(io, left).await?
        {
            if let Some(damage) = listing.damage.take() {
                left -= 1;
                outlet.send(vec![Err(damage)]).await;
            }
            let mut listed = listed.into_iter();
            while left > 0 && listed.len() > 0 {
                self.engine().check_open()?;
                let (before, asked) = (listed.len(), depth.min(left).min(listed.len()));
                let items = match values {
                    Values::None => listed.by_ref().take(left).map(Ok).collect(),
                    _ => self.with_values(io, &mut listed, asked, values).await?,
                };
                // What was read beyond a large value is read again, so few reads should go there.
                depth = match before - listed.len() {
                    taken if taken < asked => taken.max(1),
                    _ => (2 * depth).min(MAX_VALUES_IN_FLIGHT),
                };
                left -= items.len();
                outlet.send(items).await;
            }
        }
        Ok(())
    }

    /// Reads the values of up to `most` of the next keys. A large value that is read whole comes alone.
    async fn with_values(
        &self,
        io: &impl IoContext,
        listed: &mut std::vec::IntoIter<Listed>,
        most: usize,
        values: Values,
    ) -> Result<Vec<Result<Listed>>> {
        let (volume, mut bytes) = (&*self.engine().volume, 0);
        let mut keys: Vec<_> =
            listed.as_slice().iter().take(most).map(|one| self.hash(&one.entry.key)).collect();
        let fits = |&&key: &&Key<'_>| {
            let is_room = bytes < READ_AHEAD_BYTES;
            bytes += volume.read_bytes(key);
            is_room
        };
        keys.truncate(keys.iter().take_while(fits).count());
        let mut reads = Vec::new();
        let outcomes = self.get_usual(io, &keys, |place| reads.push(place)).await?;
        let unusual =
            keys.iter().zip(&outcomes).filter(|(_, one)| matches!(one, GetOutcome::Unusual));
        let finds: Vec<_> =
            unusual.map(|(key, _)| self.find(io, key.bytes, |_| u64::MAX)).collect();
        let mut others = join_all(finds).await.into_iter();
        // Any range takes one read. The others count towards the clustering of these leaves.
        let order = Arc::downgrade(&self.order()?);
        for &place in reads.iter().skip(1) {
            listed.as_mut_slice()[place].scattered_in = Some(order.clone());
        }

        let mut items = Vec::with_capacity(outcomes.len());
        for outcome in outcomes {
            let live = match outcome {
                GetOutcome::Present(value) => {
                    let one = listed.next().expect("a value was read for each key");
                    items.push(Ok(one.with(value.len() as u64, Some(value))));
                    continue;
                }
                GetOutcome::Absent => Ok(None),
                GetOutcome::Unusual => others.next().expect("each was looked for"),
            };
            let is_large = matches!(&live, Ok(Some((_, stored))) if stored.header.large.is_some());
            let is_alone = is_large && values == Values::Whole;
            if is_alone && !items.is_empty() {
                break;
            }
            let one = listed.next().expect("a value was read for each key");
            let item = match live {
                // A cache has evicted the key, or it is a stray.
                Ok(None) => continue,
                Ok(Some((_, stored))) if is_large && !is_alone => {
                    Ok(one.with(stored.header.whole_bytes(), None))
                }
                Ok(Some(live)) => {
                    let value = self.whole(io, live, |_| u64::MAX).await;
                    value.map(|value| one.with(value.len() as u64, Some(value)))
                }
                Err(error) => Err(error),
            };
            match item {
                Ok(_) | Err(Error::Damaged { .. }) => items.push(item),
                Err(error) => return Err(error),
            }
            if is_alone {
                break;
            }
        }
        volume.counters.add(Count::Hits, items.len());
        Ok(items)
    }
}
