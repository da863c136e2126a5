//! Loading libfabric, and its few exported functions.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::abi::{API_VERSION, FI_PROV_ATTR_ONLY, FabricAttr, FiInfo, Fid};

const NAME: &str = "libfabric.so.1";

/// The library stays loaded until the process ends.
pub(crate) struct Library {
    pub(super) getinfo: unsafe extern "C" fn(
        u32,
        *const c_char,
        *const c_char,
        u64,
        *const FiInfo,
        *mut *mut FiInfo,
    ) -> c_int,
    pub(super) dupinfo: unsafe extern "C" fn(*const FiInfo) -> *mut FiInfo,
    pub(super) freeinfo: unsafe extern "C" fn(*mut FiInfo),
    pub(super) fabric: unsafe extern "C" fn(*mut FabricAttr, *mut *mut Fid, *mut c_void) -> c_int,
    /// The release: its major number, and its minor.
    pub(crate) version: [u32; 2],
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();

/// Whether [`load`] returns at once.
pub(crate) fn is_loaded() -> bool {
    LIBRARY.get().is_some()
}

/// The first call blocks for up to half a second, while libfabric looks for devices.
pub(crate) fn load() -> io::Result<&'static Library> {
    let loaded = LIBRARY.get_or_init(|| {
        keeping_signal_handlers(Library::open).map_err(|cause| {
            let cause = std::error::Error::source(&cause).map_or(cause.to_string(), ToString::to_string);
            format!("cannot load libfabric ({cause}): install release 1.17 or later, such as Debian's libfabric1")
        })
    });
    loaded.as_ref().map_err(|cause| io::Error::new(ErrorKind::Unsupported, cause.clone()))
}

impl Library {
    fn open() -> Result<Self, libloading::Error> {
        // SAFETY: the library is libfabric, whose functions have these types, and it is never unloaded.
        unsafe {
            let file = ManuallyDrop::new(libloading::Library::new(NAME)?);
            let version = file.get::<unsafe extern "C" fn() -> u32>("fi_version")?();
            let library = Self {
                getinfo: *file.get("fi_getinfo")?,
                dupinfo: *file.get("fi_dupinfo")?,
                freeinfo: *file.get("fi_freeinfo")?,
                fabric: *file.get("fi_fabric")?,
                version: [version >> 16, version & 0xffff],
                strerror: *file.get("fi_strerror")?,
            };
            // The first query starts the providers.
            let mut all = null_mut();
            if (library.getinfo)(
                API_VERSION,
                null(),
                null(),
                FI_PROV_ATTR_ONLY,
                null(),
                &raw mut all,
            ) == 0
            {
                (library.freeinfo)(all);
            }
            Ok(library)
        }
    }
}

/// Turns what a function of libfabric has returned into a result. `action` follows "cannot".
#[inline]
pub(super) fn check(action: &str, returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| failure(action, -returned as c_int))
}

#[cold]
pub(super) fn failure(action: &str, number: c_int) -> io::Error {
    let library = load().expect("a function of the library has been called");
    // SAFETY: the function takes any number, and returns a string that it keeps.
    let cause = unsafe { CStr::from_ptr((library.strerror)(number)) }.to_string_lossy();
    // Below 256, libfabric's numbers are the system's.
    let kind = io::Error::from_raw_os_error(number).kind();
    io::Error::new(kind, format!("libfabric cannot {action}: {cause}"))
}

/// Runs `work`, and then undoes what it did to the handlers of signals.
///
/// The `psm` libraries, which Debian's libfabric loads, and the `shm` provider install handlers that
/// end the process. A server could then not close its store on SIGTERM, or survive a SIGBUS.
pub(super) fn keeping_signal_handlers<T>(work: impl FnOnce() -> T) -> T {
    use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM};

    // A second thread would take a foreign handler for the program's own.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: zero is a valid action, and without a new action the call only reads.
    let handler = |signal| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, null(), &raw mut action);
        (signal, action)
    };
    let before = [SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM].map(handler);
    let result = work();
    for (signal, action) in before {
        if handler(signal).1.sa_sigaction != action.sa_sigaction {
            // SAFETY: this action was in place a moment ago.
            unsafe { libc::sigaction(signal, &raw const action, null_mut()) };
        }
    }
    result
}
