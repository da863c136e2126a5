//! Reading and writing keys.

use std::ffi::c_void;

use udepot_binding::{Error, Kind, MAX_KEYS_PER_CALL, Result, Terms, Writes};

use crate::pointers::{array, bytes, offer, result, results};
use crate::status::{find, run, udepot_status};
use crate::store::udepot_store;
use crate::value::udepot_value;

/// What must hold for a write to happen. An expired key is absent.
#[repr(C)]
#[allow(dead_code)]
pub enum udepot_condition {
    UDEPOT_ALWAYS = 0,
    UDEPOT_IF_ABSENT = 1,
    UDEPOT_IF_PRESENT = 2,
    UDEPOT_IF_VERSION = 3,
}

/// What an operation of a batch does.
#[repr(C)]
#[allow(dead_code)]
pub enum udepot_action {
    UDEPOT_PUT = 0,
    UDEPOT_DELETE = 1,
    /// Nothing, but its condition must hold.
    UDEPOT_REQUIRE = 2,
}

/// The terms of a write. All zero is none.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct udepot_terms {
    /// A udepot_condition.
    pub condition: u32,
    /// For a put: kept with the value.
    pub flags: u32,
    /// For UDEPOT_IF_VERSION.
    pub version: u64,
    /// For a put: how long the value stays. Zero is for ever.
    pub ttl_ms: u64,
}

/// One of several keys.
#[repr(C)]
pub struct udepot_key {
    pub data: *const c_void,
    pub len: usize,
}

/// One member of a batch.
#[repr(C)]
pub struct udepot_operation {
    /// A udepot_action.
    pub action: u32,
    pub key: *const c_void,
    pub key_len: usize,
    pub value: *const c_void,
    pub value_len: usize,
    pub terms: udepot_terms,
}

fn terms_of(terms: Option<&udepot_terms>) -> Terms {
    terms.map_or_else(Terms::default, |&udepot_terms { condition, flags, version, ttl_ms }| Terms {
        condition,
        version,
        ttl_ms,
        flags,
    })
}

/// Reads a key's value, or returns UDEPOT_ABSENT. Unless it returns UDEPOT_OK, `value` is zeroed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_get(
    store: udepot_store,
    key: *const c_void,
    key_len: usize,
    value: *mut udepot_value,
) -> udepot_status {
    find(|| {
        // SAFETY: the crate's contract.
        let (value, key) = unsafe { (result("value", value)?, bytes("key", key, key_len)?) };
        *value = udepot_value::of(store.get()?.get(key)?);
        Ok(!value.data.is_null())
    })
}

/// Reads up to 65,536 keys as of one moment, into `count` values. That of an absent key is zeroed, and
/// so are all if the call fails for any key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_get_many(
    store: udepot_store,
    keys: *const udepot_key,
    count: usize,
    values: *mut udepot_value,
) -> udepot_status {
    run(|| {
        // SAFETY: the crate's contract.
        let (values, keys) =
            unsafe { (results("values", values, count)?, array("keys", keys, count)?) };
        if count > MAX_KEYS_PER_CALL {
            let message =
                format!("the call has {count} keys, and the limit is {MAX_KEYS_PER_CALL}");
            return Err(Error::new(Kind::TooLarge, message));
        }
        // SAFETY: the crate's contract.
        let keys = keys.iter().map(|key| unsafe { bytes("keys[].data", key.data, key.len) });
        let found = store.get()?.get_many(&keys.collect::<Result<Vec<_>>>()?)?;
        values.iter_mut().zip(found).for_each(|(place, value)| *place = udepot_value::of(value));
        Ok(())
    })
}

/// Stores a value. `terms` may be NULL, and so may `version`, which gets the new one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_put(
    store: udepot_store,
    key: *const c_void,
    key_len: usize,
    value: *const c_void,
    value_len: usize,
    terms: *const udepot_terms,
    version: *mut u64,
) -> udepot_status {
    run(|| {
        // SAFETY: the crate's contract.
        let (key, value, terms) = unsafe {
            (bytes("key", key, key_len)?, bytes("value", value, value_len)?, terms.as_ref())
        };
        let stored = store.get()?.put(key, value, terms_of(terms))?;
        // SAFETY: the crate's contract.
        unsafe { offer(version, stored) };
        Ok(())
    })
}

/// Deletes a key, or returns UDEPOT_ABSENT. `terms` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_delete(
    store: udepot_store,
    key: *const c_void,
    key_len: usize,
    terms: *const udepot_terms,
) -> udepot_status {
    find(|| {
        // SAFETY: the crate's contract.
        let (key, terms) = unsafe { (bytes("key", key, key_len)?, terms.as_ref()) };
        store.get()?.delete(key, terms_of(terms))
    })
}

/// Adds to a key's decimal number atomically. An absent key counts as zero. `sum` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_increment(
    store: udepot_store,
    key: *const c_void,
    key_len: usize,
    amount: i64,
    sum: *mut i64,
) -> udepot_status {
    run(|| {
        // SAFETY: the crate's contract.
        let number = store.get()?.increment(unsafe { bytes("key", key, key_len) }?, amount)?;
        // SAFETY: the crate's contract.
        unsafe { offer(sum, number) };
        Ok(())
    })
}

/// Has a key stay for `ttl_ms` from now, or for ever if that is 0. It may return UDEPOT_ABSENT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_touch(
    store: udepot_store,
    key: *const c_void,
    key_len: usize,
    ttl_ms: u64,
) -> udepot_status {
    // SAFETY: the crate's contract.
    find(|| store.get()?.touch(unsafe { bytes("key", key, key_len) }?, ttl_ms))
}

/// Carries out all of the operations or none, even across a crash. They may come to 2 MiB, with 80
/// bytes for each. `versions`, unless NULL, gets each one's key's version afterwards, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_apply(
    store: udepot_store,
    operations: *const udepot_operation,
    count: usize,
    versions: *mut u64,
) -> udepot_status {
    run(|| {
        let mut writes = Writes::default();
        // SAFETY: the crate's contract.
        for one in unsafe { array("operations", operations, count) }? {
            // SAFETY: the crate's contract.
            let (key, value) = unsafe {
                (bytes("key", one.key, one.key_len)?, bytes("value", one.value, one.value_len)?)
            };
            writes.push(one.action, key, value, terms_of(Some(&one.terms)))?;
        }
        let applied = store.get()?.apply(&writes)?;
        if !versions.is_null() {
            // SAFETY: the crate's contract.
            let versions = unsafe { results("versions", versions, count) }?;
            versions.iter_mut().zip(applied).for_each(|(place, version)| *place = version);
        }
        Ok(())
    })
}
