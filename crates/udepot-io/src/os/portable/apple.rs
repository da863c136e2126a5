//! The calls that only macOS has.

use std::ffi::{CStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// On macOS `fsync` leaves the data in the drive's volatile cache, and only `F_FULLFSYNC` flushes
/// that. A filesystem that refuses the call fails the write, since nothing weaker would be durable.
pub(crate) fn flush(file: &File) -> io::Result<()> {
    Ok(rustix::fs::fcntl_fullfsync(file)?)
}

/// A path by which this process can open `file` again. On macOS a file that is being built has a name.
pub fn path_of(file: &File) -> io::Result<PathBuf> {
    Ok(OsString::from_vec(rustix::fs::getpath(file)?.into_bytes()).into())
}

/// A text that is different after each boot.
pub fn boot_id() -> Option<String> {
    let mut text = [0_u8; 64];
    let (name, mut len) = (c"kern.bootsessionuuid", text.len());
    // SAFETY: the call writes at most `len` bytes to `text`, and is given no new value to read.
    let failure = unsafe {
        libc::sysctlbyname(
            name.as_ptr(),
            text.as_mut_ptr().cast(),
            &raw mut len,
            std::ptr::null_mut(),
            0,
        )
    };
    let text = CStr::from_bytes_until_nul(&text).ok().filter(|_| failure == 0)?;
    Some(text.to_string_lossy().into_owned())
}
