//! A value that the server holds open, so that the client can read it in parts.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use udepot_proto::command::{Command, Head, MoveStep, Reply, Request};
use udepot_proto::native::MAX_READ_BYTES;

use super::route::{Access, Route};
use super::target::{Target, checked_key};
use super::until_error::until_error;
use crate::link::{Link, OpenStream};
use crate::{Error, Result};

const PARTS_AHEAD: usize = 4;

pub(crate) struct Opened {
    stream: Arc<OpenStream>,
    pub(crate) head: Head,
}

impl Target {
    pub(crate) async fn open(&self, key: &[u8]) -> Result<Option<Opened>> {
        let (mut route, key) = (Route::new(self, Access::Read(key))?, checked_key(key)?);
        loop {
            match self.open_by(&route, &key).await {
                Err(error) => route.recover(error).await?,
                opened => return opened,
            }
        }
    }

    pub(super) async fn open_by(&self, route: &Route<'_>, key: &Bytes) -> Result<Option<Opened>> {
        let opening = |stream| {
            let peek = route.peek(key, MoveStep::OpenPeek { stream });
            peek.unwrap_or_else(|| self.request(Command::OpenReader { stream, key: key.clone() }))
        };
        Opened::open(route.link(), opening).await
    }
}

impl Opened {
    /// `opening` makes a request of the stream's number.
    pub(crate) async fn open(
        link: &Arc<Link>,
        opening: impl FnOnce(u64) -> Request,
    ) -> Result<Option<Self>> {
        let stream = Arc::new(OpenStream::new(Arc::clone(link)));
        match link.call(opening(stream.id)).await? {
            Reply::Opened(head) => Ok(Some(Self { stream, head })),
            Reply::Absent => Ok(None),
            _ => Err(Error::unexpected()),
        }
    }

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
