//! Many wakers for one Tokio task, which tell that task what to poll.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};

use parking_lot::Mutex;

/// A part of an event loop that can be woken. A number may have been reused by the time that its
/// wake-up is seen, which only costs a needless poll.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Connection(usize),
    Task(usize),
    /// The reads of direct gets.
    Reads,
    /// New connections, timers, and the request to stop.
    Chores,
}

#[derive(Default)]
struct State {
    woken: Vec<Source>,
    /// Set only while the event loop sleeps.
    sleeper: Option<Waker>,
}

/// The sources that have been woken. Another thread wakes one only when it has finished a write or
/// a plugin's run for this worker. Clones share the list.
#[derive(Clone, Default)]
pub(super) struct WakeList(Arc<Mutex<State>>);

struct SourceWaker {
    source: Source,
    list: WakeList,
}

impl Wake for SourceWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = self.list.0.lock();
        state.woken.push(self.source);
        let sleeper = state.sleeper.take();
        drop(state);
        sleeper.into_iter().for_each(Waker::wake);
    }
}

impl WakeList {
    pub(super) fn waker(&self, source: Source) -> Waker {
        Arc::new(SourceWaker { source, list: self.clone() }).into()
    }

    /// Moves the woken sources into `woken`, which must be empty.
    pub(super) fn take(&self, woken: &mut Vec<Source>) {
        std::mem::swap(&mut self.0.lock().woken, woken);
    }

    /// Waits until some source has been woken.
    pub(super) async fn wait(&self) {
        poll_fn(|context| {
            let mut state = self.0.lock();
            if !state.woken.is_empty() {
                return Poll::Ready(());
            }
            state.sleeper = Some(context.waker().clone());
            Poll::Pending
        })
        .await;
    }
}
