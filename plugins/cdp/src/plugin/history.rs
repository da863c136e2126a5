//! Reading a volume's past.

use std::ops::Range;

use udepot_plugin::{Context, Result};

use super::records::{Head, Name, State, Summary};
use crate::wire::{EXTENTS_PER_PART, UPDATE_BYTES};
use crate::{Extent, MAX_QUANTUM_UPDATES, Update, overlay};

/// The parts of a summary that one run reads or writes.
const PARTS_PER_RUN: usize = 16;
const PAGES_AT_ONCE: usize = 256;
/// The most updates that one run lays over a summary.
const MAX_UNSUMMARISED: u64 = 3 * MAX_QUANTUM_UPDATES;
const MISSING: &str = "part of the volume is missing: only the plugin may write its keys";

pub(super) struct History<'a> {
    pub(super) name: Name<'a>,
    pub(super) state: State,
    pub(super) head: Head,
}

impl<'a> History<'a> {
    pub(super) async fn load(context: &mut Context, name: Name<'a>) -> Result<Self> {
        // In this order, the state is never ahead of the head.
        let state = State::load(context, name).await?;
        Ok(Self { name, state, head: Head::glance(context, name).await? })
    }

    /// The number of the first update of a quantum.
    pub(super) fn first_of(&self, quantum: u64) -> u64 {
        quantum * self.head.quantum_updates
    }

    /// Gives `take` the bytes of these updates, in order.
    pub(super) async fn read(
        &self,
        context: &mut Context,
        updates: Range<u64>,
        mut take: impl FnMut(&[u8]),
    ) -> Result<()> {
        let mut give = |page: &[u8], first: u64| {
            let offset = |update: u64| {
                (update.saturating_sub(first) * UPDATE_BYTES as u64).min(page.len() as u64)
            };
            take(&page[offset(updates.start) as usize..offset(updates.end) as usize]);
        };
        let paged = self.head.updates - (self.head.open_page().len() / UPDATE_BYTES) as u64;
        let pages: Vec<_> = self
            .name
            .pages(updates.start..updates.end.min(paged), self.head.quantum_updates)
            .collect();
        for pages in pages.chunks(PAGES_AT_ONCE) {
            context.open(pages.iter().map(key_of)).await;
            for (key, first) in pages {
                give(&context.get(key).await.ok_or(MISSING)?, *first);
                context.release(key).await;
            }
        }
        give(self.head.open_page(), paged);
        Ok(())
    }

    pub(super) async fn time_of(&self, context: &mut Context, update: u64) -> Result<u64> {
        let mut time_ns = None;
        let note =
            |bytes: &[u8]| Update::list(bytes).for_each(|update| time_ns = Some(update.time_ns));
        self.read(context, update..update + 1, note).await?;
        Ok(time_ns.ok_or(MISSING)?)
    }

    /// How many updates there were by this time.
    pub(super) async fn count_at(&self, context: &mut Context, time_ns: u64) -> Result<u64> {
        let (mut low, mut high) = (self.first_of(self.state.dropped), self.head.updates);
        if time_ns >= self.head.last_ns {
            return Ok(high);
        }
        while low < high {
            let middle = low + (high - low) / 2;
            if self.time_of(context, middle).await? <= time_ns {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// The map after the first `count` updates, for as much of `blocks` as one run should take on,
    /// and the block that it has reached.
    pub(super) async fn map(
        &self,
        context: &mut Context,
        count: u64,
        mut blocks: Range<u64>,
    ) -> Result<(Vec<Extent>, u64)> {
        let (name, mut writes) = (self.name, Vec::new());
        let summarised = self.state.summarised.min(count / self.head.quantum_updates);
        if let Some(quantum) = summarised.checked_sub(1) {
            let starts = Summary::load(context, name, quantum).await?.ok_or(MISSING)?.starts;
            let first = starts.partition_point(|&start| start <= blocks.start).saturating_sub(1);
            blocks.end =
                starts.get(first + PARTS_PER_RUN).map_or(blocks.end, |&next| next.min(blocks.end));
            let parts = first..starts.partition_point(|&start| start < blocks.end);
            let parts: Vec<_> = parts.map(|number| name.part(quantum, number)).collect();
            context.open(&parts).await;
            for part in &parts {
                let extents = context.get(part).await.ok_or(MISSING)?;
                writes.extend(Extent::list(&extents).filter(|extent| extent.meets(&blocks)));
            }
        }
        let updates = self.first_of(summarised)..count;
        if count - updates.start > MAX_UNSUMMARISED {
            return Err("the summaries are too far behind the updates: try again".into());
        }
        let note = |bytes: &[u8]| {
            writes.extend(
                Update::list(bytes)
                    .map(|update| update.extent)
                    .filter(|extent| extent.meets(&blocks)),
            );
        };
        self.read(context, updates, note).await?;
        Ok(overlay(&writes, blocks, PARTS_PER_RUN * EXTENTS_PER_PART))
    }
}

fn key_of((key, _): &(Vec<u8>, u64)) -> &[u8] {
    key
}
