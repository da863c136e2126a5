//! The I/O context in which maintenance runs the engine's own operations.

use std::sync::Arc;

use udepot_io::Driver;

use crate::engine::{Engine, IoContext};
use crate::volume::{PendingRead, Reader};
use crate::write::{Caller, Mailbox, WriteQueue};

/// Maintenance's driver, with a write queue of its own.
pub(super) struct Background<'a> {
    driver: &'a Driver,
    queue: Arc<WriteQueue>,
    mailbox: &'a Arc<Mailbox>,
}

impl<'a> Background<'a> {
    pub(super) fn new(engine: &'a Engine, driver: &'a Driver) -> Self {
        Self {
            driver,
            queue: engine.writes().new_queue(),
            mailbox: engine.writes().maintenance_mailbox(),
        }
    }
}

impl Reader for Background<'_> {
    fn read(&self, offset: u64, len: usize) -> impl PendingRead {
        self.driver.read(offset, len)
    }
}

impl IoContext for Background<'_> {
    type Overlapping = Self;

    fn caller(&self) -> Caller<'_> {
        Caller { queue: Some(&self.queue), mailbox: self.mailbox, keeps_thread_order: false }
    }

    fn overlapping(&self) -> &Self {
        self
    }
}
