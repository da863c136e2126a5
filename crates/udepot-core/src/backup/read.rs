//! Decodes and verifies a backup, for `verify_backup` and for a restore.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use udepot_log::catalog_record::{MAX_PLUGIN_METADATA_BYTES, PoolSettings};
use udepot_log::superblock::ClockState;

use super::frames::Deframer;
use super::{END, ENTRY, GAP, LOST, MODES, PARTED_ENTRY, POOL, STALE_ENTRY, STALE_PARTED_ENTRY};
use crate::fill::{Dimensions, Fill, Name, Origin, Sink, Times};
use crate::{
    Event, Finding, Harm, MAX_KEY_BYTES, MAX_RECORD_VALUE_BYTES, MAX_VALUE_BYTES, Mode, Result,
    Summary,
};

const NONSENSE: &str = "its content makes no sense";

/// Reads a [backup](crate::Store::backup) to its end, and verifies all that a restore would. It
/// blocks. `listener` hears of the keys that the backup lacks, since its store was damaged.
///
/// ```
/// # use udepot_core::{Store, verify_backup};
/// # let directory = tempfile::tempdir()?;
/// let store = Store::builder(directory.path().join("s")).capacity(32 << 20).create()?.blocking();
/// store.put("k", "v")?;
/// let backup = store.backup().collect::<Result<Vec<_>, _>>()?.concat();
/// assert_eq!(verify_backup(&backup[..], drop)?.keys, 1);
/// assert!(verify_backup(&backup[..backup.len() - 1], drop).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// [`Error::BadBackup`](crate::Error::BadBackup) if the backup is damaged, cut off or followed by
/// other bytes.
pub fn verify_backup(backup: impl Read, mut listener: impl FnMut(Event)) -> Result<Summary> {
    Backup::open(backup)?.read(&mut listener, &mut |_| Ok(()))
}

/// A backup whose header and first frame have been verified.
pub(crate) struct Backup<R> {
    input: Deframer<R>,
    /// The size, mode and clock of the store that the backup was taken from.
    pub(crate) origin: Origin,
    /// The names of the pools that have been read so far, by id.
    pools: BTreeMap<u32, Arc<str>>,
    summary: Summary,
}

impl<R: Read> Backup<R> {
    pub(crate) fn open(source: R) -> Result<Self> {
        let mut input = Deframer::new(source)?;
        let [capacity_bytes, max_capacity_bytes, max_keys] =
            [input.array()?, input.array()?, input.array()?].map(u64::from_le_bytes);
        let dimensions = Dimensions { capacity_bytes, max_capacity_bytes, max_keys };
        let mut origin = Origin { dimensions, mode: Mode::Store, times: Times::default() };
        if input.version > 1 {
            let [mode] = input.array()?;
            let [taken_ms, served_ms, boot_id] =
                [input.array()?, input.array()?, input.array()?].map(u64::from_le_bytes);
            let [origin_ms, lead_ms] = [input.array()?, input.array()?].map(i64::from_le_bytes);
            let clock = ClockState { boot_id, origin_ms, lead_ms };
            let mode = MODES.get(usize::from(mode)).filter(|_| taken_ms < 1 << 63);
            origin.mode = *mode.ok_or_else(|| input.refuse(NONSENSE))?;
            origin.times = Times { clock, taken_ms, served_ms };
        }
        Ok(Self { input, origin, pools: BTreeMap::new(), summary: Summary::default() })
    }

    /// Passes each pool and entry to `sink`. Damage can show as late as the last frame, so the caller
    /// must not publish what `sink` has received unless this returns `Ok`.
    pub(crate) fn read(
        mut self,
        listener: &mut dyn FnMut(Event),
        sink: &mut Sink<'_>,
    ) -> Result<Summary> {
        let (mut key, mut value) = (Vec::new(), Vec::new());
        loop {
            match self.input.array()? {
                [POOL] => sink(Fill::Pool(self.read_pool()?))?,
                [kind @ (ENTRY | STALE_ENTRY | PARTED_ENTRY | STALE_PARTED_ENTRY)] => {
                    self.read_entry(kind, (&mut key, &mut value), sink)?;
                }
                [kind @ (LOST | GAP)] => listener(Event::Found(self.read_loss(kind)?)),
                [END] if u64::from_le_bytes(self.input.array()?) == self.summary.keys => {
                    return self.input.finish().map(|()| self.summary);
                }
                _ => return Err(self.input.refuse(NONSENSE)),
            }
        }
    }

    fn read_bytes(&mut self, count: u32, limit: usize, into: &mut Vec<u8>) -> Result<()> {
        if count as usize > limit {
            return Err(self.input.refuse(NONSENSE));
        }
        into.resize(count as usize, 0);
        self.input.fill(into)
    }

    fn read_word(&mut self) -> Result<u32> {
        self.input.array().map(u32::from_le_bytes)
    }

    fn read_pool(&mut self) -> Result<PoolSettings> {
        let id = self.read_word()?;
        let [quota_bytes, clear_at_ms] =
            [self.input.array()?, self.input.array()?].map(u64::from_le_bytes);
        let mut name = vec![0; u8::from_le_bytes(self.input.array()?).into()];
        self.input.fill(&mut name)?;
        let name = String::from_utf8(name).ok().map(Arc::<str>::from);
        let name = name.filter(|name| self.pools.insert(id, name.clone()).is_none());
        let name = name.ok_or_else(|| self.input.refuse(NONSENSE))?;
        let (metadata_bytes, is_ordered) = PoolSettings::split_length(self.read_word()?);
        let mut plugin_metadata = Vec::new();
        self.read_bytes(metadata_bytes, MAX_PLUGIN_METADATA_BYTES, &mut plugin_metadata)?;
        Ok(PoolSettings {
            name,
            id,
            order_id: if is_ordered { self.read_word()? } else { 0 },
            quota_bytes,
            clear_at_ms,
            plugin_metadata: plugin_metadata.into(),
        })
    }

    /// Passes one entry to `sink`. `key` and `value` are buffers that all entries share.
    fn read_entry(
        &mut self,
        kind: u8,
        (key, value): (&mut Vec<u8>, &mut Vec<u8>),
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let [pool, flags, key_bytes] = [self.read_word()?, self.read_word()?, self.read_word()?];
        let [expiry_ms, value_bytes] =
            [self.input.array()?, self.input.array()?].map(u64::from_le_bytes);
        if !self.pools.contains_key(&pool) || value_bytes > MAX_VALUE_BYTES {
            return Err(self.input.refuse(NONSENSE));
        }
        self.read_bytes(key_bytes, MAX_KEY_BYTES, key)?;
        let is_stale = matches!(kind, STALE_ENTRY | STALE_PARTED_ENTRY);
        let is_parted = matches!(kind, PARTED_ENTRY | STALE_PARTED_ENTRY);
        let name = Name { pool, key, flags, is_stale, expiry_ms };
        if !is_parted && value_bytes <= MAX_RECORD_VALUE_BYTES as u64 {
            self.read_bytes(value_bytes as u32, MAX_RECORD_VALUE_BYTES, value)?;
            sink(Fill::Whole(name, value))?;
        } else {
            sink(Fill::Begin(name))?;
            let mut left = value_bytes;
            while left > 0 {
                let mut part = if is_parted { self.read_word()?.into() } else { left };
                if part == 0 {
                    return Ok(());
                }
                left = left.checked_sub(part).ok_or_else(|| self.input.refuse(NONSENSE))?;
                while part > 0 {
                    let bytes = self.input.some(part)?;
                    part -= bytes.len() as u64;
                    sink(Fill::More(bytes))?;
                }
            }
            sink(Fill::End)?;
        }
        self.summary.keys += 1;
        self.summary.bytes += key.len() as u64 + value_bytes;
        Ok(())
    }

    /// Reads a `LOST` or `GAP` item, which records damage in the backup's source store.
    fn read_loss(&mut self, kind: u8) -> Result<Finding> {
        let (harm, what, pool, key) = if kind == LOST {
            let ([pool, key_bytes], mut key) = ([self.read_word()?, self.read_word()?], Vec::new());
            self.read_bytes(key_bytes, MAX_KEY_BYTES, &mut key)?;
            let pool = self.pools.get(&pool).ok_or_else(|| self.input.refuse(NONSENSE))?;
            let what = "the key's value was unreadable, and is not in the backup";
            (Harm::Lost, what, Some(pool.to_string()), Some(key))
        } else {
            let what = "records were unreadable, and their keys are not in the backup";
            (Harm::Gap, what, None, None)
        };
        self.summary.count(harm);
        Ok(Finding { harm, path: None, offset: None, what, pool, key })
    }
}
