//! A port that outlasts its server's restarts, and through which a test can cut connections.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// Says whether the bytes between this relay's node and the caller with this number are held back.
pub(super) type Barrier = Arc<dyn Fn(Option<u64>) -> bool + Send + Sync>;

/// The first byte of a peer's connection for replication.
const REPLICATION: u8 = 0xd8;

struct Shared {
    target: Mutex<Option<SocketAddr>>,
    is_closed: AtomicBool,
    is_cut: Barrier,
}

pub(super) struct Relay {
    pub(super) address: SocketAddr,
    shared: Arc<Shared>,
}

impl Relay {
    pub(super) fn new(is_cut: Barrier) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let shared = Arc::new(Shared {
            target: Mutex::default(),
            is_closed: AtomicBool::new(false),
            is_cut,
        });
        let relay = Self { address: listener.local_addr()?, shared: shared.clone() };
        thread::spawn(move || {
            for caller in
                listener.incoming().flatten().take_while(|_| !shared.is_closed.load(SeqCst))
            {
                let shared = shared.clone();
                thread::spawn(move || shared.connect(&caller));
            }
        });
        Ok(relay)
    }

    /// With `None`, each connection is closed at once.
    pub(super) fn lead_to(&self, target: Option<SocketAddr>) {
        *self.shared.target.lock().expect("no holder panics") = target;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        drop(TcpStream::connect(self.address));
    }
}

impl Shared {
    fn connect(&self, caller: &TcpStream) -> io::Result<()> {
        let target = *self.target.lock().expect("no holder panics");
        let server = TcpStream::connect(target.ok_or(io::ErrorKind::NotConnected)?)?;
        caller.set_nodelay(true).and(server.set_nodelay(true))?;
        let node = caller_of(caller)?;
        thread::scope(|scope| {
            scope.spawn(|| self.carry(node, &server, caller));
            self.carry(node, caller, &server);
        });
        Ok(())
    }

    fn carry(&self, node: Option<u64>, mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let bytes = from.read(&mut buffer).unwrap_or(0);
            while (self.is_cut)(node) && !self.is_closed.load(SeqCst) {
                thread::sleep(Duration::from_millis(20));
            }
            if bytes == 0 || to.write_all(&buffer[..bytes]).is_err() {
                return drop(to.shutdown(Shutdown::Both));
            }
        }
    }
}

/// The number of the node that has connected for replication, unless the connection has TLS. The
/// greeting has the node's id after its length and its version. The id is in groups of seven bits,
/// and has the number from bit 48 on.
fn caller_of(caller: &TcpStream) -> io::Result<Option<u64>> {
    let mut start = [0; 16];
    while (1..start.len()).contains(&caller.peek(&mut start)?) && start[0] == REPLICATION {
        thread::sleep(Duration::from_millis(1));
    }
    let end = start[6..].iter().position(|byte| byte & 0x80 == 0).map_or(6, |last| 7 + last);
    let id = start[6..end].iter().rev().fold(0, |id, byte| id << 7 | u64::from(byte & 0x7f));
    Ok(Some(id >> 48).filter(|&node| start[0] == REPLICATION && node > 0))
}
