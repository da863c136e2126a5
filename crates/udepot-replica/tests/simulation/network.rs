//! Connections that delay their bytes, break, fall silent, and are played again later.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use tokio::sync::{Mutex, mpsc};
use tokio::task::spawn_local;
use tokio::time::sleep;
use udepot_replica::{Connection, Transport};

const BUFFER_BYTES: usize = 64 << 10;
const KEPT_RECORDINGS: usize = 200;

#[derive(Default)]
pub(crate) struct Conditions {
    /// Nothing gets from the first node of a pair to the second.
    pub(crate) cut: BTreeSet<(u64, u64)>,
    /// Of a thousand writes, so many break their connection, and as many are held up for long.
    pub(crate) mishaps: u32,
    /// The next long stream to this node is held up for this long.
    pub(crate) stall: Option<(u64, Duration)>,
}

pub(crate) struct Network {
    pub(crate) conditions: RefCell<Conditions>,
    dice: RefCell<fastrand::Rng>,
    listeners: RefCell<BTreeMap<u64, mpsc::UnboundedSender<Box<dyn Connection>>>>,
    /// All that callers have sent on some past connections, and to whom.
    recordings: RefCell<Vec<(u64, Vec<u8>)>>,
}

impl Network {
    pub(crate) fn new(seed: u64) -> Rc<Self> {
        let (conditions, listeners, recordings) = Default::default();
        Rc::new(Self {
            conditions,
            dice: fastrand::Rng::with_seed(seed).into(),
            listeners,
            recordings,
        })
    }

    pub(crate) fn listen(self: &Rc<Self>, node: u64) -> Rc<dyn Transport> {
        let (sender, callers) = mpsc::unbounded_channel();
        self.listeners.borrow_mut().insert(node, sender);
        Rc::new(Port { network: self.clone(), node, callers: Mutex::new(callers) })
    }

    fn call(&self, node: u64) -> io::Result<tokio::io::DuplexStream> {
        let (near, far) = duplex(BUFFER_BYTES);
        let is_taken =
            self.listeners.borrow().get(&node).is_some_and(|port| port.send(Box::new(far)).is_ok());
        if is_taken { Ok(near) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
    }

    /// Sends a node again what some past callers have sent it.
    pub(crate) fn replay(&self) {
        for _ in 0..20.min(self.recordings.borrow().len()) {
            let place = self.dice.borrow_mut().usize(..self.recordings.borrow().len());
            let (node, bytes) = self.recordings.borrow()[place].clone();
            let Ok(connection) = self.call(node) else { continue };
            let (mut reader, mut writer) = split(connection);
            spawn_local(async move {
                let mut sink = tokio::io::sink();
                let both = async {
                    tokio::join!(writer.write_all(&bytes), tokio::io::copy(&mut reader, &mut sink))
                };
                _ = tokio::time::timeout(Duration::from_secs(1), both).await;
            });
        }
    }

    async fn carry(
        &self,
        way: (u64, u64),
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        record: &mut Vec<u8>,
    ) {
        let mut buffer = vec![0; 4096];
        while let Ok(bytes @ 1..) = from.read(&mut buffer).await {
            record.extend(&buffer[..bytes]);
            let is_due = |&mut (node, _): &mut _| node == way.1 && record.len() > 1000;
            let stall = self.conditions.borrow_mut().stall.take_if(is_due);
            if let Some((_, pause)) = stall {
                sleep(pause).await;
            }
            let (roll, mishaps) =
                (self.dice.borrow_mut().u32(..1000), self.conditions.borrow().mishaps);
            if roll < mishaps {
                return;
            }
            let delay_ms =
                self.dice.borrow_mut().u64(if roll < 2 * mishaps { 100..1500 } else { 0..3 });
            sleep(Duration::from_millis(delay_ms)).await;
            while self.conditions.borrow().cut.contains(&way) {
                sleep(Duration::from_millis(100)).await;
            }
            if to.write_all(&buffer[..bytes]).await.is_err() {
                return;
            }
        }
    }
}

struct Port {
    network: Rc<Network>,
    node: u64,
    callers: Mutex<mpsc::UnboundedReceiver<Box<dyn Connection>>>,
}

impl Transport for Port {
    fn connect<'a>(
        &'a self,
        address: &'a str,
    ) -> LocalBoxFuture<'a, io::Result<Box<dyn Connection>>> {
        Box::pin(async move {
            let (network, from, to) = (self.network.clone(), self.node, address.parse().unwrap());
            let (far, (own, near)) = (network.call(to)?, duplex(BUFFER_BYTES));
            // The bytes that are on their way outlast the node that has sent them.
            crate::node::spawn_outside(async move {
                let ((near_in, near_out), (far_in, far_out), mut sent, mut answered) =
                    (split(near), split(far), Vec::new(), Vec::new());
                tokio::select! {
                    biased;
                    () = network.carry((from, to), near_in, far_out, &mut sent) => {}
                    () = network.carry((to, from), far_in, near_out, &mut answered) => {}
                }
                let mut recordings = network.recordings.borrow_mut();
                // A short one is only a greeting.
                if sent.len() > 150 {
                    recordings.push((to, sent));
                }
                if recordings.len() > KEPT_RECORDINGS {
                    recordings.swap_remove(network.dice.borrow_mut().usize(..KEPT_RECORDINGS));
                }
            });
            Ok(Box::new(own) as _)
        })
    }

    fn accept(&self) -> LocalBoxFuture<'_, Box<dyn Connection>> {
        Box::pin(async {
            match self.callers.lock().await.recv().await {
                Some(caller) => caller,
                None => std::future::pending().await,
            }
        })
    }
}
