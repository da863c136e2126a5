//! Going through a pool.

use std::ffi::c_void;

use udepot_binding::{Bounds, Handles, Scan};

use crate::keys::udepot_key;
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
/// whatever the prefix. The keys are those of one moment.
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

/// Which keys of an ordered pool to read. A key must meet every field, and all zero is every key.
#[repr(C)]
pub struct udepot_range {
    /// What the keys start with.
    pub prefix: udepot_key,
    /// No key is below this.
    pub start: udepot_key,
    /// Every key is below this, unless its data is NULL.
    pub end: udepot_key,
    /// The key to resume behind, unless its data is NULL.
    pub after: udepot_key,
    /// The most keys to read. Zero is no limit.
    pub limit: u64,
    /// Whether to read from the greatest key down.
    pub reverse: bool,
}

/// Starts going through a range of an ordered pool, in order and as of one moment. `range` may be
/// NULL, for every key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_range_open(
    store: udepot_store,
    range: *const udepot_range,
    with_values: bool,
    scan: *mut udepot_scan,
) -> udepot_status {
    run(|| {
        // SAFETY: the crate's contract.
        let (scan, range) = unsafe { (result("scan", scan)?, range.as_ref()) };
        // SAFETY: the crate's contract.
        let key = |what, key: &udepot_key| unsafe { bytes(what, key.data, key.len) };
        let optional = |what, given: &udepot_key| {
            key(what, given).map(|key| (!given.data.is_null()).then_some(key))
        };
        let bounds = match range {
            None => Bounds::default(),
            Some(range) => Bounds {
                prefix: key("range.prefix", &range.prefix)?,
                start: key("range.start", &range.start)?,
                end: optional("range.end", &range.end)?,
                after: optional("range.after", &range.after)?,
                is_reversed: range.reverse,
                limit: (range.limit > 0).then_some(range.limit),
            },
        };
        scan.id = SCANS.insert(store.get()?.range(bounds, with_values)?)?;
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
