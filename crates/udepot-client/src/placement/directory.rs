//! A client's list of servers, which it checks against the stores' records and keeps up to date.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::future::join_all;
use udepot_proto::command::{Command, Placed};
use udepot_proto::placement::{Phase, Placement, Shard, is_same_list};

use super::layout::{Layout, Named};
use super::records::{describe, form, newest, place, read, shards_of};
use crate::link::{Connector, Expected, Identity, Link};
use crate::server::Address;
use crate::{Error, Result, Server};

pub(crate) struct Directory {
    first: Layout,
    /// `None` for one server with no name, which is not a list.
    checks: Option<Checks>,
}

struct Checks {
    connector: Connector,
    /// The list that the client was given.
    shards: Vec<Shard>,
    hash_tag: Option<[u8; 2]>,
    /// Whether that list has TLS. A new server must then have it too, since it is sent the token.
    needs_tls: bool,
    /// False once a server has refused the token the right to record the list.
    may_place: AtomicBool,
    /// Its lock is held while a layout is added.
    expected: Mutex<Expected>,
}

/// Fails if a server has refused the client, or if none can be reached.
fn check_reached<T>(answers: &[Result<T>]) -> Result<()> {
    let errors: Vec<_> = answers.iter().filter_map(|answer| answer.as_ref().err()).collect();
    let refusal = errors.iter().find(|error| !error.is_outage());
    refusal
        .or(errors.first().filter(|_| errors.len() == answers.len()))
        .map_or(Ok(()), |&error| Err(error.clone()))
}

impl Checks {
    fn expected(&self) -> MutexGuard<'_, Expected> {
        self.expected.lock().expect("nothing panics under the lock")
    }

    /// The client keeps its own address for a name that it knows.
    fn link_of(
        &self,
        shard: &Shard,
        known: &mut Vec<Named>,
        expected: Expected,
    ) -> Result<Arc<Link>> {
        if let Some((_, link)) = known.iter().find(|(name, _)| *name == shard.name) {
            return Ok(Arc::clone(link));
        }
        let identity = Identity::new(shard.name.clone());
        identity.expect(expected);
        let server = Server::new(&shard.address);
        let link = server
            .shard()
            .and_then(|_| self.connector.link(&server, Some(identity), self.needs_tls))?;
        known.push((shard.name.clone(), Arc::clone(&link)));
        Ok(link)
    }
}

impl Directory {
    pub(crate) async fn connect(
        connector: Connector,
        servers: &[Server],
        hash_tag: Option<[u8; 2]>,
    ) -> Result<Self> {
        let (shards, is_list) =
            (shards_of(servers)?, !matches!(servers, [Server { name: None, .. }]));
        let links = servers.iter().zip(&shards).map(|(server, shard)| {
            connector.link(server, is_list.then(|| Identity::new(shard.name.clone())), false)
        });
        let first = Layout::new(1, &shards, hash_tag, links.collect::<Result<_>>()?);
        if !is_list {
            first.servers[0].1.probe(Command::Ping).await?;
            return Ok(Self { first, checks: None });
        }
        let mut addresses = servers.iter().flat_map(|server| &server.addresses);
        let needs_tls = addresses
            .any(|one| matches!(Address::parse(one), Ok(Address::Tcp { wants_tls: true, .. })));
        let (may_place, expected) = (AtomicBool::new(true), Mutex::new(Expected::Anything));
        let checks = Checks { connector, shards, hash_tag, needs_tls, may_place, expected };
        let directory = Self { first, checks: Some(checks) };
        directory.survey().await?;
        Ok(directory)
    }

    /// One server of a list, by itself.
    pub(crate) fn alone((name, link): &Named) -> Self {
        let shard = Shard { name: name.clone(), weight: 1, address: String::new() };
        Self { first: Layout::new(1, &[shard], None, vec![Arc::clone(link)]), checks: None }
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        self.first.latest()
    }

    #[inline]
    pub(crate) fn is_list(&self) -> bool {
        self.checks.is_some()
    }

    /// The connector, if the list may change. That of caches does not.
    pub(crate) fn follower(&self) -> Option<&Connector> {
        let checks = self.checks.as_ref()?;
        (*checks.expected() != Expected::Anything).then_some(&checks.connector)
    }

    /// Asks one server for its record, and follows that. Returns the record if it is of this set of servers.
    pub(crate) async fn learn(&self, link: &Link) -> Result<Option<Placement>> {
        let Some(checks) = &self.checks else { return Ok(None) };
        let expected = *checks.expected();
        if expected == Expected::Anything {
            return Ok(None);
        }
        let placed = read(link).await?;
        let is_trusted = link.check_store().is_ok();
        match expected {
            Expected::Placed { .. } if is_trusted => {
                newest([&placed]).map_or(Ok(()), |record| self.follow(checks, record))?;
                Ok(placed.record.map(|(_, record)| record))
            }
            Expected::Unplaced { .. } if !is_trusted => {
                self.survey().await.map(|()| placed.record.map(|(_, record)| record))
            }
            _ => Ok(None),
        }
    }

    /// Asks any other server than `silent` whether the list has changed. `silent` may have been removed.
    pub(crate) async fn learn_beside(&self, silent: &Arc<Link>) {
        let others: Vec<_> =
            self.layout().links().filter(|link| !Arc::ptr_eq(link, silent)).collect();
        if let Some(other) = fastrand::choice(others) {
            _ = self.learn(other).await;
        }
    }

    /// Fails unless the server of `link` still has all the keys that the list of `epoch` gives it. A scan
    /// that went by an old list would leave keys out.
    pub(crate) async fn confirm(&self, epoch: u64, link: &Link) -> Result<()> {
        self.learn(link).await.and_then(|_| link.check_store())?;
        if self.layout().epoch != epoch {
            Err(Error::interrupted("the list of servers has changed"))
        } else {
            Ok(())
        }
    }

    /// Reads every store's record, and gives the stores the client's list if none has one.
    async fn survey(&self) -> Result<()> {
        let (layout, Some(checks)) = (self.layout(), &self.checks) else { return Ok(()) };
        let read_all = || join_all(layout.links().map(|link| read(link)).collect::<Vec<_>>());
        let mut answers = read_all().await;
        check_reached(&answers)?;
        let has_cache = answers.iter().flatten().any(|placed| placed.is_cache);
        let is_whole = answers.iter().all(Result::is_ok);
        if newest(answers.iter().flatten()).is_none()
            && !has_cache
            && is_whole
            && checks.may_place.load(Relaxed)
        {
            // A client that cannot record the list works without the record.
            match form(&layout.servers, &checks.shards, checks.hash_tag).await {
                Err(error @ Error::Misplaced { .. }) => return Err(error),
                Err(Error::Forbidden { .. }) => checks.may_place.store(false, Relaxed),
                _ => answers = read_all().await,
            }
        }
        let Some(record) = newest(answers.iter().flatten()) else {
            let unplaced = Expected::Unplaced { doubts_empty: !is_whole };
            let mut expected = checks.expected();
            if !matches!(*expected, Expected::Placed { .. }) {
                *expected = if has_cache { Expected::Anything } else { unplaced };
                layout
                    .links()
                    .flat_map(|link| link.identity())
                    .for_each(|one| one.expect(*expected));
            }
            return Ok(());
        };
        self.check_given_list(checks, record, &answers)?;
        self.follow(checks, record)?;
        for (link, placed) in layout.links().zip(&answers) {
            match placed {
                // The client that began to record the list has not finished.
                Ok(Placed { record: Some((version, own)), .. })
                    if own.phase == Phase::Forming && checks.may_place.load(Relaxed) =>
                {
                    _ = place(
                        link,
                        Some(*version),
                        Placement { phase: Phase::Settled, ..own.clone() },
                    )
                    .await;
                }
                // The reply may be from just before the store got its record.
                Ok(_) if link.check_store().is_err() => _ = read(link).await,
                _ => {}
            }
        }
        Ok(())
    }

    /// A list that a rebalance has outdated is followed. Any other difference is a mistake.
    fn check_given_list(
        &self,
        checks: &Checks,
        record: &Placement,
        answers: &[Result<Placed>],
    ) -> Result<()> {
        let is_same = record.epoch > 1 || is_same_list(&record.servers, &checks.shards);
        if !is_same || record.hash_tag != checks.hash_tag {
            return Err(Error::misplaced(format!(
                "the keys were placed by the list {}, and the client has {}: correct the list, or move the keys with `udepot rebalance`",
                describe(&record.servers, record.hash_tag),
                describe(&checks.shards, checks.hash_tag),
            )));
        }
        let same_set = Expected::Placed { id: record.id, earliest: (1, Phase::Forming) };
        for ((name, _), answer) in self.layout().servers.iter().zip(answers) {
            if let Ok(placed @ Placed { record: Some(_), .. }) = answer {
                same_set.check(name, placed)?;
            }
        }
        Ok(())
    }

    /// Takes in a record of this set of servers, which may be older than what the client knows.
    fn follow(&self, checks: &Checks, record: &Placement) -> Result<()> {
        let mut expected = checks.expected();
        let (layout, mut is_news) = (self.layout(), false);
        // While the stores prepare, the keys are still where the previous list has them.
        let (epoch, servers, previous) = match record.phase {
            Phase::Preparing => (record.epoch - 1, &record.previous[..], &[][..]),
            _ => (record.epoch, &record.servers[..], &record.previous[..]),
        };
        let earliest = record.earliest_step();
        if !matches!(*expected, Expected::Placed { earliest: known, .. } if known >= earliest) {
            (*expected, is_news) = (Expected::Placed { id: record.id, earliest }, true);
        }
        // The client may have been given the new list of a first move that is still being prepared.
        let is_premature =
            std::ptr::eq(layout, &self.first) && !is_same_list(&checks.shards, servers);
        if epoch > layout.epoch || is_premature {
            let mut known: Vec<Named> = layout.servers.clone();
            let mut layout_of = |shards: &[Shard]| {
                let links = shards.iter().map(|shard| checks.link_of(shard, &mut known, *expected));
                Ok::<_, Error>(Layout::new(
                    epoch,
                    shards,
                    record.hash_tag,
                    links.collect::<Result<_>>()?,
                ))
            };
            let previous = (!previous.is_empty()).then(|| layout_of(previous)).transpose()?;
            layout.append(layout_of(servers)?.moving_from(previous));
        }
        let layout = self.layout();
        if record.step() >= (layout.epoch, Phase::Copied) {
            layout.note_copied();
        }
        if is_news {
            layout
                .all_servers()
                .flat_map(|(_, link)| link.identity())
                .for_each(|one| one.expect(*expected));
        }
        Ok(())
    }
}
