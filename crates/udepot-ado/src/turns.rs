//! Invocations of a key run side by side until one has to start over. From then on they take turns,
//! for as long as any waits, so that none starves and no more work is wasted.

use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use udepot_types::sync::Mutex;

/// With the number of those that hold it or wait.
type Line = (Arc<Semaphore>, usize);

#[derive(Default)]
pub(crate) struct Turns {
    lines: Mutex<HashMap<Box<[u8]>, Line>>,
}

pub(crate) struct Turn<'a> {
    turns: &'a Turns,
    key: &'a [u8],
    permit: Option<OwnedSemaphorePermit>,
}

impl Turns {
    pub(crate) fn has_line(&self, key: &[u8]) -> bool {
        self.lines.lock().contains_key(key)
    }

    pub(crate) async fn take<'a>(&'a self, key: &'a [u8]) -> Turn<'a> {
        let line = {
            let mut lines = self.lines.lock();
            let (line, count) =
                lines.entry(key.into()).or_insert_with(|| (Arc::new(Semaphore::new(1)), 0));
            *count += 1;
            line.clone()
        };
        let mut turn = Turn { turns: self, key, permit: None };
        turn.permit = line.acquire_owned().await.ok();
        turn
    }
}

impl Turn<'_> {
    pub(crate) fn is_of(&self, key: &[u8]) -> bool {
        self.key == key
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut lines = self.turns.lines.lock();
        let (_, count) = lines.get_mut(self.key).expect("it is counted");
        *count -= 1;
        if *count == 0 {
            lines.remove(self.key);
        }
    }
}
