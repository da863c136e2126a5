//! uDepot as a contender.

use anyhow::{Context, Result};
use tokio::task::LocalSet;
use udepot_core::{LocalStore, Stats, Store, Value};
use udepot_log::Geometry;
use udepot_log::record::MAX_HEADER_BYTES;

use crate::dataset::KEY_BYTES;
use crate::load::{Client, Load};
use crate::options::{Handle, Options};
use crate::sample::Sample;
use crate::scratch::Scratch;

pub(crate) const NAME: &str = "udepot";

/// A commit is padded to a multiple of this.
pub(crate) const WRITE_UNIT_BYTES: u64 = 4096;

/// An open store.
pub(crate) struct Subject {
    store: Store,
    handle: Handle,
}

impl Subject {
    /// Replaces the file with an empty store that has room for `inserts`.
    pub(crate) fn create(scratch: &Scratch, options: &Options, inserts: &Load) -> Result<Self> {
        scratch.clear()?;
        Self::open_or_create(scratch, options, Some(capacity(inserts)))
            .context("cannot create the store, whose size follows from --keys and --value-size")
    }

    pub(crate) fn open(scratch: &Scratch, options: &Options) -> Result<Self> {
        Self::open_or_create(scratch, options, None).context("cannot open the store again")
    }

    fn open_or_create(scratch: &Scratch, options: &Options, capacity: Option<u64>) -> Result<Self> {
        let mut builder =
            Store::builder(scratch.file()).durability(options.durability.into()).threads(1);
        if let Some(backend) = options.io.backend() {
            builder = builder.io(backend);
        }
        let store = match capacity {
            Some(capacity) => builder.capacity(capacity).create()?,
            None => builder.open()?,
        };
        Ok(Self { store, handle: options.handle })
    }

    pub(crate) fn run(&self, load: Load) -> Result<Sample> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        LocalSet::new().block_on(&runtime, async {
            match self.handle {
                Handle::Send => load.run(self.store.clone()).await,
                Handle::Local => {
                    let (local, driver) = self.store.local_on_tokio()?;
                    let driver = tokio::task::spawn_local(driver);
                    let sample = load.run(local).await;
                    driver.await?;
                    sample
                }
            }
        })
    }

    pub(crate) fn stats(&self) -> Stats {
        self.store.stats()
    }

    pub(crate) fn close(self) -> Result<()> {
        Ok(self.store.blocking().close()?)
    }
}

/// Roomy enough that the cleaner stays idle, even where only two records fit a segment.
fn capacity(inserts: &Load) -> u64 {
    let record = (MAX_HEADER_BYTES + KEY_BYTES + inserts.value_bytes) as u64;
    let padding = WRITE_UNIT_BYTES / u64::from(inserts.depth);
    (inserts.keys * (record + padding)) / 4 * 7 + 2 * Geometry::MIN_CAPACITY
}

macro_rules! client {
    ($handle:ty) => {
        impl Client for $handle {
            type Value = Value;

            async fn get(&self, key: &[u8]) -> Result<Option<Value>> {
                Ok(<$handle>::get(self, key).await?)
            }

            async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
                <$handle>::put(self, key, value).await?;
                Ok(())
            }

            async fn flush(&self) -> Result<()> {
                Ok(<$handle>::flush(self).await?)
            }
        }
    };
}

client!(Store);
client!(LocalStore);
