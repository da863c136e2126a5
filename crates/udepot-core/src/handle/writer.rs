//! Writing a value as a stream.

use std::io;

use crate::engine::Upload;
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
    /// A writer for the key's next value. The options apply when it is finished.
    ///
    #[doc = example!(
        r#"let mut writer = store.writer("video", PutOptions::new())?;"#
        r#"for _ in 0..3 {"#
        r#"    writer.append(vec![7; 1 << 20]).await?;"#
        r#"}"#
        r#"writer.finish().await?;"#
        r#"assert_eq!(store.reader("video").await?.unwrap().len(), 3 << 20);"#
    )]
    plain fn writer(&self, key: impl AsRef<[u8]>, options: PutOptions) -> Result<Writer<Self>> {
        let upload = Upload::new(self.engine(), &self.pool, key.as_ref())?;
        Ok(Writer { upload, options, handle: self.clone() })
    }
}

methods! {
    [Writer]

    /// Adds bytes to the value. If this fails, or its future is dropped, so does all that follows.
    async fn append(&mut self, bytes: impl AsRef<[u8]>) -> () {
        self.upload.write(&self.handle.io()?, bytes.as_ref()).await
    }

    /// Makes what was appended the key's value, and returns its version.
    ///
    /// If the future is dropped, the write may still happen, but never after a later write of
    /// its key.
    async fn finish(self) -> Version {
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
