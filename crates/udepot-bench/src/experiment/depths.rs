//! Each back end at each depth, in runs of a quarter of the usual length.

use anyhow::Result;
use udepot_core::Backend;
use udepot_load::{Load, Work};

use super::put::Trial;
use crate::bench::{Bench, Entrant};
use crate::peer::fio;
use crate::subject::Subject;

const DEPTHS: [u32; 8] = [1, 2, 4, 8, 16, 32, 64, 128];

pub(super) fn run(bench: &Bench) -> Result<()> {
    let fixture = bench.fixture(bench.options.value_bytes())?;
    let duration = bench.options.duration() / 4;
    for (name, work) in [("GET", Work::GET), ("sync PUT", Work::INSERT)] {
        let mut points = Vec::new();
        for depth in DEPTHS {
            let load = fixture.load(work, depth, duration);
            let on = |backend| {
                let subject = Subject { backend: Some(backend), ..bench.subject() };
                if work == Work::GET {
                    return fixture.run(subject, &load);
                }
                let load = Load { keys: 0..0, calls: fixture.keys / 8, ..load.clone() };
                Ok(Trial { bench, subject, is_used: false }.put(&load)?.0)
            };
            let entrants: [Entrant; 4] = [
                ("uDepot, io_uring", &|| on(Backend::Uring)),
                ("uDepot, AIO", &|| on(Backend::Aio)),
                ("uDepot, threads", &|| on(Backend::Blocking)),
                (fio::NAME, &|| fixture.fio(depth, duration)),
            ];
            let entrants = &entrants[..if work == Work::GET { 4 } else { 3 }];
            let point =
                bench.race(&format!("{name} at depth {depth}"), bench.slow_rounds(), entrants);
            points.push((depth, point?));
        }
        bench
            .report()
            .add_sweep(&format!("{name} of {} bytes by depth", fixture.value_bytes), &points);
    }
    Ok(())
}
