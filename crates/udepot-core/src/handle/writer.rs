//! Writing a value as a stream.

use std::io;

use crate::engine::Upload;
#[cfg(doc)]
use crate::*;
use crate::{BlockingStore, PutOptions, Result, Version};

/// Takes a value of up to [`MAX_VALUE_BYTES`](crate::MAX_VALUE_BYTES) piece by piece, in a few
/// megabytes of memory. [`Store::writer`](crate::Store::writer) makes one.
///
/// The key keeps its old value until `finish` succeeds. If the writer is dropped first, or the
/// process dies, what was written is freed. On a [`BlockingStore`] it is an [`io::Write`].
#[must_use = "nothing is stored until the writer is finished"]
pub struct Writer<S> {
    upload: Upload,
    options: PutOptions,
    handle: S,
}

methods! {
    /// Returns a writer, which takes the key's next value piece by piece. The options apply when the
    /// writer is finished.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] for a key beyond [`MAX_KEY_BYTES`], and [`Error::Closed`] if the store is
    /// closed.
    ///
    /// # Examples
    ///
    /// ```
    /// let mut writer = store.writer("video", PutOptions::new())?;
    /// for _ in 0..3 {
    ///     writer.append(vec![7; 1 << 20]).await?;
    /// }
    /// writer.finish().await?;
    /// assert_eq!(store.reader("video").await?.unwrap().len(), 3 << 20);
    /// ```
    plain fn writer(&self, key: impl AsRef<[u8]>, options: PutOptions) -> Result<Writer<Self>> {
        let upload = Upload::new(self.engine(), &self.pool, key.as_ref())?;
        Ok(Writer { upload, options, handle: self.clone() })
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
    /// let mut writer = store.writer("k", PutOptions::new())?;
    /// writer.append("ab").await?;
    /// writer.append("cd").await?;
    /// writer.finish().await?;
    /// assert_eq!(&*store.get("k").await?.unwrap(), b"abcd");
    /// ```
    async fn append(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.upload.write(&self.handle.io()?, bytes.as_ref()).await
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
    /// let mut writer = store.writer("k", PutOptions::new())?;
    /// writer.append("ab").await?;
    /// assert!(store.get("k").await?.is_none());
    /// let version = writer.finish().await?;
    /// assert_eq!(store.get("k").await?.unwrap().version(), version);
    /// ```
    async fn finish(self) -> Result<Version> {
        let intent = self.handle.engine().intent(self.options);
        Ok(self.upload.finish(&self.handle.io()?, intent).await?.version())
    }
}

impl io::Write for Writer<BlockingStore> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.append(bytes).map(|()| bytes.len())?)
    }

    /// Does nothing: only `finish` stores the value.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<S> std::fmt::Debug for Writer<S> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Writer").finish_non_exhaustive()
    }
}
