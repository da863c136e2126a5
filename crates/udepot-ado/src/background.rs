//! Doing a pool's background work, one job at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use udepot_core::extension::Transact;

use crate::Error;
use crate::host::Host;
use crate::invocation::Invocation;
use crate::queue::Job;
use crate::session::{Deadline, Input};
use crate::stack::{Layer, Stack};

const RETRY: Duration = Duration::from_secs(1);
const HOLD_INTERVAL: Duration = Duration::from_millis(200);
const LOG_INTERVAL: Duration = Duration::from_secs(1);

/// Queues each layer's call for having been loaded.
fn greet(stack: &Stack) {
    let greeting =
        |layer: &Layer| Job { plugin: layer.name.clone(), key: Vec::new(), request: Vec::new() };
    stack.queue.add(stack.layers.iter().map(|layer| (Instant::now(), greeting(layer))));
}

/// Drops the queued jobs, and lets each layer find its unfinished work.
pub(crate) fn restart(stack: &Stack) {
    stack.queue.clear();
    greet(stack);
}

/// Starts with each layer's call for having been loaded. It ends with the pool.
pub(crate) async fn work(host: Arc<Host>, stack: Arc<Stack>) {
    greet(&stack);
    let mut last_logged = None::<Instant>;
    loop {
        let job = stack.queue.next().await;
        let working = host.working.read().await;
        if (host.hold)().await {
            // The job is dropped, since its keys may be gone when the hold ends.
            drop(working);
            tokio::time::sleep(HOLD_INTERVAL).await;
            restart(&stack);
            continue;
        }
        let Job { plugin, key, request } = &*job;
        let Some(layer) = stack.layers.iter().position(|layer| layer.name == *plugin) else {
            continue;
        };
        let invocation = Invocation {
            pool: &stack.pool,
            stack: &stack,
            deadline: Deadline::after(&host, host.options.work_time),
            layers: layer..layer + 1,
            input: Input { key, request, is_work: true },
            value: None,
            is_long: true,
        };
        if let Err(error) = invocation.run().await {
            let site = stack.pool.site();
            if site.is_gone() {
                return;
            }
            let is_repeated = may_pass(&error);
            if is_repeated {
                let again =
                    Job { plugin: plugin.clone(), key: key.clone(), request: request.clone() };
                stack.queue.add([(Instant::now() + RETRY, again)]);
            }
            if last_logged.is_none_or(|logged| logged.elapsed() >= LOG_INTERVAL) {
                last_logged = Some(Instant::now());
                let (pool, error) = (site.name(), error.to_string());
                tracing::warn!(?pool, ?error, is_repeated, "a plugin's background work failed");
            }
        }
        drop(working);
        // A job that schedules itself may never have to wait.
        tokio::task::yield_now().await;
    }
}

/// Whether the cause lies outside the plugin, and can go away.
fn may_pass(error: &Error) -> bool {
    use udepot_core::Error::{Full, Interrupted, NotLeader, Overloaded, TooManyScans};
    matches!(
        error,
        Error::Conflict
            | Error::Overloaded { .. }
            | Error::Store(
                Full { .. }
                    | NotLeader
                    | Interrupted { .. }
                    | Overloaded { .. }
                    | TooManyScans { .. }
            )
    )
}
