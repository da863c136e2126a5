//! The bulk load that the store and the client share.
//!
//! One batch is written at a time, so that a failure leaves a known prefix of the input stored, and a
//! later entry always replaces an earlier one of its key. The next batch is filled meanwhile.

use std::fmt::{self, Display, Formatter};
use std::iter::Peekable;

use futures_util::future::join;

use crate::{Action, Batch, MAX_BATCH_BYTES};

/// A batch is filled up to this size. An entry that is larger gets a batch of its own.
const BATCH_BYTES: usize = MAX_BATCH_BYTES / 2;

/// Why a bulk load stopped, and how far it had come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoadError<E> {
    /// How many entries, from the start of the input, are stored. Skip these to resume the load.
    pub stored: u64,
    /// The error of the write that failed.
    pub cause: E,
}

impl<E> LoadError<E> {
    /// The error of a load that could not begin.
    #[doc(hidden)]
    pub fn at_start(cause: E) -> Self {
        Self { stored: 0, cause }
    }
}

impl<E: Display> Display for LoadError<E> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "the load stopped after {} entries: {}", self.stored, self.cause)
    }
}

impl<E: std::error::Error> std::error::Error for LoadError<E> {}

/// What a bulk load writes to.
pub trait LoadTarget {
    /// Why a write failed.
    type Error;

    /// Stores a value of any length.
    fn put(&self, key: &[u8], value: &[u8]) -> impl Future<Output = Result<(), Self::Error>>;

    /// Stores a batch of puts.
    fn apply(&self, batch: &Batch) -> impl Future<Output = Result<(), Self::Error>>;

    /// Whether the write was refused for its size, or for that of a key or a value.
    fn is_too_large(error: &Self::Error) -> bool;
}

/// Stores `entries` in order, and returns their number.
pub async fn load<T: LoadTarget>(
    target: &T,
    entries: impl Iterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
) -> Result<u64, LoadError<T::Error>> {
    let (mut entries, mut stored) = (entries.fuse().peekable(), 0);
    let mut batch = fill(&mut entries);
    while !batch.is_empty() {
        let written;
        (written, batch) =
            join(write(target, batch, &mut stored), async { fill(&mut entries) }).await;
        written.map_err(|cause| LoadError { stored, cause })?;
    }
    Ok(stored)
}

fn fill(
    entries: &mut Peekable<impl Iterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>>,
) -> Batch {
    let mut batch = Batch::new();
    while let Some((key, value)) = entries.next_if(|(key, value)| {
        batch.is_empty() || batch.bytes() + key.as_ref().len() + value.as_ref().len() <= BATCH_BYTES
    }) {
        batch.put(key, value);
    }
    batch
}

/// Writes a batch, and adds the number of its entries to `stored`.
///
/// A batch that is too large is written in halves. A store that pads its records takes only smaller
/// batches, and halving also finds the one entry whose key is too long.
async fn write<T: LoadTarget>(target: &T, batch: Batch, stored: &mut u64) -> Result<(), T::Error> {
    let mut waiting = vec![batch];
    while let Some(mut batch) = waiting.pop() {
        let written = match batch.operations() {
            [only] => match &only.action {
                Action::Put(value) => target.put(&only.key, value).await,
                other => unreachable!("a load has no {other:?}"),
            },
            _ => target.apply(&batch).await,
        };
        match written {
            Ok(()) => *stored += batch.len() as u64,
            Err(error) if batch.len() > 1 && T::is_too_large(&error) => {
                waiting.push(batch.split_off(batch.len() / 2));
                waiting.push(batch);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
