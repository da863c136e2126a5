//! What becomes of a request: its answer goes into the history, and its error needs a cause.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Poll;

use udepot_core::{Error, Interruption, Mode, Shortage};

use crate::call::{Call, Verb};
use crate::client::{Claim, Mark};
use crate::history::{Effect, Moment, Request, Sight, Step};
use crate::life::Life;
use crate::tasks::Task;
use crate::world::World;

pub(crate) struct Pending {
    pub(crate) task: Task<Result<Vec<Claim>, Error>>,
    pub(crate) call: Call,
    pub(crate) worker: usize,
    pub(crate) start: Moment,
    pub(crate) attempt: Rc<RefCell<Vec<Claim>>>,
    pub(crate) mark: Rc<Cell<Option<Mark>>>,
    /// The time within which the claims must hold. It ends with the answer, unless a mark has ended it.
    pub(crate) claims_start: Moment,
    pub(crate) claims_end: Option<Moment>,
}

const DROPS: [&str; 3] = [
    "a future is dropped at its first poll",
    "a future is dropped at its second poll",
    "a future is dropped at a later poll",
];

fn writes(claims: &[Claim]) -> bool {
    claims.iter().any(|(_, step, _)| step.1 != Effect::None)
}

impl Life<'_> {
    pub(crate) fn poll_request(&mut self, position: usize) {
        let polled = self.pending[position].task.poll();
        match self.pending[position].mark.take() {
            Some(Mark::Start) => self.pending[position].claims_start = self.moment(),
            Some(Mark::End) => self.pending[position].claims_end = Some(self.moment()),
            None => {}
        }
        let answer = match polled {
            Poll::Ready(answer) => Some(answer),
            Poll::Pending if self.world.dice.one_in(self.world.weather.drop_odds) => None,
            Poll::Pending => return,
        };
        let (pending, end) = (self.pending.remove(position), self.moment());
        self.idle_steps = 0;
        if let Some(Err(Error::ReadOnly { .. })) = answer {
            self.read_only_since = self.read_only_since.min(end.order);
        }
        let may_succeed = pending.start.order < self.read_only_since
            || pending.call.is_read()
            || matches!(
                pending.call,
                Call::One(_, Verb::Patch(_)) | Call::Transaction(_) | Call::SetOrdered(..)
            ) && answer.as_ref().is_none_or(|answer| !answer.as_deref().is_ok_and(writes));
        assert!(may_succeed || matches!(answer, Some(Err(_))), "P7: a failed store took a write");
        // An order that found no pool says so of each key.
        let has_happened =
            matches!(&answer, Some(Ok(claims)) if claims.is_empty() || writes(claims));
        self.end_clearing(&pending.call, [pending.start, end], has_happened);
        match answer {
            Some(Ok(claims)) => self.accept(&pending, &claims, end),
            Some(Err(error)) => {
                self.excuse(&pending, &error);
                if matches!(error, Error::Io { .. }) {
                    self.remember(&pending, &pending.attempt.take(), end, false);
                }
            }
            None => {
                self.world.tally.add(DROPS[pending.task.polls.min(3) - 1], 1);
                self.remember(&pending, &pending.attempt.take(), end, false);
            }
        }
    }

    fn accept(&mut self, pending: &Pending, claims: &[Claim], end: Moment) {
        let world = &mut *self.world;
        match pending.call {
            Call::Flush => self.flushed = self.flushed.max(pending.start.order),
            Call::Grow(bytes) => {
                world.capacity_bytes = world.capacity_bytes.max(bytes);
                world.tally.add("the store grows", 1);
            }
            Call::Scan(_) => world.tally.add("scans", 1),
            Call::Backup => world.tally.add("backups", 1),
            Call::Snapshot(..) => world.tally.add("snapshots", 1),
            Call::Many(_) => world.tally.add("gets of many keys", 1),
            Call::Range(..) => world.tally.note("ranges", !claims.is_empty()),
            Call::SetOrdered(..) => {}
            Call::Pool(..) => world.tally.note("a pool is cleared or dropped", writes(claims)),
            Call::Transaction(_) => {
                world.tally.note("a transaction commits writes", writes(claims));
                world.tally.note("a transaction only reads", !writes(claims));
            }
            Call::One(..) | Call::Batch(_) => {
                claims.iter().for_each(|&(key, _, version)| world.versions[key] = version);
                let is_refusal =
                    pending.call.is_ordered(&world.profile.features) && !writes(claims);
                world.since_flush.extend(is_refusal.then_some("a conditional write is refused"));
                let has_failed = world.weather.has_failed_write && pending.call.is_read();
                world.tally.note("a read succeeds after a failed write", has_failed);
                let is_patch = matches!(pending.call, Call::One(_, Verb::Patch(_)));
                world.tally.note("part of a value is overwritten", is_patch && writes(claims));
            }
        }
        let put = claims.iter().find(|(_, step, _)| matches!(step.1, Effect::Put(..)));
        if let Some(&(_, _, Some(version))) = put
            && pending.call.is_ordered(&self.world.profile.features)
        {
            self.check_order(pending, version);
        }
        self.remember(pending, claims, end, true);
    }

    /// Panics unless something that was done to the store accounts for `error`.
    fn excuse(&mut self, pending: &Pending, error: &Error) {
        let World { weather, damage, profile, tally, max_keys, since_opening, .. } =
            &mut *self.world;
        let (features, keys) =
            (&profile.features, pending.call.keys(&profile.features, profile.keys));
        // Whether an expired key is absent can hang on a write whose outcome is unknown.
        let is_in_doubt = |&key: &usize| {
            let is_written = |&(other, step, _): &Claim| other == key && step.1 != Effect::None;
            self.history.iter().any(|other| other.key == key && !other.is_certain)
                || self.pending.iter().any(|other| other.attempt.borrow().iter().any(is_written))
        };
        // So can whether a deadline has passed. Under `buffer` a scan waits for what was decided.
        let may_wait = !matches!(pending.call, Call::One(_, Verb::Get(_)))
            || features.clear_odds != 0
            || profile.expiry_odds != 0 && keys.iter().any(is_in_doubt);
        let is_excused = match error {
            Error::Io { .. } => weather.has_failed_read || weather.has_failed_write && may_wait,
            Error::ReadOnly { .. } => weather.has_failed_write && may_wait,
            Error::Damaged { .. } => {
                // A scan takes a sector that fails twice for a bad one.
                let is_scan =
                    matches!(pending.call, Call::Scan(_) | Call::Backup | Call::Snapshot(..));
                let has_range =
                    matches!(&pending.call, Call::Transaction(script) if script.range.is_some());
                keys.iter().any(|&key| damage.excuses(key))
                    || has_range && (0..profile.keys).any(|key| damage.excuses(key))
                    || since_opening.contains("an order cannot be built")
                    || damage.excuses(usize::MAX)
                    || is_scan && weather.has_failed_read
            }
            Error::Closed => self.is_closing,
            // Plain writes take no turns, and those to a wide range can outlast all of a transaction's tries.
            Error::Conflict => {
                matches!(&pending.call, Call::Transaction(script) if script.range.is_some())
            }
            Error::Interrupted {
                cause: Interruption::Overtaken | Interruption::SnapshotEnded,
                ..
            } => since_opening.iter().any(|event| event.starts_with("a snapshot is ended")),
            Error::Full { cause, .. } => {
                self.full_refusals += 1;
                tally.note("a quota refuses a write", *cause == Shortage::Quota);
                let attempt = pending.attempt.borrow();
                let adds =
                    |(_, step, _): &Claim| matches!(step.1, Effect::Put(..) | Effect::Touch(_));
                // With no attempt, it was creating its pool.
                let is_put = attempt.iter().any(adds)
                    || attempt.is_empty() && features.pools > 1 && !pending.call.is_read();
                is_put
                    && match cause {
                        Shortage::Quota => features.quota_bytes.is_some(),
                        _ if features.mode == Mode::Cache => {
                            tally.add("values that are being written fill a cache", 1);
                            let in_flight = profile.depth * (profile.value_bytes + 400);
                            let may_fill = match cause {
                                Shortage::Keys | Shortage::Memory => {
                                    6 * profile.depth as u64
                                        > max_keys.unwrap_or(profile.geometry.max_keys)
                                }
                                _ => 2 * in_flight as u64 > profile.geometry.usable_bytes(),
                            };
                            damage.excuses(usize::MAX) || profile.can_fill() && may_fill
                        }
                        _ => {
                            damage.excuses(usize::MAX)
                                || profile.can_fill() && *cause != Shortage::Segments
                        }
                    }
            }
            _ => false,
        };
        assert!(is_excused, "P5 to P7: {:?} failed without cause: {error}", pending.call);
    }

    pub(crate) fn remember(
        &mut self,
        pending: &Pending,
        claims: &[Claim],
        end: Moment,
        is_certain: bool,
    ) {
        let end = pending.claims_end.unwrap_or(end);
        let (start, is_ordered) =
            (pending.claims_start, pending.call.is_ordered(&self.world.profile.features));
        // A delete that has replaced an unreadable record cannot know whose that was.
        let is_blind = self.world.since_opening.contains("an unreadable record is replaced");
        for &(key, mut step, _) in
            claims.iter().filter(|(_, step, _)| is_certain || step.1 != Effect::None)
        {
            if is_blind && step == Step(Sight::Present, Effect::Delete) {
                step.0 = Sight::Anything;
            }
            // One that found no pool did not wait its turn.
            let is_ordered =
                is_ordered && (step.1 != Effect::None || !pending.attempt.borrow().is_empty());
            self.history.push(Request { key, step, start, end, is_certain, is_ordered });
        }
    }
}
