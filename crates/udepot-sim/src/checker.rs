//! The model: is there an order of one key's requests that explains every answer?
//!
//! It keeps the set of all explanations so far. Each also names the state that a power cut would
//! bring back, which is any state since the last that was promised to be durable. A crash turns
//! the set into the states that the next life may start from.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use udepot_core::Durability;

use crate::catalog::{Catalog, WriteId};
use crate::history::{Effect, Moment, Request, Sight, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    write: WriteId,
    expiry_ms: u64,
    has_expired: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Explanation {
    state: Option<Entry>,
    survivor: Option<Entry>,
    /// The pending requests that have happened, or never will, by their slots.
    settled: u128,
}

/// The terms of one life.
pub(crate) struct Terms<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) durability: Durability,
    /// All that was answered before this point was promised to be durable.
    pub(crate) flushed: u64,
    pub(crate) end: Moment,
    /// Whether the store has set out to evict the key.
    pub(crate) is_evicted: bool,
}

/// All that one key can be.
#[derive(Clone, Debug)]
pub(crate) struct Register(BTreeSet<Explanation>);

impl Default for Register {
    fn default() -> Self {
        Self(BTreeSet::from([Explanation::default()]))
    }
}

impl Register {
    /// Recovery makes durable what it finds.
    pub(crate) fn reopen(&mut self) {
        self.remap(|old| [Explanation { survivor: old.state, ..old }; 2]);
    }

    pub(crate) fn lose_power(&mut self) {
        self.remap(|old| [Explanation { state: old.survivor, ..old }; 2]);
    }

    /// The key may be gone for good.
    pub(crate) fn allow_eviction(&mut self) {
        self.0.insert(Explanation::default());
    }

    /// What was written survives. That a value was seen to expire need not have been written.
    pub(crate) fn lose_process(&mut self) {
        self.remap(|old| {
            let revived = old.state.map(|entry| Entry { has_expired: false, ..entry });
            [
                old,
                Explanation {
                    state: if old.state == old.survivor { old.state } else { revived },
                    ..old
                },
            ]
        });
    }

    fn remap(&mut self, map: impl Fn(Explanation) -> [Explanation; 2]) {
        if self.0.len() > 1 || self.0.iter().any(|only| only.state != only.survivor) {
            self.0 = self.0.iter().copied().flat_map(map).collect();
        }
    }

    /// Takes in one life's requests, in the order of their start. Panics if nothing explains them.
    pub(crate) fn check(&mut self, requests: &[Request], terms: &Terms<'_>) {
        let before = self.clone();
        let mut answers: Vec<&Request> =
            requests.iter().filter(|request| request.is_certain).collect();
        answers.sort_by_key(|request| request.end.order);
        let mut search = Search { pending: Vec::new(), terms };
        let mut starts = requests.iter().peekable();
        for answer in answers.into_iter().map(Some).chain([None]) {
            let mut now = answer.map_or(terms.end, |answer| answer.end);
            while let Some(request) = starts.next_if(|request| request.start.order < now.order) {
                search.admit(request);
            }
            // The clear at a deadline waits for the writes that began before it, and reads wait for
            // the clear. So any of these may find its key expired at any time until it is answered.
            if answer.is_some_and(|answer| matches!(answer.step.1, Effect::Lapse(_))) {
                let ends = search.pending.iter().flatten().map(|request| request.end.time_ms);
                now.time_ms = ends.fold(now.time_ms, u64::max);
            }
            self.0 = search.advance(std::mem::take(&mut self.0), answer, now);
            if self.0.is_empty() {
                let started = requests.partition_point(|other| other.start.order < now.order);
                let recent = requests[started.saturating_sub(20)..started].iter();
                let recent: String = recent.map(|other| format!("\n  {other}")).collect();
                let (answer, Terms { durability, flushed, .. }) =
                    (answer.expect("doing nothing explains an end"), terms);
                panic!(
                    "P1 to P4, P8: nothing explains {answer}\nunder {durability}, flushed at {flushed}, \
                     opened as {before:?}, after:{recent}"
                );
            }
        }
    }
}

/// The explanations that are worth following. An uncertain request need never happen, so one that
/// leaves it unsettled explains all that one does which differs only in having settled it. Without
/// that, each such request would double the search.
struct Frontier {
    /// The slots of the uncertain requests.
    uncertain: u128,
    /// For each explanation without those slots, the sets of them with which it has been met.
    met: BTreeMap<Explanation, Vec<u128>>,
    /// First in, first out, so that the smaller sets tend to come first.
    queue: VecDeque<Explanation>,
}

impl Frontier {
    fn offer(&mut self, explanation: Explanation) {
        let own = explanation.settled & self.uncertain;
        let rest = Explanation { settled: explanation.settled ^ own, ..explanation };
        let sets = self.met.entry(rest).or_default();
        if sets.iter().all(|other| other & !own != 0) {
            sets.push(own);
            self.queue.push_back(explanation);
        }
    }
}

struct Search<'a> {
    pending: Vec<Option<&'a Request>>,
    terms: &'a Terms<'a>,
}

impl<'a> Search<'a> {
    fn admit(&mut self, request: &'a Request) {
        assert!(request.is_certain || request.step.1 != Effect::None, "{request} says nothing");
        match self.pending.iter_mut().find(|slot| slot.is_none()) {
            Some(slot) => *slot = Some(request),
            None => self.pending.push(Some(request)),
        }
        assert!(self.pending.len() <= 128, "the checker follows 128 requests to a key at a time");
    }

    fn unsettled(&self, explanation: Explanation) -> impl Iterator<Item = (u128, &'a Request)> {
        let slots = self
            .pending
            .iter()
            .enumerate()
            .filter_map(|(slot, request)| Some((1 << slot, (*request)?)));
        slots.filter(move |(bit, _)| explanation.settled & bit == 0)
    }

    /// Every way to go on until `answer` has happened or, without one, for any number of steps.
    fn advance(
        &mut self,
        from: BTreeSet<Explanation>,
        answer: Option<&Request>,
        now: Moment,
    ) -> BTreeSet<Explanation> {
        let slot = self
            .pending
            .iter()
            .position(|other| other.zip(answer).is_some_and(|(a, b)| std::ptr::eq(a, b)));
        let goal: u128 = slot.map_or(0, |slot| 1 << slot);
        let all = self.unsettled(Explanation::default());
        let uncertain = all.filter(|(_, request)| !request.is_certain).map(|(bit, _)| bit).sum();
        let mut frontier = Frontier { uncertain, met: BTreeMap::new(), queue: VecDeque::new() };
        from.into_iter().for_each(|explanation| frontier.offer(explanation));
        let mut reached = Vec::new();
        while let Some(explanation) = frontier.queue.pop_front() {
            if explanation.settled & goal == goal {
                reached.push(explanation);
                if answer.is_some() {
                    continue;
                }
            }
            self.successors(explanation, now).into_iter().for_each(|next| frontier.offer(next));
        }
        let over = if answer.is_some() {
            reached.iter().fold(!0, |all, one| all & one.settled)
        } else {
            !0
        };
        let mut freed = 0;
        for (slot, request) in self.pending.iter_mut().enumerate() {
            let bit = 1 << slot;
            if request
                .take_if(|request| over & bit != 0 && (bit == goal || !request.is_certain))
                .is_some()
            {
                freed |= bit;
            }
        }
        reached
            .into_iter()
            .map(|one| Explanation { settled: one.settled & !freed, ..one })
            .collect()
    }

    fn successors(&self, from: Explanation, now: Moment) -> Vec<Explanation> {
        let mut next = Vec::new();
        let mut change = |state: Option<Entry>, settled: u128, is_durable: bool| {
            next.push(Explanation { state, survivor: state, settled });
            if !is_durable && now.order > self.terms.flushed {
                next.push(Explanation { state, survivor: from.survivor, settled });
            }
        };
        for (bit, request) in self.unsettled(from) {
            let Some((state, skipped)) = self.apply(from, request) else { continue };
            let settled = from.settled | bit | skipped;
            if let Effect::Lapse(deadline_ms) = request.step.1 {
                if deadline_ms <= now.time_ms {
                    change(state, settled, false);
                }
            } else if request.step.1 != Effect::None {
                change(state, settled, self.terms.durability == Durability::Sync);
            } else if skipped == 0 {
                // A read that fits now loses nothing by happening now.
                return vec![Explanation { settled, ..from }];
            } else {
                change(state, settled, false);
            }
        }
        if let Some(entry) = from
            .state
            .filter(|entry| !entry.has_expired && (1..=now.time_ms).contains(&entry.expiry_ms))
        {
            change(Some(Entry { has_expired: true, ..entry }), from.settled, false);
        }
        if self.terms.is_evicted && from.state.is_some() {
            change(None, from.settled, self.terms.durability == Durability::Sync);
        }
        next
    }

    /// The state after `request`, and the uncertain requests that it rules out, if it can happen.
    fn apply(&self, from: Explanation, request: &Request) -> Option<(Option<Entry>, u128)> {
        let Step(sight, effect) = request.step;
        let live = from.state.filter(|entry| !entry.has_expired);
        let fits = match (sight, live) {
            (Sight::Anything, _) | (Sight::Absent, None) => true,
            (Sight::Absent, Some(_)) | (_, None) => false,
            (_, Some(entry)) if (1..=request.start.time_ms).contains(&entry.expiry_ms) => false,
            (Sight::Present, Some(_)) => true,
            (Sight::Write(write), Some(entry)) => entry.write == write,
            (Sight::Version(version), Some(entry)) => {
                self.terms.catalog.may_have(entry.write, version)
            }
        };
        let mut skipped = 0;
        for (bit, other) in self
            .unsettled(from)
            .take_while(|_| fits)
            .filter(|(_, other)| other.must_precede(request))
        {
            if other.is_certain {
                return None;
            }
            skipped |= bit;
        }
        let state = match effect {
            Effect::None => from.state,
            Effect::Delete => None,
            Effect::Lapse(_) => from.state.map(|entry| Entry { has_expired: true, ..entry }),
            Effect::Touch(expiry_ms) => live.map(|entry| Entry { expiry_ms, ..entry }),
            Effect::Put(write, expiry_ms) => {
                let expiry_ms = expiry_ms.or(live.map(|entry| entry.expiry_ms)).unwrap_or(0);
                Some(Entry { write, expiry_ms, has_expired: false })
            }
        };
        fits.then_some((state, skipped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks lives that each end in a power cut. A request is its step, its start and its end.
    fn check(
        durability: Durability,
        flushed: u64,
        lives: impl Fn([WriteId; 2]) -> Vec<Vec<(Step, u64, u64)>>,
    ) {
        let mut catalog = Catalog::default();
        let writes = [(); 2].map(|()| catalog.mint(0, 8, 0).0);
        let mut register = Register::default();
        for life in lives(writes) {
            let requests = life.into_iter().map(|(step, start, end)| request(step, start, end));
            register.check(&requests.collect::<Vec<_>>(), &terms(&catalog, durability, flushed));
            register.lose_power();
        }
    }

    fn at(order: u64) -> Moment {
        Moment { order, time_ms: 1 }
    }

    fn request(step: Step, start: u64, end: u64) -> Request {
        Request {
            key: 0,
            step,
            start: at(start),
            end: at(end),
            is_certain: true,
            is_ordered: false,
        }
    }

    fn terms(catalog: &Catalog, durability: Durability, flushed: u64) -> Terms<'_> {
        Terms { catalog, durability, flushed, end: at(999), is_evicted: false }
    }

    fn put(write: WriteId) -> Step {
        Step(Sight::Anything, Effect::Put(write, Some(0)))
    }

    fn saw(write: WriteId) -> Step {
        Step(Sight::Write(write), Effect::None)
    }

    fn rolled_back([a, b]: [WriteId; 2]) -> Vec<Vec<(Step, u64, u64)>> {
        vec![vec![(put(a), 1, 2), (put(b), 4, 5)], vec![(saw(a), 1, 2)]]
    }

    /// Sixty puts are dropped together, and then those with these numbers are read in turn.
    fn read_dropped_puts(numbers: &[usize]) {
        let mut catalog = Catalog::default();
        let writes = [(); 60].map(|()| catalog.mint(0, 8, 0).0);
        let puts = writes.map(|write| Request { is_certain: false, ..request(put(write), 1, 2) });
        let read = |(&number, at): (&usize, u64)| request(saw(writes[number]), 2 * at, 2 * at + 1);
        let requests: Vec<_> = puts.into_iter().chain(numbers.iter().zip(2..).map(read)).collect();
        Register::default().check(&requests, &terms(&catalog, Durability::Sync, 0));
    }

    #[test]
    fn dropped_puts_may_happen_in_any_order_but_only_once() {
        read_dropped_puts(&[41, 7, 59]);
        assert!(std::panic::catch_unwind(|| read_dropped_puts(&[41, 7, 41])).is_err());
    }

    #[test]
    fn a_write_from_before_a_deadline_may_see_a_later_expiry_and_still_be_cleared() {
        let mut catalog = Catalog::default();
        let [a, b] = [(); 2].map(|()| catalog.mint(0, 8, 0).0);
        let timed = |step, start, end| Request {
            start: Moment { order: start, time_ms: start },
            end: Moment { order: end, time_ms: end },
            ..request(step, 0, 0)
        };
        let requests = [
            timed(Step(Sight::Anything, Effect::Lapse(10)), 1, 10),
            timed(Step(Sight::Anything, Effect::Put(a, Some(20))), 2, 3),
            timed(Step(Sight::Absent, Effect::Put(b, Some(0))), 4, 21),
            timed(Step(Sight::Absent, Effect::None), 22, 23),
        ];
        Register::default().check(&requests, &terms(&catalog, Durability::Sync, 0));
    }

    #[test]
    #[should_panic(expected = "nothing explains")]
    fn a_read_may_not_go_back_in_time() {
        check(Durability::Sync, 0, |[a, b]| {
            vec![vec![(put(a), 1, 2), (put(b), 3, 9), (saw(b), 4, 5), (saw(a), 6, 7)]]
        });
    }

    #[test]
    #[should_panic(expected = "nothing explains")]
    fn a_synced_write_may_not_be_lost() {
        check(Durability::Sync, 0, rolled_back);
    }

    #[test]
    #[should_panic(expected = "nothing explains")]
    fn a_flushed_write_may_not_be_lost_though_a_later_one_may() {
        assert!(std::panic::catch_unwind(|| check(Durability::Write, 3, rolled_back)).is_ok());
        check(Durability::Write, 6, rolled_back);
    }
}
