//! Two queues as one, for back ends that cannot do every kind of operation themselves.

use std::sync::Arc;
use std::task::Waker;

use super::blocking::BlockingQueue;
use super::{Completion, Kind, Operation, Perform, Queue};
use crate::Doorbell;

pub(crate) struct Routed {
    main: Box<dyn Queue>,
    goes_aside: fn(Kind) -> bool,
    side: Box<dyn Queue>,
    /// How many operations the side has.
    aside: usize,
}

impl Routed {
    pub(super) fn between(
        main: Box<dyn Queue>,
        goes_aside: fn(Kind) -> bool,
        side: Box<dyn Queue>,
    ) -> Box<dyn Queue> {
        Box::new(Self { main, goes_aside, side, aside: 0 })
    }

    /// What goes aside blocks a thread, which starts when it is first needed.
    pub(crate) fn to_threads(
        main: Box<dyn Queue>,
        goes_aside: fn(Kind) -> bool,
        performer: Arc<dyn Perform>,
        doorbell: &Doorbell,
    ) -> Box<dyn Queue> {
        Self::between(main, goes_aside, Box::new(BlockingQueue::new(performer, doorbell)))
    }
}

impl Queue for Routed {
    unsafe fn push(&mut self, operation: Operation) {
        let goes_aside = (self.goes_aside)(operation.kind);
        self.aside += usize::from(goes_aside);
        let queue = if goes_aside { &mut self.side } else { &mut self.main };
        // SAFETY: the caller's promise holds for either queue.
        unsafe { queue.push(operation) }
    }

    fn submit(&mut self) {
        self.main.submit();
    }

    fn turn(&mut self, waker: &Waker, completions: &mut Vec<Completion>) {
        self.main.turn(waker, completions);
        if self.aside > 0 {
            let before = completions.len();
            self.side.turn(waker, completions);
            self.aside -= completions.len() - before;
        }
    }

    fn may_have_completions(&mut self) -> bool {
        self.main.may_have_completions() || self.aside > 0 && self.side.may_have_completions()
    }

    fn needs_polling(&self) -> bool {
        self.main.needs_polling()
    }
}
