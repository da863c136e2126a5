//! What each thread keeps for each store that it writes to.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use super::WriteQueue;
use crate::pending::Stager;

thread_local! {
    static STATES: Cell<Vec<ThreadState>> = const { Cell::new(Vec::new()) };
}

pub(super) struct ThreadState {
    store: Weak<()>,
    stager: Stager,
    last_queue: Option<Weak<WriteQueue>>,
    blocking_queue: Option<Arc<WriteQueue>>,
}

impl ThreadState {
    /// Runs `act` on this thread's state for the store that `store` stands for. A thread that is
    /// ending has none, and gets a new one for each call.
    #[inline]
    pub(super) fn with<T>(store: &Arc<()>, act: impl FnOnce(&mut Self) -> T) -> T {
        let mut states = STATES.try_with(Cell::take).unwrap_or_default();
        let place = states.iter().position(|state| state.store.as_ptr() == Arc::as_ptr(store));
        let place = place.unwrap_or_else(|| {
            states.retain(|state| state.store.strong_count() > 0);
            let (store, stager) = (Arc::downgrade(store), Stager::new(0));
            states.push(Self { store, stager, last_queue: None, blocking_queue: None });
            states.len() - 1
        });
        let result = act(&mut states[place]);
        _ = STATES.try_with(|cell| cell.set(states));
        result
    }

    #[inline]
    pub(super) fn stager(&mut self) -> &mut Stager {
        &mut self.stager
    }

    /// The queue of the thread's blocking calls.
    pub(super) fn blocking_queue(
        &mut self,
        new: impl FnOnce() -> Arc<WriteQueue>,
    ) -> Arc<WriteQueue> {
        self.blocking_queue.get_or_insert_with(new).clone()
    }

    /// Notes that the thread's next write goes to `queue`. If the last went to another, returns that
    /// one, so that the thread's writes can keep their order through any mix of handles.
    #[inline]
    pub(super) fn switch_to(&mut self, queue: &Arc<WriteQueue>) -> Option<Weak<WriteQueue>> {
        if self.last_queue.as_ref().is_some_and(|last| last.as_ptr() == Arc::as_ptr(queue)) {
            return None;
        }
        self.last_queue.replace(Arc::downgrade(queue))
    }
}
