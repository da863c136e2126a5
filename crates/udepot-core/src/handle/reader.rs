//! Reading a value as a stream, or by range.

use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::{Buf, Bytes};
use futures_util::StreamExt;

use crate::engine::Opened;
use crate::generate::generate;
use crate::{BlockingItems, BlockingStore, Version};

/// One version of a value, to be read in parts. [`Store::reader`](crate::Store::reader) makes one.
///
/// It outlasts an overwrite or a delete of its key, until a write needs the space. Then, or where
/// [`put_range`](crate::Store::put_range) has changed the bytes, reads give
/// [`Error::Interrupted`](crate::Error::Interrupted): never part of another version. On a
/// [`BlockingStore`] it is an [`io::Read`] and an [`io::Seek`]; those read ahead, so scattered
/// reads are cheaper by `read_range`.
pub struct Reader<S> {
    opened: Arc<Opened>,
    /// The position of [`io::Read`]. `ahead` holds the reads that were started from that position
    /// on.
    position: u64,
    ahead: udepot_types::sync::Mutex<Option<(Bytes, BlockingItems<Bytes>)>>,
    handle: S,
}

methods! {
    /// A reader for the key's value, of any length, if it is present.
    ///
    /// The future may be dropped at any point.
    ///
    #[doc = example!(
        r#"store.put("k", "abcdef").await?;"#
        r#"let reader = store.reader("k").await?.unwrap();"#
        r#"assert_eq!(reader.read_range(2..4).await?, "cd");"#
        r#"assert_eq!(reader.parts(3..).try_collect::<Vec<_>>().await?.concat(), b"def");"#
    )]
    async fn reader(&self, key: impl AsRef<[u8]>) -> Option<Reader<Self>> {
        let opened = self.engine().open(&self.io()?, &self.pool, key.as_ref()).await?;
        Ok(opened.map(|opened| Reader::new(opened, self.clone())))
    }
}

methods! {
    [Reader]

    /// The bytes of a range, in memory. What lies beyond the value's end is left out. It reads only
    /// the chunks, of about 250 KB, that the range falls in.
    ///
    /// The future may be dropped at any point.
    async fn read_range(&self, range: impl RangeBounds<u64>) -> Bytes {
        self.opened.gather(&self.handle.io()?, self.clamp(range)).await.map(Bytes::from_owner)
    }

    /// The same bytes in order, a chunk at a time, with about 4 MB read ahead. An error ends them.
    stream fn parts(&self, range: impl RangeBounds<u64>) -> Bytes {
        let (handle, opened, range) = (self.handle.clone(), self.opened.clone(), self.clamp(range));
        generate(|outlet| async move {
            let io = handle.io()?;
            let mut parts = std::pin::pin!(opened.parts(&io, range));
            while let Some(part) = parts.next().await {
                outlet.send(part?).await;
            }
            Ok(())
        })
    }
}

impl<S> Reader<S> {
    pub(super) fn new(opened: Opened, handle: S) -> Self {
        Self { opened: Arc::new(opened), position: 0, ahead: Default::default(), handle }
    }

    /// The value's length.
    pub fn len(&self) -> u64 {
        self.opened.bytes()
    }

    /// Whether the value is empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The version of the write that stored the value.
    pub fn version(&self) -> Version {
        self.opened.head.version()
    }

    /// The flags that the value was stored with.
    pub fn flags(&self) -> u32 {
        self.opened.head.flags()
    }

    /// Whether the value was stored as [stale](crate::PutOptions::stale).
    pub fn is_stale(&self) -> bool {
        self.opened.head.is_stale()
    }

    /// Whether the value was stored as [claimed](crate::PutOptions::claimed).
    pub fn is_claimed(&self) -> bool {
        self.opened.head.is_claimed()
    }

    /// When the value expires, if ever.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.opened.head.expiry()
    }

    fn clamp(&self, range: impl RangeBounds<u64>) -> Range<u64> {
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = end.min(self.len());
        start.min(end)..end
    }
}

impl io::Read for Reader<BlockingStore> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let ahead = self.ahead.get_mut().take();
        let (mut part, mut rest) =
            ahead.unwrap_or_else(|| (Bytes::new(), self.parts(self.position..)));
        if part.is_empty() {
            part = rest.next().transpose()?.unwrap_or_default();
        }
        let count = part.len().min(into.len());
        part.copy_to_slice(&mut into[..count]);
        self.position += count as u64;
        *self.ahead.get_mut() = Some((part, rest));
        Ok(count)
    }
}

impl io::Seek for Reader<BlockingStore> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        let position = match to {
            io::SeekFrom::Start(position) => Some(position),
            io::SeekFrom::End(step) => self.len().checked_add_signed(step),
            io::SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        let position = position.ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidInput, "a seek before the start")
        })?;
        if std::mem::replace(&mut self.position, position) != position {
            *self.ahead.get_mut() = None;
        }
        Ok(position)
    }
}

impl<S> std::fmt::Debug for Reader<S> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("Reader");
        fields.field("bytes", &self.len()).field("version", &self.version()).finish_non_exhaustive()
    }
}
