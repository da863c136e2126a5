//! Connections between members, and what their greetings reveal.

mod network;
mod wire;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use udepot_core::replica::Resume;

pub(crate) use self::network::Network;
pub use self::wire::decode_request;
pub(crate) use self::wire::{
    Greeting, Offer, PartReceiver, Request, Response, receive, send, within,
};
use crate::state::State;
use crate::storage::Storage;
use crate::types::{member_id, node_of};
use crate::{Error, MAX_MEMBERS, Settings};

/// How long a peer may take to answer something that needs no long write.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);
/// How long a peer may take to write entries or a part of an image.
pub(crate) const WRITE_PATIENCE: Duration = Duration::from_secs(30);
const MAX_IDLE_CONNECTIONS: usize = 4;
/// The most connections from peers. Each peer has a handful.
pub(crate) const MAX_CALLERS: usize = 16 * MAX_MEMBERS;

/// A stream of bytes to a peer.
pub trait Connection: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Connection for T {}

/// How a member reaches its peers. Authenticating them is the transport's job.
pub trait Transport {
    /// Connects to the peer at `address`.
    fn connect<'a>(
        &'a self,
        address: &'a str,
    ) -> LocalBoxFuture<'a, io::Result<Box<dyn Connection>>>;

    /// The next peer that has connected. It may be cancelled.
    fn accept(&self) -> LocalBoxFuture<'_, Box<dyn Connection>>;
}

pub(crate) type Link = BufReader<Box<dyn Connection>>;

pub(crate) struct Peers {
    pub(crate) storage: Rc<Storage>,
    pub(crate) settings: Settings,
    pub(crate) transport: Rc<dyn Transport>,
    /// The connections with no request in flight, by the peer's id.
    idle: RefCell<BTreeMap<u64, Vec<Link>>>,
    /// For each peer that is catching up from an image, the image's last entry.
    pub(crate) images: RefCell<BTreeMap<u64, u64>>,
}

impl Peers {
    pub(crate) fn new(
        transport: Rc<dyn Transport>,
        storage: Rc<Storage>,
        settings: Settings,
    ) -> Self {
        Self { storage, settings, transport, idle: RefCell::default(), images: RefCell::default() }
    }

    pub(crate) fn greeting(&self) -> Greeting {
        let (state, store) = (self.storage.state(), self.storage.store.store());
        Greeting {
            version: wire::VERSION,
            id: state.id,
            group: state.group,
            is_waiting: !state.is_member(),
            has_own_data: state.group.is_none() && !self.storage.store.is_blank(),
            capacity_bytes: store.stats().capacity_bytes,
            list: self.settings.list.clone(),
            // An age that a power cut takes back would make the store look like an old copy.
            age: self.storage.saved_age.get(),
            peers_ages: state.peers_ages.clone(),
        }
    }

    /// Connects to whichever node is at `address`.
    pub(crate) async fn dial(&self, address: &str) -> io::Result<(Link, Greeting)> {
        let greet = async { self.greet(self.transport.connect(address).await?).await };
        within(PATIENCE, greet).await
    }

    /// Exchanges greetings on a new connection.
    pub(crate) async fn greet(
        &self,
        connection: Box<dyn Connection>,
    ) -> io::Result<(Link, Greeting)> {
        let mut link = BufReader::new(connection);
        send(&mut link, &self.greeting()).await?;
        let peer: Greeting = within(PATIENCE, receive(&mut link)).await?;
        if peer.version != wire::VERSION {
            return Err(io::Error::other(format!(
                "the peer speaks version {} of the peers' protocol",
                peer.version
            )));
        }
        self.compare_ages(&peer).await.map_err(io::Error::other)?;
        Ok((link, peer))
    }

    /// Remembers a member's age, and learns whether this store is an old copy.
    async fn compare_ages(&self, peer: &Greeting) -> Result<(), Error> {
        let State { id, group, age, peers_ages, .. } = self.storage.state().clone();
        if group.is_none() || peer.group != group {
            return Ok(());
        }
        if peer.peers_ages.get(&id).is_some_and(|&known| known > age) {
            return self.disown().await;
        }
        let is_known = peers_ages.contains_key(&peer.id);
        if peers_ages.get(&peer.id) < Some(&peer.age)
            && (is_known || peers_ages.len() < 4 * MAX_MEMBERS)
        {
            self.storage.update(|state| _ = state.peers_ages.insert(peer.id, peer.age)).await?;
        }
        Ok(())
    }

    /// Gives up the member's id, since its store lacks votes or entries that the member has given. The
    /// content stays until a leader replaces it. It always fails, because the opening ends.
    pub(crate) async fn disown(&self) -> Result<(), Error> {
        tracing::warn!(
            "the store is an old copy: it will join again as a new member, and not vote until then"
        );
        let (id, group) =
            (member_id(self.settings.node, self.settings.random[0]), self.storage.state().group);
        let new = State { id, group, awaits_image: Some(0), ..State::default() };
        // The caller may be cancelled, and the member must not go on under its old id then.
        let storage = self.storage.clone();
        let give_up = tokio::task::spawn_local(async move {
            storage.saved_age.set(0);
            let saved = storage.update(|state| *state = new).await;
            saved.map(|()| storage.reopen(Resume::Whole))
        });
        give_up.await.map_err(Error::raft)??;
        Err(Error::Refused("the store is an old copy".into()))
    }

    /// A new connection to the member with this `id`.
    pub(crate) async fn connect(&self, id: u64, address: &str) -> io::Result<Link> {
        let (link, peer) = self.dial(address).await?;
        if peer.id != id
            || peer.group.is_some_and(|group| Some(group) != self.storage.state().group)
        {
            return Err(io::Error::other(format!(
                "another store than that of node {} is at {address}",
                node_of(id)
            )));
        }
        Ok(link)
    }

    /// An idle connection to the member, or else a new one.
    pub(crate) async fn link(&self, id: u64, address: &str) -> io::Result<Link> {
        let idle = self.idle.borrow_mut().get_mut(&id).and_then(Vec::pop);
        match idle {
            Some(link) => Ok(link),
            None => self.connect(id, address).await,
        }
    }

    /// Keeps a connection that has no request in flight.
    pub(crate) fn keep(&self, id: u64, link: Link) {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|&other, _| other == id || node_of(other) != node_of(id));
        let links = idle.entry(id).or_default();
        links.extend((links.len() < MAX_IDLE_CONNECTIONS).then_some(link));
    }

    /// Closes the idle connections to a member, after another one has failed.
    pub(crate) fn forget(&self, id: u64) {
        self.idle.borrow_mut().remove(&id);
    }

    /// Sends one request to a member.
    pub(crate) async fn call(
        &self,
        id: u64,
        address: &str,
        request: &Request,
    ) -> io::Result<Response> {
        let mut link = self.link(id, address).await?;
        let response = exchange(&mut link, request).await.inspect_err(|_| self.forget(id))?;
        self.keep(id, link);
        Ok(response)
    }
}

pub(crate) async fn exchange(link: &mut Link, request: &Request) -> io::Result<Response> {
    within(PATIENCE, async { send(link, request).await.and(receive(link).await) }).await
}
