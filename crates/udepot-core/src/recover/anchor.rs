//! Reading and writing the two copies of the superblock.

use std::path::Path;
use std::sync::Arc;

use udepot_index::Layout;
use udepot_io::{Buffer, Driver};
use udepot_log::checkpoint::Summary;
use udepot_log::seal::Seal;
use udepot_log::superblock::{BYTES, KeyHash, OFFSETS, Superblock, Unusable};
use udepot_log::{Geometry, Sequence};

use crate::volume::Volume;
use crate::{Error, Result};

pub(crate) struct Anchor {
    pub(crate) superblock: Superblock,
    /// The copy to write first: the other is known to be whole.
    first: usize,
}

impl Anchor {
    /// The superblock of an empty store. `random` gives its ids and its hash's key.
    pub(crate) fn blank(
        geometry: Geometry,
        capacity_bytes: u64,
        hash: KeyHash,
        fingerprint_bits: u32,
        random: [u64; 4],
    ) -> Self {
        let superblock = Superblock {
            store_id: random[0],
            device_id: random[1],
            revision: 0,
            capacity_bytes,
            geometry,
            hash,
            hash_key: [random[2], random[3]],
            fingerprint_bits,
            opening: 0,
            closed: true,
            partial: false,
            recovered: Sequence(0),
            floor: Sequence(0),
            seal: Seal::default(),
            checkpoint: Summary::default(),
        };
        Self { superblock, first: 1 }
    }

    /// An empty store of the same shape, whose versions lie above any that this one gave out.
    pub(crate) fn emptied(&self, random: [u64; 4]) -> Self {
        let Superblock { geometry, capacity_bytes, hash, fingerprint_bits, floor, seal, .. } =
            self.superblock;
        let mut blank = Self::blank(geometry, capacity_bytes, hash, fingerprint_bits, random);
        // A record takes more than 16 bytes, and no tail is longer than the device.
        let tail = if self.superblock.closed { 0 } else { capacity_bytes / 16 };
        let used = floor.max(seal.durable).max(self.superblock.checkpoint.id).0 + tail;
        blank.superblock.floor = Sequence(used + super::SEQUENCE_GAP);
        blank
    }

    /// Makes the device this store, by one write. All else that it holds then fails its checksums.
    pub(crate) async fn format(&self, path: &Arc<Path>, driver: &Driver) -> Result<()> {
        let failed = |cause| Error::io(path, "format", cause);
        driver.write(OFFSETS[0], self.encode()).await.map_err(failed)?;
        driver.flush().await.map_err(failed)
    }

    /// Reads the superblock of a device of `size` bytes.
    pub(crate) async fn read(path: &Arc<Path>, driver: &Driver, size: u64) -> Result<Self> {
        let (mut copies, mut failure) = ([Buffer::new(0), Buffer::new(0)], None);
        for (copy, offset) in copies.iter_mut().zip(OFFSETS) {
            if offset + BYTES as u64 <= size {
                match driver.read(offset, BYTES).await {
                    Ok(bytes) => *copy = bytes,
                    Err(cause) => failure = Some(Error::io(path, "read the superblock of", cause)),
                }
            }
        }
        let path = path.clone();
        match Superblock::choose([&copies[0], &copies[1]]) {
            Ok((superblock, first)) => Ok(Self { superblock, first }),
            Err(Unusable::Newer { version, features, .. }) => {
                Err(failure.unwrap_or(Error::NewerFormat { path, version, features }))
            }
            Err(Unusable::NotAStore) => Err(failure.unwrap_or(Error::NotAStore { path })),
            Err(Unusable::Damaged) => Err(failure.unwrap_or(Error::Damaged {
                path,
                offset: 0,
                what: "neither copy of the superblock is readable",
            })),
        }
    }

    /// Refuses a device of `size` bytes that is too short for the store.
    pub(crate) fn check_size(&self, path: &Arc<Path>, size: u64) -> Result<()> {
        let expected = self.superblock.capacity_bytes;
        if size < expected {
            return Err(Error::Truncated { path: path.clone(), bytes: size, expected });
        }
        Ok(())
    }

    /// The store's dimensions once it is this large.
    pub(crate) fn plan_growth(&self, path: &Arc<Path>, bytes: u64) -> Result<Geometry> {
        let Superblock { capacity_bytes, geometry, .. } = self.superblock;
        if bytes < capacity_bytes {
            return Err(Error::invalid(format!(
                "the capacity is {bytes} bytes, and {path:?} has {capacity_bytes} already: \
                 to shrink a store, restore a backup into a smaller one"
            )));
        }
        geometry.grown(bytes).map_err(Error::invalid)
    }

    /// The layout of the store's index, unless that would be out of all proportion even when empty.
    pub(crate) fn layout(&self, bucket_bits: u32) -> Result<Layout> {
        let Superblock { fingerprint_bits, geometry, capacity_bytes, .. } = self.superblock;
        let limit = (capacity_bytes / 32).max(64 << 20);
        let layout =
            Layout::with_bucket_bits(fingerprint_bits, geometry.address_bits(), bucket_bits);
        layout.ok().filter(|layout| layout.empty_bytes() <= limit).ok_or_else(|| {
            Error::invalid(format!(
                "max_keys and max_capacity are too high for a store of {capacity_bytes} bytes: \
                 its empty index would take more than {limit} bytes of memory"
            ))
        })
    }

    /// Makes the superblock's changes durable. A crash leaves the old one or the new.
    pub(crate) async fn write(
        &mut self,
        volume: &Volume,
        driver: &Driver,
        flush: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        self.superblock.revision += 1;
        for copy in [self.first, 1 - self.first] {
            volume.write(driver, OFFSETS[copy], self.encode()).await?;
            flush().await?;
        }
        Ok(())
    }

    fn encode(&self) -> Arc<Buffer> {
        let mut buffer = Buffer::new(BYTES);
        self.superblock.encode(&mut buffer);
        Arc::new(buffer)
    }
}
