//! Answering the requests of peers.

use std::io;
use std::pin::pin;

use futures_util::stream::{self, FuturesUnordered, StreamExt};
use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use tokio::io::BufReader;
use tokio::sync::mpsc;
use tokio::time::Instant;
use udepot_core::replica::Resume;

use super::Node;
use crate::Connection;
use crate::peers::{MAX_CALLERS, Offer, Request, Response, receive, send};
use crate::state::State;
use crate::types::{Membership, Types, Vote};

/// No clock gets this far, and the store could not record it.
const TIME_LIMIT_MS: u64 = 1 << 62;

impl Node {
    /// It never ends.
    pub(super) async fn answer_callers(&self) {
        let mut callers = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(_) = callers.next() => {}
                caller = self.peers.transport.accept(), if callers.len() < MAX_CALLERS => callers.push(self.converse(caller)),
            }
        }
    }

    /// Requests to append overlap, and go to openraft as one stream. A caller sends any other request
    /// only while none is unanswered.
    async fn converse(&self, caller: Box<dyn Connection>) -> io::Result<()> {
        let (link, peer) = self.peers.greet(caller).await?;
        if peer.group != self.storage.state().group {
            return Ok(());
        }
        let (reader, mut writer) = tokio::io::split(link);
        let ((appends, requests), (responses, mut others)) = (mpsc::channel(1), mpsc::channel(1));
        let reading = async {
            let mut reader = BufReader::new(reader);
            loop {
                match receive(&mut reader).await? {
                    _ if !self.is_vouched_for.get() => return Ok(()),
                    Request::Append { request, .. } if !self.can_follow(request.vote) => {
                        let vote = self.storage.state().vote;
                        _ = responses.send(Response::needing_image(&request, vote)).await;
                    }
                    Request::Append { request, acknowledged, time_ms } => {
                        self.hear_leader(&request, acknowledged, time_ms).await?;
                        _ = appends.send(request).await;
                    }
                    request => {
                        _ = responses
                            .send(self.answer(request).await.unwrap_or(Response::Busy))
                            .await
                    }
                }
            }
        };
        let writing = async {
            let requests = stream::unfold(requests, async |mut requests| {
                Some((requests.recv().await?, requests))
            });
            let mut results = pin!(self.raft.stream_append(requests));
            loop {
                let response = tokio::select! {
                    biased;
                    result = results.next() => match result {
                        Some(Ok(result)) => Response::of_append(result),
                        _ => return Ok(()),
                    },
                    Some(response) = others.recv() => response,
                };
                send(&mut writer, &response).await?;
            }
        };
        tokio::select! {
            biased;
            result = writing => result,
            result = reading => result,
        }
    }

    /// Whether `vote` is that of the latest leader that this member knows of, or of a later one.
    fn is_current(&self, vote: Vote) -> bool {
        self.storage.state().vote.is_none_or(|own| own <= vote)
    }

    /// Whether openraft can judge if the member's log matches that of the leader with `vote`.
    fn can_follow(&self, vote: Vote) -> bool {
        self.storage.state().unconfirmed.is_none_or(|image| image.sender == vote)
    }

    /// Whether a candidate lacks entries that this member may have acknowledged before its last image.
    fn is_behind_former_log(&self, candidate: &VoteRequest<Types>) -> bool {
        candidate.last_log_id < self.storage.state().former_last
    }

    /// Takes in what a leader's request says beside its entries.
    async fn hear_leader(
        &self,
        request: &AppendEntriesRequest<Types>,
        acknowledged: Option<u64>,
        time_ms: u64,
    ) -> io::Result<()> {
        // The store takes the entries in their order, whatever their ids say.
        let mut indexes = request.entries.iter().zip(request.prev_log_id.next_index()..);
        if !request.vote.committed
            || time_ms >= TIME_LIMIT_MS
            || indexes.any(|(entry, index)| entry.log_id.index != index)
        {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if !self.is_current(request.vote) {
            return Ok(());
        }
        if acknowledged > self.storage.last_log_id().index() {
            return self.peers.disown().await.map_err(io::Error::other);
        }
        let (store, now) = (&self.storage.store, Instant::now());
        let committed =
            request.leader_commit.index().max(self.last_heard.get().map(|(_, index)| index));
        self.last_heard.set(Some((now, committed.unwrap_or(0))));
        let step = self.clock.borrow_mut().observe(store.time_ms(), time_ms, now);
        step.into_iter().for_each(|time_ms| store.set_time(time_ms));
        Ok(())
    }

    async fn answer(&self, request: Request) -> Option<Response> {
        Some(match request {
            Request::Append { .. } => Response::Busy,
            Request::Vote(request) | Request::PreVote(request)
                if self.is_behind_former_log(&request) =>
            {
                Response::Busy
            }
            Request::Transfer(_) if !self.may_stand() => Response::Busy,
            Request::Vote(request) => Response::Vote(self.raft.vote(request).await.ok()?),
            Request::PreVote(request) => Response::Vote(self.raft.pre_vote(request).await.ok()?),
            Request::Transfer(request) => {
                Response::Transfer(self.raft.handle_transfer_leader(request).await.ok()?)
            }
            Request::Image(offer) => self.consider_image(offer)?,
            Request::ReadIndex => Response::ReadIndex(self.read_index().await?),
            Request::Record { pool, key } => {
                self.storage.is_readable().then_some(())?;
                Response::Record(self.storage.store.intact(pool, &key).await.ok()?)
            }
        })
    }

    /// Empties the store for an image that it needs. The leader then offers the image again.
    fn consider_image(&self, Offer { vote, meta, .. }: Offer) -> Option<Response> {
        let (last, state) = (meta.last_log_id?, self.storage.state().clone());
        if !self.is_current(vote) {
            return state.vote.map(Response::Image);
        }
        if self.can_follow(vote) && self.storage.holds(last) {
            return Some(Response::Image(vote));
        }
        tracing::info!(
            "this node is too far behind the leader's log, and takes a copy of the whole store"
        );
        let own_last = self.storage.last_log_id();
        // This is the end of what may have counted towards a commit. An unconfirmed image alone has not,
        // since a leader commits only by an entry of its own term.
        let counted =
            own_last.filter(|&own| state.unconfirmed.is_none_or(|image| own > image.last));
        let waiting = State {
            vote: Some(vote),
            awaits_image: Some(last.index.min(own_last.index().unwrap_or(0))),
            former_last: counted.max(state.former_last),
            unconfirmed: None,
            membership: Membership::default(),
            ..state
        };
        self.storage.reopen(Resume::Empty(waiting.encode()));
        None
    }
}
