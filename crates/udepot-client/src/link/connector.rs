//! Makes links with a client's options, and runs their tasks.

use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::{self, Handle};
use tokio::sync::watch;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::dial::{Dialer, Endpoint};
use super::{Identity, Link};
use crate::server::Address;
use crate::tls::TlsOptions;
use crate::{Error, Result, Server};

/// The options that all links of a client share.
#[derive(Clone)]
pub(crate) struct LinkOptions {
    pub(crate) token: Bytes,
    pub(crate) timeout: Duration,
    pub(crate) waits: bool,
    pub(crate) reads_locally: bool,
    pub(crate) tls: TlsOptions,
}

pub(crate) struct Connector {
    options: LinkOptions,
    tls: Mutex<Option<TlsConnector>>,
    runtime: Handle,
    /// The client's own thread runs until the connector and every task have dropped this.
    alive: watch::Receiver<()>,
}

/// Waits, when it is dropped, until the client's own thread has freed the connections. A program that
/// exits next would otherwise find them in its leak check.
pub(crate) struct ThreadEnd {
    ended: Mutex<mpsc::Receiver<()>>,
    /// It waits only if it watches some links, and all of those have been dropped.
    links: Vec<Weak<Link>>,
}

impl ThreadEnd {
    pub(crate) fn watch<'a>(&mut self, links: impl Iterator<Item = &'a Arc<Link>>) {
        self.links.extend(links.map(Arc::downgrade));
    }
}

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        // An open stream keeps its connection, and so the thread.
        let is_last =
            !self.links.is_empty() && self.links.iter().all(|link| link.strong_count() == 0);
        if is_last && let Ok(ended) = self.ended.get_mut() {
            _ = ended.recv_timeout(Duration::from_millis(500));
        }
    }
}

impl Connector {
    pub(crate) fn on_runtime(options: LinkOptions, runtime: Handle) -> Self {
        Self { options, tls: Mutex::default(), runtime, alive: watch::channel(()).1 }
    }

    pub(crate) fn on_own_thread(options: LinkOptions) -> Result<(Self, ThreadEnd)> {
        let ((users, alive), (running, ended)) = (watch::channel(()), mpsc::channel());
        let started =
            runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
                let handle = runtime.handle().clone();
                std::thread::Builder::new().name("udepot-client".into()).spawn(move || {
                    runtime.block_on(users.closed());
                    drop((users, runtime, running));
                })?;
                Ok(handle)
            });
        let runtime = started.map_err(|cause| Error::Io {
            message: format!("cannot start the client's thread: {cause}"),
        })?;
        let end = ThreadEnd { ended: Mutex::new(ended), links: Vec::new() };
        Ok((Self { options, tls: Mutex::default(), runtime, alive }, end))
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.options.timeout
    }

    /// Sleeps on the links' runtime, since the caller's executor may have no timers.
    pub(crate) async fn pause(&self, time: Duration) {
        _ = self.runtime.spawn(async move { tokio::time::sleep(time).await }).await;
    }

    /// A link that connects when it is first used. With `needs_tls`, a plain address gets TLS too.
    pub(crate) fn link(
        &self,
        server: &Server,
        identity: Option<Identity>,
        needs_tls: bool,
    ) -> Result<Arc<Link>> {
        let LinkOptions { timeout, waits, reads_locally, .. } = self.options;
        let members = server.addresses.iter().map(|address| self.endpoint(address, needs_tls));
        let dialer = Dialer {
            label: server.addresses.join("+").trim().into(),
            members: members.collect::<Result<_>>()?,
            token: self.options.token.clone(),
            reads_locally,
            identity: identity.map(|mut identity| {
                identity.may_lag = reads_locally;
                Arc::new(identity)
            }),
        };
        let ((link, task), alive) = (Link::new(dialer, timeout, waits), self.alive.clone());
        self.runtime.spawn(async move {
            task.await;
            drop(alive);
        });
        Ok(Arc::new(link))
    }

    fn endpoint(&self, label: &str, needs_tls: bool) -> Result<Endpoint> {
        let (address, options) = (Address::parse(label)?, &self.options.tls);
        let needs_tls = needs_tls || *options != TlsOptions::default();
        let tls = match &address {
            Address::Tcp { host, wants_tls, .. } if *wants_tls || needs_tls => {
                let expected = options.server_name.as_ref().unwrap_or(host);
                let expected = ServerName::try_from(expected.clone())
                    .map_err(|cause| Error::invalid(format!("{expected:?}: {cause}")))?;
                let mut shared = self.tls.lock().expect("nothing panics under the lock");
                let connector = shared.take().map_or_else(|| options.connector(), Ok)?;
                Some((shared.insert(connector).clone(), expected))
            }
            Address::Fabric { .. } if needs_tls => {
                return Err(Error::invalid(format!("{label:?} is a fabric, which has no TLS")));
            }
            _ => None,
        };
        Ok(Endpoint { address, tls })
    }
}
