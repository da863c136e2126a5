//! Replies and wake-ups. They run other people's code, so they are delivered outside the log's lock.

use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use super::{Contents, Logged, Notifier};
use crate::volume::PoolCell;
use crate::{Error, Result, Version};

/// What became of a request.
#[derive(Debug)]
pub(crate) enum Outcome {
    Stored(Version),
    Deleted {
        existed: bool,
    },
    /// Each member's version afterwards.
    Batched(Vec<Option<Version>>),
    Pool(Arc<PoolCell>),
    /// An entry from the leader has its place in the log.
    Logged(Box<Logged>),
    /// The key changed after the caller read it.
    Conflict,
    /// What the caller waited for has happened.
    Passed,
}

pub(crate) type Reply = oneshot::Sender<Result<Outcome>>;
pub(crate) type Answer = oneshot::Receiver<Result<Outcome>>;

pub(crate) async fn outcome(answer: Answer) -> Result<Outcome> {
    answer.await.unwrap_or(Err(Error::Closed))
}

#[derive(Default)]
pub(super) struct Outbox {
    /// Their replies are sent, and their memory is freed, on delivery.
    retired: SmallVec<[Contents; 2]>,
    replies: Vec<(Reply, Result<Outcome>)>,
    wakers: Vec<Waker>,
    runners: SmallVec<[Arc<Notifier>; 2]>,
}

impl Outbox {
    pub(super) fn reply(&mut self, reply: Reply, result: Result<Outcome>) {
        self.replies.push((reply, result));
    }

    pub(super) fn retire(
        &mut self,
        contents: Contents,
        other_replies: Vec<(Reply, Result<Outcome>)>,
    ) {
        self.retired.push(contents);
        self.replies.extend(other_replies);
    }

    pub(super) fn wake(&mut self, waker: Waker) {
        self.wakers.push(waker);
    }

    pub(super) fn wake_runner(&mut self, notifier: &Arc<Notifier>) {
        if !notifier.is_notified() && !notifier.is_stopped() {
            self.runners.push(notifier.clone());
        }
    }

    pub(super) fn has_replies(&self) -> bool {
        !self.retired.is_empty() || !self.replies.is_empty()
    }

    /// All that has gathered, if anything has.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Self> {
        let is_empty = !self.has_replies() && self.wakers.is_empty() && self.runners.is_empty();
        (!is_empty).then(|| std::mem::take(self))
    }

    pub(super) fn deliver(self) {
        // Other threads are woken first, so that they work while the replies are sent.
        self.runners.iter().for_each(|notifier| notifier.notify());
        self.wakers.into_iter().for_each(Waker::wake);
        // A caller may have dropped its future.
        let send = |(reply, result): (Reply, Result<Outcome>)| drop(reply.send(result));
        self.retired.into_iter().for_each(|mut contents| contents.take_replies().for_each(send));
        self.replies.into_iter().for_each(send);
    }
}
