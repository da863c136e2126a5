//! libfabric's objects. Each closes when it is dropped.
//!
//! The library refuses to close an object that another still uses, so whoever holds several must drop
//! them in the reverse order of their opening. All objects of one domain belong to one thread at a time.

use std::ffi::{CString, c_int, c_void};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::{NonNull, null, null_mut};

use super::abi::*;
use super::info::{Info, QUEUE_ENTRIES};
use super::library::{check, failure, keeping_signal_handlers, load};

const AGAIN: isize = -libc::EAGAIN as isize;
const ERROR_AVAILABLE: isize = -FI_EAVAIL as isize;

/// An open object, whose start is followed by a `T`.
struct Owned<T>(NonNull<Object<T>>);

// SAFETY: with `FI_THREAD_DOMAIN`, any thread may use a domain's objects while no other does.
unsafe impl<T> Send for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// If `open` succeeds, it must have stored an object of this type.
    unsafe fn new(action: &str, open: impl FnOnce(*mut *mut Fid) -> c_int) -> io::Result<Self> {
        let mut fid = null_mut();
        check(action, open(&raw mut fid) as isize)?;
        Ok(Self(NonNull::new(fid.cast()).expect("a success gives an object")))
    }

    /// # Safety
    /// `open` must be from this object's tables, and must open an object of the type `C`.
    unsafe fn child<A, C>(
        &self,
        action: &str,
        open: Open<A>,
        attributes: *mut A,
    ) -> io::Result<Owned<C>> {
        // SAFETY: the caller's promise is the same.
        unsafe { Owned::new(action, |child| open(self.fid(), attributes, child, null_mut())) }
    }

    fn fid(&self) -> *mut Fid {
        self.0.as_ptr().cast()
    }

    fn rest(&self) -> &T {
        // SAFETY: the object is open, and the library changes these fields only within our calls.
        unsafe { &(*self.0.as_ptr()).rest }
    }

    fn ops(&self) -> &FidOps {
        // SAFETY: every open object has this table.
        unsafe { &*(*self.0.as_ptr()).fid.ops }
    }

    fn bind<U>(&self, other: &Owned<U>, flags: u64) -> io::Result<()> {
        // SAFETY: both objects are open.
        check("bind an endpoint", unsafe { (self.ops().bind)(self.fid(), other.fid(), flags) }
            as isize)
        .map(drop)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and is not used again.
        let returned = unsafe { (self.ops().close)(self.fid()) };
        debug_assert_eq!(returned, 0, "{} does not close", std::any::type_name::<T>());
    }
}

pub(crate) struct Fabric(Owned<*const FabricOps>);

impl Fabric {
    pub(crate) fn open(info: &Info) -> io::Result<Self> {
        let open = load()?.fabric;
        // SAFETY: the attributes are the library's own, and the function opens a fabric.
        unsafe {
            Owned::new("open a fabric", |fabric| {
                open(info.0.as_ref().fabric_attr, fabric, null_mut())
            })
        }
        .map(Self)
    }

    fn table(&self) -> &FabricOps {
        // SAFETY: an open fabric has this table.
        unsafe { &**self.0.rest() }
    }

    pub(crate) fn domain(&self, info: &Info) -> io::Result<Domain> {
        // SAFETY: the function opens a domain.
        unsafe { self.0.child("open a device", self.table().domain, info.0.as_ptr()) }.map(Domain)
    }

    pub(crate) fn event_queue(&self) -> io::Result<EventQueue> {
        let mut attributes = EqAttr { size: 16, wait_obj: FI_WAIT_UNSPEC, ..EqAttr::default() };
        // SAFETY: the function opens an event queue.
        unsafe { self.0.child("open an event queue", self.table().eq_open, &raw mut attributes) }
            .map(EventQueue)
    }

    /// Listens where `info` says, and reports requests to `events`.
    pub(crate) fn listen(&self, info: &Info, events: &EventQueue) -> io::Result<Listener> {
        // SAFETY: the function opens a passive endpoint.
        let listener =
            Listener(unsafe { self.0.child("listen", self.table().passive_ep, info.0.as_ptr()) }?);
        listener.0.bind(&events.0, 0)?;
        // SAFETY: the endpoint is open and bound.
        check("listen", unsafe { (listener.table().listen)(listener.0.fid()) } as isize)?;
        Ok(listener)
    }

    /// Whether the queue's descriptor will show its next completion. If not, it must be read first.
    pub(crate) fn may_sleep(&self, queue: &CompletionQueue) -> io::Result<bool> {
        // SAFETY: the list has one open queue, which has a descriptor.
        match unsafe { (self.table().trywait)(self.0.fid(), &mut queue.0.fid(), 1) } as isize {
            AGAIN => Ok(false),
            returned => check("wait", returned).map(|_| true),
        }
    }
}

/// A passive endpoint.
pub(crate) struct Listener(Owned<PassiveTables>);

impl Listener {
    fn table(&self) -> &CmOps {
        // SAFETY: an open passive endpoint has this table.
        unsafe { &*self.0.rest().cm }
    }

    pub(crate) fn port(&self) -> io::Result<u16> {
        let mut name = [0; size_of::<libc::sockaddr_storage>()];
        // SAFETY: the name has as much room as is stated.
        let returned =
            unsafe { (self.table().getname)(self.0.fid(), name.as_mut_ptr(), &mut name.len()) };
        // The addresses of IPv4 and IPv6 have their port in the same place.
        check("name its port", returned as isize).map(|_| u16::from_be_bytes([name[2], name[3]]))
    }
}

pub(crate) enum Event {
    /// A peer asks to connect, with this private data.
    Request(Info, Vec<u8>),
    Connected,
}

pub(crate) struct EventQueue(Owned<*const EqOps>);

impl EventQueue {
    /// Also lets the provider go on with connecting.
    pub(crate) fn next(&self) -> io::Result<Option<Event>> {
        let (mut kind, mut entry) =
            (0, CmEntry { fid: null_mut(), info: null_mut(), data: [0; _] });
        // SAFETY: an open queue has this table.
        let (table, queue) = (unsafe { &**self.0.rest() }, self.0.fid());
        // SAFETY: the entry has as much room as is stated.
        match unsafe { (table.read)(queue, &raw mut kind, &raw mut entry, size_of::<CmEntry>(), 0) }
        {
            AGAIN => Ok(None),
            ERROR_AVAILABLE => {
                let mut error = EqError::default();
                // SAFETY: the entry is as long as the library's, and asks for no further data.
                check("connect", unsafe { (table.readerr)(queue, &raw mut error, 0) })?;
                Err(failure("connect", error.err.abs()))
            }
            returned => {
                let data_bytes =
                    check("connect", returned)?.saturating_sub(std::mem::offset_of!(CmEntry, data));
                match (kind, NonNull::new(entry.info)) {
                    (FI_CONNREQ, Some(info)) => {
                        Ok(Some(Event::Request(Info(info), entry.data[..data_bytes].to_vec())))
                    }
                    (FI_CONNECTED, _) => Ok(Some(Event::Connected)),
                    _ => Err(failure("connect", libc::ECONNRESET)),
                }
            }
        }
    }
}

/// One use of a device. Keys of registered memory are valid only on the endpoints of their domain.
pub(crate) struct Domain(Owned<DomainTables>);

impl Domain {
    fn table(&self) -> &DomainOps {
        // SAFETY: an open domain has this table.
        unsafe { &*self.0.rest().ops }
    }

    pub(crate) fn completion_queue(&self, has_descriptor: bool) -> io::Result<CompletionQueue> {
        let wait_obj = if has_descriptor { FI_WAIT_FD } else { FI_WAIT_NONE };
        let mut attributes = CqAttr {
            size: 2 * QUEUE_ENTRIES,
            format: FI_CQ_FORMAT_MSG,
            wait_obj,
            ..CqAttr::default()
        };
        // SAFETY: the function opens a completion queue.
        unsafe {
            self.0.child("open a completion queue", self.table().cq_open, &raw mut attributes)
        }
        .map(CompletionQueue)
    }

    /// A vector with the one peer that has this `address`.
    pub(crate) fn address_vector(&self, address: &str) -> io::Result<AddressVector> {
        let (mut attributes, address) =
            (AvAttr { count: 1, ..AvAttr::default() }, CString::new(address)?);
        // SAFETY: the function opens an address vector.
        let object: Owned<*const AvOps> = unsafe {
            self.0.child("open an address vector", self.table().av_open, &raw mut attributes)
        }?;
        let mut peer = FI_ADDR_UNSPEC;
        // SAFETY: the vector takes strings, and stores one number for this one.
        let inserted = unsafe {
            ((**object.rest()).insert)(
                object.fid(),
                address.as_ptr(),
                1,
                &raw mut peer,
                0,
                null_mut(),
            )
        };
        match check("find the peer", inserted as isize)? {
            1 => Ok(AddressVector { object, peer }),
            _ => Err(failure("find the peer", libc::EADDRNOTAVAIL)),
        }
    }

    /// An endpoint that reports to `completions`.
    pub(crate) fn endpoint(
        &self,
        info: &Info,
        completions: &CompletionQueue,
        peers: &mut Peers,
    ) -> io::Result<RawEndpoint> {
        if let Peers::Connected(connector) = peers {
            // The endpoint takes the request over.
            connector.request = None;
        }
        keeping_signal_handlers(|| {
            // SAFETY: the function opens an endpoint.
            let endpoint = unsafe {
                self.0.child("open an endpoint", self.table().endpoint, info.0.as_ptr())
            }?;
            let peer = match peers {
                Peers::Connected(connector) => {
                    endpoint.bind(&connector.events.0, 0).map(|()| FI_ADDR_UNSPEC)
                }
                Peers::Addressed(vector) => endpoint.bind(&vector.object, 0).map(|()| vector.peer),
            }?;
            endpoint.bind(&completions.0, access::SEND | access::RECEIVE)?;
            // SAFETY: the command takes no argument.
            check("enable an endpoint", unsafe {
                (endpoint.ops().control)(endpoint.fid(), FI_ENABLE, null_mut())
            } as isize)?;
            Ok(RawEndpoint { object: endpoint, peer })
        })
    }

    /// `key` is used unless the provider chooses its own keys.
    ///
    /// # Safety
    /// The bytes must stay mapped until the registration is dropped, and be free for what `rights` allow.
    pub(crate) unsafe fn register(
        &self,
        (start, len): (*mut u8, usize),
        rights: u64,
        key: u64,
    ) -> io::Result<Registration> {
        let action = "register memory, which `ulimit -l` must allow";
        // SAFETY: the function opens a registration, and the caller vouches for the bytes.
        unsafe {
            let register = (*self.0.rest().mr).reg;
            Owned::new(action, |opened| {
                register(self.0.fid(), start, len, rights, 0, key, 0, opened, null_mut())
            })
            .map(Registration)
        }
    }
}

/// What an endpoint connects through. The fields are dropped in this order, as they must be.
pub(crate) struct Connector {
    /// The request that a server has chosen, until an endpoint is opened from it.
    request: Option<Request>,
    /// A request refers to its listener, so a server keeps that until the connection is made.
    listener: Option<Listener>,
    pub(crate) events: EventQueue,
}

/// The provider's handle of a request. It holds a socket until the request is accepted or rejected.
struct Request(*mut Fid);

// SAFETY: the handle goes from thread to thread together with its listener.
unsafe impl Send for Request {}

impl Request {
    fn of(info: &Info) -> Self {
        // SAFETY: the description is the library's own.
        Self(unsafe { info.0.as_ref() }.handle)
    }
}

impl Connector {
    /// A client has no listener.
    pub(crate) fn new(events: EventQueue, listener: Option<Listener>) -> Self {
        Self { request: None, listener, events }
    }

    /// Notes the request from which an endpoint will be opened. If none is, the request is rejected.
    pub(crate) fn choose(&mut self, request: &Info) {
        self.request = Some(Request::of(request));
    }

    pub(crate) fn reject(&self, request: &Info) {
        self.turn_away(Request::of(request));
    }

    fn turn_away(&self, request: Request) {
        let Listener(object) = self.listener.as_ref().expect("only a listener has requests");
        // SAFETY: the request is one of this listener's. A failure leaves the peer to its time-out.
        unsafe { ((*object.rest().cm).reject)(object.fid(), request.0, null(), 0) };
    }

    /// Rejects the requests that wait, since closing the listener would not free them, and closes it.
    pub(crate) fn stop_listening(&mut self) {
        if let Some(request) = self.request.take() {
            self.turn_away(request);
        }
        // A provider may take several reads to turn a new socket into a request.
        for _ in (0..16).take_while(|_| self.listener.is_some()) {
            if let Ok(Some(Event::Request(request, _))) = self.events.next() {
                self.reject(&request);
            }
        }
        self.listener = None;
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        self.stop_listening();
    }
}

/// How an endpoint finds its peer.
pub(crate) enum Peers {
    Connected(Connector),
    Addressed(AddressVector),
}

pub(crate) struct AddressVector {
    object: Owned<*const AvOps>,
    peer: u64,
}

pub(crate) struct Registration(Owned<MrFields>);

impl Registration {
    pub(crate) fn key(&self) -> u64 {
        self.0.rest().key
    }
}

pub(crate) struct CompletionQueue(Owned<*const CqOps>);

impl CompletionQueue {
    /// A copy of the descriptor that is readable when the queue needs to be read.
    pub(crate) fn descriptor(&self) -> io::Result<OwnedFd> {
        let mut descriptor: c_int = -1;
        // SAFETY: the command stores a descriptor that stays open as long as the queue.
        unsafe {
            let returned =
                (self.0.ops().control)(self.0.fid(), FI_GETWAIT, (&raw mut descriptor).cast());
            check("give a descriptor", returned as isize)?;
            BorrowedFd::borrow_raw(descriptor).try_clone_to_owned()
        }
    }

    /// Lets the provider work, and passes on the context and the received length of each completion.
    pub(crate) fn read(
        &self,
        mut take: impl FnMut(usize, usize) -> io::Result<()>,
    ) -> io::Result<()> {
        // SAFETY: an open queue has this table.
        let (table, queue) = (unsafe { &**self.0.rest() }, self.0.fid());
        let mut entries = [CqEntry::default(); QUEUE_ENTRIES];
        // SAFETY: there is room for as many entries as is stated, in the queue's format.
        match unsafe { (table.read)(queue, entries.as_mut_ptr(), entries.len()) } {
            AGAIN => {}
            ERROR_AVAILABLE => {
                let mut error = CqError::default();
                // SAFETY: the entry is as long as the library's, and asks for no further data.
                check("reach the peer", unsafe { (table.readerr)(queue, &raw mut error, 0) })?;
                return Err(failure("reach the peer", error.err.abs()));
            }
            returned => entries[..check("reach the peer", returned)?]
                .iter()
                .try_for_each(|entry| take(entry.context, entry.len))?,
        }
        Ok(())
    }
}

/// What an endpoint does with local bytes. The numbers are an address and a key of the peer's.
#[derive(Clone, Copy)]
pub(crate) enum Transfer {
    Receive,
    Send,
    Read(u64, u64),
    /// It completes only once the bytes are in the peer's memory.
    Write(u64, u64),
}

/// An active endpoint, which has one peer. Closing it ends its transfers.
pub(crate) struct RawEndpoint {
    object: Owned<EndpointTables>,
    peer: u64,
}

impl RawEndpoint {
    /// Starts to connect to where `info` leads. The event queue tells of the outcome.
    pub(crate) fn connect(&self, info: &Info, data: &[u8]) -> io::Result<()> {
        // SAFETY: the endpoint was opened with this description, and the data outlives the call.
        let returned = unsafe {
            ((*self.object.rest().cm).connect)(
                self.object.fid(),
                info.0.as_ref().dest_addr,
                data.as_ptr(),
                data.len(),
            )
        };
        check("connect", returned as isize).map(drop)
    }

    /// Accepts the request from which the endpoint was opened.
    pub(crate) fn accept(&self) -> io::Result<()> {
        // SAFETY: the endpoint is open, and no data goes with the answer.
        check("accept", unsafe { ((*self.object.rest().cm).accept)(self.object.fid(), null(), 0) }
            as isize)
        .map(drop)
    }

    /// Starts a transfer, whose completion has this `context`. Returns `false` if the provider has no
    /// room for it yet.
    ///
    /// # Safety
    /// The bytes must lie in the `registration`, which must outlive the endpoint.
    pub(crate) unsafe fn post(
        &self,
        transfer: Transfer,
        (start, len): (*mut u8, usize),
        registration: &Registration,
        context: usize,
    ) -> io::Result<bool> {
        let (tables, endpoint) = (self.object.rest(), self.object.fid());
        let mut descriptor: *mut c_void = registration.0.rest().descriptor;
        let local = libc::iovec { iov_base: start.cast(), iov_len: len };
        // SAFETY: the caller vouches for the bytes, and the library copies what describes them.
        let returned = unsafe {
            match transfer {
                Transfer::Receive => {
                    ((*tables.msg).recv)(endpoint, start, len, descriptor, FI_ADDR_UNSPEC, context)
                }
                Transfer::Send => {
                    ((*tables.msg).send)(endpoint, start, len, descriptor, self.peer, context)
                }
                Transfer::Read(addr, key) | Transfer::Write(addr, key) => {
                    let remote = RmaIov { addr, len, key };
                    let message = RmaMsg {
                        msg_iov: &raw const local,
                        desc: &raw mut descriptor,
                        iov_count: 1,
                        addr: self.peer,
                        rma_iov: &raw const remote,
                        rma_iov_count: 1,
                        context,
                        data: 0,
                    };
                    let (start, flags) = match transfer {
                        Transfer::Read(..) => ((*tables.rma).readmsg, FI_COMPLETION),
                        _ => ((*tables.rma).writemsg, FI_COMPLETION | FI_DELIVERY_COMPLETE),
                    };
                    start(endpoint, &raw const message, flags)
                }
            }
        };
        if returned == AGAIN { Ok(false) } else { check("reach the peer", returned).map(|_| true) }
    }
}
