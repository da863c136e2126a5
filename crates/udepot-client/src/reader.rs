//! Reading a value as a stream, or by range.

use std::io;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::{Buf, Bytes};
use futures_util::stream::{self, Stream, StreamExt};
use udepot_proto::command::{Command, Head, Reply};
use udepot_proto::native::MAX_READ_BYTES;

use crate::handle::Inner;
use crate::items::until_error;
use crate::link::OpenStream;
use crate::{BlockingClient, BlockingItems, Error, Result, Version};

const PARTS_AHEAD: usize = 4;

/// One version of a value, to be read in parts. [`Client::reader`](crate::Client::reader) makes one.
///
/// It never gives part of another version. If its own is lost, or its connection is, reads give
/// [`Error::Interrupted`]. A connection has up to 32 readers, writers and scans open. On a
/// [`BlockingClient`] it is an [`io::Read`] and an [`io::Seek`].
pub struct Reader<C> {
    opened: Opened,
    /// For [`io::Read`]: the position, and what has been asked for from there on.
    position: u64,
    ahead: Mutex<Option<(Bytes, BlockingItems<Bytes>)>>,
    handle: PhantomData<C>,
}

pub(crate) struct Opened {
    stream: Arc<OpenStream>,
    pub(crate) head: Head,
}

impl Inner {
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
    fn parts(&self, range: Range<u64>) -> impl Stream<Item = Result<Bytes>> + use<> {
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

    fn clamp(&self, range: impl RangeBounds<u64>) -> Range<u64> {
        let edge = |bound: Bound<&u64>, is_end: bool| match bound {
            Bound::Included(&at) => at.saturating_add(is_end.into()),
            Bound::Excluded(&at) => at.saturating_add((!is_end).into()),
            Bound::Unbounded if is_end => u64::MAX,
            Bound::Unbounded => 0,
        };
        edge(range.start_bound(), false)..edge(range.end_bound(), true).min(self.head.bytes)
    }
}

methods! {
    /// A reader for the key's value, of any length, if it is present.
    async fn reader(&self, key: impl AsRef<[u8]>) -> Option<Reader<Self>> {
        let opened = self.inner.open(key.as_ref()).await?;
        Ok(opened.map(Reader::new))
    }
}

methods! {
    [Reader]

    /// The bytes of a range, in memory. What lies beyond the value's end is left out.
    async fn read_range(&self, range: impl RangeBounds<u64>) -> Bytes {
        self.opened.gather(self.opened.clamp(range)).await
    }

    /// The same bytes in order, 1 MiB at a time, with 4 MiB read ahead. An error ends them.
    stream fn parts(&self, range: impl RangeBounds<u64>) -> Bytes {
        self.opened.parts(self.opened.clamp(range))
    }
}

impl<C> Reader<C> {
    pub(crate) fn new(opened: Opened) -> Self {
        Self { opened, position: 0, ahead: Mutex::new(None), handle: PhantomData }
    }

    /// The value's length.
    pub fn len(&self) -> u64 {
        self.opened.head.bytes
    }

    /// Whether that is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The version of the write that stored it.
    pub fn version(&self) -> Version {
        self.opened.head.version
    }

    /// The flags that it was stored with.
    pub fn flags(&self) -> u32 {
        self.opened.head.flags
    }

    /// Whether it was stored as [stale](crate::PutOptions::stale).
    pub fn is_stale(&self) -> bool {
        self.opened.head.is_stale
    }

    /// Whether it was stored as [claimed](crate::PutOptions::claimed).
    pub fn is_claimed(&self) -> bool {
        self.opened.head.is_claimed
    }

    /// When it expires, if ever, by the server's clock.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.opened.head.expiry
    }
}

impl Reader<BlockingClient> {
    fn ahead(&mut self) -> &mut Option<(Bytes, BlockingItems<Bytes>)> {
        self.ahead.get_mut().expect("it is never locked")
    }
}

impl io::Read for Reader<BlockingClient> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (part, mut rest) =
            self.ahead().take().unwrap_or_else(|| (Bytes::new(), self.parts(self.position..)));
        let mut part =
            if part.is_empty() { rest.next().transpose()?.unwrap_or_default() } else { part };
        let count = (&mut part).reader().read(into)?;
        self.position += count as u64;
        *self.ahead() = Some((part, rest));
        Ok(count)
    }
}

impl io::Seek for Reader<BlockingClient> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        let (base, step) = match to {
            io::SeekFrom::Start(position) => (position, 0),
            io::SeekFrom::End(step) => (self.len(), step),
            io::SeekFrom::Current(step) => (self.position, step),
        };
        let position = base.checked_add_signed(step).ok_or(io::ErrorKind::InvalidInput)?;
        if position != self.position {
            (self.position, *self.ahead()) = (position, None);
        }
        Ok(position)
    }
}

impl<C> std::fmt::Debug for Reader<C> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Reader").field(&self.opened.head).finish()
    }
}
