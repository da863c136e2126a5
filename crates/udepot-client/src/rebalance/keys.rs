//! The three passes of a rebalance over the old servers' keys: check, copy and clean.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use udepot_proto::command::{Command, MoveStep, Reply, Request, ShardCommand};
use udepot_proto::placement::Ring;

use super::{List, Progress, Stage, pools};
use crate::calls::steps;
use crate::link::Link;
use crate::placement::{Named, adopt, move_step};
use crate::{Error, PoolInfo, Result};

/// How many keys are copied at once. Each holds up to 4 MB.
const COPIES_AT_ONCE: usize = 32;
const DISCARDS_AT_ONCE: usize = 256;
/// The most bytes of a key that a message shows.
const SHOWN_KEY_BYTES: usize = 100;

/// Keeps the counts, and tells the caller of each change.
pub(super) struct Reporter<'a> {
    report: &'a mut dyn FnMut(&Progress) -> ControlFlow<()>,
    progress: Progress,
    is_stopped: bool,
}

impl<'a> Reporter<'a> {
    pub(super) fn new(report: &'a mut dyn FnMut(&Progress) -> ControlFlow<()>) -> Self {
        let progress = Progress {
            stage: Stage::Checking,
            keys: 0,
            total_keys: 0,
            copied_keys: 0,
            copied_bytes: 0,
        };
        Self { report, progress, is_stopped: false }
    }

    pub(super) fn progress(&self) -> Progress {
        self.progress
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    pub(super) fn begin(&mut self, stage: Stage, total_keys: u64) -> Result<()> {
        self.progress = Progress { stage, keys: 0, total_keys, ..self.progress };
        self.tell()
    }

    /// `copied` is the length of the key's value, if that was copied.
    fn pass_key(&mut self, copied: Option<u64>) -> Result<()> {
        self.progress.keys += 1;
        self.progress.copied_keys += u64::from(copied.is_some());
        self.progress.copied_bytes += copied.unwrap_or(0);
        self.tell()
    }

    fn tell(&mut self) -> Result<()> {
        self.is_stopped = (self.report)(&self.progress).is_break();
        if self.is_stopped { Err(Error::interrupted("the rebalance was stopped")) } else { Ok(()) }
    }
}

pub(super) struct Keys<'a> {
    from: &'a List,
    to: &'a List,
    rings: [Ring; 2],
    epoch: u64,
}

/// One pool of one old server.
struct Part<'a> {
    server: &'a Named,
    pool: PoolInfo,
    name: Bytes,
}

impl Part<'_> {
    /// Calls `visit` for each key, `width` at a time. It returns what [`Reporter::pass_key`] takes.
    async fn walk(
        &self,
        width: usize,
        reporter: &mut Reporter<'_>,
        visit: impl AsyncFn(Bytes) -> Result<Option<u64>>,
    ) -> Result<()> {
        let open = |stream| {
            pools::request(&self.pool, Command::Shard(ShardCommand::OpenKeys { stream }.into()))
        };
        let pages = steps(Arc::clone(&self.server.1), open).map(|reply| match reply? {
            Reply::Entries(entries) => Ok(stream::iter(entries).map_err(Error::of)),
            _ => Err(Error::unexpected()),
        });
        let mut visits =
            pin!(pages.try_flatten().map_ok(|entry| visit(entry.key)).try_buffer_unordered(width));
        while let Some(copied) = visits.try_next().await? {
            reporter.pass_key(copied)?;
        }
        Ok(())
    }

    fn refuse(&self, key: &[u8], cause: &str) -> Error {
        let key = key[..key.len().min(SHOWN_KEY_BYTES)].escape_ascii();
        Error::invalid(format!(
            "the key \"{key}\" in the pool {:?} of the server {:?} {cause}",
            self.pool.name, self.server.0
        ))
    }
}

impl<'a> Keys<'a> {
    pub(super) fn new(from: &'a List, to: &'a List, hash_tag: Option<[u8; 2]>, epoch: u64) -> Self {
        Self { from, to, rings: [from, to].map(|list| Ring::new(&list.shards, hash_tag)), epoch }
    }

    async fn begin(&self, stage: Stage, reporter: &mut Reporter<'_>) -> Result<Vec<Part<'a>>> {
        let mut parts = Vec::new();
        for server in &self.from.servers {
            let part = |pool: PoolInfo| Part { server, name: pool.name.clone().into(), pool };
            parts.extend(pools::list(&server.1).await?.into_iter().map(part));
        }
        reporter.begin(stage, parts.iter().map(|part| part.pool.keys).sum())?;
        Ok(parts)
    }

    fn old_server(&self, key: &[u8]) -> &str {
        &self.from.servers[self.rings[0].place_of(key)].0
    }

    /// The key's new server, if the key leaves the server of `part`.
    fn destination(&self, part: &Part<'_>, key: &[u8]) -> Option<&'a Arc<Link>> {
        let (name, link) = &self.to.servers[self.rings[1].place_of(key)];
        (self.old_server(key) == part.server.0 && *name != part.server.0).then_some(link)
    }

    /// Fails if a move could lose a key, or bring a deleted one back.
    pub(super) async fn check(&self, reporter: &mut Reporter<'_>) -> Result<()> {
        let moves = !udepot_proto::placement::is_same_list(&self.from.shards, &self.to.shards);
        for part in self.begin(Stage::Checking, reporter).await? {
            if moves && part.pool.clear_at.is_some() {
                return Err(Error::invalid(format!(
                    "the pool {:?} has a scheduled clear, which a moving key could outlive: cancel the clear, or wait for it",
                    part.pool.name
                )));
            }
            let has_plugins = !pools::plugins(&part.server.1, &part.pool).await?.is_empty();
            let check = async |key: Bytes| {
                match self.old_server(&key) {
                _ if moves && has_plugins && !self.rings[0].is_tagged(&key) => Err(part.refuse(
                    &key,
                    "has no hash tag, so it could be parted from the keys that the pool's plugins use with it. \
                     If they use no other key, detach them for the rebalance",
                )),
                owner if owner != part.server.0 => Err(part.refuse(
                    &key,
                    &format!("belongs to {owner:?} by the old list: correct the list or the hash tag, or delete the key"),
                )),
                _ => Ok(None),
            }
            };
            part.walk(1, reporter, check).await?;
        }
        Ok(())
    }

    /// Has every leaving key adopted. A run that `resumes` first asks whether a key has arrived.
    pub(super) async fn copy(&self, resumes: bool, reporter: &mut Reporter<'_>) -> Result<()> {
        for part in self.begin(Stage::Copying, reporter).await? {
            let copy = async |key: Bytes| {
                let Some(destination) = self.destination(&part, &key) else { return Ok(None) };
                if resumes {
                    let get = pools::request(&part.pool, Command::Get { key: key.clone() });
                    if let Ok(_) | Err(Error::TooLarge { .. }) = destination.call(get).await {
                        return Ok(None);
                    }
                }
                match adopt([&part.server.1, destination], self.epoch, &part.name, &key).await {
                    Err(Error::Damaged { .. }) => {
                        let message =
                            part.refuse(&key, "is damaged, and cannot be moved").to_string();
                        Err(Error::Damaged { message })
                    }
                    adopted => adopted.map(Some),
                }
            };
            part.walk(COPIES_AT_ONCE, reporter, copy).await?;
        }
        Ok(())
    }

    /// Deletes every leaving key, durably.
    pub(super) async fn clean(&self, reporter: &mut Reporter<'_>) -> Result<()> {
        for part in self.begin(Stage::Cleaning, reporter).await? {
            let discard = async |key: Bytes| {
                if self.destination(&part, &key).is_some() {
                    part.server
                        .1
                        .call(move_step(self.epoch, &part.name, &key, MoveStep::Discard))
                        .await?;
                }
                Ok(None)
            };
            part.walk(DISCARDS_AT_ONCE, reporter, discard).await?;
        }
        for (_, link) in &self.from.servers {
            link.call(Request { pool: Bytes::new(), command: Command::Flush }).await?;
        }
        Ok(())
    }
}
