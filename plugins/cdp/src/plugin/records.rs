//! A volume's keys, and what each holds.
//!
//! Its name is the key of its [`Head`], which is all that an update reads, and all that most write.
//! Every other key is a zero byte, a letter, a quantum, a number and the name.

use std::ops::Range;

use udepot_plugin::{Context, Result};

use crate::wire::{UPDATE_BYTES, split, words};
use crate::{Settings, Update};

/// The updates of a page. The head holds the last page until that is full, so this bounds what an
/// update writes, and divides what a quantum costs to read and to delete.
const PAGE_UPDATES: u64 = 32;
const PARTS_ERASED_PER_RUN: usize = 128;
/// It holds the name of the newest volume, whose state has that of the one before.
pub(super) const NEWEST: &[u8] = b"\0newest";

#[derive(Clone, Copy)]
pub(super) struct Name<'a>(pub(super) &'a [u8]);

impl Name<'_> {
    fn key(self, letter: u8, quantum: u64, number: usize) -> Vec<u8> {
        let mut key = Vec::with_capacity(14 + self.0.len());
        key.extend_from_slice(&[0, letter]);
        key.extend_from_slice(&quantum.to_be_bytes());
        key.extend_from_slice(&(number as u32).to_be_bytes());
        key.extend_from_slice(self.0);
        key
    }

    pub(super) fn state(self) -> Vec<u8> {
        self.key(b'v', 0, 0)
    }

    /// It is there while the volume is being deleted, and holds the number of its updates.
    pub(super) fn deletion(self) -> Vec<u8> {
        self.key(b'd', 0, 0)
    }

    /// The page that has this update, and the number of its first. A quantum's last may be short.
    pub(super) fn page(self, update: u64, quantum_updates: u64) -> (Vec<u8>, u64) {
        let (quantum, place) = (update / quantum_updates, update % quantum_updates);
        (self.key(b'p', quantum, (place / PAGE_UPDATES) as usize), update - place % PAGE_UPDATES)
    }

    /// The key of each page that has any of these updates, and the number of its first.
    pub(super) fn pages(
        self,
        updates: Range<u64>,
        quantum_updates: u64,
    ) -> impl Iterator<Item = (Vec<u8>, u64)> {
        let (size, mut next) = (quantum_updates, updates.start);
        std::iter::from_fn(move || {
            let (key, first) = (next < updates.end).then(|| self.page(next, size))?;
            next = (first + PAGE_UPDATES).min((first / size + 1) * size);
            Some((key, first))
        })
    }

    pub(super) fn summary(self, quantum: u64) -> Vec<u8> {
        self.key(b's', quantum, 0)
    }

    /// Some of a summary's extents.
    pub(super) fn part(self, quantum: u64, number: usize) -> Vec<u8> {
        self.key(b'e', quantum, number)
    }
}

const NO_VOLUME: &str = "there is no such volume";

pub(super) struct Head {
    pub(super) updates: u64,
    pub(super) digest: u64,
    pub(super) last_ns: u64,
    pub(super) quantum_updates: u64,
    /// Its value is the first `length` of these: those four, and the updates that are in no page yet.
    bytes: [u8; HEAD_BYTES + PAGE_BYTES],
    length: usize,
}

const HEAD_BYTES: usize = 32;
const PAGE_BYTES: usize = PAGE_UPDATES as usize * UPDATE_BYTES;

impl Head {
    pub(super) fn new(quantum_updates: u64) -> Self {
        let (bytes, length) = ([0; HEAD_BYTES + PAGE_BYTES], HEAD_BYTES);
        Self { updates: 0, digest: 0, last_ns: 0, quantum_updates, bytes, length }
    }

    pub(super) async fn load(&mut self, context: &mut Context, name: Name<'_>) -> Result<()> {
        self.length = context.read_into(name.0, 0, &mut self.bytes).await.ok_or(NO_VOLUME)?;
        [self.updates, self.digest, self.last_ns, self.quantum_updates] =
            split(&self.bytes[..self.length])?.0;
        let open = self
            .updates
            .checked_rem(self.quantum_updates)
            .map(|updates| (updates % PAGE_UPDATES) as usize);
        if open.map(|open| HEAD_BYTES + open * UPDATE_BYTES) == Some(self.length) {
            Ok(())
        } else {
            Err(NO_VOLUME.into())
        }
    }

    pub(super) fn open_page(&self) -> &[u8] {
        &self.bytes[HEAD_BYTES..self.length]
    }

    /// Takes in an update and its bytes. Returns whether the open page is then full.
    pub(super) fn push(&mut self, update: &Update, bytes: &[u8; UPDATE_BYTES]) -> bool {
        (self.updates, self.digest, self.last_ns) =
            (self.updates + 1, update.chain(self.digest), update.time_ns);
        self.bytes[self.length..][..UPDATE_BYTES].copy_from_slice(bytes);
        self.length += UPDATE_BYTES;
        (self.updates % self.quantum_updates).is_multiple_of(PAGE_UPDATES)
    }

    /// Gives the open page a key of its own.
    pub(super) async fn turn_page(&mut self, context: &mut Context, name: Name<'_>) {
        context.put(&name.page(self.updates - 1, self.quantum_updates).0, self.open_page()).await;
        self.length = HEAD_BYTES;
    }

    /// For a reader. The updates that it counts never change, so later ones need not disturb the run.
    pub(super) async fn glance(context: &mut Context, name: Name<'_>) -> Result<Self> {
        let mut head = Self::new(0);
        head.load(context, name).await?;
        context.release(name.0).await;
        Ok(head)
    }

    pub(super) async fn store(&mut self, context: &mut Context, name: Name<'_>) {
        let fields = [self.updates, self.digest, self.last_ns, self.quantum_updates];
        self.bytes[..HEAD_BYTES].copy_from_slice(fields.map(u64::to_le_bytes).as_flattened());
        context.put(name.0, &self.bytes[..self.length]).await;
    }

    pub(super) fn full_quanta(&self) -> u64 {
        self.updates / self.quantum_updates
    }
}

/// What the background work has done. No page or part is deleted without a change to it, unless
/// no reader can reach that any more.
pub(super) struct State {
    pub(super) settings: Settings,
    /// Each counts quanta from the first.
    pub(super) summarised: u64,
    pub(super) exported: u64,
    pub(super) dropped: u64,
    /// The time of the last update that was dropped.
    pub(super) horizon_ns: u64,
    /// The volume that was created before it, if any.
    pub(super) previous: Vec<u8>,
}

impl State {
    pub(super) async fn load(context: &mut Context, name: Name<'_>) -> Result<Self> {
        let bytes = context.get(&name.state()).await.ok_or(NO_VOLUME)?;
        let (settings, rest) = split(&bytes)?;
        let ([summarised, exported, dropped, horizon_ns], previous) = split(rest)?;
        let (settings, previous) = (Settings::from_words(settings), previous.to_vec());
        Ok(Self { settings, summarised, exported, dropped, horizon_ns, previous })
    }

    pub(super) async fn store(&self, context: &mut Context, name: Name<'_>) {
        let counts = words(&[self.summarised, self.exported, self.dropped, self.horizon_ns]);
        context
            .put(
                &name.state(),
                &[&words(&self.settings.to_words()), &counts, &self.previous[..]].concat(),
            )
            .await;
    }
}

/// The map at the end of a quantum. It is written in steps, and counts once the [`State`] says so.
#[derive(Default)]
pub(super) struct Summary {
    /// The parts cover the blocks before this.
    pub(super) reached: u64,
    /// The first block of each part.
    pub(super) starts: Vec<u64>,
}

impl Summary {
    pub(super) async fn load(
        context: &mut Context,
        name: Name<'_>,
        quantum: u64,
    ) -> Result<Option<Self>> {
        let Some(bytes) = context.get(&name.summary(quantum)).await else { return Ok(None) };
        let ([reached], starts) = split(&bytes)?;
        Ok(Some(Self {
            reached,
            starts: starts.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
        }))
    }

    /// Deletes some of a quantum's summary. Returns `false` if nothing of that was left.
    pub(super) async fn erase_some(
        context: &mut Context,
        name: Name<'_>,
        quantum: u64,
    ) -> Result<bool> {
        let Some(mut summary) = Self::load(context, name, quantum).await? else { return Ok(false) };
        let left = summary.starts.len().saturating_sub(PARTS_ERASED_PER_RUN);
        erase(
            context,
            (left..summary.starts.len()).map(|number| name.part(quantum, number)).collect(),
        )
        .await;
        summary.starts.truncate(left);
        if left > 0 {
            summary.store(context, name, quantum).await;
        } else {
            context.erase(&name.summary(quantum)).await;
        }
        Ok(true)
    }

    pub(super) async fn store(&self, context: &mut Context, name: Name<'_>, quantum: u64) {
        context
            .put(&name.summary(quantum), &[words(&[self.reached]), words(&self.starts)].concat())
            .await;
    }
}

/// Deletes keys, which it reads together.
pub(super) async fn erase(context: &mut Context, keys: Vec<Vec<u8>>) {
    context.open(&keys).await;
    for key in &keys {
        context.erase(key).await;
    }
}
