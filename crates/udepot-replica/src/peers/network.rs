//! openraft's network: the leader's and the candidates' side of the protocol.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{BasicNode, EntryPayload, LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};
use tokio::io::{AsyncWrite, BufReader};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::{
    Offer, PATIENCE, Peers, Request, Response, WRITE_PATIENCE, exchange, receive, send, within,
};
use crate::storage::{Image, Part};
use crate::types::{Entry, SnapshotMeta, Types, Vote, node_of};

/// A request ends once its entries have this many bytes.
const REQUEST_BYTES: usize = 1 << 20;
const REQUESTS_IN_FLIGHT: usize = 16;
/// A follower catches up only if entries are read from the store faster than new ones are written.
const READS_IN_FLIGHT: usize = 16;
/// The pause after a failure doubles from the first of these to the second. A peer that has just loaded
/// an image is ready within moments.
const FIRST_RETRY: Duration = Duration::from_millis(4);
const LONGEST_RETRY: Duration = Duration::from_millis(100);

/// The vote under which a follower has acknowledged entries, and the last of those.
type Acknowledged = Rc<Cell<Option<(Vote, u64)>>>;

/// A request that awaits its response.
struct Sent {
    vote: Vote,
    has_entries: bool,
}

pub(crate) struct Network {
    peers: Rc<Peers>,
    /// The last entry that a follower needs and that the store no longer has.
    lost: watch::Sender<Option<u64>>,
    acknowledged: RefCell<BTreeMap<u64, Acknowledged>>,
}

impl Network {
    pub(crate) fn new(peers: Rc<Peers>, lost: watch::Sender<Option<u64>>) -> Self {
        Self { peers, lost, acknowledged: RefCell::default() }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Target;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> Target {
        let acknowledged = self.acknowledged.borrow_mut().entry(id).or_default().clone();
        Target {
            peers: self.peers.clone(),
            lost: self.lost.clone(),
            acknowledged,
            id,
            address: node.addr.as_str().into(),
        }
    }
}

/// One member, as a leader or a candidate sees it.
#[derive(Clone)]
pub(crate) struct Target {
    peers: Rc<Peers>,
    lost: watch::Sender<Option<u64>>,
    acknowledged: Acknowledged,
    id: u64,
    address: Rc<str>,
}

fn unreachable(cause: io::Error) -> RPCError<Types> {
    Unreachable::new(&cause).into()
}

fn busy() -> io::Error {
    io::Error::other("the peer cannot answer now")
}

impl Target {
    /// Takes a new connection, since an idle one may have died unnoticed and would cost an election.
    async fn ask(&self, request: Request) -> Result<Response, RPCError<Types>> {
        let mut link = self.peers.connect(self.id, &self.address).await.map_err(unreachable)?;
        exchange(&mut link, &request).await.map_err(unreachable)
    }

    async fn ask_for_vote(&self, request: Request) -> Result<VoteResponse<Types>, RPCError<Types>> {
        if let Response::Vote(response) = self.ask(request).await? {
            Ok(response)
        } else {
            Err(unreachable(busy()))
        }
    }

    /// Sends requests without waiting for their responses, and passes those on in order.
    async fn replicate(
        &self,
        mut input: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
        output: &mpsc::Sender<io::Result<AppendResult<Types>>>,
    ) -> io::Result<()> {
        let mut link = self.peers.link(self.id, &self.address).await?;
        let (reader, mut writer) = tokio::io::split(&mut link);
        let (sent, mut unanswered) = mpsc::channel(REQUESTS_IN_FLIGHT);
        let sending = async {
            let sent = sent;
            while let Some(request) = input.next().await {
                if let Some(lost) = self.send_in_parts(request, &mut writer, &sent).await? {
                    return Ok(Some(lost));
                }
            }
            Ok(None)
        };
        let receiving = async {
            let mut reader = BufReader::new(reader);
            while let Some(Sent { vote, has_entries }) = unanswered.recv().await {
                let patience = if has_entries { WRITE_PATIENCE } else { PATIENCE };
                let response: Response = within(patience, receive(&mut reader)).await?;
                let result = response.into_append().ok_or_else(busy)?;
                if !has_entries && self.predates_image(&result) {
                    return Err(busy());
                }
                if let Ok(Some(last)) = &result {
                    let known = self.acknowledged(vote).unwrap_or(0);
                    self.acknowledged.set(Some((vote, known.max(last.index))));
                }
                let is_refused = result.is_err();
                _ = output.send(Ok(result)).await;
                if is_refused {
                    return Err(io::Error::other("the peer has refused the entries"));
                }
            }
            Ok(())
        };
        // A lost entry counts only if the member has all before it. Otherwise the member's refusal lets openraft
        // halve its search, while purging would advance that by one entry.
        if let (Some(index), ()) = futures_util::future::try_join(sending, receiving).await? {
            tracing::warn!(
                "node {} needs writes whose space has been reused, so it gets the whole store: more free space would keep them longer",
                node_of(self.id)
            );
            self.lost.send_modify(|lost| *lost = Some(index).max(*lost));
            return Err(io::Error::other("the store no longer has the entry"));
        }
        self.peers.keep(self.id, link);
        Ok(())
    }

    /// Whether a heartbeat's answer says only that the member lacks what its image has. openraft would
    /// take that for a new loss, and send the whole store again.
    fn predates_image(&self, result: &AppendResult<Types>) -> bool {
        let end = self.peers.images.borrow().get(&self.id).copied();
        matches!(result, Err(AppendError::Conflict { log_id, .. }) if Some(log_id.index) < end)
    }

    fn acknowledged(&self, vote: Vote) -> Option<u64> {
        self.acknowledged.get().filter(|(under, _)| *under == vote).map(|(_, index)| index)
    }

    /// Sends a request as several of a bounded size, with the records that are no longer in memory. It
    /// stops before an entry that the store has lost, and returns that entry's index.
    async fn send_in_parts(
        &self,
        AppendEntriesRequest { vote, mut prev_log_id, entries, leader_commit }: AppendEntriesRequest<Types>,
        writer: &mut (impl AsyncWrite + Unpin),
        sent: &mpsc::Sender<Sent>,
    ) -> io::Result<Option<u64>> {
        let (storage, mut left, has_entries) =
            (&self.peers.storage, entries.len(), !entries.is_empty());
        let mut rest = pin!(
            stream::iter(entries).map(|entry| self.with_records(entry)).buffered(READS_IN_FLIGHT)
        );
        loop {
            let (mut entries, mut bytes, mut is_cut) = (Vec::new(), 0, false);
            while bytes < REQUEST_BYTES
                && let Some(found) = rest.try_next().await?
            {
                let Some(entry) = found else {
                    is_cut = true;
                    break;
                };
                if let EntryPayload::Normal(records) = &entry.payload {
                    bytes += records.bytes.len();
                }
                entries.push(entry);
                left -= 1;
            }
            let last = entries.last().map(|last| last.log_id).or(prev_log_id);
            let request = AppendEntriesRequest { vote, prev_log_id, entries, leader_commit };
            sent.send(Sent { vote, has_entries }).await.map_err(|_| busy())?;
            let (acknowledged, time_ms) = (self.acknowledged(vote), storage.store.time_ms());
            send(writer, &Request::Append { request, acknowledged, time_ms }).await?;
            if left == 0 || is_cut {
                return Ok(is_cut.then(|| last.next_index()));
            }
            prev_log_id = last;
        }
    }

    /// Reads the entry's records from the store, unless they are in memory. `None` if the store has lost them.
    async fn with_records(&self, mut entry: Entry) -> io::Result<Option<Entry>> {
        if let EntryPayload::Normal(records) = &mut entry.payload
            && records.bytes.is_empty()
        {
            let read = self.peers.storage.read(entry.log_id).await.map_err(io::Error::other)?;
            let Some(bytes) = read else { return Ok(None) };
            records.bytes = bytes;
        }
        Ok(Some(entry))
    }

    async fn send_image(
        &self,
        vote: Vote,
        meta: SnapshotMeta,
        Image { uncommitted, mut parts }: Image,
    ) -> io::Result<Vote> {
        // A member that is down is tried ten times a second, which must not read the store.
        let mut link = self.peers.connect(self.id, &self.address).await?;
        // The offer makes the peer empty its store, so it waits until the image has proved to be there.
        let first = parts.next().await.ok_or_else(busy)??;
        let offer = Request::Image(Offer {
            vote,
            is_committed: uncommitted.is_none(),
            meta: uncommitted.unwrap_or(meta),
            time_ms: self.peers.storage.store.time_ms(),
        });
        let mut response = exchange(&mut link, &offer).await?;
        if matches!(response, Response::Ready) {
            tracing::info!("sending the whole store to node {}", node_of(self.id));
            let mut parts = stream::iter([Ok::<Part, _>(first)]).chain(parts);
            while let Some(part) = parts.next().await {
                let part =
                    part.inspect_err(|cause| tracing::warn!("the store cannot be sent: {cause}"))?;
                within(WRITE_PATIENCE, send(&mut link, &part)).await?;
            }
            drop(parts);
            response = within(WRITE_PATIENCE, receive(&mut link)).await?;
        }
        if let Response::Image(vote) = response { Ok(vote) } else { Err(busy()) }
    }
}

impl RaftNetworkV2<Types> for Target {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let mut results = self.stream_append(stream::iter([request]), option).await?;
        let mut last = Err(unreachable(busy()));
        while let Some(result) = results.next().await {
            last = result;
        }
        last
    }

    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<
        's,
        Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    >
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Unpin + 'static,
    {
        let (target, (output, results), mut task) =
            (self.clone(), mpsc::channel(REQUESTS_IN_FLIGHT), JoinSet::new());
        task.spawn_local(async move {
            if let Err(cause) = target.replicate(input, &output).await {
                target.peers.forget(target.id);
                _ = output.send(Err(cause)).await;
            }
        });
        // Dropping the stream drops the set, which stops the task.
        let results = stream::unfold((results, task), async |(mut results, task)| {
            Some((results.recv().await?.map_err(unreachable), (results, task)))
        });
        Box::pin(async { Ok(results.boxed_local()) })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Request::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Request::PreVote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Image>,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let end = snapshot.meta.last_log_id.map_or(0, |last| last.index);
        self.peers.images.borrow_mut().insert(self.id, end);
        let sent = tokio::select! {
            biased;
            closed = pin!(cancel) => Err(closed.into()),
            sent = self.send_image(vote, snapshot.meta, snapshot.snapshot) => {
                sent.map(SnapshotResponse::new).map_err(|cause| unreachable(cause).into())
            }
        };
        if sent.is_err() {
            self.peers.images.borrow_mut().remove(&self.id);
        }
        sent
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match self.ask(Request::Transfer(request)).await? {
            Response::Transfer(response) => Ok(response),
            _ => Err(unreachable(busy())),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        let double = |pause: &Duration| Some(LONGEST_RETRY.min(*pause * 2));
        Some(Backoff::new(std::iter::successors(Some(FIRST_RETRY), double)))
    }
}
