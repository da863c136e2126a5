//! The memory that all runs share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use crate::error::Halt;
use crate::{Error, Stop};

/// What a run may hold without a share. The number of runs bounds these.
const FREE_BYTES: u64 = 64 << 10;
/// A share beyond this is large. Large ones leave a quarter of the memory for the others to start.
const SMALL_BYTES: u64 = 4 << 20;

pub(crate) struct Memory {
    used_bytes: AtomicU64,
    total_bytes: u64,
    /// The most for one share.
    limit_bytes: u64,
}

/// Part of the memory, which is given back on drop.
pub(crate) struct Share {
    memory: Arc<Memory>,
    bytes: u64,
}

impl Memory {
    pub(crate) fn new(limit_bytes: u64, total_bytes: u64) -> Arc<Self> {
        Arc::new(Self { used_bytes: AtomicU64::new(0), total_bytes, limit_bytes })
    }

    pub(crate) fn share(self: &Arc<Self>) -> Share {
        Share { memory: self.clone(), bytes: 0 }
    }

    /// Whether what is only kept for later should go.
    #[cfg(feature = "wasm")]
    pub(crate) fn is_scarce(&self) -> bool {
        self.used_bytes.load(Relaxed) > self.total_bytes / 2
    }

    /// Bytes that count until their last clone is dropped, as when a client is slow to read them.
    pub(crate) fn hold(self: &Arc<Self>, bytes: Vec<u8>) -> Result<Bytes, Halt> {
        struct Held(Vec<u8>, #[allow(dead_code)] Share);

        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        if bytes.len() as u64 <= FREE_BYTES {
            return Ok(bytes.into());
        }
        let mut share = self.share();
        share.take(bytes.len() as u64, true)?;
        Ok(Bytes::from_owner(Held(bytes, share)))
    }
}

impl Share {
    #[cfg(feature = "wasm")]
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Makes it at least this large.
    pub(crate) fn grow_to(&mut self, bytes: u64) -> Result<(), Halt> {
        if bytes > self.memory.limit_bytes {
            return Err(Halt::Stopped(Stop::Memory { limit_bytes: self.memory.limit_bytes }));
        }
        if bytes <= self.bytes.max(FREE_BYTES) {
            return Ok(());
        }
        self.take(bytes.next_multiple_of(FREE_BYTES), bytes > SMALL_BYTES)
    }

    fn take(&mut self, bytes: u64, is_large: bool) -> Result<(), Halt> {
        let Memory { used_bytes, total_bytes, .. } = &*self.memory;
        let (more, ceiling) =
            (bytes - self.bytes, total_bytes - u64::from(is_large) * (total_bytes / 4));
        used_bytes
            .fetch_update(Relaxed, Relaxed, |used| {
                Some(used + more).filter(|&used| used <= ceiling)
            })
            .map_err(|_| Error::Overloaded { cause: "plugins are using all of their memory" })?;
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.memory.used_bytes.fetch_sub(self.bytes, Relaxed);
        }
    }
}

#[test]
fn large_shares_leave_room_for_small_ones_and_all_comes_back() {
    let memory = Memory::new(16 << 20, 64 << 20);
    let share = |bytes| {
        let mut share = memory.share();
        share.grow_to(bytes).map(|()| share)
    };
    assert!(matches!(share((16 << 20) + 1), Err(Halt::Stopped(Stop::Memory { .. }))));
    let large: Vec<_> = (0..10).map_while(|_| share(16 << 20).ok()).collect();
    assert!(memory.hold(vec![0; 1 << 20]).is_err());
    let small: Vec<_> = (0..20).map_while(|_| share(2 << 20).ok()).collect();
    assert_eq!((large.len(), small.len()), (3, 8));
    drop((large, small));
    let held = memory.hold(vec![0; 1 << 20]).unwrap();
    assert_eq!(memory.used_bytes.load(Relaxed), 1 << 20);
    drop(held);
    assert_eq!(memory.used_bytes.load(Relaxed), 0);
}
