//! How long entries are kept for the members that lack them.
//!
//! A member that lacks a purged entry needs an image, and then every entry that was written while it
//! loaded the image. If those were gone too, a large store under steady writes could never be copied.
//! So the leader keeps what a member needs that is catching up, both in its log and in its store.

use openraft::{LogIdOptionExt, ServerState};
use tokio::sync::watch;
use tokio::time::sleep;

use super::membership::lag;
use super::{HEARTBEAT, Metrics, Node};
use crate::Error;
use crate::peers::PATIENCE;

/// The most entries that are kept for a member that is catching up. Their places take 64 MB.
pub(super) const MAX_KEPT_ENTRIES: u64 = 4_000_000;

/// How far the log has reached another member.
struct Progress {
    /// The member needs the entries after this one.
    index: u64,
    /// Whether the member answers, or is catching up from an image.
    is_running: bool,
}

impl Node {
    /// Purges the log, and tells the store which entries to keep. It returns only with an error.
    pub(super) async fn keep_needed_entries(&self) -> Result<(), Error> {
        let kept = self.peers.settings.kept_entries;
        loop {
            let (members, purged) = self
                .metrics(|metrics| (self.progress(metrics), metrics.purged.index().unwrap_or(0)));
            let applied = self.storage.applied().index().unwrap_or(0);
            // An image that opens before the next round will end at the applied entry or later.
            let served = members.iter().map(|one| one.index).filter(|&index| index >= purged);
            self.storage
                .retain_after(served.chain([applied]).min().filter(|_| !members.is_empty()));

            let running = members.iter().filter(|one| one.is_running && one.index >= purged);
            let end = running.map(|one| one.index).fold(applied.saturating_sub(kept), u64::min);
            if end > purged + kept / 8 {
                self.raft.trigger().purge_log(end).await.map_err(Error::raft)?;
            }
            sleep(HEARTBEAT).await;
        }
    }

    /// Empty unless this member leads.
    fn progress(&self, metrics: &Metrics) -> Vec<Progress> {
        let mut images = self.peers.images.borrow_mut();
        let progress =
            metrics.replication.as_ref().filter(|_| metrics.state == ServerState::Leader);
        let matched = |id: &u64| progress?.get(id).map(LogIdOptionExt::index);
        // A member may be silent for a while after its image, and must not need another for that.
        let last = metrics.last_log_index.unwrap_or(0);
        let kept_anyway = last.saturating_sub(self.peers.settings.kept_entries);
        let is_catching_up = |id: &u64, end: &mut u64| {
            matched(id).is_some_and(|index| index <= Some(kept_anyway.max(*end)))
        };
        images.retain(is_catching_up);
        let others = progress.into_iter().flat_map(|all| all.keys()).filter(|&&id| id != self.id);
        let of_member = |id: &u64| match (images.get(id), matched(id).flatten()) {
            (Some(&end), index) => {
                Progress { index: end.max(index.unwrap_or(0)), is_running: true }
            }
            (None, Some(index)) => Progress { index, is_running: lag(metrics, *id).is_some() },
            // The member has not answered this leader, so it may need any entry.
            (None, None) => {
                Progress { index: metrics.purged.index().unwrap_or(0), is_running: false }
            }
        };
        others.map(of_member).collect()
    }

    /// Purges the log up to each entry that the store has lost, so that followers get an image instead.
    pub(super) async fn purge_lost(
        &self,
        mut lost: watch::Receiver<Option<u64>>,
    ) -> Result<(), Error> {
        while lost.changed().await.is_ok() {
            let index = *lost.borrow_and_update();
            self.purge(index.expect("only an index is sent")).await?;
        }
        Ok(())
    }

    pub(super) async fn purge(&self, index: u64) -> Result<(), Error> {
        self.raft.trigger().snapshot().await.map_err(Error::raft)?;
        let covers = |metrics: &Metrics| metrics.snapshot.is_some_and(|last| last.index >= index);
        _ = self.raft.wait(Some(PATIENCE)).metrics(covers, "a snapshot").await;
        self.raft.trigger().purge_log(index).await.map_err(Error::raft)
    }
}
