//! How the rate grows with the number of devices. They are memory, slowed to a fixed speed at which
//! one core can keep 24 of them busy. The requests in flight and the data grow with the devices.

use std::path::Path;

use anyhow::Result;
use udepot_io::{Pace, Ram};
use udepot_load::{Choice, Load, Sample, Work};
use udepot_log::Geometry;

use crate::bench::{Bench, Entrant};
use crate::report::Target::AtLeast;
use crate::statistics::Spread;

const COUNTS: [u32; 6] = [24, 16, 8, 4, 2, 1];
const PACE: Pace = Pace { read_bytes_per_second: 25e6, write_bytes_per_second: 12e6 };
const VALUE_BYTES: usize = 4096;
const DEPTH_EACH: u32 = 64;

fn measure(bench: &Bench, count: u32, work: Work) -> Result<Sample> {
    let bytes = (128 * bench.options.keys).max(Geometry::MIN_CAPACITY);
    let rams: Vec<_> = (0..count).map(|_| Ram::new(bytes as usize)).collect();
    let subject = bench.subject();
    let store = subject.builder(Path::new("memory")).on_ram(&rams).create()?;
    // They fill a third of the devices.
    let keys = u64::from(count) * (bytes / 3 / VALUE_BYTES as u64);
    let mut load = bench.load(work, DEPTH_EACH * count, 0..0, VALUE_BYTES);
    if work == Work::INSERT {
        load.calls = keys;
    } else {
        subject.run(&store, &Bench::chore(Work::INSERT, 0..0, VALUE_BYTES, keys))?;
        load.keys = 0..keys;
    }
    if work != Work::INSERT && work != Work::GET {
        subject.run(&store, &Bench::chore(work, 0..keys, VALUE_BYTES, 4 * keys))?;
        // A segment takes a tenth of a second to read.
        load = Load { duration: 3 * load.duration, ..load };
    }
    rams.iter().for_each(|ram| ram.slow_to(PACE));
    let sample = subject.run(&store, &load)?;
    store.blocking().close()?;
    Ok(sample)
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let names = COUNTS.map(|count| format!("on {count}"));
    for (name, work) in [
        ("GET", Work::GET),
        ("sync PUT of new keys", Work::INSERT),
        ("sync PUT over old keys, with the cleaner at work", Work::overwrite(Choice::Uniform)),
    ] {
        let runs = COUNTS.map(|count| move || measure(bench, count, work));
        let entrants: Vec<Entrant> =
            names.iter().zip(&runs).map(|(name, run)| (&**name, run as _)).collect();
        let comparison =
            bench.race(&format!("{name}, by simulated devices"), bench.slow_rounds(), &entrants)?;
        bench.report().add(&comparison);
        let shares =
            COUNTS.iter().zip(&names).filter(|&(&count, _)| count > 1).map(|(&count, on)| {
                let Spread { median, min, max } = comparison.ratio(on, "on 1");
                let [median, min, max] = [median, min, max].map(|ratio| ratio / f64::from(count));
                Spread { median, min, max }
            });
        let worst =
            shares.min_by(|one, other| one.median.total_cmp(&other.median)).expect("they ran");
        bench.report().figure(
            &format!("{name}: of linear, at worst from 2 to 24 devices"),
            worst,
            AtLeast(0.9),
        );
    }
    Ok(())
}
