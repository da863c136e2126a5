//! Where a call goes: which servers, which pool, and which snapshot or transaction.

use std::fmt::{self, Formatter};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use udepot_proto::command::{Command, Reply, Request};

use super::view::View;
use crate::error::check_length;
use crate::link::Link;
use crate::ring::Ring;
use crate::{Error, MAX_KEY_BYTES, Result};

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) pool: Bytes,
    /// The snapshot or transaction that calls are made in. All of them then go to its server.
    pub(crate) view: Option<Arc<View>>,
}

pub(crate) struct Cluster {
    /// Each server with its name.
    pub(crate) servers: Vec<(String, Arc<Link>)>,
    pub(crate) ring: Ring,
    pub(crate) max_get_bytes: u64,
    /// For a blocking client: disconnects when its thread has freed the connections.
    pub(crate) ended: Option<std::sync::Mutex<mpsc::Receiver<()>>>,
}

impl Drop for Cluster {
    /// A program that exits next would otherwise find the connections in its leak check.
    fn drop(&mut self) {
        // An open stream keeps its connection, and so the thread.
        let is_last = self.servers.drain(..).all(|(_, link)| Arc::into_inner(link).is_some());
        if let Some(Ok(ended)) = self.ended.take().filter(|_| is_last).map(|one| one.into_inner()) {
            _ = ended.recv_timeout(Duration::from_millis(500));
        }
    }
}

impl Target {
    /// The key's server, and a copy of the key.
    pub(crate) fn route(&self, key: &[u8]) -> Result<(&Arc<Link>, Bytes)> {
        check_length("key", key.len() as u64, MAX_KEY_BYTES as u64)?;
        let link = match &self.view {
            Some(view) => &view.number.link,
            None => &self.cluster.servers[self.cluster.ring.place_of(key)].1,
        };
        Ok((link, Bytes::copy_from_slice(key)))
    }

    /// This target, in a new view that `opening` opens on the server of `link`.
    pub(crate) fn open_view(&self, link: &Arc<Link>, opening: fn(u64) -> Command) -> Self {
        Self { view: Some(View::open(link, opening)), ..self.clone() }
    }

    pub(crate) fn view(&self) -> &View {
        self.view.as_ref().expect("the handle is of a snapshot or a transaction")
    }

    pub(crate) fn request(&self, mut command: Command) -> Request {
        if let Some(view) = &self.view {
            command = Command::InView { view: view.number.id, command: Box::new(command) };
        }
        Request { pool: self.pool.clone(), command }
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.cluster.servers.iter().map(|(_, link)| link)
    }

    /// The one server, for a call that has no meaning across several.
    pub(crate) fn only_link(&self, what: &str) -> Result<&Arc<Link>> {
        match &self.cluster.servers[..] {
            [(_, link)] => Ok(link),
            _ => Err(Error::invalid(format!(
                "{what} is for one server: `servers` gives a handle for each"
            ))),
        }
    }

    pub(crate) async fn call_on(
        &self,
        key: &[u8],
        command: impl FnOnce(Bytes) -> Command,
    ) -> Result<Reply> {
        let (link, key) = self.route(key)?;
        link.call(self.request(command(key))).await
    }

    pub(crate) async fn call_each(&self, command: Command) -> Vec<Result<Reply>> {
        join_all(self.links().map(|link| link.call(self.request(command.clone())))).await
    }

    pub(crate) async fn call_all(&self, command: Command) -> Result<()> {
        self.call_each(command).await.into_iter().try_for_each(|reply| reply.map(drop))
    }

    pub(crate) fn describe(&self, kind: &str, formatter: &mut Formatter<'_>) -> fmt::Result {
        let servers: Vec<_> = self.cluster.servers.iter().map(|(name, _)| name).collect();
        formatter.debug_struct(kind).field("servers", &servers).field("pool", &self.pool).finish()
    }
}
