//! Key spaces.

use std::ffi::{CString, c_char, c_void};

use udepot_binding::Error;

use crate::pointers::{result, text};
use crate::status::{run, udepot_status};
use crate::store::{STORES, udepot_store};

/// A pool's state.
#[repr(C)]
pub struct udepot_pool_info {
    /// The default pool's is empty.
    pub name: *const c_char,
    /// An expired one counts until it is swept.
    pub keys: u64,
    pub bytes: u64,
    /// UINT64_MAX is none.
    pub quota_bytes: u64,
    pub ordered: bool,
}

/// Creates a pool, whose keys and values may take `quota_bytes`, or any amount if that is 0 or
/// UINT64_MAX.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_pool_create(
    store: udepot_store,
    name: *const c_char,
    quota_bytes: u64,
) -> udepot_status {
    let quota_bytes = (1..u64::MAX).contains(&quota_bytes).then_some(quota_bytes);
    // SAFETY: the crate's contract.
    run(|| store.get()?.create_pool(unsafe { text("name", name) }?, quota_bytes, false).map(drop))
}

/// Gives a handle on a pool, to be released by udepot_close().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_pool_open(
    store: udepot_store,
    name: *const c_char,
    pool: *mut udepot_store,
) -> udepot_status {
    run(|| {
        // SAFETY: the crate's contract.
        let (pool, name) = unsafe { (result("pool", pool)?, text("name", name)?) };
        pool.id = STORES.insert(store.get()?.pool(name)?)?;
        Ok(())
    })
}

/// Removes a pool and its keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_pool_drop(
    store: udepot_store,
    name: *const c_char,
) -> udepot_status {
    // SAFETY: the crate's contract.
    run(|| store.get()?.drop_pool(unsafe { text("name", name) }?))
}

/// Calls `visit` for each pool, in the order of their names. What it is shown lasts until it
/// returns. It may call the library, and may not throw or jump out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_pool_list(
    store: udepot_store,
    visit: Option<unsafe extern "C" fn(context: *mut c_void, pool: *const udepot_pool_info)>,
    context: *mut c_void,
) -> udepot_status {
    run(|| {
        let visit = visit.ok_or_else(|| Error::invalid("`visit` is NULL"))?;
        for pool in store.get()?.pools()? {
            let name = CString::new(pool.name).map_err(Error::invalid)?;
            let (keys, bytes, quota_bytes) =
                (pool.keys, pool.bytes, pool.quota_bytes.unwrap_or(!0));
            // SAFETY: the crate's contract.
            unsafe {
                visit(
                    context,
                    &udepot_pool_info {
                        name: name.as_ptr(),
                        keys,
                        bytes,
                        quota_bytes,
                        ordered: pool.is_ordered,
                    },
                )
            };
        }
        Ok(())
    })
}

/// Makes the handle's pool ordered, for ranges, or removes its order. The pool goes on serving.
#[unsafe(no_mangle)]
pub extern "C" fn udepot_set_ordered(store: udepot_store, ordered: bool) -> udepot_status {
    run(|| store.get()?.set_ordered(ordered))
}

/// Removes every key of the handle's pool, with one small write.
#[unsafe(no_mangle)]
pub extern "C" fn udepot_clear(store: udepot_store) -> udepot_status {
    run(|| store.get()?.clear())
}
