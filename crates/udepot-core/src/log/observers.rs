//! The [observers](Observer) that are subscribed to the log.

use std::sync::Arc;

use udepot_log::{Sequence, UsageTable};

use crate::pending::Observer;

#[derive(Default)]
pub(super) struct Observers {
    started: Vec<Arc<dyn Observer>>,
    /// Each starts when the log is applied up to its number. Commits up to there may already be on
    /// their way into the index, in any order.
    waiting: Vec<(Sequence, Arc<dyn Observer>)>,
}

impl Observers {
    pub(super) fn is_empty(&self) -> bool {
        self.started.is_empty() && self.waiting.is_empty()
    }

    pub(super) fn add(&mut self, observer: Arc<dyn Observer>, from: Sequence) {
        self.waiting.push((from, observer));
    }

    pub(super) fn remove(&mut self, observer: &Arc<dyn Observer>) {
        self.started.retain(|other| !Arc::ptr_eq(other, observer));
        self.waiting.retain(|(_, other)| !Arc::ptr_eq(other, observer));
    }

    /// Starts the observers whose point in the log `table` has reached.
    #[inline]
    pub(super) fn start_due(&mut self, table: &UsageTable) {
        for (_, observer) in self.waiting.extract_if(.., |(from, _)| *from <= table.last()) {
            observer.start(table);
            self.started.push(observer);
        }
    }

    /// Those that must be shown the next commit.
    pub(super) fn started(&self) -> Vec<Arc<dyn Observer>> {
        self.started.clone()
    }
}
