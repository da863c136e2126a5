//! The public API, on real files.

mod batches;
mod bulk;
mod cache;
mod damage;
mod devices;
mod drives;
mod exporter;
mod files;
mod handles;
mod large;
mod load;
mod memory;
mod modes;
mod opening;
mod operations;
mod order;
mod pools;
mod resident;
mod scans;
mod snapshots;
mod space;
mod temporary;
mod threads;
mod transactions;
mod typed;

use std::path::PathBuf;

use udepot_core::{BlockingStore, Builder, Durability, Store};

const LEVELS: [Durability; 3] = [Durability::Sync, Durability::Write, Durability::Buffer];

/// A place for one store, which is removed afterwards.
struct Site {
    path: PathBuf,
    _directory: tempfile::TempDir,
}

impl Site {
    fn new() -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { path: directory.path().join("store.udepot"), _directory: directory }
    }

    fn builder(&self) -> Builder {
        Store::builder(&self.path).capacity(32 << 20)
    }

    fn open(&self) -> BlockingStore {
        self.builder().open_or_create().unwrap().blocking()
    }

    fn open_with(&self, durability: Durability) -> BlockingStore {
        self.builder().durability(durability).open_or_create().unwrap().blocking()
    }

    /// What a kill would leave, if the store is quiet.
    fn copy(&self) -> Self {
        let copy = Self::new();
        std::fs::write(&copy.path, std::fs::read(&self.path).unwrap()).unwrap();
        copy
    }

    /// Leaves in this very file what a kill would, if the store is quiet. A cache tells a copy from
    /// its own file.
    fn kill(&self, store: BlockingStore) {
        let image = std::fs::read(&self.path).unwrap();
        drop(store);
        std::fs::write(&self.path, image).unwrap();
    }
}

fn bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn read(store: &BlockingStore, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    store.get(key).unwrap().map(|value| value.to_vec())
}

/// Waits for the background to bring something about.
#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("it never came about");
}
