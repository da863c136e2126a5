//! The client, which keeps a volume on one or several servers.

mod error;
mod replica;
mod tip;

use std::ops::Range;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use futures_util::future::join_all;
use udepot_client::Client;

use crate::wire::{EXPORTED, STATUS, words};
use crate::{Extent, MAX_UPDATES_PER_CALL, Settings, Status, Update};
pub use error::{Error, Result};
use replica::{Replica, replicas};
use tip::Tip;

const NO_SERVER: &str = "a volume needs a server";

async fn query_any(
    replicas: Vec<Replica<'_>>,
    time_ns: u64,
    blocks: Range<u64>,
    least: u64,
) -> Result<Vec<Extent>> {
    let mut failure = Error::Invalid(NO_SERVER);
    for replica in replicas {
        match replica.query(time_ns, blocks.clone(), least).await {
            Ok(map) => return Ok(map),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// As [`Volume::query`], for a program that is not the volume's writer. Leave out any server that
/// the writer has gone on without.
pub async fn query(
    servers: &[Client],
    name: &str,
    time_ns: u64,
    blocks: Range<u64>,
) -> Result<Vec<Extent>> {
    query_any(replicas(servers, name), time_ns, blocks, 0).await
}

/// The one writer of a volume. An update is acknowledged once every server has it, so any of them
/// answers for all that were. It holds nothing of the map.
#[derive(Debug)]
pub struct Volume {
    servers: Vec<Client>,
    name: String,
    quantum_updates: u64,
    tip: Tip,
    /// An append that some servers may lack, and the tip after it.
    unfinished: Option<(Vec<u8>, Tip)>,
}

impl Volume {
    /// Opens the volume on each of the servers, or creates it. One that has other settings is
    /// refused. Each handle is for a pool that has the plugin. A server that is behind is given what
    /// it lacks, if that has not aged out.
    pub async fn open(servers: Vec<Client>, name: &str, settings: Settings) -> Result<Self> {
        let mut tips = Vec::new();
        for replica in replicas(&servers, name) {
            tips.push((replica, replica.create(settings).await?));
        }
        let &(leader, newest) =
            tips.iter().rev().max_by_key(|(_, tip)| tip.updates).ok_or(NO_SERVER)?;
        // All are judged before any is written to.
        let oldest = leader.status().await?.oldest_update();
        if let Some((behind, _)) = tips.iter().find(|(_, tip)| tip.updates < oldest) {
            return Err(Error::TooFarBehind { server: behind.server });
        }
        for is_writing in [false, true] {
            for &(replica, tip) in &tips {
                if leader.replay(tip, newest.updates, is_writing.then_some(replica)).await?
                    != newest
                {
                    let (one, other) = (replica.server, leader.server);
                    return Err(Error::Diverged { servers: [one.min(other), one.max(other)] });
                }
            }
        }
        let quantum_updates = settings.quantum_updates;
        Ok(Self { servers, name: name.into(), quantum_updates, tip: newest, unfinished: None })
    }

    /// Changes how much of a volume's past is kept, on each of the servers. What is then due ages out.
    pub async fn configure(servers: &[Client], name: &str, settings: Settings) -> Result<()> {
        for replica in replicas(servers, name) {
            replica.configure(settings).await?;
        }
        Ok(())
    }

    /// Deletes a volume and all its past from each of the servers, and waits until its space is free.
    /// It succeeds where there is no such volume. A server that has begun goes on by itself, also after
    /// a restart, and refuses to create the volume again until it has finished.
    pub async fn delete(servers: &[Client], name: &str) -> Result<()> {
        join_all(replicas(servers, name).into_iter().map(Replica::delete))
            .await
            .into_iter()
            .collect()
    }

    /// How many updates every server is known to have.
    pub fn updates(&self) -> u64 {
        self.tip.updates
    }

    /// Records a write, and gives its time: now, or just after the one before.
    pub async fn update(&mut self, extent: Extent) -> Result<u64> {
        self.finish().await?;
        let now_ns = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let time_ns = now_ns.max(self.tip.last_ns.saturating_add(1));
        self.append(&[Update { time_ns, extent }]).await.map(|()| time_ns)
    }

    /// Records up to [`MAX_UPDATES_PER_CALL`] writes, with their own times, all or none.
    ///
    /// If a server fails, or the future is dropped, they may be on some servers. They are then sent
    /// again before any other, or by [`finish`](Self::finish).
    pub async fn append(&mut self, updates: &[Update]) -> Result<()> {
        self.finish().await?;
        // What every server would refuse must not be left to be sent again.
        let mut last_ns = self.tip.last_ns;
        if updates.len() > MAX_UPDATES_PER_CALL {
            return Err("a call takes at most 4,096 updates".into());
        }
        updates
            .iter()
            .try_for_each(|update| update.check(std::mem::replace(&mut last_ns, update.time_ns)))?;
        self.unfinished = Some(self.tip.append(updates));
        self.finish().await
    }

    /// Gives all servers the append that failed, if any did.
    pub async fn finish(&mut self) -> Result<()> {
        if let Some((request, tip)) = &self.unfinished {
            self.ask_all(request).await?;
            (self.tip, self.unfinished) = (*tip, None);
        }
        Ok(())
    }

    async fn ask_all(&self, request: &[u8]) -> Result<Vec<Bytes>> {
        let asked: Vec<_> =
            replicas(&self.servers, &self.name).into_iter().map(|one| one.ask(request)).collect();
        join_all(asked).await.into_iter().collect()
    }

    /// Goes on without the server at this place, and so with one copy fewer. Those after it move up.
    /// [`resynchronise`](Self::resynchronise) takes it back.
    pub fn leave_out(&mut self, server: usize) -> Result<()> {
        if server >= self.servers.len() || self.servers.len() == 1 {
            return Err("that is no server of the volume, or its last".into());
        }
        self.servers.remove(server);
        Ok(())
    }

    /// Makes `server` a copy of the volume, and adds it as the last of the volume's servers. It must
    /// not be one of them already.
    ///
    /// A server that is only behind gets the updates that it lacks. One that is too far behind, or that
    /// has other updates, **loses what it has of the volume**, and gets all that the others keep. One that has more updates is [refused](Error::Ahead). After
    /// a failure, call this again: until it succeeds, the server is not one of the volume's.
    pub async fn resynchronise(&mut self, server: Client) -> Result<()> {
        self.finish().await?;
        let source = replicas(&self.servers, &self.name)[0];
        let copy = Replica { server: self.servers.len(), client: &server, ..source };
        loop {
            let status = source.status().await?;
            if Tip::of(status) != self.tip {
                return Err("the volume has had another writer: open it again".into());
            }
            match source.copy_to(copy, status).await {
                Ok(()) => break,
                // A quantum has aged out during the copy. With no new updates, only so many can.
                Err(_) if source.status().await?.dropped_quanta > status.dropped_quanta => {}
                Err(error) => return Err(error),
            }
        }
        self.servers.push(server);
        Ok(())
    }

    /// Where these blocks were kept at a time, in nanoseconds since 1970: in order, and without those
    /// that had not been written. The first server that can answer does.
    pub async fn query(&self, time_ns: u64, blocks: Range<u64>) -> Result<Vec<Extent>> {
        query_any(replicas(&self.servers, &self.name), time_ns, blocks, self.tip.updates).await
    }

    /// The volume on each server.
    pub async fn status(&self) -> Result<Vec<Status>> {
        self.ask_all(&words(&[STATUS]))
            .await?
            .iter()
            .map(|bytes| Ok(Status::decode(bytes)?))
            .collect()
    }

    /// Gives `hook` the number and the updates of each quantum that is due to age out, oldest first.
    /// With [`Settings::exports`], no server drops one before the hook has returned `Ok` for it.
    /// After a failure the hook may get a quantum again.
    pub async fn export<E: From<Error>>(
        &self,
        mut hook: impl AsyncFnMut(u64, Vec<Update>) -> Result<(), E>,
    ) -> Result<(), E> {
        loop {
            let due = self.status().await?.into_iter().zip(replicas(&self.servers, &self.name));
            let due = due.filter_map(|(status, replica)| Some((status.to_export?, replica)));
            let Some((quantum, replica)) = due.min_by_key(|&(quantum, _)| quantum) else {
                return Ok(());
            };
            let (first, mut updates) = (quantum * self.quantum_updates, Vec::new());
            while (updates.len() as u64) < self.quantum_updates {
                updates.extend(replica.read(first + updates.len() as u64).await?);
            }
            updates.truncate(self.quantum_updates as usize);
            hook(quantum, updates).await?;
            self.ask_all(&words(&[EXPORTED, quantum])).await?;
        }
    }
}
