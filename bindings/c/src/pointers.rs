//! Taking what a caller's pointers point to. Each must be null or valid, and a null is caught.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use udepot_binding::{Error, Result};

fn null(what: &str) -> Error {
    Error::invalid(format!("`{what}` is NULL"))
}

#[inline]
pub(crate) unsafe fn array<'a, T>(what: &str, start: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        Ok(&[])
    } else if start.is_null() {
        Err(null(what))
    } else if count > isize::MAX as usize / size_of::<T>() {
        Err(Error::invalid(format!("the length of `{what}` is {}", count as isize)))
    } else {
        // SAFETY: the caller's, and the length is one that an object can have.
        Ok(unsafe { std::slice::from_raw_parts(start, count) })
    }
}

#[inline]
pub(crate) unsafe fn bytes<'a>(what: &str, start: *const c_void, len: usize) -> Result<&'a [u8]> {
    // SAFETY: the caller's.
    unsafe { array(what, start.cast(), len) }
}

pub(crate) unsafe fn string<'a>(what: &str, start: *const c_char) -> Result<&'a [u8]> {
    // SAFETY: the caller's.
    (!start.is_null())
        .then(|| unsafe { CStr::from_ptr(start) }.to_bytes())
        .ok_or_else(|| null(what))
}

pub(crate) unsafe fn text<'a>(what: &str, start: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's.
    let bytes = unsafe { string(what, start) }?;
    str::from_utf8(bytes).map_err(|_| Error::invalid(format!("`{what}` is not UTF-8")))
}

/// Places for results. They are zeroed first, so that they are safe to release after a failure.
#[inline]
pub(crate) unsafe fn results<'a, T: Default>(
    what: &str,
    start: *mut T,
    count: usize,
) -> Result<&'a mut [T]> {
    // SAFETY: the caller's. They need not be initialised.
    if unsafe { array(what, start.cast::<MaybeUninit<T>>(), count) }?.is_empty() {
        return Ok(&mut []);
    }
    // SAFETY: the caller's, and each is initialised before the slice is made.
    unsafe {
        (0..count).for_each(|place| start.add(place).write(T::default()));
        Ok(std::slice::from_raw_parts_mut(start, count))
    }
}

#[inline]
pub(crate) unsafe fn result<'a, T: Default>(what: &str, place: *mut T) -> Result<&'a mut T> {
    // SAFETY: the caller's.
    Ok(&mut unsafe { results(what, place, 1) }?[0])
}

/// Gives a result that the caller may not want.
#[inline]
pub(crate) unsafe fn offer<T>(place: *mut T, value: T) {
    if !place.is_null() {
        // SAFETY: the caller's.
        unsafe { place.write(value) }
    }
}
