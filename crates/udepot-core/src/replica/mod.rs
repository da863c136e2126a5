//! What `udepot-replica` needs of a store. This is not a stable interface.
//!
//! The store's log is also the Raft log. A leader's commits become *proposals*, a follower
//! [appends](Replica::append) them to its own log, and both apply an entry once it is
//! [released](Replica::release). A store cannot take an entry back while it is open. To discard
//! entries, close the store and open it [before](Resume::Before) the first of them.

mod image;
mod mend;
mod parcel;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use udepot_log::commit::Commit;
pub use udepot_log::stamp::{EntryId, Link, Stamp};
use udepot_log::{CHUNK_POOL, Catalog, Location};

use crate::engine::{Engine, IoContext};
use crate::log::{Answer, Log, Outcome, Proposal, outcome, stamp_bytes};
pub use crate::log::{Logged, Recovered, Role};
pub use crate::recover::Resume;
use crate::volume::{PoolIds, Stage};
use crate::write::{FromPeer, Members, PoolChange, Submission};
use crate::{Error, LocalStore, Result};
pub use image::Image;
pub use mend::DamagedRecord;
use parcel::{Content, Parcel, Source};

/// A store that was opened as a [replica](crate::Builder::replica).
#[derive(Clone)]
pub struct Replica(LocalStore);

/// Records from a peer that are on their way into the log.
pub struct Appending {
    answer: Answer,
    /// Whether the records change a pool. The next records can be appended only after those.
    pub changes_pools: bool,
    /// The pools whose keys the records write.
    pools: Vec<Arc<str>>,
}

impl Appending {
    /// Whether the records may change what the pool with this name holds.
    pub fn concerns(&self, pool: &str) -> bool {
        self.changes_pools || self.pools.iter().any(|name| **name == *pool)
    }

    /// Waits until an entry has its place in the log, or until other records are applied.
    pub async fn wait(self) -> Result<Option<Logged>> {
        Ok(if let Outcome::Logged(entry) = outcome(self.answer).await? {
            Some(*entry)
        } else {
            None
        })
    }
}

/// The state and the time.
impl Replica {
    /// The replica's writes go through `store`, so nothing else should write with that handle.
    pub fn new(store: LocalStore) -> Self {
        Self(store)
    }

    /// The handle that the replica was made from.
    pub fn store(&self) -> &LocalStore {
        &self.0
    }

    fn engine(&self) -> &Arc<Engine> {
        self.0.engine()
    }

    /// What was last [saved](Self::save_state). It is empty if the store has never been a member.
    pub fn state(&self) -> Vec<u8> {
        self.engine().replica_state.latest()
    }

    /// Replaces the state at once, and returns when that is durable. From then on the store can be
    /// written only as a replica.
    pub async fn save_state(&self, state: Vec<u8>) -> Result<()> {
        let Engine { replica_state, .. } = &**self.engine();
        let change = replica_state.change(state)?;
        self.engine().log().with(Log::notify);
        let is_over = |log: &mut Log| match replica_state.is_saved(change) {
            true => Some(Ok(())),
            false => log.health().check_running().err().map(Err),
        };
        self.engine().log().until(is_over).await
    }

    /// Whether the store has no key, no entry, and no pool but the default one as it was created.
    pub fn is_blank(&self) -> bool {
        self.engine().log().peek(|log| {
            log.usage().keys == 0
                && log.last_entry().is_none()
                && *log.catalog(Stage::Decided) == Catalog::default()
        })
    }

    /// The entries that the store had when it opened.
    pub fn recovered(&self) -> Recovered {
        self.engine().log().peek(Log::recovered_entries)
    }

    /// The time in which lifetimes are kept.
    pub fn time_ms(&self) -> u64 {
        self.engine().volume.clock.now().store_ms
    }

    /// Takes over the leader's time.
    pub fn set_time(&self, time_ms: u64) {
        self.engine().log().with(|log| log.set_time(time_ms));
    }

    /// Stops the store as a crash would. The writes that wait fail as in doubt.
    pub fn abandon(&self) {
        self.engine().log().with(|log| log.fail(Error::InDoubt));
    }

    /// Returns the store's error once the store has failed.
    pub async fn failure(&self) -> Error {
        self.engine().log().until(|log| log.health().check_health().err()).await
    }

    async fn until<T>(&self, mut check: impl FnMut(&mut Log) -> Option<T>) -> Result<T> {
        poll_fn(|context| {
            self.engine().log().with(|log| {
                log.health().check_health()?;
                let found = check(log);
                if found.is_none() {
                    log.watch_entries(context.waker());
                }
                found.map_or(Poll::Pending, |found| Poll::Ready(Ok(found)))
            })
        })
        .await
    }
}

/// Leading.
impl Replica {
    /// Waits until the store's next versions lie above those of every entry. That must come before it
    /// takes the role of leader.
    pub async fn prepare_to_lead(&self) -> Result<()> {
        let highest = self.engine().log().peek(|log| log.highest_version());
        self.engine().pass_version(highest, 0).await
    }

    /// Says what becomes of users' writes from now on.
    pub fn set_role(&self, role: Role) {
        self.engine().log().with(|log| log.set_role(role));
    }

    /// Has users' writes wait, if the store leads.
    pub fn pause(&self) {
        self.engine().log().with(|log| log.change_role(Role::Leader, Role::Paused));
    }

    /// Ends a pause, unless the store has taken another role meanwhile.
    pub fn resume(&self) {
        self.engine().log().with(|log| log.change_role(Role::Paused, Role::Leader));
    }

    /// The records of the next commit of users' writes. The commit waits for its [stamp](Self::stamp).
    pub async fn next_proposal(&self) -> Result<Bytes> {
        let Proposal { horizon, slot, pieces } = self.until(Log::take_proposal).await?;
        let volume = &*self.engine().volume;
        let link =
            Link { at: slot.at.plus(stamp_bytes(&volume.geometry)), generation: slot.generation };
        let mut bytes = Source::new(volume, link, horizon).encode();
        pieces.iter().for_each(|piece| piece.copy_to(&mut bytes));
        Ok(bytes.into())
    }

    /// Gives the oldest proposal its id.
    pub fn stamp(&self, id: EntryId) -> Result<Logged> {
        self.engine().log().with(|log| log.stamp(id))
    }

    /// Whether some commit of users' writes has no id yet. No entry can be appended behind it.
    pub fn has_unstamped(&self) -> bool {
        self.engine().log().peek(Log::unstamped) > 0
    }

    /// Waits until every entry has its id and is released.
    pub async fn all_released(&self) -> Result<()> {
        self.until(|log| log.gate().is_none().then_some(())).await
    }
}

/// Entries in the log.
impl Replica {
    /// Appends an entry that has this `note`, and a leader's `records` unless those are empty.
    pub fn append(&self, id: EntryId, note: Vec<u8>, records: &[u8]) -> Result<Appending> {
        let Parcel { horizon, content } = Parcel::decode(records)?;
        self.submit(content, Some(Stamp { id, horizon, note, ..Stamp::default() }))
    }

    /// Writes the next part of a peer's [`Image`]. The peer is trusted to send each key once, and
    /// the store must have had no key before the image.
    pub fn load(&self, records: &Bytes) -> Result<Appending> {
        match parcel::to_load(self.engine().writes(), records)? {
            Some(load) => self.enqueue(&Submission::Load(Arc::new(load)), Vec::new()),
            None => self.submit(Parcel::decode(records)?.content, None),
        }
    }

    fn submit(&self, content: Content<'_>, stamp: Option<Stamp>) -> Result<Appending> {
        let (engine, mut pools) = (self.engine(), Vec::new());
        let is_urgent = matches!(&content, Content::Writes(writes) if writes.is_empty())
            && engine.log().peek(|log| log.is_paused());
        let from_peer = FromPeer { stamp, is_urgent };
        let submission = match content {
            Content::Pool(record) => {
                engine.log().peek(|log| {
                    parcel::check_pool(
                        &record,
                        log.catalog(Stage::Decided),
                        from_peer.stamp.is_some(),
                    )
                })?;
                Submission::Pool(PoolChange::Copy(Arc::new((record, from_peer))))
            }
            Content::Writes(mut writes) => {
                engine.log().peek(|log| {
                    let catalog = log.catalog(Stage::Decided);
                    let mut in_pools =
                        writes.iter_mut().filter(|one| one.intent.header.pool != CHUNK_POOL);
                    in_pools.try_for_each(|write| {
                        let pool = catalog.pool(write.intent.header.pool);
                        let settings = &pool.ok_or_else(parcel::malformed)?.settings;
                        if pools.last() != Some(&settings.name) {
                            pools.push(settings.name.clone());
                        }
                        write.pool = Some(PoolIds::of(settings));
                        Ok::<_, Error>(())
                    })
                })?;
                Submission::Batch(Members { from_peer: Some(Arc::new(from_peer)), ..writes.into() })
            }
        };
        self.enqueue(&submission, pools)
    }

    fn enqueue(&self, submission: &Submission<'_>, pools: Vec<Arc<str>>) -> Result<Appending> {
        let engine = self.engine();
        let answer =
            engine.writes().submit(self.0.io()?.caller(), &engine.default_pool(), submission)?;
        Ok(Appending { answer, changes_pools: matches!(submission, Submission::Pool(_)), pools })
    }

    /// Waits until `entry` and all before it survive a power cut.
    pub async fn durable(&self, entry: &Logged) -> Result<()> {
        self.until(|log| log.is_durable(entry).then_some(())).await
    }

    /// Lets `entry` and all before it be applied, since the group has committed them. Returns when
    /// readers see them.
    pub async fn release(&self, entry: &Logged) -> Result<()> {
        self.engine().log().with(|log| log.release(entry));
        self.until(|log| log.is_applied(entry).then_some(())).await
    }

    /// Asks the cleaner to leave the entry at `link` and all later ones in place, or with `None` no entry.
    /// It does so while they take at most half of the free space, and never refuses a write for them.
    pub fn retain(&self, link: Option<Link>) {
        self.engine().log().with(|log| log.set_needed_from(link.map(|link| link.generation)));
    }

    /// The entry at `link`, with its records as a follower takes them. `None` if the cleaner has
    /// reused the place, or if the entry is damaged.
    pub async fn read(&self, Link { at, generation }: Link) -> Result<Option<(Logged, Bytes)>> {
        let (volume, io) = (&*self.engine().volume, self.0.io()?);
        let geometry = self.engine().log().peek(|log| *log.usage_table().geometry());
        let is_place = at.segment.0 < geometry.segment_count
            && at.offset < geometry.segment_bytes
            && at.offset.is_multiple_of(geometry.write_unit_bytes);
        if !is_place || generation.0 == 0 || volume.generation(at.segment) != generation {
            return Ok(None);
        }
        let mut buffer = volume.read(&io, at, geometry.write_unit_bytes as usize).await?;
        let commit = Commit::decode(&buffer, volume.salt, &geometry, at);
        let Some(commit) = commit.filter(|commit| commit.generation == generation) else {
            return Ok(None);
        };
        if commit.bytes as usize > buffer.len() {
            buffer = volume.read(&io, at, geometry.to_units(commit.bytes as usize)).await?;
        }
        let start = geometry.commit_header_bytes();
        let link = Link { at: Location::plus(at, start), generation };
        let found = parcel::from_commit(volume, link, &buffer[start..commit.bytes as usize]);
        Ok(found.map(|(stamp, records)| (Logged::new(stamp, &commit), records)))
    }

    /// Opens a copy of all that the index has, which includes the [recovered](Self::recovered) tail.
    pub async fn image(&self) -> Result<Image> {
        Image::open(self.0.clone()).await
    }
}
