//! Turning a store into a cache, or a cache into a store.

use super::host;
use super::options::{Opening, Options};
use crate::volume::{Array, Clock};
use crate::{Builder, Durability, Error, Mode, Result};

impl Builder {
    /// Changes the mode that the store records, and nothing else. Nobody may have it open. It blocks.
    ///
    /// From then on a new cache evicts keys from any pool, and starts empty where a cache does.
    /// Its keys count as current, and its [downtime](Self::max_downtime) from now. A file of format 1 may have been a cache
    /// already, so its downtime counts from when it was last served.
    ///
    /// # Errors
    ///
    /// Those of [`open`](Self::open) that concern the devices, such as [`Error::Locked`].
    ///
    /// ```
    /// use udepot_core::{Error, Mode, Store};
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("app.udepot");
    ///
    /// Store::builder(&path).capacity(32 << 20).create()?.blocking().put("k", "v")?;
    /// let as_cache = Store::builder(&path).mode(Mode::Cache);
    /// assert!(matches!(as_cache.clone().open(), Err(Error::WrongMode { .. })));
    /// Store::builder(&path).convert(Mode::Cache)?;
    /// assert!(as_cache.open()?.blocking().get("k")?.is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn convert(self, mode: Mode) -> Result<()> {
        let options: &Options = &self.options;
        if options.is_read_only {
            return Err(Error::OpenedReadOnly);
        }
        options.check_places()?;
        let drives = options.places.iter().map(|place| options.drive(place, Opening::Open));
        let array = Array::new(drives.collect::<Result<_>>()?);
        let driver = array.driver()?;
        driver.block_on(async {
            let contents = options.discover(&array, &driver, Opening::Open).await?;
            let mut anchor = contents.anchor.expect("drives without a store are refused");
            let superblock = &mut anchor.superblock;
            if superblock.replica.is_some() {
                return Err(Error::Replicated { path: options.path().clone() });
            }
            match superblock.mode.replace(mode) {
                Some(old) if old == mode => return Ok(()),
                // Only tools have opened the file since it had format 1, so its downtime stays as
                // recorded.
                Some(Mode::Store) if superblock.unserved_since_ms != 0 => {}
                // A store has missed no write that was meant for it, and its users accept what a
                // crash has left. So none of its keys is stale.
                Some(Mode::Store) => {
                    let clock = Clock::new(host::time_source(), superblock.clock);
                    clock.advance_to(superblock.seal.time_ms);
                    superblock.unserved_since_ms = clock.now().store_ms;
                    (superblock.clock, superblock.durability) = (clock.state(), Durability::Sync);
                }
                _ => superblock.unserved_since_ms = 0,
            }
            // A process that died may have left the superblock in the device's cache.
            let flush = async || array.flush(&driver).await;
            flush().await?;
            anchor.write(&array, &driver, flush).await
        })
    }
}
