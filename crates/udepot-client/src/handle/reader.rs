//! Reading a value as a stream, or by range.

use std::io;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Mutex;
use std::time::SystemTime;

use bytes::{Buf, Bytes};

use crate::calls::Opened;
#[cfg(doc)]
use crate::*;
use crate::{BlockingClient, BlockingItems, Result, Version};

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
    /// client.put("k", "abcdef").await?;
    /// let reader = client.reader("k").await?.unwrap();
    /// assert_eq!(reader.read_range(2..4).await?, "cd");
    /// ```
    async fn reader(&self, key: impl AsRef<[u8]>) -> Result<Option<Reader<Self>>> {
        let opened = self.target.open(key.as_ref()).await?;
        Ok(opened.map(Reader::new))
    }
}

methods! {
    [Reader]

    /// Returns the bytes of the value that lie in `range`. The part of `range` beyond the value's end
    /// is left out.
    ///
    /// # Errors
    ///
    /// [`Error::Interrupted`] if the reader's version of the value or its connection is gone, and the
    /// errors of [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "abcdef").await?;
    /// let reader = client.reader("k").await?.unwrap();
    /// assert_eq!(reader.read_range(4..100).await?, "ef");
    /// ```
    async fn read_range(&self, range: impl RangeBounds<u64>) -> Result<Bytes> {
        self.opened.gather(self.opened.clamp(range)).await
    }

    /// Returns the bytes of the value that lie in `range`, 1 MiB at a time and in order. Up to 4 MiB
    /// are read ahead.
    ///
    /// # Errors
    ///
    /// The errors of [`read_range`](Self::read_range). An error is the last item.
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "abcdef").await?;
    /// let reader = client.reader("k").await?.unwrap();
    /// assert_eq!(reader.parts(3..).try_collect::<Vec<_>>().await?.concat(), b"def");
    /// ```
    stream fn parts(&self, range: impl RangeBounds<u64>) -> Bytes {
        self.opened.parts(self.opened.clamp(range))
    }
}

methods! {
    [Reader<H>]

    /// Returns the value's length in bytes.
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "v").await?;
    /// let reader = client.reader("k").await?.unwrap();
    /// assert_eq!(reader.len(), 1);
    /// ```
    plain fn len(&self) -> u64 {
        self.opened.head.bytes
    }

    /// Returns whether the value has no bytes.
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "").await?;
    /// let reader = client.reader("k").await?.unwrap();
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
    /// let version = client.put("k", "v").await?;
    /// let reader = client.reader("k").await?.unwrap();
    /// assert_eq!(reader.version(), version);
    /// ```
    plain fn version(&self) -> Version {
        self.opened.head.version
    }

    /// Returns the flags that the value was stored with.
    ///
    /// # Examples
    ///
    /// ```
    /// client.put_with("k", "v", PutOptions::new().flags(7)).await?;
    /// let reader = client.reader("k").await?.unwrap();
    /// assert_eq!(reader.flags(), 7);
    /// ```
    plain fn flags(&self) -> u32 {
        self.opened.head.flags
    }

    /// Returns whether the value was stored as [stale](PutOptions::stale).
    ///
    /// # Examples
    ///
    /// ```
    /// client.put_with("k", "v", PutOptions::new().stale(true)).await?;
    /// let reader = client.reader("k").await?.unwrap();
    /// assert!(reader.is_stale());
    /// ```
    plain fn is_stale(&self) -> bool {
        self.opened.head.is_stale
    }

    /// Returns whether the value was stored as [claimed](PutOptions::claimed).
    ///
    /// # Examples
    ///
    /// ```
    /// client.put_with("k", "v", PutOptions::new().claimed(true)).await?;
    /// let reader = client.reader("k").await?.unwrap();
    /// assert!(reader.is_claimed());
    /// ```
    plain fn is_claimed(&self) -> bool {
        self.opened.head.is_claimed
    }

    /// Returns when the value expires by the server's clock, or `None` if it never does.
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "v").await?;
    /// let reader = client.reader("k").await?.unwrap();
    /// assert_eq!(reader.expiry(), None);
    /// ```
    plain fn expiry(&self) -> Option<SystemTime> {
        self.opened.head.expiry
    }
}

impl<C> Reader<C> {
    pub(crate) fn new(opened: Opened) -> Self {
        Self { opened, position: 0, ahead: Mutex::new(None), handle: PhantomData }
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
