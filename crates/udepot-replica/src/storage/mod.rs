//! The Raft log and the state machine. Both are the one store: an entry is appended by writing it to
//! the store's log, and applied by letting the store's index have it.

mod adapter;
mod archive;
mod image;
#[cfg(test)]
mod suite;
mod table;

use std::cell::{Cell, Ref, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::storage::IOFlushed;
use tokio::sync::{Notify, mpsc, watch};
use udepot_core::replica::{Appending, Logged, Replica, Resume, Role};

pub(crate) use self::adapter::Adapter;
pub(crate) use self::image::{Image, PARTS_IN_FLIGHT, Part};
use self::table::{Note, Table};
use crate::state::State;
use crate::tenure::Tenure;
use crate::types::{
    Entry, LogId, Membership, SnapshotMeta, Types, Vote, entry_id, log_id, member_id, node_of,
};
use crate::{Error, Settings, Watch};

/// Entries, and whom to tell when they are durable. The leader's limit on its commits in flight, and
/// its limit on unanswered requests, bound how many wait.
type Append = (Vec<Entry>, IOFlushed<Types>);

/// An entry that was handed to the store.
enum Submitted {
    Logged(Logged),
    Queued(Appending),
}

pub(crate) struct Storage {
    pub(crate) store: Replica,
    state: RefCell<State>,
    table: RefCell<Table>,
    cache_bytes: usize,
    applied: watch::Sender<Option<LogId>>,
    /// The store's index has the entries up to here, whether they are committed or not.
    replayed: Option<LogId>,
    appends: mpsc::UnboundedSender<Append>,
    waiting: Cell<Option<mpsc::UnboundedReceiver<Append>>>,
    /// Tells that entries have got their places.
    placed: Notify,
    /// Changes whenever openraft appends one of this store's own commits.
    pub(crate) proposals: watch::Sender<()>,
    /// The member's [age](State::age), as far as that is durable.
    pub(crate) saved_age: Cell<u64>,
    ending: watch::Sender<Option<Resume>>,
    pub(crate) tenure: Arc<Tenure>,
    watch: Option<Watch>,
    /// The entries that concern the watched pool, and are not applied.
    watched: RefCell<VecDeque<u64>>,
}

/// Opening, and ending the opening.
impl Storage {
    pub(crate) async fn open(
        store: Replica,
        settings: &Settings,
        tenure: Arc<Tenure>,
    ) -> Result<Rc<Self>, Error> {
        let state = match &store.state()[..] {
            [] => State { id: member_id(settings.node, settings.random[0]), ..State::default() },
            bytes => postcard::from_bytes(bytes).map_err(|_| {
                Error::Refused(
                    "the store is a member of a later release's cluster: upgrade uDepot".into(),
                )
            })?,
        };
        if node_of(state.id) != settings.node {
            let (own, asked) = (node_of(state.id), settings.node);
            return Err(Error::Refused(format!(
                "the store is node {own} of its cluster, and cannot be node {asked}"
            )));
        }
        let (table, committed) =
            if state.is_member() { Table::recover(&store).await? } else { Default::default() };
        // A membership is saved when it is applied, so the entries up to it are committed too.
        let known = state.membership.log_id().and_then(|id| table.logged(id.index).flatten());
        let committed =
            [committed, known].into_iter().flatten().max_by_key(|entry| entry.stamp.id.index);
        if let Some(entry) = &committed {
            store.release(entry).await?;
        }
        let (appends, waiting) = mpsc::unbounded_channel();
        Ok(Rc::new(Self {
            store,
            saved_age: state.age.into(),
            proposals: watch::Sender::new(()),
            state: state.into(),
            applied: watch::Sender::new(committed.map(|entry| log_id(entry.stamp.id))),
            replayed: table.last(),
            table: table.into(),
            cache_bytes: settings.cache_bytes,
            appends,
            waiting: Some(waiting).into(),
            placed: Notify::new(),
            ending: watch::Sender::new(None),
            tenure,
            watch: settings.watch.clone(),
            watched: RefCell::default(),
        }))
    }

    /// Writes the entries that are appended, until the store has to be opened again or has failed.
    pub(crate) async fn work(&self) -> Result<Resume, Error> {
        let (mut ending, (submitted, flushing)) =
            (self.ending.subscribe(), mpsc::unbounded_channel());
        tokio::select! {
            biased;
            ending = ending.wait_for(Option::is_some) => Ok(ending.ok().and_then(|ending| ending.clone()).expect("it is set")),
            error = self.store.failure() => Err(error.into()),
            Err(error) = self.submit_appends(submitted) => Err(error),
            Err(error) = self.report_flushes(flushing) => Err(error),
        }
    }

    /// Stops the store at once, so that nothing more is acknowledged, and asks for another opening.
    pub(crate) fn reopen(&self, resume: Resume) {
        self.ending.send_modify(|ending| _ = ending.get_or_insert(resume));
        self.store.abandon();
    }

    pub(crate) fn ending(&self) -> Option<Resume> {
        self.ending.borrow().clone()
    }
}

/// The member's state.
impl Storage {
    pub(crate) fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    /// Changes the state at once, and returns when the change is durable.
    pub(crate) async fn update(&self, change: impl FnOnce(&mut State)) -> Result<(), Error> {
        change(&mut self.state.borrow_mut());
        let (bytes, age) = (self.state().encode(), self.state().age);
        self.store.save_state(bytes).await?;
        self.saved_age.set(self.saved_age.get().max(age).min(self.state().age));
        Ok(())
    }

    async fn save_vote(&self, vote: Vote) -> Result<(), Error> {
        // Another leader's entries may follow at once, so users' writes must stop first.
        self.store.set_role(Role::Follower);
        self.update(|state| state.vote = Some(vote)).await
    }
}

/// The log.
impl Storage {
    pub(crate) fn last_log_id(&self) -> Option<LogId> {
        self.table.borrow().last()
    }

    /// Whether the log has this entry, or has had it before it was purged.
    pub(crate) fn holds(&self, id: LogId) -> bool {
        self.table.borrow().holds(id)
    }

    fn append(&self, entries: Vec<Entry>, flushed: IOFlushed<Types>) {
        for entry in &entries {
            self.table.borrow_mut().push(entry.clone());
            if matches!(&entry.payload, EntryPayload::Normal(records) if records.is_proposal) {
                self.proposals.send_replace(());
            }
        }
        self.tenure.note_appended(self.last_log_id().map_or(0, |last| last.index));
        // The receiver is gone only when the opening has ended.
        _ = self.appends.send((entries, flushed));
    }

    async fn submit_appends(
        &self,
        next: mpsc::UnboundedSender<(Vec<Submitted>, IOFlushed<Types>)>,
    ) -> Result<(), Error> {
        let mut waiting = self.waiting.take().expect("only one task works");
        while let Some((entries, flushed)) = waiting.recv().await {
            let mut submitted = Vec::with_capacity(entries.len());
            for entry in entries {
                submitted.push(self.submit(entry).await?);
            }
            _ = next.send((submitted, flushed));
        }
        Ok(())
    }

    async fn submit(&self, Entry { log_id, payload }: Entry) -> Result<Submitted, Error> {
        let (note, records) = match payload {
            EntryPayload::Normal(records) if records.is_proposal => {
                return Ok(Submitted::Logged(self.store.stamp(entry_id(log_id))?));
            }
            EntryPayload::Normal(records) => (Vec::new(), records.bytes),
            EntryPayload::Blank => (Note::Blank.encode(), Bytes::new()),
            EntryPayload::Membership(members) => (Note::Membership(members).encode(), Bytes::new()),
        };
        if self.store.has_unstamped() {
            // The store has decided writes that Raft never took, and later ones rest on those.
            self.reopen(Resume::Whole);
        }
        let appending = self.store.append(entry_id(log_id), note, &records)?;
        if self.watch.as_ref().is_some_and(|watch| appending.concerns(watch.pool)) {
            self.watched.borrow_mut().push_back(log_id.index);
        }
        Ok(if appending.changes_pools {
            Submitted::Logged(placed(appending).await?)
        } else {
            Submitted::Queued(appending)
        })
    }

    async fn report_flushes(
        &self,
        mut waiting: mpsc::UnboundedReceiver<(Vec<Submitted>, IOFlushed<Types>)>,
    ) -> Result<(), Error> {
        while let Some((entries, flushed)) = waiting.recv().await {
            let mut last = None;
            for entry in entries {
                let logged = match entry {
                    Submitted::Logged(logged) => logged,
                    Submitted::Queued(appending) => placed(appending).await?,
                };
                self.table.borrow_mut().set_logged(last.insert(logged).clone());
                self.placed.notify_waiters();
            }
            if let Some(last) = last {
                self.store.durable(&last).await?;
            }
            flushed.io_completed(Ok(()));
        }
        Ok(())
    }

    /// Waits until an entry has its place in the store. `None` if the log lacks the entry, or if the
    /// opening has ended.
    async fn logged(&self, index: u64) -> Option<Logged> {
        loop {
            let placed = self.placed.notified();
            if let Some(logged) = self.table.borrow().logged(index)? {
                return Some(logged);
            }
            tokio::select! {
                biased;
                () = placed => {}
                _ = self.store.failure() => return None,
            }
        }
    }

    /// Discards the entries from `index` on, which takes another opening of the store.
    async fn truncate(&self, index: u64) {
        if let Some(first) = self.logged(index).await {
            tracing::info!(
                "discarding the entries from {index} on, which the cluster did not commit"
            );
            self.reopen(Resume::Before(first));
        }
    }

    /// Has the cleaner leave the entries after the index `held` in place, or with `None` no entry.
    pub(crate) fn retain_after(&self, held: Option<u64>) {
        let table = self.table.borrow();
        self.store.retain(held.and_then(|index| table.link(index + 1).or(table.link(index))));
    }

    /// Reads the records of an entry from the store. `None` if the cleaner has reused their place.
    pub(crate) async fn read(&self, id: LogId) -> Result<Option<Bytes>, Error> {
        // The entry may still be on its way into the store.
        self.logged(id.index).await;
        let Some(link) = self.table.borrow().link(id.index) else { return Ok(None) };
        let found = self.store.read(link).await?;
        Ok(found.filter(|(entry, _)| entry.stamp.id == entry_id(id)).map(|(_, records)| records))
    }
}

/// The state machine.
impl Storage {
    pub(crate) fn applied(&self) -> Option<LogId> {
        *self.applied.borrow()
    }

    /// Whether readers see only entries that are committed.
    pub(crate) fn is_readable(&self) -> bool {
        self.applied().map(|id| id.index) >= self.replayed.map(|id| id.index)
            && self.state().unconfirmed.is_none()
    }

    /// Waits until readers see the entries up to `index`, and only entries that are committed.
    pub(crate) async fn wait_until_readable(&self, index: u64) {
        let wanted = self.replayed.map_or(index, |last| last.index.max(index));
        _ = self
            .applied
            .subscribe()
            .wait_for(|applied| {
                applied.is_some_and(|id| id.index >= wanted) && self.state().unconfirmed.is_none()
            })
            .await;
    }

    /// Applies the entries up to `last`. The latest membership among them is `members`.
    async fn apply(&self, last: LogId, members: Option<Membership>) -> Result<(), Error> {
        let logged = self.logged(last.index).await;
        if let Some(members) = members {
            // The next opening takes the saved membership for proof that its entry is in the log.
            if let Some(entry) = &logged {
                self.store.durable(entry).await?;
            }
            self.update(|state| state.set_membership(members)).await?;
        }
        if self.state().unconfirmed.is_some() {
            self.update(|state| state.unconfirmed = None).await?;
        }
        let count = self.watched.borrow().partition_point(|&index| index <= last.index);
        let watched: Vec<_> = self.watched.borrow_mut().drain(..count).collect();
        for index in watched {
            if let Some(entry) = self.logged(index).await {
                self.store.release(&entry).await?;
            }
            self.tell_watch();
        }
        match logged {
            Some(entry) => self.store.release(&entry).await?,
            None if self.table.borrow().logged(last.index).is_some() => {
                return Err(self.store.failure().await.into());
            }
            None => {}
        }
        self.table.borrow_mut().trim_cache(last.index, self.cache_bytes);
        self.applied.send_replace(Some(last));
        Ok(())
    }

    /// Tells the server that the watched pool may have changed.
    pub(crate) fn tell_watch(&self) {
        self.watch.iter().for_each(|watch| (watch.changed)());
    }

    fn snapshot_meta(&self) -> SnapshotMeta {
        SnapshotMeta {
            last_log_id: self.applied(),
            last_membership: self.state().membership.clone(),
        }
    }
}

async fn placed(appending: Appending) -> udepot_core::Result<Logged> {
    Ok(appending.wait().await?.expect("an entry is answered with its place"))
}
