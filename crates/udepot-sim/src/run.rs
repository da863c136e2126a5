//! A run: a series of lives on one disk, each checked against the model when it ends.

use std::collections::BTreeSet;

use udepot_core::simulation::take_evicted;
use udepot_core::{Durability, Error, Mode};
use udepot_log::SegmentId;

use crate::checker::{Register, Terms};
use crate::dice::Dice;
use crate::faults::{Damage, Mishap, Weather};
use crate::features::Features;
use crate::history::{Effect, Request, Sight};
use crate::life::Life;
use crate::profile::Profile;
use crate::scripts::{recuperate, serve};
use crate::tally::Tally;
use crate::world::World;

const LEVELS: [(Durability, &str); 3] = [
    (Durability::Sync, "a life under sync"),
    (Durability::Write, "a life under write"),
    (Durability::Buffer, "a life under buffer"),
];

/// What a cache with too little memory holds.
const SQUEEZED_KEYS: u64 = 40;

/// What a run did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// What it reached.
    pub tally: Tally,
    /// How many I/Os it completed.
    pub completions: u64,
    /// The checksum of the disk at the end.
    pub digest: u32,
}

/// The run of a seed.
pub fn run(seed: u64) -> Report {
    let mut dice = Dice::new(seed, Vec::new());
    let profile = Profile::draw(&mut dice);
    Run::new(World::new(dice, profile)).finish()
}

/// A short run whose first choices are the bytes of `tape`.
pub fn run_tape(tape: &[u8]) -> Report {
    let mut dice = Dice::new(0, tape.to_vec());
    let profile = Profile { lives: 3, ..Profile::draw(&mut dice) };
    Run::new(World::new(dice, profile)).finish()
}

/// A short run whose only fault, beside the crashes that end its lives, befalls the numbered I/O.
pub fn sweep(seed: u64, mishap: Option<(u64, Mishap)>) -> Report {
    let mut dice = Dice::new(seed, Vec::new());
    let drawn = Profile::draw(&mut dice).calm();
    let segment_count = if drawn.geometry.spread.is_zoned { 16 } else { 12 };
    let geometry = udepot_log::Geometry { segment_count, max_keys: 1 << 20, ..drawn.geometry };
    let keys = geometry.usable_bytes() as usize / 800;
    let profile = Profile {
        features: Features::draw(&mut dice, &geometry, 1000),
        geometry,
        keys,
        lives: 2,
        requests: 200,
        depth: 4,
        value_bytes: 1000,
        delete_odds: 8,
        ..drawn
    };
    let mut world = World::new(dice, profile);
    world.scripted = mishap;
    Run::new(world).finish()
}

struct Run {
    world: World,
    needs_format: bool,
    /// How many lives in a row have crashed with the store full, at most and lately.
    full_streaks: (usize, usize),
    /// The open segment, if the last recovery found a commit in it beyond a missing one.
    gap: Option<SegmentId>,
    was_killed_dirty: bool,
}

impl Run {
    fn new(world: World) -> Self {
        Self { world, needs_format: true, full_streaks: (0, 0), gap: None, was_killed_dirty: false }
    }

    fn finish(mut self) -> Report {
        for _ in 0..self.world.profile.lives {
            self.live(serve);
            if self.world.profile.ambush_odds != 0 && self.world.dice.one_in(60) {
                self.needs_format = true;
            }
        }
        // The faults stop, but for one that a sweep may still hold.
        self.world.profile = Profile { drop_odds: 0, ..self.world.profile.clone().calm() };
        while !self.live(recuperate) {}
        let World { mut tally, completions, disk, damage, .. } = self.world;
        tally.note(
            "a full store crashes five times in a row, then deletes and writes again",
            self.full_streaks.0 >= 5 && !matches!(damage, Damage::Anywhere),
        );
        Report { tally, completions, digest: udepot_log::checksum(&disk.image()) }
    }

    /// One life. Returns whether it ran to its end with no fault.
    fn live(&mut self, script: fn(&mut Life<'_>)) -> bool {
        let world = &mut self.world;
        let (durability, event) = world.dice.pick(&LEVELS);
        let Profile { error_odds, ambush_odds, drop_odds, .. } = world.profile;
        world.weather = Weather { error_odds, ambush_odds, drop_odds, ..Weather::default() };
        world.since_opening.clear();
        world.maybe_step_clock();
        world.maybe_stay_down();
        world.max_keys = world.dice.one_in(world.profile.squeeze_odds).then_some(SQUEEZED_KEYS);
        let format = self.needs_format;
        if format {
            world.tally.note(
                "a device is formatted over an old store",
                !world.catalog.borrow().is_empty(),
            );
            world.start_afresh();
            (self.full_streaks, self.was_killed_dirty) = ((0, 0), false);
        }
        let mut repaired =
            if !format && world.dice.one_in(8) { world.autopsy() } else { Vec::new() };
        if !format && world.dice.one_in(20) {
            world.open_in_wrong_mode();
        }
        if world.devices < world.profile.layout.shape.devices && world.dice.one_in(4) {
            (world.devices, world.is_joining) = (world.devices + 1, true);
        }
        let mut life = match Life::open(world, durability, format) {
            Some(Ok(life)) => life,
            other => {
                let error = other.and_then(Result::err);
                self.fail_to_open(error, durability);
                return false;
            }
        };
        self.needs_format = false;
        if life.world.note_discards() {
            repaired.clear();
        }
        life.check_restart();
        let (layout, devices) = (life.world.profile.layout, life.world.devices);
        assert_eq!(life.stats().devices, devices as u64, "a device has not joined");
        let has_joined = std::mem::take(&mut life.world.is_joining) && !format;
        life.world.tally.note("a device joins a store", has_joined);
        life.world.tally.note("a life on several devices", devices > 1);
        life.world.tally.note("a life on zones", layout.shape.zones.is_some());
        life.store.audit();
        life.world.has_lost_power = false;
        life.world.unfinished_writes.clear();
        life.find_deadlines();
        let (start, end) = (life.moment(), life.moment());
        let read =
            |(key, step, _)| Request { key, step, start, end, is_certain: true, is_ordered: false };
        life.history.extend(repaired.into_iter().map(read));
        let has_shrunk = life.stats().capacity_bytes < life.world.capacity_bytes;
        assert!(!has_shrunk || life.world.damage.excuses(usize::MAX), "P1: growth is undone");
        life.world.tally.add(event, 1);
        life.world.registers.iter_mut().for_each(Register::reopen);
        let has_gap =
            life.world.since_opening.contains("recovery finds a commit beyond a missing one");
        let gap = life.store.open_segment().filter(|_| has_gap);
        life.world.tally.note(
            "a later commit survives and an earlier does not, twice in a row in one segment",
            gap.is_some() && gap == self.gap,
        );
        self.gap = gap;

        script(&mut life);
        let weather = &life.world.weather;
        let is_faultless =
            weather.crash.is_none() && !weather.has_failed_read && !weather.has_failed_write;
        life.store.audit();
        let (stats, is_closed) = (life.stats(), life.is_closed);
        for pool in life.handles[0].pools() {
            assert!(pool.quota_bytes.is_none_or(|quota| pool.bytes <= quota), "{pool:?}");
        }
        life.world.tally.add("reads from the cache", stats.cache_hits);
        life.world.tally.add("keys evicted", stats.evicted);
        life.world.tally.add("bytes discarded", stats.discarded_bytes);
        life.world.tally.add("checkpoints", stats.checkpoints);
        life.world.tally.add("bytes relocated", stats.relocated_bytes);
        life.world.tally.add("requests", life.history.len() as u64);
        let lately = if life.full_refusals > 0 && !is_closed { self.full_streaks.1 + 1 } else { 0 };
        self.full_streaks = (self.full_streaks.0.max(lately), lately);
        let has_served =
            life.history.iter().any(|request| matches!(request.step.0, Sight::Write(_)));
        let is_unflushed =
            |request: &Request| request.step.1 != Effect::None && request.end.order > life.flushed;
        let has_unflushed =
            durability == Durability::Write && life.history.last().is_some_and(is_unflushed);
        if life.world.weather.has_failed_write {
            life.world.interval.unclosed.push(Durability::Buffer);
        }
        check(life);

        let crash = self.crash(is_closed);
        if crash == Mishap::Kill && durability == Durability::Buffer {
            self.lose_writes();
        }
        let is_cut = crash == Mishap::PowerCut;
        self.world.tally.note(
            "power is lost after recovery served data that a kill had left unflushed",
            is_cut && has_served && self.was_killed_dirty,
        );
        self.was_killed_dirty = has_unflushed && self.world.disk.has_unflushed_writes();
        is_faultless
    }

    fn fail_to_open(&mut self, error: Option<Error>, durability: Durability) {
        let world = &mut self.world;
        world.gather_events();
        world.note_discards();
        world.interval.unclosed.push(durability);
        // If only the other devices got this opening's superblock, the first device looks like an old
        // copy of itself, and its word that the store was closed no longer counts.
        world.interval.unclosed.extend((world.devices > 1).then_some(world.interval.durability));
        match error {
            None => {
                world.tally.add("a crash during recovery", 1);
                world.tally.note("a crash as a device joins", world.is_joining);
            }
            // A blank device has no second copy of the superblock to make up for a torn one.
            Some(error) if world.is_joining && is_about_superblock(&error) => {
                world.tally.add("a device is torn as it joins", 1);
                self.needs_format = true;
            }
            Some(Error::Io { .. })
                if world.weather.has_failed_read || world.weather.has_failed_write => {}
            Some(
                Error::Damaged { .. }
                | Error::NotAStore { .. }
                | Error::NewerFormat { .. }
                | Error::MissingDevice { .. }
                | Error::ForeignDevice { .. },
            ) if !world.must_open => {
                world.tally.add("a damaged store is refused", 1);
                self.needs_format = true;
            }
            Some(error) => panic!("P5, P6: the store does not open: {error}"),
        }
        self.world.kill();
        self.was_killed_dirty &= self.crash(false) == Mishap::Kill;
    }

    /// A store may lose what was not durable. A cache must then start empty, and never go back.
    fn lose_writes(&mut self) {
        let World { profile, interval, registers, .. } = &mut self.world;
        let may_go_back =
            profile.features.mode == Mode::Store || interval.durability == Durability::Sync;
        let loss = if may_go_back { Register::lose_power } else { Register::lose_process };
        registers.iter_mut().for_each(loss);
    }

    /// Ends the process, which may have closed the store, and perhaps cuts the power too.
    fn crash(&mut self, is_closed: bool) -> Mishap {
        let world = &mut self.world;
        let crash = world.weather.crash.unwrap_or_else(|| {
            world.dice.pick(&[Mishap::Kill, Mishap::PowerCut, Mishap::PowerCut])
        });
        assert_eq!(world.disk.broken_rule(), None, "the store broke a rule of zones");
        if crash == Mishap::PowerCut {
            world.disk.cut_power();
            world.clock.reboot();
            (world.has_lost_power, world.interval.has_rebooted) = (true, true);
            self.lose_writes();
        } else {
            world.registers.iter_mut().for_each(Register::lose_process);
        }
        let world = &mut self.world;
        world.gather_events();
        let events = std::mem::take(&mut world.since_flush);
        if is_closed {
            world.tally.add("closes", 1);
            return crash;
        }
        world.tally.add(if crash == Mishap::Kill { "kills" } else { "power cuts" }, 1);
        world.tally.note(
            "a crash follows a refused conditional write",
            events.contains("a conditional write is refused"),
        );
        world.tally.note(
            "power is lost after the cleaner passed a record whose overwrite was not durable",
            crash == Mishap::PowerCut
                && events.contains("the cleaner passes a record whose overwrite is not durable"),
        );
        world.witness.saw_crash(&mut world.tally);
        crash
    }
}

fn is_about_superblock(error: &Error) -> bool {
    match error {
        Error::Damaged { what, .. } => what.contains("superblock"),
        other => matches!(other, Error::NewerFormat { .. }),
    }
}

fn check(mut life: Life<'_>) {
    let end = life.cut_off();
    life.history.sort_by_key(|request| (request.key, request.start.order));
    let catalog = life.world.catalog.borrow();
    let (evicted, features) = (take_evicted(), life.world.profile.features);
    let is_any_evicted = evicted.contains(&None);
    let evicted: BTreeSet<_> = evicted.into_iter().flatten().collect();
    let mut history = &life.history[..];
    for (key, register) in life.world.registers.iter_mut().enumerate() {
        let requests;
        (requests, history) =
            history.split_at(history.partition_point(|request| request.key == key));
        let is_evicted =
            is_any_evicted || !evicted.is_empty() && evicted.contains(&features.key_bytes(key, 0));
        if is_evicted || !requests.is_empty() {
            let (durability, flushed) = (life.durability, life.flushed);
            register.check(
                requests,
                &Terms { catalog: &catalog, durability, flushed, end, is_evicted },
            );
        }
    }
}
