//! The bulk load.

use std::sync::Arc;

use udepot_types::load::{LoadTarget, load};

use crate::engine::{Engine, IoContext};
use crate::volume::PoolCell;
#[cfg(doc)]
use crate::*;
use crate::{Batch, Error, LoadError, PutOptions, Result};

methods! {
    /// Stores any number of keys and values, in order, and returns how many it stored.
    ///
    /// The entries are written in batches of about 1 MiB, so a load needs little memory and few
    /// flushes. The load as a whole is not atomic. If a key comes twice, its later value stays.
    ///
    /// # Errors
    ///
    /// A [`LoadError`] holds the error of [the write](Error#writes) that failed, and the number of
    /// entries that were stored before that write.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the store keeps the entries up to some point in the input.
    ///
    /// # Examples
    ///
    /// ```
    /// let squares = (0..1000_u64).map(|n| (n.to_string(), (n * n).to_string()));
    /// assert_eq!(store.load(squares).await?, 1000);
    /// assert_eq!(&*store.get("12").await?.unwrap(), b"144");
    /// ```
    async fn load(
        &self,
        entries: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Result<u64, LoadError<Error>> {
        let io = self.io().map_err(LoadError::at_start)?;
        load(&Destination { engine: self.engine(), io, pool: &self.pool }, entries.into_iter()).await
    }
}

struct Destination<'a, I> {
    engine: &'a Arc<Engine>,
    io: I,
    pool: &'a Arc<PoolCell>,
}

impl<I: IoContext> LoadTarget for Destination<'_, I> {
    type Error = Error;

    async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.engine.put(&self.io, self.pool, key, value, PutOptions::new()).await.map(drop)
    }

    async fn apply(&self, batch: &Batch) -> Result<()> {
        self.engine.apply(&self.io, self.pool, batch).await.map(drop)
    }

    fn is_too_large(error: &Error) -> bool {
        matches!(error, Error::TooLarge { .. })
    }
}
