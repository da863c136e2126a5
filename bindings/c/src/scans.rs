//! Going through a pool.

use std::ffi::c_void;

use udepot_binding::{Handles, Scan};

use crate::pointers::{bytes, offer, result};
use crate::status::{find, run, udepot_status};
use crate::store::udepot_store;
use crate::value::udepot_value;

static SCANS: Handles<Scan> = Handles::new("scan");

/// A handle on a scan.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct udepot_scan {
    pub id: u64,
}

/// Starts going through the keys that start with `prefix`, in no order. It reads the whole pool,
/// whatever the prefix. A key that is present all along appears exactly once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_scan_open(
    store: udepot_store,
    prefix: *const c_void,
    prefix_len: usize,
    with_values: bool,
    scan: *mut udepot_scan,
) -> udepot_status {
    run(|| {
        // SAFETY: the crate's contract.
        let (scan, prefix) =
            unsafe { (result("scan", scan)?, bytes("prefix", prefix, prefix_len)?) };
        scan.id = SCANS.insert(store.get()?.scan(prefix, with_values)?)?;
        Ok(())
    })
}

/// Gives the next key and its value, each to be freed, or returns UDEPOT_ABSENT at the end.
/// `value` may be NULL. After UDEPOT_DAMAGED, the rest follow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_scan_next(
    scan: udepot_scan,
    key: *mut udepot_value,
    value: *mut udepot_value,
) -> udepot_status {
    find(|| {
        // SAFETY: the crate's contract.
        let key = unsafe {
            offer(value, udepot_value::default());
            result("key", key)?
        };
        let Some(found) = SCANS.get(scan.id)?.next()? else { return Ok(false) };
        *key = udepot_value::of_key(found.0);
        if !value.is_null() {
            // SAFETY: the crate's contract.
            unsafe { offer(value, udepot_value::of(found.1)) };
        }
        Ok(true)
    })
}

/// Releases a scan, whether or not it has ended.
#[unsafe(no_mangle)]
pub extern "C" fn udepot_scan_close(scan: udepot_scan) -> udepot_status {
    run(|| SCANS.remove(scan.id).map(drop))
}
