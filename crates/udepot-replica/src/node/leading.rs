//! Leading: letting the store take users' writes, and proposing its commits.

use openraft::impls::ProgressResponder;
use openraft::{Instant as _, ServerState};
use tokio::time::{sleep, timeout};
use udepot_core::replica::{Resume, Role};

use super::{HEARTBEAT, Metrics, Node, SILENCE};
use crate::Error;
use crate::types::{Records, Vote};

/// The leader's vote, if a majority has lately confirmed this member as leader.
pub(super) fn mandate(metrics: &Metrics) -> Option<Vote> {
    let is_alone = metrics.membership_config.voter_ids().eq([metrics.id]);
    let is_confirmed =
        is_alone || metrics.last_quorum_acked.as_ref().is_some_and(|when| when.elapsed() < SILENCE);
    (metrics.state == ServerState::Leader && is_confirmed).then_some(metrics.vote)
}

/// Whether the log ends with an entry of this leader, and all of it is applied.
fn is_settled(metrics: &Metrics) -> bool {
    let is_last = |applied: crate::types::LogId| {
        applied.leader_id == metrics.vote.leader_id && Some(applied.index) == metrics.last_log_index
    };
    metrics.last_applied.is_some_and(is_last)
}

/// Has users' writes wait while it lives.
pub(super) struct Pause<'a>(&'a Node);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        if self.0.is_leading.get() {
            self.0.storage.store.resume();
        }
    }
}

impl Node {
    /// Leads whenever the member is elected. It returns only with an error.
    pub(super) async fn lead(&self) -> Result<(), Error> {
        loop {
            let is_ready = |metrics: &Metrics| mandate(metrics).is_some() && is_settled(metrics);
            let vote =
                self.raft.wait(None).metrics(is_ready, "the lead").await.map_err(Error::raft)?.vote;
            tokio::select! {
                biased;
                () = self.loss_of(vote) => {}
                Err(error) = self.propose(vote) => return Err(error),
                Err(error) = self.tend_membership() => return Err(error),
            }
            self.step_down().await;
        }
    }

    async fn loss_of(&self, vote: Vote) {
        while self.metrics(mandate) == Some(vote) {
            let has_changed = |metrics: &Metrics| mandate(metrics) != Some(vote);
            _ = self.raft.wait(Some(HEARTBEAT)).metrics(has_changed, "another leader").await;
        }
    }

    async fn propose(&self, vote: Vote) -> Result<(), Error> {
        // A founder's writes would otherwise be acknowledged while only its own drive has them.
        while self.storage.state().is_founding {
            sleep(HEARTBEAT / 10).await;
        }
        let store = &self.storage.store;
        store.prepare_to_lead().await?;
        {
            let _no_change = self.changing.lock().await;
            self.raft
                .wait(None)
                .metrics(is_settled, "an applied log")
                .await
                .map_err(Error::raft)?;
            // Saving another vote ends the role, and may have come first.
            if self.storage.state().vote != Some(vote) {
                return std::future::pending().await;
            }
            self.storage.tenure.begin();
            // A request that began under an earlier lead can tell by this that others may have led since.
            self.storage.tell_watch();
            store.set_role(Role::Leader);
        }
        self.is_leading.set(true);
        self.publish();
        loop {
            let records = Records { bytes: store.next_proposal().await?, is_proposal: true };
            while !self.offer(records.clone(), vote).await? {
                sleep(HEARTBEAT / 10).await;
            }
        }
    }

    /// Returns whether openraft has appended the proposal. It refuses one after a short silence of the
    /// followers, even if it goes on leading.
    ///
    /// The store gives the next entry's id to its oldest commit that has none. So no proposal may be
    /// offered before the last one has been appended.
    async fn offer(&self, records: Records, vote: Vote) -> Result<bool, Error> {
        let (mut appended, (responder, refusal)) =
            (self.storage.proposals.subscribe(), ProgressResponder::complete_only());
        let write = self.raft.write(records).with_leader(vote.leader_id).responder(responder);
        write.await.map_err(Error::raft)?;
        tokio::select! {
            biased;
            _ = appended.changed() => Ok(true),
            _ = refusal => Ok(false),
        }
    }

    /// Takes no more writes. Those in flight get a moment to be committed by the next leader. If any is
    /// left, the store is opened again, which tells their clients that the outcome is unknown.
    async fn step_down(&self) {
        let store = &self.storage.store;
        store.set_role(Role::Follower);
        let had_writes = self.is_leading.replace(false);
        self.publish();
        if had_writes && timeout(SILENCE / 3, store.all_released()).await.is_err() {
            tracing::warn!("the lead is lost with writes in flight, so the store is opened again");
            self.storage.reopen(Resume::Whole);
        }
    }

    /// Has users' writes wait, and returns once those in flight are committed. openraft may then append
    /// entries of its own, which must not pass a commit that is yet to be proposed.
    pub(super) async fn pause(&self) -> Result<Pause<'_>, Error> {
        let (store, pause) = (&self.storage.store, Pause(self));
        store.pause();
        store.all_released().await?;
        Ok(pause)
    }
}
