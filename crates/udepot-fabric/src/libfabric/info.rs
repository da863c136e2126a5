//! Asking libfabric for an endpoint that can carry a connection.

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::ptr::{NonNull, null, null_mut};

use super::abi::*;
use super::library::{check, load};
use crate::Provider;

/// The entries of an endpoint's queue in each direction. A link has fewer operations in flight.
pub(super) const QUEUE_ENTRIES: usize = 64;

/// Release 1.17 keeps spin locks in shared memory, so a process that is killed while it holds one hangs
/// its peer for good. This release is known not to.
const OLDEST_FOR_SHM: [u32; 2] = [2, 6];

/// Where an endpoint is, or where it leads.
#[derive(Clone, Copy)]
pub(crate) enum Place<'a> {
    /// On a free port of this address of the host.
    Listening(IpAddr),
    Remote(SocketAddr),
    /// In shared memory, under this name.
    Named(&'a str),
}

/// The description of an endpoint, which is libfabric's `fi_info`.
pub(crate) struct Info(pub(super) NonNull<FiInfo>);

// SAFETY: the description is plain data that this value owns.
unsafe impl Send for Info {}

impl Info {
    pub(crate) fn find(provider: Provider, place: Place<'_>) -> io::Result<Self> {
        let version @ [major, minor] = load()?.version;
        if provider == Provider::Shm && version < OLDEST_FOR_SHM {
            let cause = format!(
                "the shm provider needs libfabric 2.6 or later, and this is {major}.{minor}"
            );
            return Err(io::Error::new(ErrorKind::Unsupported, cause));
        }
        let (node, service, flags) = match place {
            Place::Listening(address) => {
                ((!address.is_unspecified()).then(|| address.to_string()), 0, FI_SOURCE)
            }
            Place::Remote(address) => (Some(address.ip().to_string()), address.port(), 0),
            Place::Named(name) => (Some(name.to_owned()), 0, FI_SOURCE),
        };
        let (node_text, service) =
            (node.clone().map(CString::new).transpose()?, CString::new(service.to_string())?);
        let (library, hints, mut found) = (load()?, Self::hints(provider)?, null_mut());
        let node_pointer = node_text.as_ref().map_or(null(), |text| text.as_ptr());
        // SAFETY: the strings and the hints outlive the call.
        let returned = unsafe {
            (library.getinfo)(
                API_VERSION,
                node_pointer,
                service.as_ptr(),
                flags,
                hints.0.as_ptr(),
                &raw mut found,
            )
        };
        if returned == -libc::ENODATA {
            let (name, node) = (provider.name(), node.as_deref().unwrap_or("any address"));
            return Err(io::Error::new(
                ErrorKind::Unsupported,
                format!(
                    "libfabric's {name} provider has no device for {node} on this host: \
                 `fi_info -p {name}` lists those that it has"
                ),
            ));
        }
        check("look for a device", returned as isize)?;
        Ok(Self(NonNull::new(found).expect("a success gives a description")))
    }

    fn hints(provider: Provider) -> io::Result<Self> {
        let (library, name) = (load()?, CString::new(provider.name())?);
        // SAFETY: without an original, the function allocates a blank description with all its parts.
        // It frees the name with the rest, so that comes from the C library's allocator.
        unsafe {
            let hints =
                Self(NonNull::new((library.dupinfo)(null())).ok_or(ErrorKind::OutOfMemory)?);
            let info = hints.0.as_ptr();
            // The verbs provider answers only those who accept this mode: that an RMA write with immediate
            // data uses up a receive. A link makes no such write.
            ((*info).caps, (*info).mode) = (FI_MSG | FI_RMA, FI_RX_CQ_DATA);
            for direction in [(*info).tx_attr, (*info).rx_attr] {
                ((*direction).msg_order, (*direction).size) = (FI_ORDER_SAS, QUEUE_ENTRIES);
            }
            (*(*info).ep_attr).kind = if provider == Provider::Shm { FI_EP_RDM } else { FI_EP_MSG };
            (*(*info).domain_attr).threading = FI_THREAD_DOMAIN;
            (*(*info).domain_attr).mr_mode =
                FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
            (*(*info).fabric_attr).prov_name = libc::strdup(name.as_ptr());
            Ok(hints)
        }
    }

    /// Whether a peer names registered bytes by their addresses, and not by their offsets.
    pub(crate) fn uses_addresses(&self) -> bool {
        // SAFETY: a description from the library has all its parts.
        unsafe { (*self.0.as_ref().domain_attr).mr_mode & FI_MR_VIRT_ADDR != 0 }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        let library = load().expect("the description came from it");
        // SAFETY: the library allocated the description, and this value owns it.
        unsafe { (library.freeinfo)(self.0.as_ptr()) }
    }
}
