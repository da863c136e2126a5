//! Several connections' keys and their models, which outlive any one server.

use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::sync_channel;
use std::thread;

use anyhow::{Context, Error, Result, ensure};
use fastrand::Rng;

use super::load;
use super::model::{Model, State};
use crate::client::Client;
use crate::server::Server;

const CONNECTIONS: usize = 4;

/// The writes that were acknowledged after the fill.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) sets: u64,
    pub(crate) deletes: u64,
    pub(crate) bytes: u64,
}

pub(crate) struct Workload {
    models: Vec<Model>,
    rng: Rng,
    totals: Mutex<Totals>,
}

impl Workload {
    /// Gives an empty store `bytes` of values. Later load keeps it at about that.
    pub(crate) fn fill(server: &Server, bytes: u64, mut rng: Rng) -> Result<Self> {
        let share = bytes as usize / CONNECTIONS;
        let models = (0..CONNECTIONS)
            .map(|connection| load::fill(server.address(), connection, share, &mut rng))
            .collect::<Result<_>>()?;
        Ok(Self { models, rng, totals: Mutex::default() })
    }

    pub(crate) fn totals(&self) -> Totals {
        *self.totals.lock().expect("no holder panics")
    }

    pub(crate) fn writes_in_doubt(&self) -> usize {
        self.models.iter().flat_map(|model| &model.in_doubt).flatten().count()
    }

    /// Checks every key, and that there are no others. Gives the size of the live values.
    pub(crate) fn verify(&mut self, server: &Server) -> Result<u64> {
        let mut client = Client::connect(server.address())?;
        for model in &mut self.models {
            model.verify(&mut client).context("after a restart")?;
        }
        let live = || self.models.iter().flat_map(Model::live);
        let (counted, expected) = (client.stat("curr_items")?, live().count() as u64);
        ensure!(counted == expected, "the store counts {counted} keys, but {expected} can be read");
        Ok(live().map(|value| value.bytes as u64).sum())
    }

    /// Loads the server until `bytes` more have been acknowledged, and kills it in full flow.
    /// Gives its log.
    pub(crate) fn load_and_kill(&mut self, server: Server, bytes: u64) -> Result<String> {
        self.load_until(server.address(), bytes, || server.kill(), Error::is::<io::Error>)
    }

    /// The same with any `blow`, after which connections end with what `is_expected`.
    pub(crate) fn load_until(
        &mut self,
        address: SocketAddr,
        bytes: u64,
        blow: impl FnOnce() -> Result<String>,
        is_expected: fn(&Error) -> bool,
    ) -> Result<String> {
        let until_bytes = self.totals().bytes + bytes;
        let Self { models, rng, totals } = self;
        let (killing, totals) = (&AtomicBool::new(false), &*totals);
        let (alarm, due) = sync_channel(1);
        let alarm = &alarm;
        let acknowledge = move |state: State| {
            let mut totals = totals.lock().expect("no holder panics");
            totals.sets += u64::from(state.is_some());
            totals.deletes += u64::from(state.is_none());
            totals.bytes += state.map_or(0, |value| value.bytes as u64);
            if totals.bytes >= until_bytes {
                _ = alarm.try_send(());
            }
        };
        thread::scope(|scope| {
            let connections = models.iter_mut().map(|model| {
                let rng = rng.fork();
                scope.spawn(move || {
                    let failure = load::run(address, model, rng, acknowledge);
                    let expected = killing.load(SeqCst) && is_expected(&failure);
                    _ = alarm.try_send(());
                    if expected { Ok(()) } else { Err(failure) }
                })
            });
            let connections: Vec<_> = connections.collect();
            due.recv()?;
            killing.store(true, SeqCst);
            let log = blow()?;
            let mut ends =
                connections.into_iter().map(|end| end.join().expect("it does not panic"));
            ends.try_for_each(|end| end)
                .with_context(|| format!("under load, with this log:\n{log}"))?;
            Ok(log)
        })
    }
}
