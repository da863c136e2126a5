//! One run of a rebalance: where the stores are, and the phases that are left.

use futures_util::future::try_join_all;
use udepot_proto::command::Placed;
use udepot_proto::placement::{Phase, Placement, is_same_list};

use super::keys::{Keys, Reporter};
use super::{List, Stage, pools};
use crate::link::Expected;
use crate::placement::{Named, describe, form, newest, place, read};
use crate::{Error, Result};

pub(super) struct Plan<'a> {
    from: &'a List,
    to: &'a List,
    /// The servers that are only in the new list.
    joining: Vec<&'a Named>,
    /// The newest record of any old server.
    newest: Placement,
    /// Whether the keys have been checked against the old list.
    is_checked: bool,
}

async fn read_all(servers: impl IntoIterator<Item = &Named>) -> Result<Vec<Placed>> {
    let read_store = async |(name, link): &Named| match read(link).await? {
        Placed { is_cache: true, .. } => Err(Error::invalid(format!(
            "the server {name:?} is a cache, whose keys are not moved: give its clients the new list"
        ))),
        placed => Ok(placed),
    };
    try_join_all(servers.into_iter().map(read_store)).await
}

impl<'a> Plan<'a> {
    /// Checks that the stores are those of the two lists.
    pub(super) async fn new(
        from: &'a List,
        to: &'a List,
        hash_tag: Option<[u8; 2]>,
        reporter: &mut Reporter<'_>,
    ) -> Result<Self> {
        let joining: Vec<_> = to.servers.iter().filter(|(name, _)| !from.has(name)).collect();
        let (mut old, new) =
            (read_all(&from.servers).await?, read_all(joining.iter().copied()).await?);
        let is_checked = newest(&old).is_none();
        if is_checked {
            // Nothing is recorded for lists that do not fit the stores.
            joining
                .iter()
                .zip(&new)
                .try_for_each(|((name, _), placed)| check_vacant(name, placed))?;
            Keys::new(from, to, hash_tag, 1).check(reporter).await?;
            form(&from.servers, &from.shards, hash_tag).await?;
            old = read_all(&from.servers).await?;
        }
        let record = newest(&old)
            .ok_or_else(|| Error::interrupted("the placement was removed meanwhile"))?;
        let has_begun = is_same_list(&record.servers, &to.shards);
        let fits = match record.phase {
            Phase::Settled => has_begun || is_same_list(&record.servers, &from.shards),
            _ => has_begun && is_same_list(&record.previous, &from.shards),
        };
        if !fits || hash_tag.is_some_and(|tag| Some(tag) != record.hash_tag) {
            let list = describe(&record.servers, record.hash_tag);
            return Err(Error::misplaced(match record.phase {
                Phase::Settled => {
                    format!("the keys were placed by the list {list}: give that as the old list")
                }
                _ => format!(
                    "a rebalance from {} to {list} has begun: finish that first",
                    describe(&record.previous, record.hash_tag)
                ),
            }));
        }
        let member = Expected::Placed { id: record.id, earliest: record.earliest_step() };
        from.servers
            .iter()
            .zip(&old)
            .try_for_each(|((name, _), placed)| member.check(name, placed))?;
        for ((name, _), placed) in joining.iter().zip(&new) {
            let own = placed.record.as_ref().map(|(_, own)| own);
            let has_joined =
                own.is_some_and(|own| (own.id, own.epoch) == (record.id, record.epoch));
            if has_begun && (has_joined || record.phase > Phase::Preparing) {
                member.check(name, placed)?;
            } else {
                check_vacant(name, placed)?;
            }
        }
        Ok(Self { from, to, joining, newest: record.clone(), is_checked })
    }

    pub(super) async fn run(&self, reporter: &mut Reporter<'_>) -> Result<()> {
        let Placement { mut epoch, phase: reached, hash_tag, .. } = self.newest;
        let mut reached = Some(reached);
        if reached == Some(Phase::Settled) {
            // The run that settled this list may have been cut short.
            let has_finished = is_same_list(&self.newest.servers, &self.to.shards);
            let joined = self.joining.iter().copied().filter(|_| has_finished);
            self.advance(self.from.servers.iter().chain(joined), &self.newest).await?;
            if has_finished {
                return Ok(());
            }
            (epoch, reached) = (epoch + 1, None);
        }
        let keys = Keys::new(self.from, self.to, hash_tag, epoch);
        if reached.is_none() {
            if !self.is_checked {
                keys.check(reporter).await?;
            }
            // A pool or a plugin that a new server refuses should stop the move before it begins.
            self.copy_pools().await?;
        }
        // Every store is taken to the phase that one has reached. Only the work of that phase is left.
        let phases =
            Phase::ALL.into_iter().filter(|&phase| phase >= reached.unwrap_or(Phase::Preparing));
        for phase in phases {
            let previous = if phase.is_move() { self.from.shards.clone() } else { Vec::new() };
            let record = Placement {
                epoch,
                phase,
                servers: self.to.shards.clone(),
                previous,
                ..self.newest.clone()
            };
            self.advance(self.from.servers.iter().chain(self.joining.iter().copied()), &record)
                .await?;
            match phase {
                Phase::Preparing => {
                    reporter.begin(Stage::Preparing, 0)?;
                    self.copy_pools().await?;
                }
                Phase::Moving => keys.copy(reached == Some(Phase::Moving), reporter).await?,
                Phase::Cleaning => keys.clean(reporter).await?,
                Phase::Forming | Phase::Copied | Phase::Settled => {}
            }
        }
        Ok(())
    }

    async fn copy_pools(&self) -> Result<()> {
        // A pool whose creation failed half way is on some of the old servers only.
        for (_, link) in &self.joining {
            for (_, model) in &self.from.servers {
                pools::copy(model, link).await?;
            }
        }
        Ok(())
    }

    /// Takes the stores to the step of `record`. The old server whose name is first goes ahead, so that
    /// only one of two rebalances that begin at once gets any further.
    async fn advance(
        &self,
        servers: impl Iterator<Item = &'a Named>,
        record: &Placement,
    ) -> Result<()> {
        let first =
            self.from.servers.iter().min_by_key(|(name, _)| name).expect("a list has a server");
        self.advance_one(first, record).await?;
        let others = servers.filter(|(name, _)| *name != first.0);
        try_join_all(others.map(|server| self.advance_one(server, record))).await.map(drop)
    }

    async fn advance_one(&self, (name, link): &Named, record: &Placement) -> Result<()> {
        let placed = read(link).await?;
        let (version, own) = placed.record.clone().unzip();
        let joins = record.phase == Phase::Preparing
            && !self.from.has(name)
            && own.as_ref().is_none_or(has_left);
        if !joins {
            Expected::Placed { id: record.id, earliest: record.earliest_step() }
                .check(name, &placed)?;
        }
        // A store that is there already is asked all the same, since the reply waits for older requests.
        let own = own.filter(|own| !joins && own.step() >= record.step());
        let next = own.unwrap_or_else(|| Placement { name: name.clone(), ..record.clone() });
        let (_, held) = place(link, version, next).await?;
        if (held.id, &held.name, held.step()) == (record.id, name, record.step())
            && is_same_list(&held.servers, &record.servers)
        {
            Ok(())
        } else {
            Err(Error::misplaced(format!(
                "another rebalance has changed the placement of the server {name:?}"
            )))
        }
    }
}

/// A key that a new server had already would pass for one that has moved there.
fn check_vacant(name: &str, placed: &Placed) -> Result<()> {
    if placed.is_empty && placed.record.as_ref().is_none_or(|(_, own)| has_left(own)) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the new server {name:?} has keys, or is in a list of servers: give it an empty store"
    )))
}

/// Whether a finished rebalance has removed the store from its list.
fn has_left(record: &Placement) -> bool {
    record.phase == Phase::Settled && record.servers.iter().all(|shard| shard.name != record.name)
}
