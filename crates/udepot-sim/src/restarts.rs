//! What happens between two lives, and what the next opening must make of it: the store's time
//! follows real time, and a cache gives up its keys exactly when it has a reason to.

use std::task::Poll;
use std::time::Duration;

use udepot_core::simulation::{self, Setup, take_reached};
use udepot_core::{Durability, Error, Mode};
use udepot_io::simulated::Outcome;

use crate::checker::Register;
use crate::faults::Damage;
use crate::life::Life;
use crate::tasks::Task;
use crate::world::World;

pub(crate) const MAX_DOWNTIME: Duration = Duration::from_secs(600);
const LONG_DOWNTIME_MS: u64 = 3_600_000;
/// The store overlooks a step of the system's clock up to this.
const JITTER_MS: u64 = 100;

const STALE: &str = "a cache starts empty";
const AFRESH: &str = "a cache starts afresh";
const SHRUNK: &str = "a cache evicts to fit its memory limit";

/// All since the last opening that succeeded.
#[derive(Default)]
pub(crate) struct Interval {
    /// The store's time less real time, at that opening.
    offset_ms: Option<i64>,
    /// Its durability.
    pub(crate) durability: Durability,
    pub(crate) has_rebooted: bool,
    /// Whether the system's clock has taken a step that the store may not have recorded.
    pub(crate) has_stepped: bool,
    is_too_long: bool,
    /// The durabilities of the openings that did not end in a close. One that failed counts as
    /// `buffer`.
    pub(crate) unclosed: Vec<Durability>,
}

impl World {
    /// Lets the store be down for a while, now and then.
    pub(crate) fn maybe_stay_down(&mut self) {
        if self.dice.one_in(self.profile.downtime_odds) {
            let downtime_ms = self.dice.pick(&[200, 5000, LONG_DOWNTIME_MS]);
            self.interval.is_too_long |= downtime_ms == LONG_DOWNTIME_MS;
            self.clock.advance(downtime_ms);
        }
    }

    /// Opens a copy of the disk in the other mode, which must be refused and change nothing.
    pub(crate) fn open_in_wrong_mode(&mut self) {
        let (disk, right) = (self.disk.copy(), self.profile.features.mode);
        let mode = if right == Mode::Store { Mode::Cache } else { Mode::Store };
        let (image, setup) = (disk.image(), Setup { mode, ..self.setup(Durability::Sync) });
        let mut task = Task::new(simulation::open(self.attach(&disk), setup, false));
        let error = loop {
            if !task.is_woken() {
                disk.complete(0, Outcome::Success);
            } else if let Poll::Ready(opened) = task.poll() {
                break opened.err().expect("the other mode is refused");
            }
        };
        take_reached();
        assert!(disk.image() == image, "an opening in the other mode changed the store");
        let is_named = matches!(error, Error::WrongMode { recorded, .. } if recorded == right);
        assert!(is_named || matches!(self.damage, Damage::Anywhere) || self.is_joining, "{error}");
        self.tally.note("an opening in the other mode is refused", is_named);
    }

    /// Takes in what the last opening set out to discard, whether or not it got that far. Returns
    /// whether that is anything.
    pub(crate) fn note_discards(&mut self) -> bool {
        let [is_stale, is_afresh, is_shrunk] =
            [STALE, AFRESH, SHRUNK].map(|event| self.since_opening.contains(event));
        let Interval { has_rebooted, has_stepped, is_too_long, unclosed, .. } = &self.interval;
        let may_lack_writes = unclosed.contains(&Durability::Buffer)
            || unclosed.contains(&Durability::Write) && *has_rebooted;
        let is_damaged = matches!(self.damage, Damage::Anywhere);
        assert!(
            !is_stale || may_lack_writes || *is_too_long || *has_stepped || is_damaged,
            "a cache starts empty without a reason"
        );
        assert!(!is_afresh || !self.must_open, "a cache loses its pools");
        if is_stale {
            // The opening may have left its own mark that the cache is stale.
            self.interval.unclosed.push(Durability::Buffer);
        }
        if is_afresh {
            self.deadlines = Default::default();
        }
        let has_discarded = is_stale || is_afresh || is_shrunk;
        if has_discarded {
            self.registers.iter_mut().for_each(Register::allow_eviction);
        }
        has_discarded
    }
}

impl Life<'_> {
    /// Checks an opening that has succeeded, and begins the next interval.
    pub(crate) fn check_restart(&mut self) {
        let (keys, time_ms) = (self.store.index_entries(), self.store.time_ms());
        let world = &mut *self.world;
        let offset_ms = time_ms as i64 - world.clock.real_ms() as i64;
        let next = Interval {
            offset_ms: Some(offset_ms),
            durability: self.durability,
            ..Interval::default()
        };
        let past = std::mem::replace(&mut world.interval, next);
        world.interval.unclosed.push(self.durability);
        if let Some(before) = past.offset_ms.filter(|_| !matches!(world.damage, Damage::Anywhere)) {
            let error_ms = offset_ms.abs_diff(before);
            // A step that falls together with a reboot cannot be told from downtime.
            assert!(
                error_ms == 0 || past.has_rebooted && (error_ms <= JITTER_MS || past.has_stepped),
                "the store's time is {error_ms} ms away from real time after a restart"
            );
            let is_stepped = past.has_stepped && !past.has_rebooted;
            world.tally.note("the store's time outlasts a step of the clock", is_stepped);
        }
        let is_overdue = past.is_too_long && world.profile.features.mode == Mode::Cache;
        world.tally.note("a cache was down for too long", is_overdue);
        if is_overdue || [STALE, AFRESH].iter().any(|event| world.since_opening.contains(event)) {
            assert_eq!(keys, 0, "a cache keeps keys that may be out of date");
            world.registers.fill(Register::default());
        }
        assert!(world.max_keys.is_none_or(|most| keys <= most), "a cache exceeds its limit");
        let is_shrunk = world.since_opening.contains(SHRUNK);
        world.tally.note("a cache keeps some keys under a lower limit", is_shrunk && keys > 0);
    }

    /// Panics unless the store's time has kept pace with real time since the opening.
    pub(crate) fn check_pace(&self, time_ms: u64) {
        let offset_ms = time_ms as i64 - self.world.clock.real_ms() as i64;
        assert_eq!(Some(offset_ms), self.world.interval.offset_ms, "the store's time has stepped");
    }
}
