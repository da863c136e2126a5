//! Writing a value as a stream.

use std::io;
use std::marker::PhantomData;

use crate::calls::Upload;
#[cfg(doc)]
use crate::*;
use crate::{BlockingClient, PutOptions, Result, Version};

/// Takes a value of up to [`MAX_VALUE_BYTES`] piece by piece, in a few megabytes of memory.
/// [`Client::writer`](crate::Client::writer) makes one.
///
/// The key keeps its old value until `finish` succeeds. If the writer is dropped first, or its
/// connection breaks, what was sent is freed. On a [`BlockingClient`] it is an [`io::Write`].
#[must_use = "nothing is stored until the writer is finished"]
pub struct Writer<C> {
    upload: Upload,
    handle: PhantomData<C>,
}

methods! {
    /// Returns a writer, which takes the key's next value piece by piece. The options apply when the
    /// writer is finished.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] for a key beyond [`MAX_KEY_BYTES`].
    ///
    /// # Examples
    ///
    /// ```
    /// let mut writer = client.writer("video", PutOptions::new())?;
    /// for _ in 0..3 {
    ///     writer.append(vec![7; 1 << 20]).await?;
    /// }
    /// writer.finish().await?;
    /// assert_eq!(client.reader("video").await?.unwrap().len(), 3 << 20);
    /// ```
    plain fn writer(&self, key: impl AsRef<[u8]>, options: PutOptions) -> Result<Writer<Self>> {
        Ok(Writer { upload: Upload::new(&self.target, key.as_ref(), options)?, handle: PhantomData })
    }
}

methods! {
    [Writer]

    /// Adds bytes to the end of the value.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] beyond [`MAX_VALUE_BYTES`], and the errors of [any write](Error#writes).
    /// After an error, every later call of this writer fails too.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, every later call of this writer fails.
    ///
    /// # Examples
    ///
    /// ```
    /// let mut writer = client.writer("k", PutOptions::new())?;
    /// writer.append("ab").await?;
    /// writer.append("cd").await?;
    /// writer.finish().await?;
    /// assert_eq!(&*client.get("k").await?.unwrap(), b"abcd");
    /// ```
    async fn append(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.upload.append(bytes.as_ref()).await
    }

    /// Makes what was appended the key's value, and returns its version.
    ///
    /// # Errors
    ///
    /// [`Error::ConditionFailed`] if the writer's condition does not hold, and the errors of
    /// [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// let mut writer = client.writer("k", PutOptions::new())?;
    /// writer.append("ab").await?;
    /// assert!(client.get("k").await?.is_none());
    /// let version = writer.finish().await?;
    /// assert_eq!(client.get("k").await?.unwrap().version(), version);
    /// ```
    async fn finish(self) -> Result<Version> {
        self.upload.finish().await
    }
}

impl io::Write for Writer<BlockingClient> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes)?;
        Ok(bytes.len())
    }

    /// Does nothing: only `finish` stores the value.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<C> std::fmt::Debug for Writer<C> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Writer").field("key", &self.upload.key).finish_non_exhaustive()
    }
}
