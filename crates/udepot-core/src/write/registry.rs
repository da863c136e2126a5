//! All of a store's write queues.

use std::sync::{Arc, Weak};

use super::queued_bytes::QueuedBytes;
use super::{Mailbox, WriteQueue};
use crate::log::Notifier;
use crate::sync::Mutex;

pub(super) struct QueueRegistry {
    /// A queue that has requests is kept alive by whatever it waits for.
    queues: Mutex<Vec<Weak<WriteQueue>>>,
    bytes: Arc<QueuedBytes>,
    maintenance: Arc<Mailbox>,
}

impl QueueRegistry {
    pub(super) fn new(maintenance: Arc<Notifier>, limit_bytes: u64) -> Self {
        let (bytes, maintenance) =
            (Arc::new(QueuedBytes::new(limit_bytes)), Mailbox::for_maintenance(maintenance));
        Self { queues: Mutex::default(), bytes, maintenance }
    }

    #[inline]
    pub(super) fn bytes(&self) -> &QueuedBytes {
        &self.bytes
    }

    /// The mailbox that gets a queue when no other runner comes for it.
    pub(super) fn maintenance(&self) -> &Arc<Mailbox> {
        &self.maintenance
    }

    /// A queue for one thread.
    pub(super) fn add(&self) -> Arc<WriteQueue> {
        self.register(false)
    }

    /// A queue for all threads.
    pub(super) fn add_shared(&self) -> Arc<WriteQueue> {
        self.register(true)
    }

    fn register(&self, is_store_wide: bool) -> Arc<WriteQueue> {
        let queue = WriteQueue::new(self.maintenance.clone(), self.bytes.clone(), is_store_wide);
        self.queues.lock().push(Arc::downgrade(&queue));
        queue
    }

    pub(super) fn all(&self) -> Vec<Arc<WriteQueue>> {
        let mut queues = self.queues.lock();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.iter().filter_map(Weak::upgrade).collect()
    }
}

/// A queue and what it waits for keep each other alive, so the store has to part them.
impl Drop for QueueRegistry {
    fn drop(&mut self) {
        self.all().iter().for_each(|queue| queue.clear());
        self.maintenance.pass_on();
    }
}
