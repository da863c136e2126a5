//! A value that the server holds open, so that the client can read it in parts.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use udepot_proto::command::{Command, Head, Reply};
use udepot_proto::native::MAX_READ_BYTES;

use super::target::Target;
use super::until_error::until_error;
use crate::link::OpenStream;
use crate::{Error, Result};

const PARTS_AHEAD: usize = 4;

pub(crate) struct Opened {
    stream: Arc<OpenStream>,
    pub(crate) head: Head,
}

impl Target {
    pub(crate) async fn open(&self, key: &[u8]) -> Result<Option<Opened>> {
        let (link, key) = self.route(key)?;
        let stream = Arc::new(OpenStream::new(Arc::clone(link)));
        match link.call(self.request(Command::OpenReader { stream: stream.id, key })).await? {
            Reply::Opened(head) => Ok(Some(Opened { stream, head })),
            Reply::Absent => Ok(None),
            _ => Err(Error::unexpected()),
        }
    }
}

impl Opened {
    pub(crate) fn parts(&self, range: Range<u64>) -> impl Stream<Item = Result<Bytes>> + use<> {
        let (stream, end) = (Arc::clone(&self.stream), range.end);
        let reads = stream::iter(range.step_by(MAX_READ_BYTES as usize)).map(move |offset| {
            let bytes = (end - offset).min(MAX_READ_BYTES.into()) as u32;
            let reply = stream.call(Command::Read { stream: stream.id, offset, bytes });
            async move {
                match reply.await? {
                    Reply::Data(data) if data.len() == bytes as usize => Ok(data),
                    _ => Err(Error::unexpected()),
                }
            }
        });
        until_error(reads.buffered(PARTS_AHEAD))
    }

    pub(crate) async fn gather(&self, range: Range<u64>) -> Result<Bytes> {
        let (mut parts, mut whole) = (std::pin::pin!(self.parts(range)), Vec::new());
        while let Some(part) = parts.next().await {
            whole.extend_from_slice(&part?);
        }
        Ok(whole.into())
    }

    pub(crate) fn clamp(&self, range: impl RangeBounds<u64>) -> Range<u64> {
        let edge = |bound: Bound<&u64>, is_end: bool| match bound {
            Bound::Included(&at) => at.saturating_add(is_end.into()),
            Bound::Excluded(&at) => at.saturating_add((!is_end).into()),
            Bound::Unbounded if is_end => u64::MAX,
            Bound::Unbounded => 0,
        };
        edge(range.start_bound(), false)..edge(range.end_bound(), true).min(self.head.bytes)
    }
}
