//! Catalog records: log records that change the [catalog](crate::Catalog) and no key.
//!
//! A catalog record creates, changes, clears or drops a pool, or says that orphaned chunks of a
//! large value are gone. This file encodes the values of such records.

use std::sync::Arc;

use super::large::Chunk;
use super::take;

/// The longest plugin metadata. The limit lets all of a pool's settings fit one record.
pub const MAX_PLUGIN_METADATA_BYTES: usize = 1_000_000;

/// Set in the length of the plugin metadata, if the id of an order follows the metadata.
const IS_ORDERED: u32 = 1 << 31;

/// A pool's name, id, limits and plugins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolSettings {
    /// The pool's name, of at most 255 bytes. The default pool's name is empty.
    pub name: Arc<str>,
    /// The id that the pool's records carry. Clearing the pool gives it a new id.
    pub id: u32,
    /// The id that the leaves of the pool's ordered index carry, or zero if the pool has no order. A
    /// clear, and building the index again, give it a new one.
    pub order_id: u32,
    /// The most bytes that the pool may hold. `u64::MAX` is no limit.
    pub quota_bytes: u64,
    /// When the pool is to be cleared, in the store's time. Zero is never.
    pub clear_at_ms: u64,
    /// The pool's plugins, as bytes that the store does not interpret. The bytes outlast a clear,
    /// and are never evicted.
    pub plugin_metadata: Arc<[u8]>,
}

impl PoolSettings {
    /// A pool with no quota, no deadline and no plugin metadata.
    pub fn new(name: Arc<str>, id: u32) -> Self {
        let (order_id, clear_at_ms, plugin_metadata) = Default::default();
        Self { name, id, order_id, quota_bytes: u64::MAX, clear_at_ms, plugin_metadata }
    }

    /// The pool after a clear, which takes the ids from `next_id` on.
    pub fn cleared(&self, next_id: u32) -> Self {
        let order_id = if self.order_id == 0 { 0 } else { next_id + 1 };
        Self { id: next_id, order_id, clear_at_ms: 0, ..self.clone() }
    }

    /// The length of the plugin metadata, and whether the id of an order follows it, from the word
    /// before the metadata.
    pub fn split_length(word: u32) -> (u32, bool) {
        (word & !IS_ORDERED, word & IS_ORDERED != 0)
    }

    /// Appends the settings to `into`. Catalog records, checkpoints and backups share this
    /// encoding.
    pub fn encode(&self, into: &mut Vec<u8>) {
        into.extend(self.id.to_le_bytes());
        into.extend(self.quota_bytes.to_le_bytes());
        into.extend(self.clear_at_ms.to_le_bytes());
        into.push(self.name.len().try_into().expect("a name was checked"));
        into.extend(self.name.as_bytes());
        let mark = if self.order_id == 0 { 0 } else { IS_ORDERED };
        into.extend((self.plugin_metadata.len() as u32 | mark).to_le_bytes());
        into.extend_from_slice(&self.plugin_metadata);
        if self.order_id != 0 {
            into.extend(self.order_id.to_le_bytes());
        }
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let id = u32::from_le_bytes(take(bytes)?);
        let quota_bytes = u64::from_le_bytes(take(bytes)?);
        let clear_at_ms = u64::from_le_bytes(take(bytes)?);
        let [name_bytes] = take(bytes)?;
        let name = str::from_utf8(bytes.split_off(..usize::from(name_bytes))?).ok()?.into();
        let (metadata_bytes, is_ordered) = Self::split_length(u32::from_le_bytes(take(bytes)?));
        let plugin_metadata: Arc<[u8]> = bytes.split_off(..metadata_bytes as usize)?.into();
        let order_id = if is_ordered { u32::from_le_bytes(take(bytes)?) } else { 0 };
        let is_sane = id.max(order_id) < crate::UNKNOWN_POOL
            && (!is_ordered || order_id > id)
            && plugin_metadata.len() <= MAX_PLUGIN_METADATA_BYTES;
        is_sane.then_some(Self { name, id, order_id, quota_bytes, clear_at_ms, plugin_metadata })
    }
}

/// A change to the catalog. No change depends on an earlier change, so repair can use whichever
/// records it finds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CatalogRecord {
    /// The pool of this name has these settings. If the id is new, the pool is empty.
    Pool(PoolSettings),
    /// The pool of this name is gone.
    Dropped(Arc<str>),
    /// This orphaned chunk, and all later chunks of the same large value, are gone.
    Trimmed(Chunk),
}

impl CatalogRecord {
    /// The name of the record's pool, and the pool's settings unless it is dropped. `None` if the
    /// record is about chunks.
    pub fn subject(&self) -> Option<(&Arc<str>, Option<&PoolSettings>)> {
        match self {
            Self::Pool(settings) => Some((&settings.name, Some(settings))),
            Self::Dropped(name) => Some((name, None)),
            Self::Trimmed(_) => None,
        }
    }

    /// Encodes the change as a record's value.
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Pool(settings) => {
                let mut bytes = vec![1];
                settings.encode(&mut bytes);
                bytes
            }
            Self::Dropped(name) => [&[2], name.as_bytes()].concat(),
            Self::Trimmed(chunk) => [&[3], &chunk.key()[..]].concat(),
        }
    }

    /// Decodes a record's value.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        match take(&mut bytes)? {
            [1] => PoolSettings::decode(&mut bytes).map(Self::Pool),
            [2] if !bytes.is_empty() => Some(Self::Dropped(str::from_utf8(bytes).ok()?.into())),
            [3] => Chunk::decode(&mut bytes).map(Self::Trimmed),
            _ => None,
        }
    }
}
