//! One volume on one server, and copying it from another.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use udepot_client::Client;

use super::tip::Tip;
use super::{Error, Result};
use crate::wire::{
    CONFIGURE, CREATE, DELETE, EXTENTS_PER_PART, QUERY, READ, SEED, STATUS, UPDATES_PER_READ,
    split, words,
};
use crate::{Extent, MAX_UPDATES_PER_CALL, Settings, Status, Update};

/// How often a server is asked whether it has finished a deletion.
const DELETION_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub(super) struct Replica<'a> {
    /// Its place among the volume's servers.
    pub(super) server: usize,
    pub(super) client: &'a Client,
    pub(super) name: &'a str,
}

pub(super) fn replicas<'a>(servers: &'a [Client], name: &'a str) -> Vec<Replica<'a>> {
    servers.iter().enumerate().map(|(server, client)| Replica { server, client, name }).collect()
}

impl Replica<'_> {
    pub(super) async fn ask(self, request: &[u8]) -> Result<Bytes> {
        let response = self.client.invoke(self.name, request).await;
        response.map_err(|cause| Error::Server { server: self.server, cause })
    }

    pub(super) async fn status(self) -> Result<Status> {
        Ok(Status::decode(&self.ask(&words(&[STATUS])).await?)?)
    }

    /// Creates the volume, unless it is there with these settings.
    pub(super) async fn create(self, settings: Settings) -> Result<Tip> {
        let response = self.ask(&[words(&[CREATE]), words(&settings.to_words())].concat()).await?;
        Ok(Tip::of(Status::decode(&response)?))
    }

    pub(super) async fn configure(self, settings: Settings) -> Result<()> {
        self.ask(&[words(&[CONFIGURE]), words(&settings.to_words())].concat()).await.map(drop)
    }

    /// Deletes the volume, and waits until none of its keys is left.
    pub(super) async fn delete(self) -> Result<()> {
        // Once the name is free, another client may create a volume, which this call must not delete.
        let mut begins = true;
        while split(&self.ask(&words(&[DELETE, std::mem::take(&mut begins).into()])).await?)?.0
            != [0]
        {
            tokio::time::sleep(DELETION_POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Some updates from this one on.
    pub(super) async fn read(self, first: u64) -> Result<Vec<Update>> {
        let updates: Vec<_> = Update::list(&self.ask(&words(&[READ, first])).await?).collect();
        if updates.is_empty() { Err("a server has lost updates".into()) } else { Ok(updates) }
    }

    /// The first piece of the map of `blocks`. The volume must have `least` updates, and those after the
    /// first `most` do not count. The piece comes with the number that counted, and the block it reaches.
    async fn piece(
        self,
        time_ns: u64,
        blocks: Range<u64>,
        [least, most]: [u64; 2],
    ) -> Result<(Vec<Extent>, [u64; 2])> {
        let response =
            self.ask(&words(&[QUERY, time_ns, blocks.start, blocks.end, least, most])).await?;
        let ([count, reached], extents) = split(&response)?;
        Ok((Extent::list(extents).collect(), [count, reached.max(blocks.start + 1)]))
    }

    pub(super) async fn query(
        self,
        time_ns: u64,
        blocks: Range<u64>,
        least: u64,
    ) -> Result<Vec<Extent>> {
        let (mut map, mut at, mut most) = (Vec::<Extent>::new(), blocks.start, u64::MAX);
        while at < blocks.end {
            let extents;
            // Every piece of the answer is of the same updates.
            (extents, [most, at]) = self.piece(time_ns, at..blocks.end, [least, most]).await?;
            for extent in extents {
                if !map.last_mut().is_some_and(|last| last.absorb(&extent)) {
                    map.push(extent);
                }
            }
        }
        Ok(map)
    }

    /// Reads the updates from `tip` up to number `end`, gives them to `follower` if there is one, and
    /// returns the tip after them.
    pub(super) async fn replay(
        self,
        mut tip: Tip,
        end: u64,
        follower: Option<Replica<'_>>,
    ) -> Result<Tip> {
        while tip.updates < end {
            for updates in self.read(tip.updates).await?.chunks(MAX_UPDATES_PER_CALL) {
                let request;
                (request, tip) = tip.append(updates);
                if let Some(follower) = follower {
                    follower.ask(&request).await?;
                }
            }
        }
        Ok(tip)
    }

    /// The tip of `copy`, if this replica, which has this `status`, still keeps all that `copy` lacks and
    /// both have one history.
    async fn tip_to_follow_from(self, copy: Replica<'_>, status: Status) -> Result<Option<Tip>> {
        let its = match copy.status().await {
            // The volume is absent there, or half deleted, or half copied.
            Err(Error::Server { cause: udepot_client::Error::PluginRefused { .. }, .. }) => {
                return Ok(None);
            }
            its => its?,
        };
        if its.updates > status.updates {
            return Err(Error::Ahead);
        }
        let can_follow = its.settings.quantum_updates == status.settings.quantum_updates
            && its.updates >= status.oldest_update()
            && self.replay(Tip::of(its), status.updates, None).await? == Tip::of(status);
        Ok(can_follow.then_some(Tip::of(its)))
    }

    /// Makes `copy` equal to this replica, which has this `status` and gets no updates meanwhile.
    pub(super) async fn copy_to(self, copy: Replica<'_>, status: Status) -> Result<()> {
        let tip = match self.tip_to_follow_from(copy, status).await? {
            Some(tip) => copy.configure(status.settings).await.map(|()| tip)?,
            None => {
                copy.delete().await?;
                let empty = copy.create(status.settings).await?;
                if status.dropped_quanta == 0 { empty } else { self.seed(copy, status).await? }
            }
        };
        self.replay(tip, status.updates, Some(copy)).await.map(drop)
    }

    /// Gives an empty `copy` the map after the updates that have aged out.
    async fn seed(self, copy: Replica<'_>, status: Status) -> Result<Tip> {
        let oldest = status.oldest_update();
        // No digest is kept but the last, so this one is worked out backwards from that.
        let (mut digest, mut end) = (status.digest, status.updates);
        while end > oldest {
            let first = end.saturating_sub(UPDATES_PER_READ).max(oldest);
            let updates = self.read(first).await?.into_iter().take((end - first) as usize);
            (digest, end) = (updates.rfold(digest, |digest, update| update.unchain(digest)), first);
        }
        let send = async |extents: &[Extent], is_last: bool| {
            let mut request =
                words(&[SEED, status.dropped_quanta, status.horizon_ns, digest, is_last.into()]);
            Extent::encode_all(extents, &mut request);
            copy.ask(&request).await
        };
        let mut at = 0;
        while at < u64::MAX {
            let extents;
            (extents, [_, at]) = self.piece(u64::MAX, at..u64::MAX, [oldest; 2]).await?;
            for part in extents.chunks(EXTENTS_PER_PART) {
                send(part, false).await?;
            }
        }
        send(&[], true).await?;
        Ok(Tip { updates: oldest, digest, last_ns: status.horizon_ns })
    }
}
