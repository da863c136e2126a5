//! How sync PUTs scale from one thread to two, and how long each holds a store-wide lock.
//!
//! With one thread the whole store has one core, for its worker and its cleaner too. With two
//! threads it has two cores and two workers. Two stores with a core each share nothing, so they show
//! how far the machine itself scales at that moment.
//!
//! Timing a lock slows its holder, so lock times come from runs of their own. A lock's share is of
//! the whole process's processor time, which includes the load generator's and the device's copying.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use udepot_core::{Store, measurement};
use udepot_io::Ram;
use udepot_load::dataset::KEY_BYTES;
use udepot_load::{Choice, Load, Sample, Work};

use super::usual::{DEPTH, KIB, ONE_THREAD, TWO_THREADS};
use crate::bench::Bench;
use crate::report::Target::{AtLeast, AtMost};
use crate::scratch::Scratch;
use crate::statistics::Spread;
use crate::subject::{Handle, Subject, roomy_capacity, settle};

const OVERWRITE: Work = Work::overwrite(Choice::Uniform);
/// In a smaller store than this, the reserve leaves the cleaner little room.
const LEAST_FULL_CAPACITY: u64 = 256 << 20;
const MOST_WARMING_PASSES: u32 = 8;
/// A cleaner that has work writes more often than this.
const QUIET: Duration = Duration::from_millis(30);

const TWO_STORES: &str = "uDepot, two stores";

/// Makes one run.
type Run<'a> = &'a dyn Fn(Handle, Threads, Timing) -> Result<Outcome>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Medium {
    Memory,
    Tmpfs,
    Disk,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Threads {
    One,
    Two,
    /// Two, with a store each.
    Apart,
}

impl Threads {
    fn count(self) -> usize {
        if self == Self::One { 1 } else { 2 }
    }

    /// The cores of each store.
    fn stores(self, both: &[usize]) -> Vec<&[usize]> {
        match self {
            Self::One => vec![&both[..1]],
            Self::Two => vec![both],
            Self::Apart => both.chunks(1).collect(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Timing {
    Rate,
    Locks,
}

struct Outcome {
    sample: Sample,
    lock_time: Duration,
    recopied_bytes: u64,
    written_bytes: u64,
    has_cleaned: bool,
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let file = if bench.scratch()?.is_on_tmpfs()? { Medium::Tmpfs } else { Medium::Disk };
    let keys = bench.options.keys;
    for medium in [Medium::Memory, file] {
        for (value_bytes, puts) in [(100, keys), (4 * KIB, keys / 4)] {
            let setting = Setting { bench, medium, value_bytes, puts };
            setting.compare_with_room()?;
            setting.compare_while_cleaning()?;
        }
    }
    Ok(())
}

/// One medium and one size of value.
struct Setting<'a, 'b> {
    bench: &'a Bench<'b>,
    medium: Medium,
    value_bytes: usize,
    /// The most PUTs of one run in a roomy store, over all threads.
    puts: u64,
}

/// An open store, and the directory of its file, which must outlive it.
struct OpenStore {
    store: Store,
    _scratch: Option<Scratch>,
}

fn close(stores: &[OpenStore]) -> Result<()> {
    stores.iter().try_for_each(|open| Ok(open.store.blocking().close()?))
}

impl Setting<'_, '_> {
    /// Each run has a new store, which is so large that the cleaner stays idle.
    fn compare_with_room(&self) -> Result<()> {
        let capacity = roomy_capacity(&self.chore(Work::INSERT, 0, self.puts));
        // The keys that are overwritten take a third of the room that this leaves.
        let old_keys = self.puts / 4;
        // The stores take turns on the devices, since supplying their pages takes longer than a run.
        let (rams, both) = ([(); 2].map(|()| self.ram(capacity)), self.bench.cores.both()?);
        for (name, work, keys) in
            [("New keys", Work::INSERT, 0), ("Overwrites", OVERWRITE, old_keys)]
        {
            self.compare(name, &|handle, threads, timing| {
                let mut stores = Vec::new();
                for (ram, cores) in rams.iter().zip(threads.stores(&both)) {
                    let open = self.create(ram.as_ref(), capacity, cores)?;
                    self.bench.subject().run(&open.store, &self.chore(Work::INSERT, 0, keys))?;
                    stores.push(open);
                }
                let load =
                    Load { calls: self.puts / threads.count() as u64, ..self.load(work, keys) };
                let outcome = self.measure(&stores, (handle, threads, timing), &load)?;
                if outcome.has_cleaned {
                    self.bench.report().warn("The cleaner ran in a store that was to have room.");
                }
                close(&stores).map(|()| outcome)
            })?;
        }
        Ok(())
    }

    /// All runs on the same cores share a store, since warming one takes seconds.
    fn compare_while_cleaning(&self) -> Result<()> {
        let both = self.bench.cores.both()?;
        let all = [
            self.create_full(&both[..1])?,
            self.create_full(&both[1..])?,
            self.create_full(&both)?,
        ];
        self.compare("Overwrites while cleaning", &|handle, threads, timing| {
            let stores = match threads {
                Threads::One => &all[..1],
                Threads::Apart => &all[..2],
                Threads::Two => &all[2..],
            };
            let load = self.load(OVERWRITE, stores[0].store.stats().keys);
            let outcome = self.measure(stores, (handle, threads, timing), &load)?;
            if !outcome.has_cleaned {
                self.bench.report().warn("A run was too short for the cleaner: raise --seconds.");
            }
            stores.iter().for_each(|open| settle(&open.store, QUIET));
            Ok(outcome)
        })?;
        close(&all)
    }

    /// Reports the rates and the lock times of one kind of write, through each handle.
    fn compare(&self, writes: &str, run: Run) -> Result<()> {
        let Self { bench, medium, value_bytes, .. } = *self;
        let place = match medium {
            Medium::Memory => "in memory",
            Medium::Tmpfs => "on tmpfs",
            Medium::Disk => "on a file",
        };
        for (through, handle) in [("local", Handle::Local), ("Send", Handle::Send)] {
            let work = format!("{writes}, {value_bytes} bytes, {place}, {through} handle");
            let figure = |name: &str, spread, target| {
                bench.report().figure(&format!("{work}: {name}"), spread, target);
            };
            let rate = |threads| Ok(run(handle, threads, Timing::Rate)?.sample);
            let comparison = bench.compare(
                &work,
                &[
                    (TWO_THREADS, &|| rate(Threads::Two)),
                    (TWO_STORES, &|| rate(Threads::Apart)),
                    (ONE_THREAD, &|| rate(Threads::One)),
                ],
            )?;
            // A disk, and not the store, may bound the rate.
            let target = (medium != Medium::Disk).then_some(AtLeast(1.7));
            figure("two threads, of one", comparison.ratio(TWO_THREADS, ONE_THREAD), target);
            figure("two stores, of one", comparison.ratio(TWO_STORES, ONE_THREAD), None);

            for (threads, with) in [(Threads::One, "one thread"), (Threads::Two, "two threads")] {
                bench.say(format!("{work}: timing locks, {with}"));
                let Outcome { sample, lock_time, recopied_bytes, written_bytes, .. } =
                    run(handle, threads, Timing::Locks)?;
                let held_ns = lock_time.as_nanos() as f64 / sample.operations;
                let held_percent = 100.0 * lock_time.as_secs_f64() / sample.cpu_seconds;
                let recopied_percent = 100.0 * recopied_bytes as f64 / written_bytes as f64;
                for (name, value, target) in [
                    ("ns under a store-wide lock", held_ns, None),
                    ("% of processor time under it", held_percent, Some(AtMost(5.0))),
                    ("% of written bytes copied twice", recopied_percent, None),
                ] {
                    figure(&format!("{name}, {with}"), Spread::once(value), target);
                }
            }
        }
        Ok(())
    }

    /// Runs `load` on each thread.
    fn measure(
        &self,
        stores: &[OpenStore],
        (handle, threads, timing): (Handle, Threads, Timing),
        load: &Load,
    ) -> Result<Outcome> {
        let (subject, cores) =
            (Subject { handle, ..self.bench.subject() }, self.bench.cores.both()?);
        let load_of = |thread: usize| {
            // New keys follow a load's range, so each thread's range ends at a different key.
            let end =
                if load.work == Work::INSERT { load.calls * thread as u64 } else { load.keys.end };
            let duration = if timing == Timing::Locks { load.duration / 2 } else { load.duration };
            Load { keys: 0..end, duration, ..load.clone() }
        };
        let stores: Vec<_> = stores.iter().map(|open| &open.store).collect();
        let before = stores[0].stats();
        let (lock_time, recopied_bytes) = (measurement::lock_time(), measurement::recopied_bytes());
        measurement::time_locks(timing == Timing::Locks);
        let sample = subject.run_on_cores(&stores, &cores[..threads.count()], load_of);
        measurement::time_locks(false);
        let after = stores[0].stats();
        Ok(Outcome {
            written_bytes: after.device_write_bytes - before.device_write_bytes,
            sample: sample?,
            lock_time: measurement::lock_time() - lock_time,
            recopied_bytes: measurement::recopied_bytes() - recopied_bytes,
            has_cleaned: after.relocated_bytes > before.relocated_bytes,
        })
    }

    /// A store whose records take three quarters of its device, and whose cleaner is at work.
    fn create_full(&self, cores: &[usize]) -> Result<OpenStore> {
        self.bench.say("filling a store, and overwriting until its cleaner runs");
        let entry_bytes = (KEY_BYTES + self.value_bytes) as u64;
        let capacity = (self.puts * entry_bytes).max(LEAST_FULL_CAPACITY);
        let open = self.create(self.ram(capacity).as_ref(), capacity, cores)?;
        let (store, subject) = (&open.store, self.bench.subject());

        // The first few keys show what a record takes, with its header.
        let first = capacity / entry_bytes / 16;
        subject.run(store, &self.chore(Work::INSERT, 0, first))?;
        let keys = capacity / 4 * 3 / store.stats().used_bytes.div_ceil(first);
        subject.run(store, &self.chore(Work::INSERT, first, keys - first))?;

        for _ in 0..MOST_WARMING_PASSES {
            subject.run(store, &self.chore(OVERWRITE, keys, keys / 4 * 3))?;
            if store.stats().relocated_bytes > 0 {
                settle(store, QUIET);
                return Ok(open);
            }
        }
        bail!("the cleaner moved nothing in a store that was overwritten several times")
    }

    /// A store on `ram`, or else on a new file, with a worker on each of `cores`.
    fn create(&self, ram: Option<&Ram>, capacity: u64, cores: &[usize]) -> Result<OpenStore> {
        let scratch = ram.is_none().then(|| self.bench.scratch()).transpose()?;
        let path = scratch.as_ref().map_or(PathBuf::from("memory"), Scratch::file);
        let builder = self.bench.subject().builder(&path).threads(cores.len()).pin_workers(true);
        // A store's threads get the cores of the thread that opens it.
        let create = || {
            udepot_io::confine_to_cores(cores)?;
            anyhow::Ok(match ram {
                Some(ram) => builder.on_ram(std::slice::from_ref(ram)).create()?,
                None => builder.capacity(capacity).create()?,
            })
        };
        let store =
            std::thread::scope(|scope| scope.spawn(create).join().expect("it does not panic"))?;
        if scratch.is_some() {
            self.bench.observe(&store.stats());
        }
        Ok(OpenStore { store, _scratch: scratch })
    }

    /// A device with all its pages, if the medium is memory.
    fn ram(&self, capacity: u64) -> Option<Ram> {
        (self.medium == Medium::Memory).then(|| Ram::new(capacity as usize)).inspect(Ram::prefault)
    }

    fn load(&self, work: Work, keys: u64) -> Load {
        self.bench.load(work, DEPTH, 0..keys, self.value_bytes)
    }

    fn chore(&self, work: Work, keys: u64, calls: u64) -> Load {
        Bench::chore(work, 0..keys, self.value_bytes, calls)
    }
}
