//! The server that one call on keys goes to, and where it goes next if that server turns it away.
//!
//! A call is made in a loop: try [`Route::link`], and hand an error to [`Route::recover`]. The servers
//! decide who has a key, so a wrong guess costs only a round trip.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use udepot_proto::command::{MoveStep, Request};

use super::target::Target;
use crate::link::Link;
use crate::placement::{Layout, adopt, move_step};
use crate::{Batch, Error, Result};

/// The pause while the stores change their phase.
const PAUSE: Duration = Duration::from_millis(10);
/// How often a call starts over at a settled store, whose move may have ended just after its refusal.
const SPARE_TRIES: u8 = 2;
/// How many keys of a batch are adopted at once.
const ADOPTIONS_AT_ONCE: usize = 16;

/// What a call does to which keys.
#[derive(Clone, Copy)]
pub(super) enum Access<'a> {
    Read(&'a [u8]),
    Write(&'a [u8]),
    Batch(&'a Batch),
}

impl<'a> Access<'a> {
    fn keys(self) -> Vec<&'a [u8]> {
        match self {
            Self::Read(key) | Self::Write(key) => vec![key],
            Self::Batch(batch) => batch.operations().iter().map(|one| &one.key[..]).collect(),
        }
    }
}

/// The places to try, in order. The later two are only for a key that is moving.
#[derive(Clone, Copy, PartialEq)]
enum Stop {
    /// The server that the list gives the key to.
    Owner,
    /// The frozen value on the server that the key moves from.
    Frozen,
    /// That server, which has not frozen the key yet.
    Source,
}

pub(super) struct Route<'a> {
    target: &'a Target,
    access: Access<'a>,
    layout: &'a Layout,
    link: &'a Arc<Link>,
    stop: Stop,
    /// Set when the call is first turned away.
    deadline: Option<Instant>,
    spare_tries: u8,
}

impl<'a> Route<'a> {
    #[inline]
    pub(super) fn new(target: &'a Target, access: Access<'a>) -> Result<Self> {
        let layout = target.layout();
        let link = match (target.fixed_link(), access) {
            (Some(link), _) => link,
            (None, Access::Read(key) | Access::Write(key)) => &layout.server_of(key).1,
            (None, Access::Batch(batch)) => {
                let mut places = batch.operations().iter().map(|one| layout.place_of(&one.key));
                let place = places.next().unwrap_or(0);
                if places.any(|other| other != place) {
                    return Err(Error::invalid(
                        "the batch's keys are on several servers: give them one hash tag",
                    ));
                }
                &layout.servers[place].1
            }
        };
        Ok(Self {
            target,
            access,
            layout,
            link,
            stop: Stop::Owner,
            deadline: None,
            spare_tries: SPARE_TRIES,
        })
    }

    #[inline]
    pub(super) fn link(&self) -> &'a Arc<Link> {
        self.link
    }

    /// The request that takes the place of a read's own, if the value to read is a frozen one.
    #[inline]
    pub(super) fn peek(&self, key: &Bytes, step: MoveStep) -> Option<Request> {
        (self.stop == Stop::Frozen)
            .then(|| move_step(self.layout.epoch, &self.target.pool, key, step))
    }

    /// Prepares the call's next try, or returns the error that the call ends with.
    pub(super) async fn recover(&mut self, error: Error) -> Result<()> {
        let is_about_place = matches!(error, Error::Misplaced { .. } | Error::Interrupted { .. });
        if self.target.fixed_link().is_some() || !(is_about_place || error.is_outage()) {
            return Err(error);
        }
        Box::pin(self.reroute(error)).await
    }

    async fn reroute(&mut self, mut error: Error) -> Result<()> {
        let directory = &self.target.cluster.directory;
        let Some(connector) = directory.follower() else { return Err(error) };
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + connector.timeout());
        let source = self.access.keys().into_iter().find_map(|key| self.layout.source_of(key));
        let next = match (&error, self.stop, source) {
            _ if Instant::now() >= deadline => return Err(error),
            (Error::Misplaced { is_arriving: true, .. }, Stop::Owner, Some(source)) => {
                match self.access {
                    Access::Read(_) => Some((Stop::Frozen, source)),
                    _ => match self.adopt_keys().await {
                        Ok(()) => Some((Stop::Owner, self.link)),
                        Err(Error::Misplaced { .. }) => Some((Stop::Source, source)),
                        Err(cause @ Error::Interrupted { .. }) => {
                            error = cause;
                            None
                        }
                        Err(cause) => return Err(cause),
                    },
                }
            }
            (Error::Misplaced { .. }, Stop::Frozen, Some(source)) => Some((Stop::Source, source)),
            _ => None,
        };
        if let Some(next) = next {
            (self.stop, self.link) = next;
            return Ok(());
        }
        if !self.may_start_over(&error).await? {
            return Err(error);
        }
        if !self.layout.is_outdated() {
            connector.pause(PAUSE).await;
        }
        *self = Self {
            deadline: Some(deadline),
            spare_tries: self.spare_tries,
            ..Self::new(self.target, self.access)?
        };
        Ok(())
    }

    /// Asks the servers what has become of the list, and returns whether another try may go otherwise.
    async fn may_start_over(&mut self, error: &Error) -> Result<bool> {
        let directory = &self.target.cluster.directory;
        let was_trusted = self.link.check_store().is_ok();
        let record = if error.is_outage() { Ok(None) } else { directory.learn(self.link).await };
        let record = record.and_then(|record| self.link.check_store().map(|()| record));
        if error.is_outage() || record.is_err() {
            directory.learn_beside(self.link).await;
        }
        if self.layout.is_outdated() || error.is_outage() {
            return Ok(self.layout.is_outdated());
        }
        Ok(match record? {
            Some(record) if record.phase.is_move() => true,
            record
                if self.spare_tries > 0
                    && (!was_trusted || record.as_ref().is_some_and(|one| one.epoch > 1)) =>
            {
                self.spare_tries -= 1;
                true
            }
            _ => false,
        })
    }

    async fn adopt_keys(&self) -> Result<()> {
        let (layout, pool, owner) = (self.layout, &self.target.pool, self.link);
        let moving = self
            .access
            .keys()
            .into_iter()
            .filter_map(|key| Some((layout.source_of(key)?, Bytes::copy_from_slice(key))));
        let adoptions: Vec<_> = moving
            .map(|(source, key)| async move {
                adopt([source, owner], layout.epoch, pool, &key).await.map(drop)
            })
            .collect();
        stream::iter(adoptions).buffer_unordered(ADOPTIONS_AT_ONCE).try_collect().await
    }
}
