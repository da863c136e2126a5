//! Pools' deadlines in the model. Each is a request to every key of its pool, which ends when its
//! time has come.

use udepot_core::Durability;

use crate::call::{Call, Clearing};
use crate::faults::Damage;
use crate::features::POOL_NAMES;
use crate::history::{Effect, Moment, Request, Sight, Step};
use crate::life::Life;

#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    at_ms: u64,
    start: Moment,
    /// When its request was answered or dropped, and whether it is known to be set.
    end: Option<(u64, bool)>,
    /// Whether a later clear or drop may have cancelled it.
    is_contested: bool,
}

impl Life<'_> {
    /// Takes over the deadlines that recovery found, which include those that were promised.
    pub(crate) fn find_deadlines(&mut self) {
        let start = self.moment();
        for (pool, name) in POOL_NAMES.iter().enumerate() {
            let (at_ms, promised) =
                (self.store.deadline_ms(name), self.world.deadlines[pool].take());
            let is_kept = promised.is_none_or(|promised| promised == at_ms);
            assert!(
                is_kept || matches!(self.world.damage, Damage::Anywhere),
                "P1: a deadline is lost"
            );
            self.world.tally.note("a deadline outlasts a restart", at_ms != 0);
            self.deadlines[pool] = (at_ms != 0).then_some(Deadline {
                at_ms,
                start,
                end: Some((0, true)),
                is_contested: false,
            });
        }
    }

    /// Returns false for a second deadline, since the model follows one at a time.
    pub(crate) fn begin_clearing(&mut self, call: &Call, start: Moment) -> bool {
        let Call::Pool(pool, order) = *call else { return true };
        match (order, &mut self.deadlines[pool]) {
            (Clearing::ClearAfter(_), Some(_)) => return false,
            (Clearing::ClearAfter(ms), none) => {
                *none = Some(Deadline {
                    at_ms: start.time_ms + ms,
                    start,
                    end: None,
                    is_contested: false,
                });
            }
            (_, Some(deadline)) => deadline.is_contested = true,
            (_, None) => {}
        }
        true
    }

    pub(crate) fn end_clearing(
        &mut self,
        call: &Call,
        [start, end]: [Moment; 2],
        has_happened: bool,
    ) {
        let Call::Pool(pool, order) = *call else { return };
        let Some(deadline) = &mut self.deadlines[pool] else { return };
        if deadline.start.order == start.order {
            deadline.end = Some((end.order, has_happened));
        } else if has_happened
            && deadline.start.order < start.order
            && !matches!(order, Clearing::ClearAfter(_))
        {
            self.lapse(pool, end, false);
        }
    }

    /// Ends the deadlines whose time has come.
    pub(crate) fn meet_deadlines(&mut self) {
        for (pool, name) in POOL_NAMES.into_iter().enumerate() {
            if let Some(Deadline { at_ms, end: Some((_, is_set)), is_contested, .. }) =
                self.deadlines[pool]
                && at_ms <= self.store.time_ms()
            {
                // Only what someone has seen to pass must stay so when the clock steps back.
                let listed = self.handles[0].pools().into_iter().find(|info| info.name == name);
                let is_certain = is_set && !is_contested;
                assert!(!is_certain || listed.is_some_and(|info| info.clear_at.is_none()));
                let end = self.moment();
                self.lapse(pool, end, is_certain);
            }
        }
    }

    /// Hands those that are durable to the next life.
    pub(crate) fn leave_deadlines(&mut self, end: Moment) {
        for pool in 0..POOL_NAMES.len() {
            let Some(deadline) = self.deadlines[pool] else { continue };
            let is_durable = |order| self.durability == Durability::Sync || order <= self.flushed;
            let is_promised = matches!(deadline.end, Some((order, true)) if is_durable(order));
            self.world.deadlines[pool] =
                (is_promised && !deadline.is_contested && deadline.at_ms > end.time_ms)
                    .then_some(deadline.at_ms);
            self.lapse(pool, end, false);
        }
    }

    fn lapse(&mut self, pool: usize, end: Moment, is_certain: bool) {
        let Deadline { at_ms, start, .. } = self.deadlines[pool].take().expect("it has one");
        let (step, profile) = (Step(Sight::Anything, Effect::Lapse(at_ms)), &self.world.profile);
        let keys = Call::Scan(pool).keys(&profile.features, profile.keys).into_iter();
        self.history.extend(keys.map(|key| Request {
            key,
            step,
            start,
            end,
            is_certain,
            is_ordered: false,
        }));
    }
}
