//! One opening of the store: the scheduler that interleaves clients, workers, ticks and the disk.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::Poll;

use udepot_core::simulation::{self, Setup, Simulated};
use udepot_core::{Durability, Error, LocalStore, Version};
use udepot_io::simulated::InFlight;

use crate::answers::Pending;
use crate::call::{Call, Verb};
use crate::client::Client;
use crate::deadlines::Deadline;
use crate::faults::Mishap;
use crate::features::POOL_NAMES;
use crate::history::{Moment, Request};
use crate::tasks::Task;
use crate::world::World;

/// Far more steps than the slowest request takes, with all the cleaning that it may wait for.
const PATIENCE: usize = 2_000_000;
/// The most writes of one key that are in flight. The model's search doubles with each.
const MAX_WRITES_OF_KEY: usize = 12;

pub(crate) struct Life<'a> {
    pub(crate) world: &'a mut World,
    pub(crate) store: Simulated,
    pub(crate) durability: Durability,
    pub(crate) history: Vec<Request>,
    /// All that was answered before this point was promised to be durable.
    pub(crate) flushed: u64,
    pub(crate) full_refusals: usize,
    pub(crate) is_closed: bool,
    now: Moment,
    last_tick: u64,
    pub(crate) idle_steps: usize,
    pub(crate) is_closing: bool,
    close_start: u64,
    /// When a write was first refused because of an earlier failure.
    pub(crate) read_only_since: u64,
    pub(crate) pending: Vec<Pending>,
    pub(crate) deadlines: [Option<Deadline>; POOL_NAMES.len()],
    pub(crate) handles: Vec<LocalStore>,
    /// The maintenance task, and then the workers' drivers.
    servants: Vec<Task<Result<(), Error>>>,
    /// So many of the first workers share a write queue.
    sharing: usize,
    /// Whether tasks stop between the steps of a write, so that other workers get in between.
    preempts: bool,
    /// The versions of ordered puts, by their queue and the order of their first polls.
    versions_by_queue: BTreeMap<(usize, u64), Version>,
}

impl<'a> Life<'a> {
    /// `None` if a crash is due first. Otherwise the disk's faults are all that can fail it.
    pub(crate) fn open(
        world: &'a mut World,
        durability: Durability,
        format: bool,
    ) -> Option<Result<Self, Error>> {
        let has_durable_writes = world.dice.one_in(2);
        world.disk.offer_durable_writes(has_durable_writes);
        world.writes_durably = has_durable_writes && durability == Durability::Sync;
        world.tally.note("a life in which commits are durable writes", world.writes_durably);
        let devices = world.attach(&world.disk.clone());
        let setup = Setup { max_keys: world.max_keys, ..world.setup(durability) };
        let mut task = Task::new(simulation::open(devices, setup, format));
        let crash_odds = if world.weather.ambush_odds == 0 { 0 } else { 150 };
        let opened = loop {
            if !task.is_woken() {
                assert!(world.disk.in_flight() > 0, "recovery waits for nothing");
                world.complete_io(false);
            } else if let Poll::Ready(opened) = task.poll() {
                break opened;
            }
            if world.dice.one_in(crash_odds) {
                world.weather.crash = Some(world.dice.pick(&[Mishap::Kill, Mishap::PowerCut]));
            }
            if world.weather.crash.is_some() {
                world.kill();
                return None;
            }
        };
        world.gather_events();
        Some(opened.map(|(store, maintenance)| {
            let (mut servants, mut handles) = (vec![Task::new(maintenance)], Vec::new());
            // The first workers share a queue, as those of a `Store` do.
            let (sharing, preempts) = (world.dice.pick(&[0, 0, 2, 3]), world.dice.one_in(2));
            for worker in 0..=world.dice.below(3) {
                let attached =
                    if worker < sharing { store.attach_shared() } else { store.attach() };
                let (handle, driver) = attached.expect("a simulated driver starts");
                handles.push(handle);
                servants.push(Task::new(async {
                    driver.await;
                    Ok(())
                }));
            }
            Self {
                world,
                store,
                durability,
                history: Vec::new(),
                flushed: 0,
                full_refusals: 0,
                is_closed: false,
                now: Moment::default(),
                last_tick: 0,
                idle_steps: 0,
                is_closing: false,
                close_start: 0,
                read_only_since: u64::MAX,
                pending: Vec::new(),
                deadlines: Default::default(),
                handles,
                servants,
                sharing,
                preempts,
                versions_by_queue: BTreeMap::new(),
            }
        }))
    }

    pub(crate) fn moment(&mut self) -> Moment {
        let time_ms = self.store.time_ms();
        self.check_pace(time_ms);
        self.now = Moment { order: self.now.order + 1, time_ms };
        self.now
    }

    fn is_over(&self) -> bool {
        self.world.weather.crash.is_some()
    }

    pub(crate) fn request(&mut self, key: usize, verb: Verb, depth: usize) {
        self.call(Call::of(key, verb, &self.world.profile.features), depth);
    }

    /// Makes a request, once there is room for it.
    pub(crate) fn call(&mut self, call: Call, depth: usize) {
        while !self.is_over() {
            let has_room = self.pending.len() < depth && !self.would_crowd_a_key(&call);
            if has_room && !self.world.dice.one_in(2) {
                break;
            }
            self.step(has_room);
        }
        if self.is_over() {
            return;
        }
        self.meet_deadlines();
        self.world.may_rebuild |= matches!(call, Call::SetOrdered(_, true));
        let (start, attempt, mark) = (self.moment(), Rc::default(), Rc::default());
        if !self.begin_clearing(&call, start) {
            return;
        }
        let (worker, profile) = (self.world.dice.below(self.handles.len()), &self.world.profile);
        let client = Client {
            store: self.handles[worker].clone(),
            catalog: self.world.catalog.clone(),
            features: profile.features,
            keys: call.keys(&profile.features, profile.keys),
            key_count: profile.keys,
            mark: Rc::clone(&mark),
            now_ms: start.time_ms,
            attempt: Rc::clone(&attempt),
        };
        let task = Task::new(client.perform(call.clone()));
        self.pending.push(Pending {
            task,
            call,
            worker,
            start,
            attempt,
            mark,
            claims_start: start,
            claims_end: None,
        });
        self.poll_request(self.pending.len() - 1);
    }

    fn would_crowd_a_key(&self, call: &Call) -> bool {
        if call.is_read() || self.pending.len() < MAX_WRITES_OF_KEY {
            return false;
        }
        let keys = |call: &Call| call.keys(&self.world.profile.features, self.world.profile.keys);
        let writes = self.pending.iter().filter(|pending| !pending.call.is_read());
        let mut counts = BTreeMap::new();
        for key in writes.flat_map(|pending| keys(&pending.call)) {
            *counts.entry(key).or_insert(0) += 1;
        }
        keys(call).iter().any(|key| counts.get(key) >= Some(&MAX_WRITES_OF_KEY))
    }

    /// Panics unless a put's `version` lies between those of the puts before and after it in its queue.
    pub(crate) fn check_order(&mut self, pending: &Pending, version: Version) {
        let queue = if pending.worker < self.sharing { 0 } else { pending.worker };
        let (place, versions) = ((queue, pending.start.order), &mut self.versions_by_queue);
        let before = versions.range((queue, 0)..place).next_back().map(|(_, &one)| u64::from(one));
        let after = versions.range(place..(queue + 1, 0)).next().map(|(_, &one)| u64::from(one));
        let is_between = (before.unwrap_or(0)..after.unwrap_or(u64::MAX)).contains(&version.into());
        assert!(is_between, "{:?} has left the order of its caller's writes", pending.call);
        versions.insert(place, version);
    }

    /// Runs until every request is answered.
    pub(crate) fn drain(&mut self) {
        while !self.is_over() && !self.pending.is_empty() {
            self.step(false);
        }
    }

    /// Runs until the store has flushed and sealed all that it holds, of its own accord.
    pub(crate) fn rest(&mut self) {
        self.drain();
        let mut quiet_ticks = 0;
        while !self.is_over() && quiet_ticks < 3 {
            let before = self.world.completions;
            self.tick();
            while !self.is_over() && self.step(false) {}
            quiet_ticks = if self.world.completions == before { quiet_ticks + 1 } else { 0 };
        }
        let is_sound = !self.is_over() && !self.world.weather.has_failed_write;
        // Only a worker that is no longer driven can still have a read for a key.
        let is_driven = self.world.profile.drop_odds != 0;
        assert!(!is_sound || !is_driven || self.store.claimed_keys() == 0, "a claim has leaked");
        // A store at rest has recorded each step of the clock.
        self.world.interval.has_stepped &= self.is_over() || self.world.weather.has_failed_write;
    }

    /// Lets some seconds go by.
    pub(crate) fn pass_time(&mut self) {
        self.rest();
        self.world.clock.advance(3000);
        self.rest();
    }

    pub(crate) fn close(&mut self) {
        self.close_start = self.moment().order;
        self.is_closing = true;
        self.store.begin_closing();
        while !self.is_over() && !self.is_closed {
            self.step(false);
        }
        self.world.tally.note("a crash during closing", !self.is_closed);
        if self.is_closed {
            let disk = &self.world.disk;
            let is_quiet = (0..disk.in_flight())
                .all(|position| matches!(disk.describe(position), InFlight::Read(_)));
            assert!(is_quiet, "the device was released under a write");

            self.drain();
        }
    }

    fn tick(&mut self) {
        self.world.clock.advance(50);
        if !self.is_closing {
            self.last_tick = self.moment().order;
        }
        self.store.tick();
    }

    /// Does one thing. Returns false if nothing was left to do.
    fn step(&mut self, may_stall: bool) -> bool {
        self.idle_steps += 1;
        assert!(
            self.idle_steps < PATIENCE,
            "P6: the store is busy, and answers nobody: {:?}",
            self.pending.first().map(|pending| &pending.call)
        );
        // Unless futures are dropped, a worker with no request in flight owes the store nothing.
        let is_driven = |task: usize| {
            task <= self.sharing
                || simulation::is_preempted()
                || self.world.profile.drop_odds != 0
                || self.pending.iter().any(|pending| pending.worker + 1 == task)
        };
        let servants =
            self.servants.iter().enumerate().map(|(i, task)| task.is_woken() && is_driven(i));
        let woken = servants.chain(self.pending.iter().map(|pending| pending.task.is_woken()));
        let woken: Vec<usize> =
            woken.enumerate().filter_map(|(task, is_woken)| is_woken.then_some(task)).collect();
        let has_io = self.world.disk.in_flight() > 0;
        if woken.is_empty() && !has_io {
            // A build that was set back starts over at the next tick.
            if self.pending.iter().any(|pending| matches!(pending.call, Call::SetOrdered(_, true)))
            {
                self.tick();
                return true;
            }
            let is_waiting = !self.pending.is_empty() || self.is_closing && !self.is_closed;
            assert!(
                !is_waiting,
                "P6: the store is idle, and someone waits: {:?}",
                self.pending.first().map(|pending| &pending.call)
            );
            // P1: a tick starts a flush of all that was acknowledged.
            if !self.world.weather.has_failed_write {
                self.flushed = self.flushed.max(self.last_tick);
            }
            return false;
        }
        let tables = self.store.index_tables();
        let did_io = has_io
            && (woken.is_empty() || self.world.dice.one_in(3))
            && self.world.complete_io(may_stall || !woken.is_empty());
        if !did_io && !woken.is_empty() {
            match self.world.dice.pick(&woken) {
                task if task < self.servants.len() => self.poll_servant(task),
                task => self.poll_request(task - self.servants.len()),
            }
        }
        if !self.pending.is_empty() && self.world.dice.one_in(100) {
            self.tick();
        }
        let has_grown = self.store.index_tables() > tables;
        let is_shared =
            self.world.since_opening.contains("a read meets another key with its fingerprint");
        self.world
            .tally
            .note("the index grows while keys share a fingerprint", has_grown && is_shared);
        let is_rare = self.world.gather_events() || has_grown;
        let odds = self.world.weather.ambush_odds;
        if self.world.dice.one_in(if is_rare { odds } else { odds * 500 }) {
            self.world.weather.crash =
                Some(self.world.dice.pick(&[Mishap::Kill, Mishap::PowerCut, Mishap::PowerCut]));
            self.world.tally.note("a crash as the index grows", has_grown);
        }
        true
    }

    fn poll_servant(&mut self, task: usize) {
        simulation::preempt(if self.preempts { self.world.dice.word() } else { 0 });
        let polled = self.servants[task].poll();
        simulation::preempt(0);
        self.world.tally.note("a task is preempted within a write", simulation::is_preempted());
        let Poll::Ready(result) = polled else { return };
        assert!(task == 0 && self.is_closing, "a task of the store ended early: {result:?}");
        assert!(
            result.is_ok() || self.world.weather.has_failed_write,
            "closing failed: {result:?}"
        );
        self.servants[task] = Task::new(std::future::pending());
        self.is_closed = true;
        if result.is_ok() {
            self.flushed = self.close_start;
            self.world.interval.unclosed.clear();
        }
    }

    /// The process is gone. Requests without an answer may or may not have happened.
    pub(crate) fn cut_off(&mut self) -> Moment {
        self.world.kill();
        let end = self.moment();
        for pending in std::mem::take(&mut self.pending) {
            self.remember(&pending, &pending.attempt.take(), end, false);
        }
        self.leave_deadlines(end);
        self.moment()
    }

    pub(crate) fn stats(&self) -> udepot_core::Stats {
        self.handles[0].stats()
    }
}
