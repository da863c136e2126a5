//! libfabric's structures and constants, as of its API 1.17.
//!
//! A structure that the library allocates is declared only up to the last field that is used. An
//! array of `usize` stands for fields that are not used.

use std::ffi::{c_char, c_int, c_void};

pub(super) const API_VERSION: u32 = 1 << 16 | 17;

/// Capabilities, which are also the rights of registered memory.
pub(crate) mod access {
    pub(crate) const READ: u64 = 1 << 8;
    pub(crate) const WRITE: u64 = 1 << 9;
    pub(crate) const RECEIVE: u64 = 1 << 10;
    pub(crate) const SEND: u64 = 1 << 11;
    pub(crate) const REMOTE_READ: u64 = 1 << 12;
    pub(crate) const REMOTE_WRITE: u64 = 1 << 13;
}

pub(super) const FI_MSG: u64 = 1 << 1;
pub(super) const FI_RMA: u64 = 1 << 2;
pub(super) const FI_COMPLETION: u64 = 1 << 24;
pub(super) const FI_DELIVERY_COMPLETE: u64 = 1 << 28;
pub(super) const FI_PROV_ATTR_ONLY: u64 = 1 << 54;
pub(super) const FI_RX_CQ_DATA: u64 = 1 << 56;
pub(super) const FI_SOURCE: u64 = 1 << 57;
pub(super) const FI_ORDER_SAS: u64 = 1 << 8;
pub(super) const FI_ADDR_UNSPEC: u64 = u64::MAX;

pub(super) const FI_EP_MSG: c_int = 1;
pub(super) const FI_EP_RDM: c_int = 3;
pub(super) const FI_THREAD_DOMAIN: c_int = 3;
pub(super) const FI_MR_LOCAL: c_int = 1 << 2;
pub(super) const FI_MR_VIRT_ADDR: c_int = 1 << 4;
pub(super) const FI_MR_ALLOCATED: c_int = 1 << 5;
pub(super) const FI_MR_PROV_KEY: c_int = 1 << 6;
pub(super) const FI_WAIT_NONE: c_int = 0;
pub(super) const FI_WAIT_UNSPEC: c_int = 1;
pub(super) const FI_WAIT_FD: c_int = 3;
pub(super) const FI_CQ_FORMAT_MSG: c_int = 2;
pub(super) const FI_GETWAIT: c_int = 5;
pub(super) const FI_ENABLE: c_int = 6;
pub(super) const FI_CONNREQ: u32 = 1;
pub(super) const FI_CONNECTED: u32 = 2;
pub(super) const FI_EAVAIL: c_int = 259;

#[repr(C)]
pub(super) struct FiInfo {
    _next: usize,
    pub(super) caps: u64,
    pub(super) mode: u64,
    _addr_format: u32,
    _address_lengths_and_source: [usize; 3],
    pub(super) dest_addr: *const c_void,
    pub(super) handle: *mut Fid,
    pub(super) tx_attr: *mut TxAttr,
    pub(super) rx_attr: *mut RxAttr,
    pub(super) ep_attr: *mut EpAttr,
    pub(super) domain_attr: *mut DomainAttr,
    pub(super) fabric_attr: *mut FabricAttr,
}

#[repr(C)]
pub(super) struct TxAttr {
    _caps_mode_and_flags: [u64; 3],
    pub(super) msg_order: u64,
    _comp_order: u64,
    _inject_size: usize,
    pub(super) size: usize,
}

/// The fields that are used lie where those of the transmitting side do.
pub(super) type RxAttr = TxAttr;

#[repr(C)]
pub(super) struct EpAttr {
    pub(super) kind: c_int,
}

#[repr(C)]
pub(super) struct DomainAttr {
    _domain_and_name: [usize; 2],
    pub(super) threading: c_int,
    _progress_management_and_av_type: [c_int; 4],
    pub(super) mr_mode: c_int,
}

#[repr(C)]
pub(super) struct FabricAttr {
    _fabric_and_name: [usize; 2],
    pub(super) prov_name: *mut c_char,
}

/// The start of every object.
#[repr(C)]
pub(super) struct Fid {
    _class_and_context: [usize; 2],
    pub(super) ops: *const FidOps,
}

#[repr(C)]
pub(super) struct FidOps {
    _size: usize,
    pub(super) close: unsafe extern "C" fn(*mut Fid) -> c_int,
    pub(super) bind: unsafe extern "C" fn(*mut Fid, *mut Fid, u64) -> c_int,
    pub(super) control: unsafe extern "C" fn(*mut Fid, c_int, *mut c_void) -> c_int,
}

/// An object, and the tables or values that follow its start.
#[repr(C)]
pub(super) struct Object<T> {
    pub(super) fid: Fid,
    pub(super) rest: T,
}

/// Opens an object within another, from attributes of the type `A`.
pub(super) type Open<A> =
    unsafe extern "C" fn(*mut Fid, *mut A, *mut *mut Fid, *mut c_void) -> c_int;

#[repr(C)]
pub(super) struct FabricOps {
    _size: usize,
    pub(super) domain: Open<FiInfo>,
    pub(super) passive_ep: Open<FiInfo>,
    pub(super) eq_open: Open<EqAttr>,
    _wait_open: usize,
    pub(super) trywait: unsafe extern "C" fn(*mut Fid, *mut *mut Fid, c_int) -> c_int,
}

#[repr(C)]
pub(super) struct DomainTables {
    pub(super) ops: *const DomainOps,
    pub(super) mr: *const MrOps,
}

#[repr(C)]
pub(super) struct DomainOps {
    _size: usize,
    pub(super) av_open: Open<AvAttr>,
    pub(super) cq_open: Open<CqAttr>,
    pub(super) endpoint: Open<FiInfo>,
}

#[repr(C)]
pub(super) struct MrOps {
    _size: usize,
    /// Takes the bytes, the rights, an offset, the key that is asked for, and flags.
    pub(super) reg: unsafe extern "C" fn(
        *mut Fid,
        *const u8,
        usize,
        u64,
        u64,
        u64,
        u64,
        *mut *mut Fid,
        *mut c_void,
    ) -> c_int,
}

#[repr(C)]
pub(super) struct MrFields {
    pub(super) descriptor: *mut c_void,
    pub(super) key: u64,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct AvAttr {
    pub(super) kind_and_context_bits: [c_int; 2],
    pub(super) count: usize,
    pub(super) endpoints_name_and_map: [usize; 3],
    pub(super) flags: u64,
}

#[repr(C)]
pub(super) struct AvOps {
    _size: usize,
    pub(super) insert:
        unsafe extern "C" fn(*mut Fid, *const c_char, usize, *mut u64, u64, *mut c_void) -> c_int,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct EqAttr {
    pub(super) size: usize,
    pub(super) flags: u64,
    pub(super) wait_obj: c_int,
    pub(super) signaling_vector: c_int,
    pub(super) wait_set: usize,
}

/// A connection's event, with room for the most private data that a provider passes on.
#[repr(C)]
pub(super) struct CmEntry {
    pub(super) fid: *mut Fid,
    pub(super) info: *mut FiInfo,
    pub(super) data: [u8; 256],
}

#[derive(Default)]
#[repr(C)]
pub(super) struct EqError {
    _fid_and_context: [usize; 2],
    _data: u64,
    pub(super) err: c_int,
    _prov_errno: c_int,
    _err_data: [usize; 2],
}

#[repr(C)]
pub(super) struct EqOps {
    _size: usize,
    pub(super) read: unsafe extern "C" fn(*mut Fid, *mut u32, *mut CmEntry, usize, u64) -> isize,
    pub(super) readerr: unsafe extern "C" fn(*mut Fid, *mut EqError, u64) -> isize,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct CqAttr {
    pub(super) size: usize,
    pub(super) flags: u64,
    pub(super) format: c_int,
    pub(super) wait_obj: c_int,
    pub(super) vector_and_condition: [c_int; 2],
    pub(super) wait_set: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct CqEntry {
    pub(super) context: usize,
    _flags: u64,
    pub(super) len: usize,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct CqError {
    _entry: CqEntry,
    _buffer: usize,
    _data_and_tag: [u64; 2],
    _overflow: usize,
    pub(super) err: c_int,
    _prov_errno: c_int,
    _err_data: [usize; 2],
    /// Later releases have this field.
    _src_addr: u64,
}

#[repr(C)]
pub(super) struct CqOps {
    _size: usize,
    pub(super) read: unsafe extern "C" fn(*mut Fid, *mut CqEntry, usize) -> isize,
    _readfrom: usize,
    pub(super) readerr: unsafe extern "C" fn(*mut Fid, *mut CqError, u64) -> isize,
}

#[repr(C)]
pub(super) struct PassiveTables {
    _ops: usize,
    pub(super) cm: *const CmOps,
}

#[repr(C)]
pub(super) struct EndpointTables {
    _ops: usize,
    pub(super) cm: *const CmOps,
    pub(super) msg: *const MsgOps,
    pub(super) rma: *const RmaOps,
}

#[repr(C)]
pub(super) struct CmOps {
    _size_and_setname: [usize; 2],
    pub(super) getname: unsafe extern "C" fn(*mut Fid, *mut u8, *mut usize) -> c_int,
    _getpeer: usize,
    pub(super) connect: unsafe extern "C" fn(*mut Fid, *const c_void, *const u8, usize) -> c_int,
    pub(super) listen: unsafe extern "C" fn(*mut Fid) -> c_int,
    pub(super) accept: unsafe extern "C" fn(*mut Fid, *const u8, usize) -> c_int,
    pub(super) reject: unsafe extern "C" fn(*mut Fid, *mut Fid, *const u8, usize) -> c_int,
}

/// Takes the bytes, their descriptor, the peer and the context.
type Message = unsafe extern "C" fn(*mut Fid, *mut u8, usize, *mut c_void, u64, usize) -> isize;

#[repr(C)]
pub(super) struct MsgOps {
    _size: usize,
    pub(super) recv: Message,
    _recvv_and_recvmsg: [usize; 2],
    pub(super) send: Message,
}

#[repr(C)]
pub(super) struct RmaIov {
    pub(super) addr: u64,
    pub(super) len: usize,
    pub(super) key: u64,
}

#[repr(C)]
pub(super) struct RmaMsg {
    pub(super) msg_iov: *const libc::iovec,
    pub(super) desc: *mut *mut c_void,
    pub(super) iov_count: usize,
    pub(super) addr: u64,
    pub(super) rma_iov: *const RmaIov,
    pub(super) rma_iov_count: usize,
    pub(super) context: usize,
    pub(super) data: u64,
}

type Rma = unsafe extern "C" fn(*mut Fid, *const RmaMsg, u64) -> isize;

#[repr(C)]
pub(super) struct RmaOps {
    _size_read_and_readv: [usize; 3],
    pub(super) readmsg: Rma,
    _write_and_writev: [usize; 2],
    pub(super) writemsg: Rma,
}
