//! openraft's own test suite for a log and a state machine, on a real store.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use futures_util::Stream;
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::SnapshotOf;
use openraft::{LogState, StorageError};
use tempfile::TempDir;
use tokio::task::{JoinSet, LocalSet};
use udepot_core::Store;
use udepot_core::replica::{Replica, Resume};

use super::{Adapter, Image, Storage};
use crate::Settings;
use crate::types::{Entry, LogId, Membership, SnapshotMeta, Types, Vote};

struct Opening {
    adapter: Adapter,
    store: Store,
    tasks: JoinSet<()>,
}

impl Opening {
    async fn new(directory: &TempDir, resume: Resume) -> Self {
        let builder = Store::builder(directory.path().join("store")).capacity(32 << 20);
        let (store, mut tasks) =
            (builder.replica(resume).open_or_create().unwrap(), JoinSet::new());
        let (local, driver) = store.local_on_tokio().unwrap();
        tasks.spawn_local(driver);
        let storage = Storage::open(
            Replica::new(local),
            &Settings::new(1, BTreeMap::new(), [1, 2]),
            Default::default(),
        )
        .await
        .unwrap();
        storage.update(|state| state.group = Some(1)).await.unwrap();
        let adapter = Adapter(storage.clone());
        tasks.spawn_local(async move { drop(storage.work().await) });
        Self { adapter, store, tasks }
    }
}

/// Opens the store again when a truncation asks for that, as the server does.
#[derive(Clone)]
struct Reopening(Rc<(RefCell<Option<Opening>>, TempDir)>);

impl Reopening {
    fn now(&self) -> Adapter {
        self.0.0.borrow().as_ref().unwrap().adapter.clone()
    }
}

impl RaftLogStorage<Types> for Reopening {
    type LogReader = Adapter;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.now().get_log_state().await
    }

    async fn get_log_reader(&mut self) -> Adapter {
        self.now()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.now().save_vote(vote).await
    }

    async fn append<I: IntoIterator<Item = Entry>>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        self.now().append(entries, flushed).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.now().truncate_after(last).await?;
        if let Some(resume) = self.now().0.ending() {
            let Opening { store, mut tasks, .. } = self.0.0.take().unwrap();
            store.close().await.unwrap_err();
            tasks.shutdown().await;
            self.0.0.replace(Some(Opening::new(&self.0.1, resume).await));
        }
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.now().purge(last).await
    }
}

impl RaftStateMachine<Types> for Reopening {
    type SnapshotData = Image;
    type SnapshotBuilder = Adapter;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        self.now().applied_state().await
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin>(
        &mut self,
        entries: S,
    ) -> io::Result<()> {
        self.now().apply(entries).await
    }

    async fn get_snapshot_builder(&mut self) -> Adapter {
        self.now()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, image: Image) -> io::Result<()> {
        self.now().install_snapshot(meta, image).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Image>>> {
        self.now().get_current_snapshot().await
    }
}

struct Builder;

impl StoreBuilder<Types, Reopening, Reopening> for Builder {
    async fn build(&self) -> Result<((), Reopening, Reopening), StorageError<Types>> {
        let directory = tempfile::tempdir().unwrap();
        let opening = Opening::new(&directory, Resume::Whole).await;
        let both = Reopening(Rc::new((RefCell::new(Some(opening)), directory)));
        Ok(((), both.clone(), both))
    }
}

#[tokio::test(start_paused = true)]
async fn the_store_passes_the_suite() {
    LocalSet::new().run_until(Suite::test_all(Builder)).await.unwrap();
}
