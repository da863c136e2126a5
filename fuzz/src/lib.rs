//! What the fuzz targets share.

pub mod host;

use std::cell::RefCell;
use std::collections::BTreeSet;

thread_local! {
    static REACHED: RefCell<BTreeSet<&'static str>> = const { RefCell::new(BTreeSet::new()) };
}

/// Prints `scenario` the first time that it has `happened`, so a run's log shows what it tested.
pub fn reached(scenario: &'static str, happened: bool) {
    if happened && REACHED.with_borrow_mut(|seen| seen.insert(scenario)) {
        eprintln!("reached: {scenario}");
    }
}
