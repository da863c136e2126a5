//! The client, which keeps a volume on one or several servers.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use futures_util::future::join_all;
use udepot_client::Client;

use crate::wire::{
    APPEND, CONFIGURE, CREATE, EXPORTED, QUERY, READ, STATUS, UPDATE_BYTES, split, words,
};
use crate::{Extent, MAX_UPDATES_PER_CALL, Settings, Status, Update};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A server failed or refused.
    #[error("server {server}: {cause}")]
    #[non_exhaustive]
    Server {
        /// Its place among the volume's, from 0.
        server: usize,
        /// What went wrong.
        cause: udepot_client::Error,
    },
    /// Two servers have different updates in one place, and nothing was written. The one that the
    /// writer went on without is wrong, which they cannot tell.
    #[error("servers {} and {} have different histories of the volume", servers[0], servers[1])]
    #[non_exhaustive]
    Diverged {
        /// Their places.
        servers: [usize; 2],
    },
    /// An argument or a response is not as it must be.
    #[error("{0}")]
    Invalid(&'static str),
}

impl From<&'static str> for Error {
    fn from(cause: &'static str) -> Self {
        Self::Invalid(cause)
    }
}

const NO_SERVER: &str = "a volume needs a server";

/// One volume on one server.
#[derive(Clone, Copy)]
struct Replica<'a> {
    server: usize,
    client: &'a Client,
    name: &'a str,
}

fn replicas<'a>(servers: &'a [Client], name: &'a str) -> Vec<Replica<'a>> {
    servers.iter().enumerate().map(|(server, client)| Replica { server, client, name }).collect()
}

impl Replica<'_> {
    async fn ask(self, request: &[u8]) -> Result<Bytes> {
        let response = self.client.invoke(self.name, request).await;
        response.map_err(|cause| Error::Server { server: self.server, cause })
    }

    /// Some updates from this one on.
    async fn read(self, first: u64) -> Result<Vec<Update>> {
        let updates: Vec<_> = Update::list(&self.ask(&words(&[READ, first])).await?).collect();
        if updates.is_empty() { Err("a server has lost updates".into()) } else { Ok(updates) }
    }

    async fn query(self, time_ns: u64, blocks: Range<u64>, least: u64) -> Result<Vec<Extent>> {
        let (mut map, mut at, mut most) = (Vec::<Extent>::new(), blocks.start, u64::MAX);
        while at < blocks.end {
            let response = self.ask(&words(&[QUERY, time_ns, at, blocks.end, least, most])).await?;
            let ([count, reached], extents) = split(&response)?;
            for extent in Extent::list(extents) {
                if !map.last_mut().is_some_and(|last| last.absorb(&extent)) {
                    map.push(extent);
                }
            }
            // Every piece of the answer is of the same updates.
            (at, most) = (reached.max(at + 1), count);
        }
        Ok(map)
    }
}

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

/// The end of a history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Tip {
    updates: u64,
    digest: u64,
    last_ns: u64,
}

impl Tip {
    fn of(Status { updates, digest, last_ns, .. }: Status) -> Self {
        Self { updates, digest, last_ns }
    }

    /// The request that appends these, and the tip after it.
    fn append(mut self, updates: &[Update]) -> (Vec<u8>, Self) {
        let mut request = words(&[APPEND, self.updates, self.digest]);
        request.reserve(updates.len() * UPDATE_BYTES);
        for update in updates {
            request.extend(update.encode());
            self = Self {
                updates: self.updates + 1,
                digest: update.chain(self.digest),
                last_ns: update.time_ns,
            };
        }
        (request, self)
    }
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
        let (all, request) =
            (replicas(&servers, name), [words(&[CREATE]), words(&settings.to_words())].concat());
        let mut tips = Vec::new();
        for &replica in &all {
            tips.push((replica, Tip::of(Status::decode(&replica.ask(&request).await?)?)));
        }
        let &(leader, newest) =
            tips.iter().rev().max_by_key(|(_, tip)| tip.updates).ok_or(NO_SERVER)?;
        // All are judged before any is written to.
        for is_writing in [false, true] {
            for &(replica, mut tip) in &tips {
                while tip.updates < newest.updates {
                    for updates in leader.read(tip.updates).await?.chunks(MAX_UPDATES_PER_CALL) {
                        let request;
                        (request, tip) = tip.append(updates);
                        if is_writing {
                            replica.ask(&request).await?;
                        }
                    }
                }
                if tip != newest {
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
            replica.ask(&[words(&[CONFIGURE]), words(&settings.to_words())].concat()).await?;
        }
        Ok(())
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
    /// [`open`](Self::open) takes it back.
    pub fn leave_out(&mut self, server: usize) -> Result<()> {
        if server >= self.servers.len() || self.servers.len() == 1 {
            return Err("that is no server of the volume, or its last".into());
        }
        self.servers.remove(server);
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
