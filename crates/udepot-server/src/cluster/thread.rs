//! The thread on which a member runs, for one opening of the store.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use tokio::sync::{Mutex, mpsc, oneshot};
use udepot_core::Store;
use udepot_core::replica::{Replica, Resume};
use udepot_replica::{Connection, Inbox, Settings, Transport, Watch};

use super::port::{Callers, MAX_STRANGERS};
use super::{Cluster, PeerPort, Purpose, dial};
use crate::executor::PLACEMENT_POOL;
use crate::socket::Accepted;
use crate::worker::Common;
use crate::{Error, Tls};

/// How the store must be opened again, if at all.
type Ending = Result<Option<Resume>, Error>;

pub(crate) struct MemberThread {
    stop: oneshot::Sender<()>,
    /// Closes when the thread has nothing left to do.
    ended: oneshot::Receiver<()>,
    has_ended: bool,
    thread: JoinHandle<(Inbox, Ending)>,
}

impl MemberThread {
    pub(crate) fn spawn(
        store: Store,
        common: Arc<Common>,
        port: &PeerPort,
        mut inbox: Inbox,
    ) -> Result<Self, Error> {
        let ((stop, stopping), (running, ended), callers) =
            (oneshot::channel(), oneshot::channel(), port.callers.clone());
        let thread = thread::Builder::new().name("udepot-member".into()).spawn(move || {
            let _running: oneshot::Sender<()> = running;
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .map_err(Error::spawn);
            let ending = runtime.and_then(|runtime| {
                runtime.block_on(run(&store, &common, callers, &mut inbox, stopping))
            });
            (inbox, ending)
        });
        Ok(Self { stop, ended, has_ended: false, thread: thread.map_err(Error::spawn)? })
    }

    /// Finishes when the member has ended. It may be cancelled.
    pub(crate) async fn ended(&mut self) {
        if !self.has_ended {
            _ = (&mut self.ended).await;
            self.has_ended = true;
        }
    }

    /// Waits until the member has let go of the store.
    pub(crate) async fn stop(self) -> Result<(Inbox, Ending), Error> {
        drop(self.stop);
        if !self.has_ended {
            _ = self.ended.await;
        }
        self.thread.join().map_err(|_| Error::WorkerLost)
    }
}

async fn run(
    store: &Store,
    common: &Common,
    callers: Callers,
    inbox: &mut Inbox,
    stopping: oneshot::Receiver<()>,
) -> Ending {
    let Cluster { node, nodes, bootstrap, tls, .. } =
        common.config.cluster.clone().expect("the server is a member");
    let random = || getrandom::u64().map_err(Error::spawn);
    let (mut settings, shards) =
        (Settings::new(node, nodes, [random()?, random()?]), common.shards.clone());
    settings.bootstrap = bootstrap;
    settings.watch =
        Some(Watch { pool: PLACEMENT_POOL, changed: Arc::new(move || shards.invalidate()) });

    let (established, ready) = mpsc::channel(MAX_STRANGERS);
    let arrivals = stream::unfold(callers.lock().await, async |mut callers| {
        Some((callers.recv().await?, callers))
    });
    let handshakes = arrivals.for_each_concurrent(MAX_STRANGERS, async |caller: Accepted| {
        if let Some(stream) = caller.establish(None, common.counters.of(0)).await {
            _ = established.try_send(Box::new(stream) as Box<dyn Connection>);
        }
    });
    let (local, driver) = store.local_on_tokio()?;
    let transport = Rc::new(Sockets { tls, ready: Mutex::new(ready) });
    // The handle stays until the member has ended, so the driver does not finish first.
    let member =
        udepot_replica::run(Replica::new(local.clone()), settings, (transport, inbox), async {
            _ = stopping.await
        });
    let tasks = tokio::task::LocalSet::new();
    let driver = tasks.spawn_local(driver);
    tasks.run_until(async {
        tokio::select! {
            ending = member => ending.map_err(|cause| Error::Cluster { cause: cause.to_string() }),
            _ = driver => Err(Error::WorkerLost),
            () = handshakes => Ok(None),
        }
    }).await
}

struct Sockets {
    tls: Option<Tls>,
    ready: Mutex<mpsc::Receiver<Box<dyn Connection>>>,
}

impl Transport for Sockets {
    fn connect<'a>(
        &'a self,
        address: &'a str,
    ) -> LocalBoxFuture<'a, io::Result<Box<dyn Connection>>> {
        Box::pin(dial(address, Purpose::Replication, self.tls.as_ref()))
    }

    fn accept(&self) -> LocalBoxFuture<'_, Box<dyn Connection>> {
        Box::pin(async {
            self.ready.lock().await.recv().await.expect("the sender outlives the member")
        })
    }
}
