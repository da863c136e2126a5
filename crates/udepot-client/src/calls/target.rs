//! Where a call goes: which servers, which pool, and which snapshot or transaction.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use udepot_proto::command::{Command, Reply, Request};

use super::route::{Access, Route};
use super::view::View;
use crate::error::check_length;
use crate::link::{Link, ThreadEnd};
use crate::placement::{Directory, Layout};
use crate::{Error, MAX_KEY_BYTES, Result};

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) pool: Bytes,
    /// The snapshot or transaction that calls are made in. All of them then go to its server.
    pub(crate) view: Option<Arc<View>>,
    /// The server that calls on keys go to, wherever the list has those keys.
    pub(crate) pinned: Option<Arc<Link>>,
}

pub(crate) struct Cluster {
    pub(crate) directory: Directory,
    pub(crate) max_get_bytes: u64,
    /// Only a blocking client has one. It must be dropped after the directory.
    pub(crate) _thread_end: Option<ThreadEnd>,
}

pub(super) fn checked_key(key: &[u8]) -> Result<Bytes> {
    check_length("key", key.len() as u64, MAX_KEY_BYTES as u64)
        .map(|()| Bytes::copy_from_slice(key))
}

impl Target {
    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        self.cluster.directory.layout()
    }

    /// The server that a call must not leave, if there is one.
    #[inline]
    pub(super) fn fixed_link(&self) -> Option<&Arc<Link>> {
        self.view.as_ref().map(|view| &view.number.link).or(self.pinned.as_ref())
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

    /// The one server, for a call that has no meaning across several.
    pub(crate) fn only_link(&self, what: &str) -> Result<&Arc<Link>> {
        match &self.layout().servers[..] {
            [(_, link)] => Ok(link),
            _ => Err(Error::invalid(format!(
                "{what} is for one server: `servers` gives a handle for each"
            ))),
        }
    }

    /// Makes a call that may write its key.
    pub(crate) async fn call_on(
        &self,
        key: &[u8],
        command: impl FnOnce(Bytes) -> Command,
    ) -> Result<Reply> {
        self.call_routed(Access::Write(key), command(checked_key(key)?)).await
    }

    pub(super) async fn call_routed(&self, access: Access<'_>, command: Command) -> Result<Reply> {
        let mut route = Route::new(self, access)?;
        if !self.cluster.directory.is_list() {
            return route.link().call(self.request(command)).await;
        }
        loop {
            match route.link().call(self.request(command.clone())).await {
                Err(error) => route.recover(error).await?,
                reply => return reply,
            }
        }
    }

    /// Whether the list has changed from `layout`. It asks the servers, so a call that went to each of
    /// them can tell whether it has missed one.
    pub(super) async fn has_changed(&self, layout: &Layout) -> bool {
        let directory = &self.cluster.directory;
        join_all(layout.links().map(|link| directory.learn(link)).collect::<Vec<_>>()).await;
        layout.is_outdated()
    }

    /// Sends every server a command that may be repeated.
    pub(crate) async fn call_each(&self, command: Command) -> Vec<Result<Reply>> {
        loop {
            let layout = self.layout();
            let replies =
                join_all(layout.links().map(|link| link.call(self.request(command.clone())))).await;
            if !self.has_changed(layout).await {
                return replies;
            }
        }
    }

    /// Flushes every server that this client may have written to.
    pub(crate) async fn flush(&self) -> Result<()> {
        let flush = |link: &Arc<Link>| link.call(self.request(Command::Flush));
        loop {
            let layout = self.layout();
            let departing = layout.departing();
            let replies = join_all(
                layout.links().chain(departing.iter().copied()).map(flush).collect::<Vec<_>>(),
            )
            .await;
            // A server that does not answer may have been removed, after all its keys were copied.
            let mut errors = replies.iter().filter_map(|reply| reply.as_ref().err()).peekable();
            let is_outage = errors.peek().is_some() && errors.all(Error::is_outage);
            if !is_outage
                || !(self.has_changed(layout).await || layout.departing().len() < departing.len())
            {
                return replies.into_iter().try_for_each(|reply| reply.map(drop));
            }
        }
    }

    pub(crate) async fn call_all(&self, command: Command) -> Result<()> {
        self.call_each(command).await.into_iter().try_for_each(|reply| reply.map(drop))
    }

    pub(crate) fn describe(&self, kind: &str, formatter: &mut Formatter<'_>) -> fmt::Result {
        let servers: Vec<_> = self.layout().servers.iter().map(|(name, _)| name).collect();
        formatter.debug_struct(kind).field("servers", &servers).field("pool", &self.pool).finish()
    }
}
