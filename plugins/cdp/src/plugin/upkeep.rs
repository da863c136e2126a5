//! The background work: summaries, and ageing out. Each run does one step, and schedules the next.

use std::time::{Duration, UNIX_EPOCH};

use udepot_plugin::{Context, Result};

use super::history::{History, PART_EXTENTS};
use super::records::{NEWEST, Name, State, Summary};
use crate::Extent;

/// The request of a job that also passes on to the volume before its own.
const RESUME: &[u8] = b"resume";
const PARTS_ERASED_PER_RUN: usize = 128;

pub(super) async fn schedule(context: &mut Context, name: Name<'_>) {
    context.schedule(name.0, b"", Duration::ZERO).await;
}

pub(super) async fn work(context: &mut Context, key: &[u8], request: &[u8]) -> Result<()> {
    if !key.is_empty() && request != RESUME {
        return step(context, Name(key)).await;
    }
    let next = if key.is_empty() {
        context.get(NEWEST).await.unwrap_or_default()
    } else {
        schedule(context, Name(key)).await;
        State::load(context, Name(key)).await?.previous
    };
    if !next.is_empty() {
        context.schedule(&next, RESUME, Duration::ZERO).await;
    }
    Ok(())
}

async fn step(context: &mut Context, name: Name<'_>) -> Result<()> {
    let mut history = History::load(context, name).await?;
    let State { settings, summarised, exported, dropped, .. } = history.state;
    if !erase_outdated_summary(context, name, dropped).await? {
        let is_held = settings.exports && exported <= dropped;
        match wait_of(context, &history, dropped).await?.filter(|_| !is_held) {
            Some(Duration::ZERO) => drop_quantum(context, &mut history).await?,
            _ if summarised < history.head.full_quanta() => {
                summarise(context, &mut history).await?
            }
            Some(wait) => {
                context.schedule(name.0, b"", wait).await;
                return Ok(());
            }
            None => return Ok(()),
        }
    }
    schedule(context, name).await;
    Ok(())
}

/// How long it is until a quantum is due to age out. `None` if time alone will not bring that.
pub(super) async fn wait_of(
    context: &mut Context,
    history: &History<'_>,
    quantum: u64,
) -> Result<Option<Duration>> {
    let State { settings, summarised, .. } = history.state;
    // Its summary is what later queries start from.
    if quantum >= summarised {
        return Ok(None);
    }
    if history.head.full_quanta() - quantum > settings.keep_quanta {
        return Ok(Some(Duration::ZERO));
    }
    let Some(span) = settings.keep_for else { return Ok(None) };
    let last =
        Duration::from_nanos(history.time_of(context, history.first_of(quantum + 1) - 1).await?);
    Ok(Some((last + span).saturating_sub(context.now().await.duration_since(UNIX_EPOCH)?)))
}

async fn summarise(context: &mut Context, history: &mut History<'_>) -> Result<()> {
    let (name, quantum) = (history.name, history.state.summarised);
    let mut summary = Summary::load(context, name, quantum).await?.unwrap_or_default();
    let (map, reached) =
        history.map(context, history.first_of(quantum + 1), summary.reached..u64::MAX).await?;
    for extents in map.chunks(PART_EXTENTS) {
        let mut bytes = Vec::new();
        Extent::encode_all(extents, &mut bytes);
        context.put(&name.part(quantum, summary.starts.len()), &bytes).await;
        summary.starts.push(extents[0].start);
    }
    summary.reached = reached;
    summary.store(context, name, quantum).await;
    if reached == u64::MAX {
        history.state.summarised += 1;
        history.state.store(context, name).await;
    }
    Ok(())
}

async fn drop_quantum(context: &mut Context, history: &mut History<'_>) -> Result<()> {
    let quantum = history.state.dropped;
    let updates = history.first_of(quantum)..history.first_of(quantum + 1);
    history.state.horizon_ns = history.time_of(context, updates.end - 1).await?;
    history.state.dropped += 1;
    let pages = history.pages(updates).map(|(key, _)| key).collect();
    erase(context, pages).await;
    history.state.store(context, history.name).await;
    Ok(())
}

/// Erases some of the summary before that of the last quantum that was dropped. False if it is gone.
async fn erase_outdated_summary(
    context: &mut Context,
    name: Name<'_>,
    dropped: u64,
) -> Result<bool> {
    let Some(quantum) = dropped.checked_sub(2) else { return Ok(false) };
    let Some(mut summary) = Summary::load(context, name, quantum).await? else { return Ok(false) };
    let left = summary.starts.len().saturating_sub(PARTS_ERASED_PER_RUN);
    erase(context, (left..summary.starts.len()).map(|number| name.part(quantum, number)).collect())
        .await;
    summary.starts.truncate(left);
    if left > 0 {
        summary.store(context, name, quantum).await;
    } else {
        context.erase(&name.summary(quantum)).await;
    }
    Ok(true)
}

async fn erase(context: &mut Context, keys: Vec<Vec<u8>>) {
    context.open(&keys).await;
    for key in &keys {
        context.erase(key).await;
    }
}
