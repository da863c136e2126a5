//! A write's first poll: whether the store takes it, and into which queue.

use std::sync::Arc;
use std::task::Wake;

use super::drain::drain_now;
use super::enqueue::Arrival;
use super::queue::Pushed;
use super::thread_state::ThreadState;
use super::{Mailbox, PoolChange, Submission, WritePath, WriteQueue};
use crate::log::Answer;
use crate::volume::{PoolCell, Stage};
use crate::{Durability, Error, Result};

/// Whose request it is.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    /// `None` is the queue of the calling thread's blocking calls.
    pub(crate) queue: Option<&'a Arc<WriteQueue>>,
    /// The mailbox of the job runner that does the caller's I/O.
    pub(crate) mailbox: &'a Arc<Mailbox>,
    /// Whether the request follows what the calling thread put into other queues. A simulation turns
    /// that off, since one thread plays all.
    pub(crate) keeps_thread_order: bool,
}

/// As [`WritePath::submit`].
#[inline]
pub(super) fn submit(
    path: &WritePath,
    caller: Caller<'_>,
    pool: &Arc<PoolCell>,
    submission: &Submission<'_>,
) -> Result<Answer> {
    // The cache misses of the key's lookup overlap with all that comes before that lookup.
    let key = match submission {
        Submission::Write(write) => pool.id(Stage::Decided).ok().map(|id| write.hash(path, id)),
        _ => None,
    };
    check_admissible(path, submission)?;
    let blocking_queue;
    let queue = match caller.queue {
        Some(queue) => queue,
        None => {
            let find = |thread: &mut ThreadState| thread.blocking_queue(|| path.queues.add());
            blocking_queue = ThreadState::with(&path.identity, find);
            &blocking_queue
        }
    };
    let (mailbox, (reply, answer)) = (caller.mailbox, oneshot::channel());
    // Under `buffer` a write is answered once it is decided, so its caller decides it at once.
    let is_urgent = path.durability == Durability::Buffer || submission.follows_read();
    let (arrival, pushed) = ThreadState::with(&path.identity, |thread| {
        let previous = thread.switch_to(queue).filter(|_| caller.keeps_thread_order);
        let arrival = Arrival { queue, mailbox, pool, submission, previous, key };
        let pushed = match path.barriers.permit(path, &arrival) {
            Some(permit) => {
                arrival.enqueue(path, reply, thread.stager(), !is_urgent, || permit.is_valid())
            }
            None if submission.passes_barriers() => {
                arrival.enqueue(path, reply, thread.stager(), !is_urgent, || true)
            }
            None => Err(reply),
        };
        (arrival, pushed)
    });
    match pushed {
        Ok(Pushed { is_long, needs_post }) => {
            if needs_post {
                mailbox.post(queue.clone());
            }
            if is_long || is_urgent {
                drain_now(path, queue, mailbox.notifier());
            }
        }
        Err(reply) => {
            // An attempt that met a barrier may have left probes in the queue.
            queue.wake_by_ref();
            path.barriers.hold(path, arrival, reply)?;
        }
    }
    Ok(answer)
}

#[inline]
fn check_admissible(path: &WritePath, submission: &Submission<'_>) -> Result<()> {
    // A reader who waits for a clear is not turned away because writers are.
    if matches!(submission, Submission::Pool(PoolChange::MeetDeadlines)) {
        return path.log.peek(|log| log.health().check_running().and(log.check_leads()));
    }
    // Writes that were admitted before closing began may be waiting for a fold.
    if submission.is_fold() {
        return path.log.check_health();
    }
    path.log.check_writable()?;
    match path.queues.bytes().exceeded_limit() {
        Some(limit) if submission.cost() > 0 => Err(Error::Overloaded { limit }),
        _ => Ok(()),
    }
}
