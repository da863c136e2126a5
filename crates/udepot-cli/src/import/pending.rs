//! The small entries that an import has parsed and not yet stored.

use anyhow::Result;
use udepot_core::{Batch, MAX_BATCH_BYTES, PutOptions};

use crate::exit::is_too_large;
use crate::store::Handle;

/// A longer value is stored by itself. A queue of less than this size takes any shorter value and
/// stays within `MAX_BATCH_BYTES`.
pub(super) const BATCH_BYTES: usize = MAX_BATCH_BYTES / 4;
/// What `Batch::bytes` counts for each entry beside its key and value.
const OVERHEAD_BYTES: usize = 80;

/// Where a record is in the input. Both numbers start at 1.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub(super) line: u64,
    pub(super) record: u64,
}

struct Put {
    place: Place,
    key: Vec<u8>,
    value: Vec<u8>,
    options: PutOptions,
}

/// A queue of puts, which are stored in order and in as few batches as the store allows.
#[derive(Default)]
pub(super) struct Pending {
    puts: Vec<Put>,
    bytes: usize,
    /// The most puts in one batch, once the store has refused a batch. A store with a very large
    /// `max_capacity` pads each record to as much as 4 KiB, and so takes fewer than usual.
    max_puts: Option<usize>,
}

impl Pending {
    pub(super) fn push(&mut self, place: Place, key: Vec<u8>, value: Vec<u8>, options: PutOptions) {
        self.bytes += key.len() + value.len() + OVERHEAD_BYTES;
        self.puts.push(Put { place, key, value, options });
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES
    }

    /// The place of the first entry that is not stored.
    pub(super) fn first_place(&self) -> Option<Place> {
        self.puts.first().map(|put| put.place)
    }

    /// Stores the puts and adds their number to `stored`. After an error the rest stay queued.
    pub(super) fn store(&mut self, pool: &Handle, stored: &mut u64) -> Result<()> {
        // No empty batch is sent, since a token may have no right on the import's first pool.
        while !self.puts.is_empty() {
            let count = self.puts.len().min(self.max_puts.unwrap_or(usize::MAX));
            let mut batch = Batch::new();
            for Put { key, value, options, .. } in &self.puts[..count] {
                batch.put_with(key, value, *options);
            }
            match pool.apply(&batch) {
                Ok(_) => {
                    self.puts.drain(..count);
                    *stored += count as u64;
                }
                Err(error) if count > 1 && is_too_large(&error) => self.max_puts = Some(count / 2),
                Err(error) => return Err(error),
            }
        }
        self.bytes = 0;
        Ok(())
    }
}
