//! `stats detail`: counts for each part of a key that comes before a colon.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

/// Further ones are not counted.
const MAX_PREFIXES: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Event {
    Get,
    Hit,
    Set,
    Delete,
}

#[derive(Default)]
pub(super) struct Prefixes {
    pub(super) is_on: AtomicBool,
    counts: Mutex<BTreeMap<Vec<u8>, [u64; 4]>>,
}

impl Prefixes {
    #[inline]
    pub(super) fn note(&self, key: &[u8], event: Event) {
        if self.is_on.load(Relaxed)
            && let Some(end) = key.iter().position(|&byte| byte == b':')
        {
            let mut counts = self.counts.lock();
            if counts.len() < MAX_PREFIXES || counts.contains_key(&key[..end]) {
                counts.entry(key[..end].to_vec()).or_default()[event as usize] += 1;
            }
        }
    }

    pub(super) fn reset(&self) {
        self.counts.lock().clear();
    }

    /// A line for each. A binary key can hold any byte, so all that could pass for a reply is escaped.
    pub(super) fn dump(&self) -> String {
        let line = |(prefix, [gets, hits, sets, deletes]): (&Vec<u8>, &[u64; 4])| {
            let prefix = prefix.escape_ascii().to_string().replace(' ', r"\x20");
            format!("PREFIX {prefix} get {gets} hit {hits} set {sets} del {deletes}\r\n")
        };
        self.counts.lock().iter().map(line).collect()
    }
}
