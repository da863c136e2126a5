//! The plugin's requests.

mod deletion;
mod history;
mod records;
mod upkeep;

use std::time::Duration;

use udepot_plugin::{Context, Plugin, Result};

use crate::wire::{
    APPEND, CONFIGURE, CREATE, DELETE, EXPORTED, EXTENT_BYTES, EXTENTS_PER_PART, QUERY, READ, SEED,
    STATUS, UPDATE_BYTES, UPDATES_PER_READ, split, words,
};
use crate::{Extent, MAX_QUANTUM_UPDATES, MAX_UPDATES_PER_CALL, Settings, Status, Update};
use history::History;
use records::{Head, NEWEST, Name, State, Summary};

/// So that the deletes of the largest quantum fit one transaction.
const MAX_NAME_BYTES: usize = 128;

/// The plugin. Give it a pool of its own.
pub struct Cdp;

impl Plugin for Cdp {
    async fn invoke(&self, context: &mut Context, key: &[u8], request: &[u8]) -> Result<()> {
        if !(1..=MAX_NAME_BYTES).contains(&key.len()) || key[0] == 0 {
            return Err("a volume's name has from 1 to 128 bytes, and the first is not zero".into());
        }
        let (([operation], rest), name) = (split(request)?, Name(key));
        let response = match operation {
            APPEND => return append(context, name, rest).await,
            EXPORTED => return note_exported(context, name, split(rest)?.0).await,
            CONFIGURE => {
                return configure(context, name, Settings::from_words(split(rest)?.0)).await;
            }
            CREATE => create(context, name, Settings::from_words(split(rest)?.0)).await?,
            SEED => return seed(context, name, rest).await,
            DELETE => delete(context, name, split(rest)?.0).await?,
            STATUS => status(context, name).await?,
            QUERY => query(context, name, split(rest)?.0).await?,
            READ => read(context, name, split(rest)?.0).await?,
            _ => return Err("the request is not one of the CDP client's".into()),
        };
        context.respond(&response).await;
        Ok(())
    }

    async fn work(&self, context: &mut Context, key: &[u8], request: &[u8]) -> Result<()> {
        upkeep::work(context, key, request).await
    }
}

async fn create(context: &mut Context, name: Name<'_>, settings: Settings) -> Result<Vec<u8>> {
    if !(1..=MAX_QUANTUM_UPDATES).contains(&settings.quantum_updates) {
        return Err("a quantum has from 1 to 262,144 updates".into());
    }
    if context.len(&name.deletion()).await.is_some() {
        return Err("the volume is still being deleted".into());
    } else if context.len(&name.state()).await.is_some() {
        let its = State::load(context, name).await?.settings;
        if its != settings {
            return Err(format!("the volume has other settings: {its:?}").into());
        }
    } else if context.len(name.0).await.is_some() {
        return Err("the key holds something else".into());
    } else {
        let previous = context.get(NEWEST).await.unwrap_or_default();
        context.put(NEWEST, name.0).await;
        Head::new(settings.quantum_updates).store(context, name).await;
        State { settings, summarised: 0, exported: 0, dropped: 0, horizon_ns: 0, previous }
            .store(context, name)
            .await;
    }
    status(context, name).await
}

async fn configure(context: &mut Context, name: Name<'_>, settings: Settings) -> Result<()> {
    let state = State::load(context, name).await?;
    if state.settings.quantum_updates != settings.quantum_updates {
        return Err("the size of a volume's quanta is fixed".into());
    }
    State { settings, ..state }.store(context, name).await;
    upkeep::schedule(context, name).await;
    Ok(())
}

async fn delete(context: &mut Context, name: Name<'_>, [begins]: [u64; 1]) -> Result<Vec<u8>> {
    let is_under_way = context.len(&name.deletion()).await.is_some()
        || begins != 0 && deletion::begin(context, name).await?;
    if is_under_way {
        upkeep::schedule(context, name).await;
    }
    Ok(words(&[is_under_way.into()]))
}

async fn append(context: &mut Context, name: Name<'_>, request: &[u8]) -> Result<()> {
    let ([before, digest], list) = split(request)?;
    let (updates, rest) = list.as_chunks::<UPDATE_BYTES>();
    if !rest.is_empty() || updates.len() > MAX_UPDATES_PER_CALL {
        return Err("a request has at most 4,096 updates, each of 28 bytes".into());
    }
    let mut head = Head::new(0);
    head.load(context, name).await?;
    if (head.updates, head.digest) != (before, digest) {
        // A client that got no answer sends its updates again.
        let digest = Update::list(list).fold(digest, |digest, update| update.chain(digest));
        if (head.updates, head.digest) == (before.wrapping_add(updates.len() as u64), digest) {
            return Ok(());
        }
        return Err("the volume has had another writer: open it again".into());
    }
    let quanta = head.full_quanta();
    for (bytes, update) in updates.iter().zip(Update::list(list)) {
        update.check(head.last_ns)?;
        if head.push(&update, bytes) {
            head.turn_page(context, name).await;
        }
    }
    head.store(context, name).await;
    if head.full_quanta() > quanta {
        upkeep::schedule(context, name).await;
    }
    Ok(())
}

/// Takes a part of the map from which an empty volume is to start, as a copy of another. The volume
/// has no head from the first request until the last, so a copy that breaks off can only be deleted.
async fn seed(context: &mut Context, name: Name<'_>, request: &[u8]) -> Result<()> {
    let ([dropped, horizon_ns, digest, is_last], extents) = split(request)?;
    let (mut state, mut head) = (State::load(context, name).await?, Head::new(0));
    let may_seed = match context.len(name.0).await {
        Some(_) => head.load(context, name).await.map(|()| head.updates == 0)?,
        None => state.dropped == dropped && context.len(&name.deletion()).await.is_none(),
    };
    head = Head::new(state.settings.quantum_updates);
    let updates =
        dropped.checked_mul(head.quantum_updates).filter(|&updates| may_seed && updates > 0);
    let updates = updates.ok_or("only an empty volume can become a copy")?;
    (state.summarised, state.exported, state.dropped) = (dropped, dropped, dropped);
    state.horizon_ns = horizon_ns;
    let mut summary = Summary::load(context, name, dropped - 1).await?.unwrap_or_default();
    let in_order =
        |end: u64, next: Extent| next.start.checked_add(next.blocks).filter(|_| next.start >= end);
    let is_whole =
        extents.len() % EXTENT_BYTES == 0 && extents.len() <= EXTENTS_PER_PART * EXTENT_BYTES;
    let reached = Extent::list(extents).try_fold(summary.reached, in_order).filter(|_| is_whole);
    summary.reached = reached.ok_or("a part has at most 4,096 extents, which follow each other")?;
    if let Some(first) = Extent::list(extents).next() {
        context.put(&name.part(dropped - 1, summary.starts.len()), extents).await;
        summary.starts.push(first.start);
    }
    if is_last != 0 {
        summary.reached = u64::MAX;
        (head.updates, head.digest, head.last_ns) = (updates, digest, horizon_ns);
        head.store(context, name).await;
    } else {
        context.erase(name.0).await;
    }
    summary.store(context, name, dropped - 1).await;
    state.store(context, name).await;
    Ok(())
}

async fn status(context: &mut Context, name: Name<'_>) -> Result<Vec<u8>> {
    let history = History::load(context, name).await?;
    let History { state, head, .. } = &history;
    let next = state.exported.max(state.dropped);
    let is_due = state.settings.exports
        && upkeep::wait_of(context, &history, next).await? == Some(Duration::ZERO);
    let status = Status {
        updates: head.updates,
        digest: head.digest,
        last_ns: head.last_ns,
        horizon_ns: state.horizon_ns,
        dropped_quanta: state.dropped,
        summarised_quanta: state.summarised,
        to_export: is_due.then_some(next),
        settings: state.settings,
    };
    Ok(status.encode())
}

async fn query(
    context: &mut Context,
    name: Name<'_>,
    [time_ns, start, end, least, most]: [u64; 5],
) -> Result<Vec<u8>> {
    let history = History::load(context, name).await?;
    if history.head.updates < least {
        return Err("this server lacks some of the volume's updates".into());
    }
    let count = history.count_at(context, time_ns).await?.min(most);
    if time_ns < history.state.horizon_ns || count < history.first_of(history.state.dropped) {
        return Err(format!("all before the time {} has aged out", history.state.horizon_ns).into());
    }
    let (map, reached) = history.map(context, count, start..end.max(start)).await?;
    let mut response = words(&[count, reached]);
    Extent::encode_all(&map, &mut response);
    Ok(response)
}

async fn read(context: &mut Context, name: Name<'_>, [first]: [u64; 1]) -> Result<Vec<u8>> {
    let (history, mut response) = (History::load(context, name).await?, Vec::new());
    if first < history.first_of(history.state.dropped) {
        return Err(format!("update {first} has aged out").into());
    }
    let end = history.head.updates.min(first.saturating_add(UPDATES_PER_READ));
    history.read(context, first.min(end)..end, |bytes| response.extend_from_slice(bytes)).await?;
    Ok(response)
}

async fn note_exported(context: &mut Context, name: Name<'_>, [quantum]: [u64; 1]) -> Result<()> {
    let History { mut state, head, .. } = History::load(context, name).await?;
    if quantum >= head.full_quanta() {
        return Err("that quantum is not full".into());
    }
    state.exported = state.exported.max(quantum + 1);
    state.store(context, name).await;
    upkeep::schedule(context, name).await;
    Ok(())
}
