//! What a member does for readers: it catches up with the leader, and repairs damaged values.

use bytes::Bytes;
use openraft::ReadPolicy;
use tokio::time::{sleep, timeout};

use super::{HEARTBEAT, Node};
use crate::Route;
use crate::member::{LEADER_PATIENCE, ReadRounds};
use crate::peers::{Request, Response};

impl Node {
    /// Runs a round whenever a read wants one. It never ends.
    pub(super) async fn serve_reads(&self, rounds: &ReadRounds) {
        rounds.want();
        loop {
            let round = rounds.begin().await;
            let caught_up = timeout(LEADER_PATIENCE + HEARTBEAT * 5, self.catch_up(round)).await;
            rounds.end(round, caught_up == Ok(true));
        }
    }

    async fn catch_up(&self, round: u64) -> bool {
        while self.standing.borrow().route != Route::Nowhere {
            let index = match self.leader() {
                Some((id, address)) => {
                    match timeout(HEARTBEAT * 5, self.peers.call(id, &address, &Request::ReadIndex))
                        .await
                    {
                        Ok(Ok(Response::ReadIndex(index))) => Some(index),
                        _ => None,
                    }
                }
                None => {
                    let index = self.read_index().await;
                    // Until the store leads again, its tenure is still the former one.
                    if index.is_some() && self.is_leading.get() {
                        self.storage.tenure.note_confirmed(round);
                    }
                    index
                }
            };
            if let Some(index) = index {
                self.storage.wait_until_readable(index).await;
                return true;
            }
            sleep(HEARTBEAT / 10).await;
        }
        false
    }

    /// How far the log is committed, if a majority confirms that this member still leads.
    pub(super) async fn read_index(&self) -> Option<u64> {
        let linearizer = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
        Some(linearizer.read_log_id().log_id().index)
    }

    /// Replaces the key's damaged records by a peer's. Returns whether none is left.
    pub(super) async fn repair(&self, pool: &str, key: &[u8]) -> bool {
        let store = &self.storage.store;
        let Ok(damaged) = store.damaged(pool, key).await else { return false };
        'records: for record in &damaged {
            let request =
                Request::Record { pool: record.pool, key: Bytes::copy_from_slice(&record.key) };
            for (id, address) in self.others() {
                if let Ok(Response::Record(Some(copy))) =
                    self.peers.call(id, &address, &request).await
                    // A repair could wait for a paused write, with the membership's entry behind it.
                    && let _no_change = self.changing.lock().await
                    && store.mend(record, copy).await.unwrap_or(false)
                {
                    tracing::warn!(
                        "a damaged value was replaced by the copy of node {}",
                        crate::types::node_of(id)
                    );
                    continue 'records;
                }
            }
            return false;
        }
        true
    }
}
