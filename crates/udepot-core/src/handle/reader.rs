//! Reading a value as a stream, or by range.

use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::{Buf, Bytes};
use futures_util::StreamExt;

use crate::engine::Opened;
use crate::generate::generate;
#[cfg(doc)]
use crate::*;
use crate::{BlockingItems, BlockingStore, Result, Version};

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
    /// Opens the key's value for reading in parts, or returns `None` if the key is absent.
    ///
    /// # Errors
    ///
    /// The errors of [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "abcdef").await?;
    /// let reader = store.reader("k").await?.unwrap();
    /// assert_eq!(reader.read_range(2..4).await?, "cd");
    /// ```
    async fn reader(&self, key: impl AsRef<[u8]>) -> Result<Option<Reader<Self>>> {
        let opened = self.engine().open(&self.io()?, &self.pool, key.as_ref()).await?;
        Ok(opened.map(|opened| Reader::new(opened, self.clone())))
    }
}

methods! {
    [Reader]

    /// Returns the bytes of the value that lie in `range`. The part of `range` beyond the value's end
    /// is left out.
    ///
    /// A large value is stored in chunks of about 250 KB, and only those that the range falls in are
    /// read.
    ///
    /// # Errors
    ///
    /// [`Error::Interrupted`] if the reader's version of the value is gone, and the errors of
    /// [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "abcdef").await?;
    /// let reader = store.reader("k").await?.unwrap();
    /// assert_eq!(reader.read_range(4..100).await?, "ef");
    /// ```
    async fn read_range(&self, range: impl RangeBounds<u64>) -> Result<Bytes> {
        self.opened.gather(&self.handle.io()?, self.clamp(range)).await.map(Bytes::from_owner)
    }

    /// Returns the bytes of the value that lie in `range`, a part at a time and in order. About 4 MB
    /// are read ahead.
    ///
    /// # Errors
    ///
    /// The errors of [`read_range`](Self::read_range). An error is the last item.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "abcdef").await?;
    /// let reader = store.reader("k").await?.unwrap();
    /// assert_eq!(reader.parts(3..).try_collect::<Vec<_>>().await?.concat(), b"def");
    /// ```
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

methods! {
    [Reader<H>]

    /// Returns the value's length in bytes.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// let reader = store.reader("k").await?.unwrap();
    /// assert_eq!(reader.len(), 1);
    /// ```
    plain fn len(&self) -> u64 {
        self.opened.bytes()
    }

    /// Returns whether the value has no bytes.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "").await?;
    /// let reader = store.reader("k").await?.unwrap();
    /// assert!(reader.is_empty());
    /// ```
    plain fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the version of the write that stored the value.
    ///
    /// # Examples
    ///
    /// ```
    /// let version = store.put("k", "v").await?;
    /// let reader = store.reader("k").await?.unwrap();
    /// assert_eq!(reader.version(), version);
    /// ```
    plain fn version(&self) -> Version {
        self.opened.head.version()
    }

    /// Returns the flags that the value was stored with.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put_with("k", "v", PutOptions::new().flags(7)).await?;
    /// let reader = store.reader("k").await?.unwrap();
    /// assert_eq!(reader.flags(), 7);
    /// ```
    plain fn flags(&self) -> u32 {
        self.opened.head.flags()
    }

    /// Returns whether the value was stored as [stale](PutOptions::stale).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put_with("k", "v", PutOptions::new().stale(true)).await?;
    /// let reader = store.reader("k").await?.unwrap();
    /// assert!(reader.is_stale());
    /// ```
    plain fn is_stale(&self) -> bool {
        self.opened.head.is_stale()
    }

    /// Returns whether the value was stored as [claimed](PutOptions::claimed).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put_with("k", "v", PutOptions::new().claimed(true)).await?;
    /// let reader = store.reader("k").await?.unwrap();
    /// assert!(reader.is_claimed());
    /// ```
    plain fn is_claimed(&self) -> bool {
        self.opened.head.is_claimed()
    }

    /// Returns when the value expires, or `None` if it never does.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// let reader = store.reader("k").await?.unwrap();
    /// assert_eq!(reader.expiry(), None);
    /// ```
    plain fn expiry(&self) -> Option<SystemTime> {
        self.opened.head.expiry()
    }
}

impl<S> Reader<S> {
    pub(super) fn new(opened: Opened, handle: S) -> Self {
        Self { opened: Arc::new(opened), position: 0, ahead: Default::default(), handle }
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
