//! Replacing a damaged value by a peer's copy of the same write.

use bytes::Bytes;
use udepot_log::record::Header;
use udepot_log::{CHUNK_POOL, checksum};

use super::Replica;
use super::parcel::{Content, portable};
use crate::log::{Outcome, outcome};
use crate::volume::{Extent, Stage};
use crate::write::{Guard, Intent, ObservedVersion, Write};
use crate::{Error, Result};

/// A record whose header is readable, and whose value is not.
pub struct DamagedRecord {
    /// The id of the record's pool, which is the same on every peer.
    pub pool: u32,
    /// The record's key.
    pub key: Vec<u8>,
    header: Header,
}

impl Replica {
    /// The header of a key's record, and its value unless that is damaged.
    async fn record(&self, pool: u32, key: &[u8]) -> Result<Option<(Header, Option<Bytes>)>> {
        let (volume, io) = (&*self.engine().volume, self.0.io()?);
        let Some(found) = volume.find(&io, volume.key(pool, key), Extent::Whole).await? else {
            return Ok(None);
        };
        let header = found.stored.header;
        match found.into_live(volume, 0) {
            Ok((value, _)) => Ok(Some((header, Some(value.into())))),
            Err(Error::Damaged { .. }) => Ok(Some((header, None))),
            Err(error) => Err(error),
        }
    }

    /// The damaged records of a key: its own, or the chunks of its large value.
    pub async fn damaged(&self, pool: &str, key: &[u8]) -> Result<Vec<DamagedRecord>> {
        let (pool, mut damaged) = (self.engine().pool(pool)?.id(Stage::Applied)?, Vec::new());
        let Some((header, value)) = self.record(pool, key).await? else { return Ok(damaged) };
        damaged.extend(value.is_none().then(|| DamagedRecord { pool, key: key.to_vec(), header }));
        for chunk in header
            .large
            .into_iter()
            .flat_map(|large| (0..large.chunks()).map(move |number| large.chunk(number)))
        {
            if let Some((header, None)) = self.record(CHUNK_POOL, &chunk.key()).await? {
                damaged.push(DamagedRecord { pool: CHUNK_POOL, key: chunk.key().to_vec(), header });
            }
        }
        Ok(damaged)
    }

    /// The version and the value of a record that a peer has found damaged, if both are intact here.
    pub async fn intact(&self, pool: u32, key: &[u8]) -> Result<Option<(u64, Bytes)>> {
        let found = self.record(pool, key).await?;
        Ok(found.and_then(|(header, value)| Some((header.version(), value?))))
    }

    /// Gives the record a peer's value. Returns false if that is of another write, or if the key has
    /// changed meanwhile.
    pub async fn mend(
        &self,
        damaged: &DamagedRecord,
        (version, value): (u64, Bytes),
    ) -> Result<bool> {
        let DamagedRecord { key, header, .. } = damaged;
        // The cleaner gives a damaged value a new checksum when it moves the value.
        let is_same = version == header.version()
            && value.len() == header.value_bytes as usize
            && (header.is_damaged || checksum(&value) == header.value_checksum);
        if !is_same {
            return Ok(false);
        }
        let guard = Guard::Unchanged(Some(ObservedVersion::of(header)));
        let intent = Intent::new(Header { is_damaged: false, ..portable(*header) }, guard);
        let writing =
            self.submit(Content::Writes(vec![Write::new(&key[..], &value[..], intent)]), None)?;
        Ok(!matches!(outcome(writing.answer).await?, Outcome::Conflict))
    }
}
