//! openraft's traits for a log and a state machine, over [`Storage`].

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::rc::Rc;

use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use openraft::{
    EntryPayload, LogIdOptionExt, LogState, RaftLogReader, RaftSnapshotBuilder, Snapshot,
};

use super::{Image, Storage};
use crate::types::{Entry, LogId, Membership, SnapshotMeta, Types, Vote};

#[derive(Clone)]
pub(crate) struct Adapter(pub(crate) Rc<Storage>);

impl RaftLogReader<Types> for Adapter {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        Ok(self.0.table.borrow().entries(range))
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.state().vote)
    }
}

impl RaftLogStorage<Types> for Adapter {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let table = self.0.table.borrow();
        Ok(LogState { last_purged_log_id: table.purged(), last_log_id: table.last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.save_vote(*vote).await.map_err(io::Error::other)
    }

    async fn append<I: IntoIterator<Item = Entry>>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        if self.0.ending().is_some() {
            return Err(io::Error::other("the store is about to be opened again"));
        }
        self.0.append(entries.into_iter().collect(), flushed);
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.0.truncate(last.next_index()).await;
        Ok(())
    }

    /// The store's cleaner frees the space of entries by itself, so this only forgets their places.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.0.table.borrow_mut().purge(last);
        Ok(())
    }
}

impl RaftStateMachine<Types> for Adapter {
    type SnapshotData = Image;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        Ok((self.0.applied(), self.0.state().membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        let (mut last, mut members, mut responders) = (None, None, Vec::new());
        while let Some((entry, responder)) = entries.try_next().await? {
            last = Some(entry.log_id);
            if entry.log_id.leader_id.node_id == self.0.state().id {
                self.0.tenure.note_committed(entry.log_id.index);
            }
            if let EntryPayload::Membership(new) = entry.payload {
                members = Some(Membership::new(last, new));
            }
            responders.extend(responder);
        }
        if let Some(last) = last {
            self.0.apply(last, members).await.map_err(io::Error::other)?;
        }
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, image: Image) -> io::Result<()> {
        self.0.install(meta, None, image.parts).await
    }

    /// openraft applies nothing during this call, so the image and its id agree.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Image>>> {
        let meta = self.0.snapshot_meta();
        Ok(if meta.last_log_id.is_some() {
            Some(Snapshot { meta, snapshot: self.0.image().await })
        } else {
            None
        })
    }
}

impl RaftSnapshotBuilder<Types> for Adapter {
    type SnapshotData = Image;

    /// The store is its own snapshot. openraft keeps only the id of one that it has built, and asks for
    /// the current one when it has to send it.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Image>> {
        let snapshot = Image { uncommitted: None, parts: stream::empty().boxed_local() };
        Ok(Snapshot { meta: self.0.snapshot_meta(), snapshot })
    }
}
