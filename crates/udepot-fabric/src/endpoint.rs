//! One side of a connection in libfabric: its endpoint, and the memory that is registered for it.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;

use crate::Role;
use crate::layout::{INBOUND, MESSAGES, Memory, OUTBOUND};
use crate::libfabric::{
    CompletionQueue, Connector, Domain, Fabric, Info, Peers, RawEndpoint, Registration, Transfer,
    access,
};
use crate::link::{Operation, Transport};

/// Where the server finds one of the client's rings.
#[derive(Clone, Copy, Default)]
pub(crate) struct Window {
    pub(crate) address: u64,
    pub(crate) key: u64,
}

/// The way to an endpoint's peer.
pub(crate) enum Route {
    Connector(Connector),
    /// The `shm` provider makes no connections.
    Address(String),
}

/// The memory, which may have to outlast a peer that can still write to it.
struct Guarded {
    memory: Option<Memory>,
    /// The `shm` provider copies straight between processes, and does not ask whether the other
    /// endpoint is still open.
    is_exposed: bool,
}

impl Drop for Guarded {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take().filter(|_| self.is_exposed) {
            memory.abandon();
        }
    }
}

/// The fields are dropped in this order, as they must be.
pub(crate) struct Endpoint {
    pub(crate) raw: RawEndpoint,
    /// Those of the messages, the outbound ring and the inbound ring.
    registrations: [Registration; 3],
    completions: CompletionQueue,
    pub(crate) peers: Peers,
    _domain: Domain,
    fabric: Fabric,
    memory: Guarded,
    /// The verbs provider keeps a pointer to the description.
    pub(crate) info: Info,
    /// The client's outbound and inbound rings. Only a server has them.
    pub(crate) windows: [Window; 2],
}

impl Endpoint {
    pub(crate) fn open(role: Role, fabric: Fabric, route: Route, info: Info) -> io::Result<Self> {
        let memory = Memory::new()?;
        let domain = fabric.domain(&info)?;
        let is_shared_memory = matches!(route, Route::Address(_));
        let peers = match route {
            Route::Connector(connector) => Peers::Connected(connector),
            Route::Address(address) => Peers::Addressed(domain.address_vector(&address)?),
        };
        let completions = domain.completion_queue(!is_shared_memory)?;
        let [outbound, inbound] = match role {
            Role::Server => [access::WRITE, access::READ],
            Role::Client => [access::REMOTE_READ, access::REMOTE_WRITE],
        };
        // SAFETY: the memory outlives the registrations, and is reached only through raw pointers.
        let register = |range: Range<usize>, rights, key| unsafe {
            domain.register((memory.start_of(&range), range.len()), rights, key)
        };
        let registrations = [
            register(MESSAGES, access::SEND | access::RECEIVE, 0)?,
            register(OUTBOUND, outbound, 1)?,
            register(INBOUND, inbound, 2)?,
        ];
        let raw = domain.endpoint(&info, &completions, &peers)?;
        let memory = Guarded { memory: Some(memory), is_exposed: is_shared_memory };
        let windows = Default::default();
        Ok(Self {
            raw,
            registrations,
            completions,
            peers,
            _domain: domain,
            fabric,
            memory,
            info,
            windows,
        })
    }

    /// This side's outbound and inbound rings, as its peer would name them.
    pub(crate) fn own_windows(&self) -> [Window; 2] {
        [(OUTBOUND, 1), (INBOUND, 2)].map(|(ring, index)| Window {
            address: if self.info.uses_addresses() {
                self.memory().start_of(&ring).expose_provenance() as u64
            } else {
                0
            },
            key: self.registrations[index].key(),
        })
    }

    /// The descriptor that shows completions, if the provider has one.
    pub(crate) fn descriptor(&self) -> io::Result<Option<OwnedFd>> {
        matches!(self.peers, Peers::Connected(_)).then(|| self.completions.descriptor()).transpose()
    }

    /// Whether the [descriptor](Self::descriptor) will show the next completion.
    pub(crate) fn may_sleep(&self) -> io::Result<bool> {
        self.fabric.may_sleep(&self.completions)
    }

    /// Notes that the peer has closed its endpoint, or has died.
    pub(crate) fn note_peer_gone(&mut self) {
        self.memory.is_exposed = false;
    }
}

impl Transport for Endpoint {
    fn memory(&self) -> &Memory {
        self.memory.memory.as_ref().expect("it is there until the drop")
    }

    fn memory_mut(&mut self) -> &mut Memory {
        self.memory.memory.as_mut().expect("it is there until the drop")
    }

    fn post(&mut self, operation: Operation, local: Range<usize>) -> io::Result<bool> {
        // A byte has the same offset in a ring and in the peer's opposite ring.
        let remote = |window: Window, ring: Range<usize>| {
            window.address.wrapping_add((local.start - ring.start) as u64)
        };
        let [client_outbound, client_inbound] = self.windows;
        let (transfer, index, area) = match operation {
            Operation::Receive(_) => (Transfer::Receive, 0, MESSAGES),
            Operation::Send(_) => (Transfer::Send, 0, MESSAGES),
            Operation::Write(_) => {
                (Transfer::Write(remote(client_inbound, OUTBOUND), client_inbound.key), 1, OUTBOUND)
            }
            Operation::Read(_) => {
                (Transfer::Read(remote(client_outbound, INBOUND), client_outbound.key), 2, INBOUND)
            }
        };
        assert!(area.start <= local.start && local.end <= area.end);
        let bytes = (self.memory().start_of(&local), local.len());
        // SAFETY: the bytes lie in this registration, which is dropped after the endpoint.
        unsafe { self.raw.post(transfer, bytes, &self.registrations[index], context_of(operation)) }
    }

    fn reap(&mut self, completed: &mut Vec<(Operation, usize)>) -> io::Result<()> {
        self.completions.read(|context, len| completed.push((operation_of(context), len)))
    }
}

/// libfabric hands a context back as it is, and takes zero for none.
fn context_of(operation: Operation) -> usize {
    match operation {
        Operation::Receive(slot) => slot << 3 | 1,
        Operation::Send(slot) => slot << 3 | 2,
        Operation::Read(slot) => slot << 3 | 3,
        Operation::Write(slot) => slot << 3 | 4,
    }
}

fn operation_of(context: usize) -> Operation {
    [Operation::Receive, Operation::Send, Operation::Read, Operation::Write][(context & 7) - 1](
        context >> 3,
    )
}
