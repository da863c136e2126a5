//! The threads that scan and encode for the backup of a large store.
//!
//! A helper encodes the plain entries of each read. It leaves large values and damage to the backup's
//! own task, which alone knows the order of the stream.

use std::future::poll_fn;
use std::panic;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use futures_channel::mpsc::{Receiver, Sender, channel};
use futures_util::StreamExt;

use super::encode::{Encoder, Run};
use crate::engine::{BusySegments, Item, ScanOptions, Snapshot};
use crate::generate::generate;
use crate::{Result, bulk};

/// The encoder checks the values, since a scan's own report of damage does not name the key.
pub(super) static EVERYTHING: ScanOptions =
    ScanOptions { prefix: Vec::new(), checks_values: false };

/// What a helper has made of one read.
pub(super) struct Share {
    pub(super) run: Run,
    /// The items that are not in the run.
    pub(super) rest: Vec<Result<Item>>,
}

/// Dropping this ends each thread once it has handled its current read.
pub(super) struct Helpers {
    shares: Receiver<Result<Share>>,
    threads: Vec<JoinHandle<()>>,
}

impl Helpers {
    /// Starts as many as a store of `bytes` is worth, which may be none.
    pub(super) fn start(snapshot: &Arc<Snapshot>, bytes: u64) -> Self {
        // The channel has one place for each sender.
        let ((sender, shares), busy) = (channel(0), Arc::<BusySegments>::default());
        let start = |helper: thread::Builder| {
            let (snapshot, busy, sender) = (snapshot.clone(), busy.clone(), sender.clone());
            helper.spawn(move || help(&snapshot, &busy, sender)).inspect_err(bulk::do_without).ok()
        };
        Self { shares, threads: bulk::helpers(bytes).filter_map(start).collect() }
    }

    /// `None` once every helper has ended.
    pub(super) async fn next(&mut self) -> Option<Result<Share>> {
        let share = self.shares.next().await;
        if share.is_none() {
            // A helper that has panicked may have taken records that it never sent.
            for thread in self.threads.drain(..) {
                thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            }
        }
        share
    }
}

fn help(snapshot: &Snapshot, busy: &BusySegments, mut shares: Sender<Result<Share>>) {
    let Some(driver) = bulk::driver(&snapshot.engine.volume) else { return };
    let mut encoder = Encoder::new();
    let mut encode = |mut items: Vec<Result<Item>>| {
        items.retain(|item| !item.as_ref().is_ok_and(|item| encoder.put_plain(item)));
        Share { run: encoder.take_run(), rest: items }
    };
    driver.block_on(async {
        let mut found = generate(|outlet| snapshot.share_scan(&driver, busy, &EVERYTHING, outlet));
        while let Some(items) = found.next().await {
            let share = items.map(&mut encode);
            let room = poll_fn(|context| shares.poll_ready(context)).await;
            if room.and_then(|()| shares.start_send(share)).is_err() {
                return;
            }
        }
    });
}
