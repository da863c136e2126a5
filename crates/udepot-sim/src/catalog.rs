//! Every value that clients have made up. Each names its write, so a read shows which it saw.

use std::collections::HashMap;
use std::ops::Range;

use udepot_core::{Value, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WriteId(u32);

struct Write {
    key: usize,
    len: usize,
    flags: u32,
    version: Option<Version>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    /// Whether a write has replaced an unreadable record. That record may have been one twin's
    /// alone, so from then on the second twin says nothing of the first.
    pub(crate) twins_may_differ: bool,
    writes: Vec<Write>,
    by_version: HashMap<Version, WriteId>,
    /// Values that were written in part, and so do not start with their name.
    patched: HashMap<Vec<u8>, WriteId>,
}

fn content(id: WriteId, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(id.0.into()).fill(&mut bytes);
    bytes.iter_mut().zip(id.0.to_le_bytes()).for_each(|(byte, of_id)| *byte = of_id);
    bytes
}

impl Catalog {
    /// A fresh value and its flags. One too short to hold its name has that in its flags.
    pub(crate) fn mint(&mut self, key: usize, len: usize, flags: u32) -> (WriteId, Vec<u8>, u32) {
        let id = WriteId(self.writes.len() as u32);
        let flags = if len < 4 { id.0 } else { flags };
        self.writes.push(Write { key, len, flags, version: None });
        (id, content(id, len), flags)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// A value that is `old` with fresh bytes in `range`, which is long enough to tell it apart.
    pub(crate) fn patch(
        &mut self,
        key: usize,
        old: &Value,
        range: Range<usize>,
    ) -> (WriteId, Vec<u8>) {
        let (id, fresh, _) = self.mint(key, range.len(), old.flags());
        let mut value = old.to_vec();
        value[range].copy_from_slice(&fresh);
        self.patched.insert(value, id);
        (id, fresh)
    }

    /// Which write a value is. It must be whole, and this key's.
    pub(crate) fn identify(&self, key: usize, value: &[u8], flags: u32) -> WriteId {
        let patched = self.patched.get(value).copied();
        let named = WriteId(value.first_chunk().map_or(flags, |&bytes| u32::from_le_bytes(bytes)));
        let id = patched.unwrap_or(named);
        let is_genuine = self.writes.get(id.0 as usize).is_some_and(|write| {
            let is_whole = patched.is_some() || content(id, write.len) == value;
            write.key == key && write.flags == flags && is_whole
        });
        assert!(is_genuine, "P5: key {key} gave {} bytes that nobody wrote to it", value.len());
        id
    }

    pub(crate) fn bind(&mut self, id: WriteId, version: Version) {
        let known = *self.writes[id.0 as usize].version.get_or_insert(version);
        assert_eq!(known, version, "P9: the version of {id:?} changed");
        let owner = *self.by_version.entry(version).or_insert(id);
        assert_eq!(owner, id, "P9: version {version} was given to two writes");
    }

    /// Whether the write has this version, or could, as nobody has seen either.
    pub(crate) fn may_have(&self, id: WriteId, version: Version) -> bool {
        self.writes[id.0 as usize]
            .version
            .map_or(!self.by_version.contains_key(&version), |known| known == version)
    }

    /// The key and the bytes of each write that is long enough to search for, latest first.
    pub(crate) fn recent(&self) -> impl Iterator<Item = (usize, Vec<u8>)> {
        let long = self.writes.iter().enumerate().rev().filter(|(_, write)| write.len >= 16);
        long.map(|(id, write)| (write.key, content(WriteId(id as u32), write.len)))
    }
}
