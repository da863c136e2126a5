//! The background work: summaries, ageing out and deletion. Each run does one step, and schedules the next.

use std::time::{Duration, UNIX_EPOCH};

use udepot_plugin::{Context, Result};

use super::deletion;
use super::history::History;
use super::records::{NEWEST, Name, State, Summary, erase};
use crate::Extent;
use crate::wire::EXTENTS_PER_PART;

/// The request of a job that also passes on to the volume before its own.
const RESUME: &[u8] = b"resume";

pub(super) async fn schedule(context: &mut Context, name: Name<'_>) {
    context.schedule(name.0, b"", Duration::ZERO).await;
}

pub(super) async fn work(context: &mut Context, key: &[u8], request: &[u8]) -> Result<()> {
    if !key.is_empty() && request != RESUME {
        return step(context, Name(key)).await;
    }
    // A volume that has been deleted meanwhile no longer names the one before it.
    let next = if key.is_empty() || context.len(&Name(key).state()).await.is_none() {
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
    if context.len(name.0).await.is_none() {
        if deletion::step(context, name).await? {
            schedule(context, name).await;
        }
        return Ok(());
    }
    let mut history = History::load(context, name).await?;
    let State { settings, summarised, exported, dropped, .. } = history.state;
    // Queries start from the summary of the last quantum that was dropped, and from none before it.
    if dropped < 2 || !Summary::erase_some(context, name, dropped - 2).await? {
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
    for extents in map.chunks(EXTENTS_PER_PART) {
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
    let pages =
        history.name.pages(updates, history.head.quantum_updates).map(|(key, _)| key).collect();
    erase(context, pages).await;
    history.state.store(context, history.name).await;
    Ok(())
}
