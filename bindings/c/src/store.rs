//! Opening, connecting and closing, and the store as a whole.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use udepot_binding::{Error, Handles, Result, Setting, Store, Usage};

use crate::pointers::{result, string, text};
use crate::status::{run, udepot_status};

const MAX_OPTIONS: usize = 1024;

pub(crate) static STORES: Handles<Store> = Handles::new("handle");

/// A handle on one pool of a store: at first, the default pool.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct udepot_store {
    pub id: u64,
}

/// How full a store is.
#[repr(C)]
#[derive(Default)]
pub struct udepot_usage {
    /// In all pools. An expired one counts until it is swept.
    pub keys: u64,
    /// By keys, values and their headers.
    pub used_bytes: u64,
    /// How high `used_bytes` can go.
    pub usable_bytes: u64,
    pub capacity_bytes: u64,
}

impl udepot_store {
    #[inline]
    pub(crate) fn get(self) -> Result<Arc<Store>> {
        STORES.get(self.id)
    }
}

unsafe fn settings(options: *const *const c_char) -> Result<Vec<Setting>> {
    let mut settings = Vec::new();
    for place in 0..=MAX_OPTIONS {
        // SAFETY: the crate's contract. No place after the first null is read.
        let option =
            unsafe { if options.is_null() { None } else { options.add(place).read().as_ref() } };
        let Some(option) = option else { return Ok(settings) };
        // SAFETY: the crate's contract.
        let option = unsafe { string("options", option) }?;
        // It is not quoted, since it may be a token.
        let malformed = || Error::invalid(format!("options[{place}] is not NAME=VALUE"));
        let middle = option.iter().position(|&byte| byte == b'=').ok_or_else(malformed)?;
        let (name, value) = (String::from_utf8_lossy(&option[..middle]), &option[middle + 1..]);
        settings.push(Setting::new(&name, OsStr::from_bytes(value)));
    }
    Err(Error::invalid(format!("there are more than {MAX_OPTIONS} options: end them with NULL")))
}

/// Opens the store in a file or on a drive, or creates it. `options` is NULL, or strings such as
/// "capacity=4G" that end with a NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_open(
    path: *const c_char,
    options: *const *const c_char,
    store: *mut udepot_store,
) -> udepot_status {
    run(|| {
        // SAFETY: the crate's contract.
        let (store, path, settings) =
            unsafe { (result("store", store)?, string("path", path)?, settings(options)?) };
        store.id = STORES.insert(Store::open(Path::new(OsStr::from_bytes(path)), &settings)?)?;
        Ok(())
    })
}

/// Connects to a server's native port: "HOST:PORT", "udepots://HOST:PORT" for TLS, or the path of
/// a Unix socket. Keys are spread over several addresses that have commas between them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_connect(
    address: *const c_char,
    options: *const *const c_char,
    store: *mut udepot_store,
) -> udepot_status {
    run(|| {
        // SAFETY: the crate's contract.
        let (store, address, settings) =
            unsafe { (result("store", store)?, text("address", address)?, settings(options)?) };
        store.id = STORES.insert(Store::connect(address, &settings)?)?;
        Ok(())
    })
}

/// Releases a handle, even if it fails. For one from udepot_open() it makes all writes durable and
/// releases the file; for one from udepot_connect() it disconnects. Handles on their pools and
/// scans then give UDEPOT_CLOSED, and are still to be released.
#[unsafe(no_mangle)]
pub extern "C" fn udepot_close(store: udepot_store) -> udepot_status {
    run(|| STORES.remove(store.id)?.close())
}

/// Waits until every write that has been acknowledged survives power loss.
#[unsafe(no_mangle)]
pub extern "C" fn udepot_flush(store: udepot_store) -> udepot_status {
    run(|| store.get()?.flush())
}

/// Makes the store this large.
#[unsafe(no_mangle)]
pub extern "C" fn udepot_grow(store: udepot_store, capacity_bytes: u64) -> udepot_status {
    run(|| store.get()?.grow(capacity_bytes))
}

/// Says how full the store is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_get_usage(
    store: udepot_store,
    usage: *mut udepot_usage,
) -> udepot_status {
    run(|| {
        // SAFETY: the crate's contract.
        let usage = unsafe { result("usage", usage) }?;
        let Usage { keys, used_bytes, usable_bytes, capacity_bytes } = store.get()?.usage()?;
        *usage = udepot_usage { keys, used_bytes, usable_bytes, capacity_bytes };
        Ok(())
    })
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn udepot_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
