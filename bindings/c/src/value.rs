//! Bytes that the library lends to its caller.

use std::ffi::c_void;
use std::ptr;

use udepot_binding::{Error, Value, guard};

/// A value, or a key from a scan, in the library's buffer. It may outlive its store. Give it to
/// udepot_value_free() once.
#[repr(C)]
pub struct udepot_value {
    /// NULL only if there is no value. No zero byte is added at its end.
    pub data: *const c_void,
    pub len: usize,
    /// Of the write that stored it.
    pub version: u64,
    /// In milliseconds since 1970. Zero is never.
    pub expiry_ms: u64,
    pub flags: u32,
    /// The library's own.
    pub owner: *mut c_void,
}

enum Owner {
    Value(Value),
    Key(Vec<u8>),
}

impl Default for udepot_value {
    fn default() -> Self {
        Self {
            data: ptr::null(),
            len: 0,
            version: 0,
            expiry_ms: 0,
            flags: 0,
            owner: ptr::null_mut(),
        }
    }
}

impl udepot_value {
    #[inline]
    fn lend(owner: Owner) -> Self {
        let owner = Box::new(owner);
        let bytes: &[u8] = match &*owner {
            Owner::Value(value) => value,
            Owner::Key(key) => key,
        };
        let (data, len) = (bytes.as_ptr().cast(), bytes.len());
        Self { data, len, owner: Box::into_raw(owner).cast(), ..Self::default() }
    }

    #[inline]
    pub(crate) fn of(value: Option<Value>) -> Self {
        value.map_or_else(Self::default, |value| {
            let (version, expiry_ms, flags) = (value.version(), value.expiry_ms(), value.flags());
            Self { version, expiry_ms, flags, ..Self::lend(Owner::Value(value)) }
        })
    }

    pub(crate) fn of_key(key: Vec<u8>) -> Self {
        Self::lend(Owner::Key(key))
    }
}

/// Releases a value, and zeroes it. NULL and a zeroed value are allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_value_free(value: *mut udepot_value) {
    // SAFETY: the crate's contract.
    let owner = unsafe { value.as_mut() }.map(|value| std::mem::take(value).owner);
    if let Some(owner) = owner.filter(|owner| !owner.is_null()) {
        // SAFETY: `lend` made it from a box, and the caller's only copy is gone.
        let owner = unsafe { Box::from_raw(owner.cast::<Owner>()) };
        _ = guard::<_, Error>(|| {
            drop(owner);
            Ok(())
        });
    }
}
