//! Deleting a volume. Its head goes at once, and with that the volume. Its other keys may be millions,
//! so background jobs take them a quantum at a time, and its state last.

use udepot_plugin::{Context, Result};

use super::records::{Head, NEWEST, Name, State, Summary, erase};
use crate::wire::{split, words};

/// Returns `false` if there is no such volume.
pub(super) async fn begin(context: &mut Context, name: Name<'_>) -> Result<bool> {
    if context.len(&name.state()).await.is_none() {
        return Ok(false);
    }
    let mut head = Head::new(0);
    // A copy that has broken off has no head, and no pages.
    if context.len(name.0).await.is_some() {
        head.load(context, name).await?;
        context.erase(name.0).await;
    }
    context.put(&name.deletion(), &words(&[head.updates])).await;
    Ok(true)
}

/// Deletes some more, if the volume is being deleted. Returns whether another step is due.
pub(super) async fn step(context: &mut Context, name: Name<'_>) -> Result<bool> {
    let Some(mark) = context.get(&name.deletion()).await else { return Ok(false) };
    let (([updates], _), mut state) = (split(&mark)?, State::load(context, name).await?);
    let (next, size) = (state.dropped, state.settings.quantum_updates);
    // Ageing out leaves the summaries of up to two quanta that it has dropped.
    for quantum in next.saturating_sub(2)..=next {
        if Summary::erase_some(context, name, quantum).await? {
            return Ok(true);
        }
    }
    if next * size < updates {
        let pages = name.pages(next * size..updates.min((next + 1) * size), size);
        erase(context, pages.map(|(key, _)| key).collect()).await;
        state.dropped += 1;
        state.store(context, name).await;
        return Ok(true);
    }
    unlink(context, name, state.previous).await?;
    erase(context, vec![name.state(), name.deletion()]).await;
    Ok(false)
}

/// Has whatever names the volume in the list of all volumes name the `previous` one.
async fn unlink(context: &mut Context, name: Name<'_>, previous: Vec<u8>) -> Result<()> {
    let mut later = context.get(NEWEST).await.unwrap_or_default();
    if later == name.0 {
        context.put(NEWEST, &previous).await;
        return Ok(());
    }
    context.release(NEWEST).await;
    loop {
        let state = State::load(context, Name(&later)).await?;
        if state.previous == name.0 {
            State { previous, ..state }.store(context, Name(&later)).await;
            return Ok(());
        }
        context.release(&Name(&later).state()).await;
        later = state.previous;
    }
}
