//! Putting a request into its queue, with its keys claimed and its values staged.

use std::sync::{Arc, Weak};

use super::queue::{Pushed, Request};
use super::request::{Preparer, Probes, Work};
use super::{Mailbox, Members, Submission, WritePath, WriteQueue};
use crate::log::Reply;
use crate::pending::Stager;
use crate::volume::{Key, PoolCell, PoolIds, Stage};

/// A request on its way into a queue.
pub(super) struct Arrival<'a> {
    pub(super) queue: &'a Arc<WriteQueue>,
    pub(super) mailbox: &'a Arc<Mailbox>,
    pub(super) pool: &'a Arc<PoolCell>,
    pub(super) submission: &'a Submission<'a>,
    /// The queue of the thread's last write, if that was another.
    pub(super) previous: Option<Weak<WriteQueue>>,
    /// A single write's key, if that was hashed already. Its pool may have been cleared since.
    pub(super) key: Option<Key<'a>>,
}

impl Arrival<'_> {
    /// The last two arguments and the result are those of [`WriteQueue::push`].
    #[inline]
    pub(super) fn enqueue(
        &self,
        path: &WritePath,
        reply: Reply,
        stager: &mut Stager,
        wants_runner: bool,
        is_current: impl FnOnce() -> bool,
    ) -> Result<Pushed, Reply> {
        let Self { queue, mailbox, pool, submission, ref previous, key } = *self;
        let mut after =
            previous.as_ref().map(|other| Vec::from_iter(other.upgrade().map(WriteQueue::end)));
        let (id, (work, probes)) = match (submission, pool.ids(Stage::Decided)) {
            (Submission::Pool(change), _) => {
                let others =
                    path.queues.all().into_iter().filter(|other| !Arc::ptr_eq(other, queue));
                after = Some(others.map(WriteQueue::end).collect());
                (0, (Work::Pool(pool.clone(), change.clone()), Probes::new()))
            }
            (Submission::Load(load), _) => (0, (Work::Load(load.clone()), Probes::new())),
            (_, Err(gone)) => (0, (Work::Failure(gone), Probes::new())),
            (Submission::Write(write), Ok(ids @ PoolIds { id, .. })) => {
                let key = key.filter(|key| key.pool == id).unwrap_or_else(|| write.hash(path, id));
                (id, Preparer::new(path, stager).write(key, ids, write))
            }
            (Submission::Batch(Members { premises: Some(premises), .. }), _)
                if !premises.has_same_pools() =>
            {
                (0, (Work::Conflict, Probes::new()))
            }
            (Submission::Batch(members), Ok(ids)) => {
                (ids.id, Preparer::new(path, stager).batch(ids, members))
            }
        };
        let wants_runner = wants_runner || !probes.is_empty();
        let request = Request { work, pool: id, reply, cost: submission.cost(), after };
        queue.push((request, probes), mailbox, wants_runner, is_current)
    }
}
