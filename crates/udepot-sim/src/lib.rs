//! Deterministic simulation of the shipping engine.
//!
//! A *run* is one disk and a series of *lives*: the store is opened, serves clients, and ends in a
//! crash or a close. One seed decides everything: the geometry, the requests, the order of polls and
//! completions, the faults and what a power cut leaves. A broken promise is a panic.
#![forbid(unsafe_code)]

mod answers;
mod autopsy;
mod call;
mod catalog;
mod census;
mod checker;
mod client;
mod deadlines;
mod dice;
mod faults;
mod features;
mod history;
mod layout;
mod life;
mod profile;
mod restarts;
mod run;
mod scripts;
mod snapshot;
mod tally;
mod tasks;
mod transaction;
mod witness;
mod world;

pub use faults::Mishap;
pub use run::{Report, run, run_tape, sweep};
pub use tally::Tally;
