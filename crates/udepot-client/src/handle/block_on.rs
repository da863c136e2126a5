//! Waiting on a plain thread.

/// Runs `future` on the calling thread, outside Tokio's budget for a task. On one of Tokio's threads,
/// its channels would otherwise yield to a scheduler that cannot run.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::unconstrained(future))
}
