//! The store against the model. The input makes the simulation's first choices.
#![no_main]

use libfuzzer_sys::fuzz_target;
use udepot_fuzz::reached;
use udepot_sim::Tally;

fuzz_target!(|tape: &[u8]| {
    let tally = udepot_sim::run_tape(tape).tally;
    for scenario in Tally::default().unreached() {
        reached(scenario, tally.count(scenario) > 0);
    }
});
