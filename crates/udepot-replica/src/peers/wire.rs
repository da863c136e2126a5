//! The messages between members, and their frames.
//!
//! A frame is a length of four bytes, little-endian, and a message in postcard's encoding. A connection
//! starts with one [`Greeting`] from each side. Then the caller sends requests, and gets one response
//! for each, in order.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::storage::{PARTS_IN_FLIGHT, Part};
use crate::types::{LogId, SnapshotMeta, Types, Vote};

/// The version of this protocol.
pub(super) const VERSION: u32 = 1;
/// The longest frame. It holds the longest commit beside a request that is nearly full.
const MAX_FRAME_BYTES: u32 = 16 << 20;
const PART_BUFFERS: usize = PARTS_IN_FLIGHT + 2;

/// What each side of a connection says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub(super) version: u32,
    pub(crate) id: u64,
    pub(crate) group: Option<u64>,
    /// Whether the node has no log, and waits for an image.
    pub(crate) is_waiting: bool,
    /// Whether the store has data of its own, which joining a group would destroy.
    pub(crate) has_own_data: bool,
    pub(crate) capacity_bytes: u64,
    /// The nodes that it was started with.
    pub(crate) list: BTreeMap<u64, String>,
    pub(super) age: u64,
    pub(super) peers_ages: BTreeMap<u64, u64>,
}

/// What a leader says of an image before it sends the parts.
#[derive(Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) vote: Vote,
    pub(crate) meta: SnapshotMeta,
    /// Whether the image's last entry is known to be committed.
    pub(crate) is_committed: bool,
    pub(crate) time_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Append {
        request: AppendEntriesRequest<Types>,
        /// The last entry that the follower has acknowledged to this leader.
        acknowledged: Option<u64>,
        time_ms: u64,
    },
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// Offers an image. After [`Response::Ready`] its parts follow, and then the last response.
    Image(Offer),
    /// Asks the leader how far the log is committed.
    ReadIndex,
    /// Asks for a record that the caller has found damaged.
    Record {
        pool: u32,
        key: Bytes,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    /// The node's log matches up to this entry.
    Appended(Option<LogId>),
    /// The node lacks this entry. The others are samples of its log.
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
    Vote(VoteResponse<Types>),
    Transfer(TransferLeaderResponse<Types>),
    Ready,
    /// The node needs no more of the image, and has this vote.
    Image(Vote),
    ReadIndex(u64),
    /// The record's version and value.
    Record(Option<(u64, Bytes)>),
    /// The node cannot answer now.
    Busy,
}

impl Response {
    pub(crate) fn of_append(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::Appended(last),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict(log_id, hint.map(|hint| hint.log_ids))
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }

    /// The answer of a node with this vote that can take no entries. Its conflicts lead to an image.
    pub(crate) fn needing_image(request: &AppendEntriesRequest<Types>, vote: Option<Vote>) -> Self {
        match (vote.filter(|own| *own > request.vote), request.prev_log_id) {
            (Some(own), _) => Self::HigherVote(own),
            (None, Some(lacked)) => Self::Conflict(lacked, None),
            (None, None) => Self::Busy,
        }
    }

    pub(super) fn into_append(self) -> Option<AppendResult<Types>> {
        match self {
            Self::Appended(last) => Some(Ok(last)),
            Self::Conflict(log_id, samples) => {
                Some(Err(AppendError::Conflict { log_id, hint: samples.map(ConflictHint::new) }))
            }
            Self::HigherVote(vote) => Some(Err(AppendError::HigherVote(vote))),
            _ => None,
        }
    }
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
}

pub(crate) async fn send(
    writer: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let bytes = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&bytes.to_le_bytes());
    writer.write_all(&frame).await?;
    writer.flush().await
}

pub(crate) async fn receive<T: DeserializeOwned>(
    reader: &mut (impl AsyncBufRead + Unpin),
) -> io::Result<T> {
    let mut frame = vec![0; receive_length(reader).await?];
    reader.read_exact(&mut frame).await?;
    decode(&frame)
}

async fn receive_length(reader: &mut (impl AsyncBufRead + Unpin)) -> io::Result<usize> {
    let bytes = reader.read_u32_le().await?;
    let foreign =
        || io::Error::new(io::ErrorKind::InvalidData, "this is not the protocol of uDepot's peers");
    if bytes > MAX_FRAME_BYTES { Err(foreign()) } else { Ok(bytes as usize) }
}

/// Receives the parts of an image into a few buffers that it uses again. The allocator would give each
/// back to the system, and the page faults would take half of the loading thread's time.
#[derive(Default)]
pub(crate) struct PartReceiver {
    /// From the oldest. A part that is not written yet still shares its buffer.
    buffers: VecDeque<BytesMut>,
}

impl PartReceiver {
    pub(crate) async fn receive(
        &mut self,
        reader: &mut (impl AsyncBufRead + Unpin),
    ) -> io::Result<Part> {
        let bytes = receive_length(reader).await?;
        let is_free = self.buffers.front_mut().is_some_and(|oldest| oldest.try_reclaim(bytes));
        let oldest = (is_free || self.buffers.len() >= PART_BUFFERS)
            .then(|| self.buffers.pop_front())
            .flatten();
        // Parts differ a little in length, and the next one should fit too.
        let mut buffer = oldest
            .filter(|_| is_free)
            .unwrap_or_else(|| BytesMut::with_capacity(bytes + bytes / 8));
        while buffer.len() < bytes {
            let missing = bytes - buffer.len();
            if reader.read_buf(&mut (&mut buffer).limit(missing)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let frame = buffer.split().freeze();
        self.buffers.push_back(buffer);
        Ok(match decode::<Part<&[u8]>>(&frame)? {
            Part::Records(records) => Part::Records(frame.slice_ref(records)),
            Part::End(records) => Part::End(frame.slice_ref(records)),
        })
    }
}

/// Gives up on `step` after `patience`.
pub(crate) async fn within<T>(
    patience: Duration,
    step: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(patience, step).await?
}

/// Reads `bytes` as each kind of message. Returns the records of the entries, if they are a request to
/// append some. This is for the fuzzer.
#[doc(hidden)]
pub fn decode_request(bytes: &[u8]) -> Vec<Bytes> {
    drop((decode::<Greeting>(bytes), decode::<Response>(bytes), decode::<Part<&[u8]>>(bytes)));
    let Ok(Request::Append { request, .. }) = decode(bytes) else { return Vec::new() };
    let records = |entry: crate::types::Entry| match entry.payload {
        openraft::EntryPayload::Normal(records) => Some(records.bytes),
        _ => None,
    };
    request.entries.into_iter().filter_map(records).collect()
}
