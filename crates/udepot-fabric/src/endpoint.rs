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
use crate::link::{Operation, Transport, violation};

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
    messages: Registration,
    outbound: Registration,
    inbound: Registration,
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
        let mut peers = match route {
            Route::Connector(connector) => Peers::Connected(connector),
            Route::Address(address) => Peers::Addressed(domain.address_vector(&address)?),
        };
        let completions = domain.completion_queue(!is_shared_memory)?;
        let [outbound_rights, inbound_rights] = match role {
            Role::Server => [access::WRITE, access::READ],
            Role::Client => [access::REMOTE_READ, access::REMOTE_WRITE],
        };
        // SAFETY: the memory outlives the registrations, and is reached only through raw pointers.
        let register = |range: Range<usize>, rights, key| unsafe {
            domain.register((memory.start_of(&range), range.len()), rights, key)
        };
        let messages = register(MESSAGES, access::SEND | access::RECEIVE, 0)?;
        let outbound = register(OUTBOUND, outbound_rights, 1)?;
        let inbound = register(INBOUND, inbound_rights, 2)?;
        let raw = domain.endpoint(&info, &completions, &mut peers)?;
        let memory = Guarded { memory: Some(memory), is_exposed: false };
        let windows = Default::default();
        Ok(Self {
            raw,
            messages,
            outbound,
            inbound,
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
        [(OUTBOUND, &self.outbound), (INBOUND, &self.inbound)].map(|(ring, registration)| Window {
            address: if self.info.uses_addresses() {
                self.memory().start_of(&ring).expose_provenance() as u64
            } else {
                0
            },
            key: registration.key(),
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

    /// Notes that the peer may still be at work when this endpoint closes.
    pub(crate) fn note_peer_outlives(&mut self) {
        self.memory.is_exposed = matches!(self.peers, Peers::Addressed(_));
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
        let (transfer, registration, area) = match operation {
            Operation::Receive(_) => (Transfer::Receive, &self.messages, MESSAGES),
            Operation::Send(_) => (Transfer::Send, &self.messages, MESSAGES),
            Operation::Write(_) => (
                Transfer::Write(remote(client_inbound, OUTBOUND), client_inbound.key),
                &self.outbound,
                OUTBOUND,
            ),
            Operation::Read(_) => (
                Transfer::Read(remote(client_outbound, INBOUND), client_outbound.key),
                &self.inbound,
                INBOUND,
            ),
        };
        assert!(area.start <= local.start && local.end <= area.end);
        let bytes = (self.memory().start_of(&local), local.len());
        // SAFETY: the bytes lie in this registration, which is dropped after the endpoint.
        unsafe { self.raw.post(transfer, bytes, registration, context_of(operation)) }
    }

    fn reap(&mut self, completed: &mut Vec<(Operation, usize)>) -> io::Result<()> {
        self.completions.read(|context, len| {
            // A peer can cause a completion that belongs to no operation of ours.
            let operation =
                operation_of(context).ok_or_else(|| violation("starts RMA of its own"))?;
            completed.push((operation, len));
            Ok(())
        })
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

fn operation_of(context: usize) -> Option<Operation> {
    let kinds = [Operation::Receive, Operation::Send, Operation::Read, Operation::Write];
    kinds.get((context & 7).checked_sub(1)?).map(|kind| kind(context >> 3))
}

#[test]
fn only_the_contexts_of_our_own_operations_have_a_meaning() {
    for operation in
        [Operation::Receive(0), Operation::Send(9), Operation::Read(21), Operation::Write(0)]
    {
        assert_eq!(operation_of(context_of(operation)), Some(operation));
    }
    assert_eq!([0, 5, 8].map(operation_of), [None; 3]);
}
