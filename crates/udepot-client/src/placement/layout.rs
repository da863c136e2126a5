//! One list of servers, with their links.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use udepot_proto::placement::{Ring, Shard};

use crate::link::Link;

/// A server's name and its link.
pub(crate) type Named = (String, Arc<Link>);

/// The layouts of a client form a chain, with one more for each rebalance that the client has lived
/// through. None is freed before the client, so a call can borrow its layout with no lock.
pub(crate) struct Layout {
    /// 1 for the list that the client was given.
    pub(crate) epoch: u64,
    pub(crate) servers: Vec<Named>,
    ring: Ring,
    /// The list that the keys move from, if the client learnt this list during the move.
    previous: Option<Box<Layout>>,
    /// Whether every key is known to have left the previous list.
    is_copied: AtomicBool,
    next: OnceLock<Box<Layout>>,
}

impl Layout {
    /// `links` are in the order of `shards`.
    pub(crate) fn new(
        epoch: u64,
        shards: &[Shard],
        hash_tag: Option<[u8; 2]>,
        links: Vec<Arc<Link>>,
    ) -> Self {
        Self {
            epoch,
            servers: shards.iter().map(|shard| shard.name.clone()).zip(links).collect(),
            ring: Ring::new(shards, hash_tag),
            previous: None,
            is_copied: AtomicBool::new(false),
            next: OnceLock::new(),
        }
    }

    pub(super) fn moving_from(self, previous: Option<Self>) -> Self {
        Self { previous: previous.map(Box::new), ..self }
    }

    /// The end of the chain.
    #[inline]
    pub(crate) fn latest(&self) -> &Self {
        std::iter::successors(Some(self), |layout| layout.next.get().map(Box::as_ref))
            .last()
            .unwrap_or(self)
    }

    pub(crate) fn is_outdated(&self) -> bool {
        self.next.get().is_some()
    }

    /// The caller holds the directory's lock, and this layout is the latest.
    pub(super) fn append(&self, next: Self) {
        assert!(self.next.set(Box::new(next)).is_ok(), "the layout was the latest");
    }

    #[inline]
    pub(crate) fn place_of(&self, key: &[u8]) -> usize {
        self.ring.place_of(key)
    }

    #[inline]
    pub(crate) fn server_of(&self, key: &[u8]) -> &Named {
        &self.servers[self.place_of(key)]
    }

    /// The server that the key moves from, if it moves.
    pub(crate) fn source_of(&self, key: &[u8]) -> Option<&Arc<Link>> {
        let (name, link) = self.previous.as_ref()?.server_of(key);
        (*name != self.server_of(key).0).then_some(link)
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.servers.iter().map(|(_, link)| link)
    }

    /// The servers of both lists. One that is in both comes twice.
    pub(super) fn all_servers(&self) -> impl Iterator<Item = &Named> {
        self.servers.iter().chain(self.previous.iter().flat_map(|previous| &previous.servers))
    }

    pub(super) fn note_copied(&self) {
        self.is_copied.store(true, Relaxed);
    }

    /// The servers that are being removed, and may still take writes.
    pub(crate) fn departing(&self) -> Vec<&Arc<Link>> {
        let previous = self.previous.iter().filter(|_| !self.is_copied.load(Relaxed));
        let stays = |link: &Arc<Link>| self.links().any(|kept| Arc::ptr_eq(kept, link));
        previous.flat_map(|previous| previous.links()).filter(|link| !stays(link)).collect()
    }
}
