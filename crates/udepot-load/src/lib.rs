//! The load generator of uDepot's benchmark. It is a crate of its own so that the peers, which are
//! built apart, get the same keys, values and timing. This is not a stable interface.
#![forbid(unsafe_code)]

pub mod dataset;
mod generator;
pub mod interrupt;
mod sample;
pub mod transfers;
mod work;

pub use generator::{Client, Load, on_threads};
pub use sample::{Latencies, PERCENTILES, Sample, Stopwatch};
pub use work::{Choice, Work, Write};
