//! Ranges of an ordered pool. Each server gives its keys a page at a time, in one view.

use std::collections::VecDeque;

use futures_util::future::{join_all, try_join_all};
use futures_util::stream::{self, Stream, TryStreamExt};
use udepot_proto::command::{Command, Reply, rest_of_range};

use super::target::Target;
use crate::error::check_length;
use crate::placement::Layout;
use crate::{Entry, Error, KeyRange, MAX_KEY_BYTES, Result, Value};

/// Which values a range gives.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Values {
    None,
    /// Those that fit one record.
    Small,
    Whole,
}

/// One server's part of a range.
struct Part {
    /// A handle in the view that the part is read in.
    target: Target,
    page: VecDeque<Result<Entry>>,
    /// What comes after the page.
    rest: Option<KeyRange>,
}

impl Part {
    /// Asks for the next page, if this one is used up.
    async fn fill(&mut self, values: Values) -> Result<()> {
        let Some(range) = self.rest.take_if(|_| self.page.is_empty()) else { return Ok(()) };
        for bound in range.end.iter().chain([&range.start]) {
            check_length("bound of the range", bound.len() as u64, MAX_KEY_BYTES as u64 + 1)?;
        }
        let command =
            Command::Range { range: Box::new(range.clone()), has_values: values != Values::None };
        let view = self.target.view();
        let call = view.number.link.call(self.target.request(command));
        let Reply::Page(items, cursor) = view.explain(call).await? else {
            return Err(Error::unexpected());
        };
        self.rest = cursor.map(|cursor| rest_of_range(range, &cursor, items.len()));
        self.page = items.into_iter().map(|item| item.map(Entry::new).map_err(Error::of)).collect();
        Ok(())
    }
}

/// Merges the servers' parts.
struct Merge {
    parts: Vec<Part>,
    values: Values,
    is_reversed: bool,
    left: u64,
}

impl Merge {
    fn new(target: &Target, layout: &Layout, range: &KeyRange, values: Values) -> Self {
        let part = |target| Part { target, page: VecDeque::new(), rest: Some(range.clone()) };
        let snapshot = |link| part(target.open_view(link, |view| Command::OpenSnapshot { view }));
        let parts = match target.view {
            Some(_) => vec![part(target.clone())],
            None => layout.links().map(snapshot).collect(),
        };
        Self {
            parts,
            values,
            is_reversed: range.is_reversed,
            left: range.limit.unwrap_or(u64::MAX),
        }
    }

    /// Opens the range on every server, by a list that was still the servers' afterwards.
    async fn open(target: &Target, range: &KeyRange, values: Values) -> Result<Self> {
        loop {
            let layout = target.layout();
            let mut merge = Self::new(target, layout, range, values);
            if target.view.is_some() || target.cluster.directory.follower().is_none() {
                return Ok(merge);
            }
            let filled = merge.fill().await;
            let confirmations =
                layout.links().map(|link| target.cluster.directory.confirm(layout.epoch, link));
            let confirmed = join_all(confirmations.collect::<Vec<_>>()).await;
            if !layout.is_outdated() {
                return confirmed.into_iter().fold(filled, Result::and).map(|()| merge);
            }
        }
    }

    async fn fill(&mut self) -> Result<()> {
        if self.parts.iter().any(|part| part.page.is_empty() && part.rest.is_some()) {
            let fills: Vec<_> = self.parts.iter_mut().map(|part| part.fill(self.values)).collect();
            try_join_all(fills).await?;
        }
        Ok(())
    }

    /// The next item. The outer error ends the range, and the target one is a damaged value.
    async fn next(&mut self) -> Result<Option<Result<Entry>>> {
        if self.left == 0 {
            return Ok(None);
        }
        let values = self.values;
        self.fill().await?;
        let first = self.parts.iter_mut().filter(|part| !part.page.is_empty()).reduce(
            |best, part| match (&best.page[0], &part.page[0]) {
                (Ok(least), Ok(entry)) if (entry.key < least.key) != self.is_reversed => part,
                (Ok(_), Err(_)) => part,
                _ => best,
            },
        );
        let Some(Part { target, page, .. }) = first else { return Ok(None) };
        self.left -= 1;
        match page.pop_front() {
            Some(Ok(mut entry)) if values == Values::Whole && entry.value.is_none() => {
                entry.value = match target.get(&entry.key).await {
                    Err(error @ Error::Damaged { .. }) => return Ok(Some(Err(error))),
                    value => {
                        Some(value?.ok_or_else(|| Error::interrupted("the value was evicted"))?)
                    }
                };
                Ok(Some(Ok(entry)))
            }
            item => Ok(item),
        }
    }
}

impl Target {
    /// Outside a view, it takes a snapshot of each server at its first poll.
    pub(crate) fn range(
        &self,
        range: KeyRange,
        values: Values,
    ) -> impl Stream<Item = Result<Entry>> + use<> {
        let target = self.clone();
        let start = async move {
            let items = stream::try_unfold(
                Merge::open(&target, &range, values).await?,
                |mut merge| async move { Ok::<_, Error>(merge.next().await?.map(|item| (item, merge))) },
            );
            Ok::<_, Error>(items.and_then(std::future::ready))
        };
        stream::once(start).try_flatten()
    }

    pub(crate) fn pairs(
        &self,
        range: KeyRange,
    ) -> impl Stream<Item = Result<(Vec<u8>, Value)>> + use<> {
        self.range(range, Values::Whole)
            .map_ok(|entry| (entry.key, entry.value.expect("every value is read")))
    }
}
