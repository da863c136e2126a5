//! A server for tests.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::{Config, Endpoint, Error, Listener, Ready, Service, serve_and_announce};

const SIZE_BYTES: u64 = 64 << 20;

type Thread = JoinHandle<Result<(), Error>>;

/// A server in this process, for testing code that uses `udepot-client`.
///
/// It serves an empty store of 64 MiB over the native protocol, on a free loopback port. Dropping it
/// stops the server and removes the store.
///
/// # Examples
///
/// ```
/// let server = udepot_server::TemporaryServer::start()?;
/// let client = udepot_client::BlockingClient::connect(server.address())?;
/// client.put("k", "v")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct TemporaryServer {
    address: String,
    /// Dropping the sender stops the thread.
    running: Option<(oneshot::Sender<()>, Thread)>,
    _directory: TempDir,
}

impl TemporaryServer {
    /// Starts the server on threads of its own, and blocks until it takes connections.
    ///
    /// # Errors
    ///
    /// If the system's directory for temporary files has no room, or the system refuses a port or a thread.
    pub fn start() -> Result<Self, Error> {
        let directory =
            tempfile::tempdir().map_err(|cause| Error::file(&std::env::temp_dir(), cause))?;
        let any_port = Endpoint::Tcp(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
        let config = Config {
            data: vec![directory.path().join("udepot.data")],
            size_bytes: Some(SIZE_BYTES),
            listeners: vec![Listener::new(Service::Native, any_port)],
            threads: Some(NonZeroUsize::MIN),
            ..Config::default()
        };
        let ((announce, ready), (stop, stopped)) = (mpsc::channel::<Ready>(), oneshot::channel());
        let thread = thread::Builder::new().name("udepot-server".into()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let announce = move |ready| _ = announce.send(ready);
            let serving = serve_and_announce(config, announce, async { _ = stopped.await });
            runtime.map_err(Error::spawn)?.block_on(serving)
        });
        let thread = thread.map_err(Error::spawn)?;
        let Ok(Ready { listeners }) = ready.recv() else {
            return Err(thread.join().ok().and_then(Result::err).unwrap_or(Error::WorkerLost));
        };
        let address = listeners[0].endpoint.to_string();
        Ok(Self { address, running: Some((stop, thread)), _directory: directory })
    }

    /// The address to give a client, as `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }
}

impl Drop for TemporaryServer {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // The store is about to be removed, so a failure to close it loses nothing.
            drop(thread.join());
        }
    }
}
