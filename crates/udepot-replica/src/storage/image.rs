//! Images: whole copies of a store, which stand in for Raft's snapshots.
//!
//! A Raft snapshot holds only committed entries. But an opening replays a store's whole log, so after a
//! restart the index may have entries that are not known to be committed. If the leader's majority needs
//! an image, those entries cannot be committed until the image is sent. So the leader sends them along,
//! and the receiver treats the image as [unconfirmed](crate::state::Unconfirmed).

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream};
use futures_util::{StreamExt, TryStreamExt};
use openraft::{EntryPayload, LogIdOptionExt};
use udepot_core::replica::Appending;

use super::table::Note;
use super::{Storage, placed};
use crate::state::{State, Unconfirmed};
use crate::types::{Membership, SnapshotMeta, Vote, entry_id};

/// How many parts of an image are on their way to the device.
pub(crate) const PARTS_IN_FLIGHT: usize = 8;

/// A part of an image.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) enum Part<B = Bytes> {
    Records(B),
    /// The records of the entry that stands for the image. No part follows.
    End(B),
}

/// The parts of an image, from a store or from a peer.
pub(crate) type Parts = LocalBoxStream<'static, io::Result<Part>>;

pub(crate) struct Image {
    /// Where the image ends, unless that is known to be committed. openraft is told of no entry beyond those
    /// that it has applied.
    pub(crate) uncommitted: Option<SnapshotMeta>,
    pub(crate) parts: Parts,
}

impl Storage {
    /// An image of all that the index has. If the store cannot give one now, its only part is an error.
    pub(super) async fn image(&self) -> Image {
        let parts = match self.store.image().await {
            Ok(image) => {
                let end = stream::iter([Ok(Part::End(image.end()))]);
                let records = image.into_parts().map_ok(Part::Records);
                records.chain(end).map_err(Into::into).boxed_local()
            }
            Err(error) => stream::iter([Err(error.into())]).boxed_local(),
        };
        Image { uncommitted: self.uncommitted_end(), parts }
    }

    /// The last entry in the index and the membership there, unless the entry is known to be committed.
    fn uncommitted_end(&self) -> Option<SnapshotMeta> {
        let first = self.applied().next_index();
        let Some(last) = self.replayed.filter(|last| last.index >= first) else {
            return self.state().unconfirmed.map(|_| self.snapshot_meta());
        };
        let tail = self.table.borrow().entries(first..=last.index);
        let latest = tail.into_iter().rev().find_map(|entry| match entry.payload {
            EntryPayload::Membership(members) => Some(Membership::new(Some(entry.log_id), members)),
            _ => None,
        });
        let last_membership = latest.unwrap_or_else(|| self.state().membership.clone());
        Some(SnapshotMeta { last_log_id: Some(last), last_membership })
    }

    /// Fills an empty store from an image. `unconfirmed_by` is the vote of the sender, if the image's
    /// last entry may not be committed. After a failure the store must be emptied again.
    pub(crate) async fn install(
        &self,
        meta: &SnapshotMeta,
        unconfirmed_by: Option<Vote>,
        parts: Parts,
    ) -> io::Result<()> {
        let last = meta.last_log_id.ok_or_else(|| io::Error::other("the image has no id"))?;
        let end = self.load(parts).await?;
        let entry = placed(self.store.append(entry_id(last), Note::Image.encode(), &end)?).await?;
        self.store.release(&entry).await?;
        self.tell_watch();
        self.table.borrow_mut().purge(last);
        self.applied.send_replace(Some(last));
        let finish = |state: &mut State| {
            state.set_membership(meta.last_membership.clone());
            state.awaits_image = None;
            state.unconfirmed = unconfirmed_by.map(|sender| Unconfirmed { sender, last });
        };
        self.update(finish).await.map_err(io::Error::other)
    }

    /// Writes all parts but the last, and returns that one's records.
    async fn load(&self, mut parts: Parts) -> io::Result<Bytes> {
        let mut loading = VecDeque::<Appending>::new();
        loop {
            let (end, in_flight) =
                match parts.next().await.ok_or(io::ErrorKind::UnexpectedEof)?? {
                    Part::Records(records) => {
                        let part = self.store.load(&records)?;
                        let in_flight = if part.changes_pools { 0 } else { PARTS_IN_FLIGHT };
                        loading.push_back(part);
                        (None, in_flight)
                    }
                    Part::End(records) => (Some(records), 0),
                };
            while loading.len() > in_flight {
                loading.pop_front().expect("a part is in flight").wait().await?;
            }
            if let Some(end) = end {
                return Ok(end);
            }
        }
    }
}
