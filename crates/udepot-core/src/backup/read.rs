//! Reading a backup.

use std::collections::BTreeSet;
use std::io::Read;

use udepot_log::note::{MAX_ANNEX_BYTES, Terms};

use super::frames::Deframer;
use super::{END, ENTRY, POOL, STALE_ENTRY};
use crate::fill::{Dimensions, Fill, Name, Sink};
use crate::{MAX_KEY_BYTES, MAX_RECORD_VALUE_BYTES, MAX_VALUE_BYTES, Result};

const NONSENSE: &str = "its content makes no sense";

pub(crate) struct Backup<R> {
    input: Deframer<R>,
    /// Those of the store that it was taken from.
    pub(crate) dimensions: Dimensions,
}

impl<R: Read> Backup<R> {
    pub(crate) fn open(source: R) -> Result<Self> {
        let mut input = Deframer::new(source)?;
        let [capacity_bytes, max_capacity_bytes, max_keys] =
            [input.array()?, input.array()?, input.array()?].map(u64::from_le_bytes);
        Ok(Self { dimensions: Dimensions { capacity_bytes, max_capacity_bytes, max_keys }, input })
    }

    /// Gives `sink` all that it holds. It is whole only if this returns `Ok`.
    pub(crate) fn read(self, sink: &mut Sink<'_>) -> Result<()> {
        let input = &mut { self.input };
        let (mut pools, mut entries, mut key, mut value) =
            (BTreeSet::new(), 0, Vec::new(), Vec::new());
        loop {
            match input.array()? {
                [POOL] => {
                    let id = u32::from_le_bytes(input.array()?);
                    let [quota_bytes, clear_at_ms] =
                        [input.array()?, input.array()?].map(u64::from_le_bytes);
                    let mut name = vec![0; u8::from_le_bytes(input.array()?).into()];
                    input.fill(&mut name)?;
                    let name = String::from_utf8(name).ok().filter(|_| pools.insert(id));
                    let name = name.ok_or_else(|| input.refuse(NONSENSE))?.into();
                    let annex_bytes = u32::from_le_bytes(input.array()?) as usize;
                    if annex_bytes > MAX_ANNEX_BYTES {
                        return Err(input.refuse(NONSENSE));
                    }
                    value.resize(annex_bytes, 0);
                    input.fill(&mut value)?;
                    let annex = value[..].into();
                    sink(Fill::Pool(Terms { name, id, quota_bytes, clear_at_ms, annex }))?;
                }
                [kind @ (ENTRY | STALE_ENTRY)] => {
                    let [pool, flags, key_bytes] =
                        [input.array()?, input.array()?, input.array()?].map(u32::from_le_bytes);
                    let [expiry_ms, mut left] =
                        [input.array()?, input.array()?].map(u64::from_le_bytes);
                    if !pools.contains(&pool)
                        || key_bytes as usize > MAX_KEY_BYTES
                        || left > MAX_VALUE_BYTES
                    {
                        return Err(input.refuse(NONSENSE));
                    }
                    key.resize(key_bytes as usize, 0);
                    input.fill(&mut key)?;
                    let name =
                        Name { pool, key: &key, flags, is_stale: kind == STALE_ENTRY, expiry_ms };
                    entries += 1;
                    if left <= MAX_RECORD_VALUE_BYTES as u64 {
                        value.resize(left as usize, 0);
                        input.fill(&mut value)?;
                        sink(Fill::Whole(name, &value))?;
                        continue;
                    }
                    sink(Fill::Begin(name))?;
                    while left > 0 {
                        let part = input.some(left)?;
                        left -= part.len() as u64;
                        sink(Fill::More(part))?;
                    }
                    sink(Fill::End)?;
                }
                [END] if u64::from_le_bytes(input.array()?) == entries => return input.finish(),
                _ => return Err(input.refuse(NONSENSE)),
            }
        }
    }
}
