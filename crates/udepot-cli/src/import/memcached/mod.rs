//! `import --from-memcached`.

mod source;

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use udepot_core::Batch;

use crate::arguments::PoolIn;
use crate::console::{Console, count, progress};
use crate::exit::{Failure, Status, is_uncertain, stop_flag};
use crate::store::Handle;
use source::Source;

/// Their requests fit a socket's buffer, so sending them never waits for their replies.
const KEYS_IN_FLIGHT: usize = 64;
/// So many values of up to this go in one batch, which saves a server a flush for each.
const BATCHED_BYTES: usize = 16 << 10;

#[derive(Default)]
struct Counts {
    stored: u64,
    /// Listed, and then expired, evicted or deleted before they were fetched.
    gone: u64,
    skipped: u64,
}

pub(crate) fn import(
    PoolIn { store, pool }: &PoolIn,
    address: &str,
    console: &Console,
) -> Result<Status> {
    let store = store.fill()?;
    let mut source =
        Source::connect(address).with_context(|| format!("cannot list the keys at {address:?}"))?;
    let pool = store.pool_or_create(pool)?;
    let mut counts = Counts::default();
    let result = copy(&mut source, &pool, &mut counts);
    store.close().context("it is not known how much was stored")?;

    let Counts { stored, gone, skipped } = counts;
    let mut text = format!("Stored {}.", count(stored, "key"));
    text.extend((gone > 0).then(|| format!(" {gone} were gone before they were fetched.")));
    text.extend((skipped > 0).then(|| {
        format!(" {skipped} were skipped: `mg` cannot name a long key that has a space, a line end or a zero.")
    }));
    text.extend(result.as_ref().err().map(|error| {
        if is_uncertain(error) {
            " Up to 64 more may have been."
        } else {
            " The others were not stored."
        }
    }));
    console.say(
        json!({ "stored": stored, "gone": gone, "skipped": skipped, "complete": result.is_ok() }),
        text,
    )?;
    result.map(|()| Status::Done)
}

fn copy(source: &mut Source, pool: &Handle, counts: &mut Counts) -> Result<()> {
    let (is_stopped, bar) = (stop_flag()?, progress("Importing", None, "{human_pos} keys"));
    loop {
        let mut keys: Vec<_> = std::iter::from_fn(|| source.next_key().transpose())
            .take(KEYS_IN_FLIGHT)
            .collect::<Result<_>>()?;
        if keys.is_empty() {
            return Ok(());
        }
        ensure!(
            !is_stopped.load(Relaxed),
            Failure(Status::Stopped, "a signal has stopped the import".into())
        );
        counts.skipped += keys.extract_if(.., |key| !source::can_fetch(key)).count() as u64;
        source.ask_for(&keys)?;
        let mut batch = Batch::new();
        let fetched = keys.iter().try_for_each(|key| {
            match source.next_item()? {
                Some((value, options)) if value.len() <= BATCHED_BYTES => {
                    _ = batch.put_with(key, value, options)
                }
                Some((value, options)) => {
                    pool.put_with(key, value.as_ref(), options).map(|_| counts.stored += 1)?
                }
                None => counts.gone += 1,
            }
            anyhow::Ok(())
        });
        // What has arrived whole is kept, even if the source then breaks off.
        counts.stored += pool.apply(&batch)?.len() as u64;
        fetched?;
        bar.set_position(counts.stored);
    }
}
