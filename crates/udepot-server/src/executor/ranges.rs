//! Ranges, a page at a time. The server keeps nothing between two pages.

use bytes::Bytes;
use futures_util::StreamExt;
use udepot_core::{Error, KeyRange, MAX_KEY_BYTES};
use udepot_proto::command::{Code, Fault, Reply};

use super::Context;
use super::budget::{ENTRIES_BYTES, STEP_BYTES};
use super::data::entry_bytes;
use super::faults::Attempt;
use super::source::Source;

/// The first items of `range`. A page ends with a key, so that the next page can start after it.
pub(super) async fn page(
    source: &Source,
    range: &KeyRange,
    has_values: bool,
    Context { outdated, faults, budget, .. }: Context<'_>,
) -> Attempt {
    // The bound just above the longest key is one byte longer than it.
    if range.end.iter().chain([&range.start]).any(|bound| bound.len() > MAX_KEY_BYTES + 1) {
        return Err(
            Fault::new(Code::TooLarge, "a bound of the range is longer than any key").into()
        );
    }
    budget.require(STEP_BYTES)?;
    let (mut items, mut page, mut bytes) = (source.range(range.clone(), has_values), Vec::new(), 0);
    // In a transaction, any error ends the range.
    let passes_damage = !matches!(source, Source::Transaction(_));
    let mut cursor: Option<Bytes> = None;
    while let Some(item) = items.next().await {
        let item = match item {
            Ok(entry) if outdated.contains(&entry.key) => continue,
            Ok(entry) => Ok(entry),
            Err(error @ Error::Damaged { .. }) if bytes < ENTRIES_BYTES && passes_damage => {
                Err(faults.of_store(&error))
            }
            Err(error) => return Err(error.into()),
        };
        bytes += entry_bytes(&item);
        cursor =
            item.as_ref().ok().filter(|_| bytes >= ENTRIES_BYTES).map(|entry| entry.key.clone());
        page.push(item);
        if cursor.is_some() {
            break;
        }
    }
    Ok(Reply::Page(page, cursor))
}
