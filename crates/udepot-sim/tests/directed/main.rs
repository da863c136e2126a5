//! Orders of events that the random simulation reaches only once in a very long while.
#![cfg(not(shuttle))]

mod backups;
mod damage;
mod devices;
mod large;
mod numbers;
mod queues;
mod reaping;
mod recovery;
mod restarts;
mod rig;
mod snapshots;
mod transactions;
mod waiting;
