//! What differs between operating systems.
//!
//! Two modules offer the same names. `linux` uses all that Linux has. `portable` uses little beyond
//! POSIX: it reads and writes files through the page cache, and does without what is only for speed.
//! It serves macOS, and also Linux in a build with the variable `UDEPOT_PORTABLE` set. The back ends
//! other than `blocking` exist only beside `linux`.

#[cfg(not(portable))]
mod linux;
#[cfg(portable)]
mod portable;

#[cfg(not(portable))]
pub use linux::*;
#[cfg(portable)]
pub use portable::*;

/// Whether this build has only the portable form, and so only the `blocking` back end.
pub const IS_PORTABLE: bool = cfg!(portable);

/// The smallest unit in which any device is read or written.
pub(crate) const SECTOR_BYTES: usize = 512;
/// The largest alignment that a buffer has, and so the largest that direct I/O may need.
pub(crate) const MAX_ALIGNMENT: usize = 4096;

/// What the system does for a file or a block device that has been prepared for a store.
pub(crate) struct FileTraits {
    /// What direct I/O needs, or `None` if I/O goes through the page cache.
    pub(crate) direct_alignment: Option<usize>,
    /// See [`Device::block_bytes`](crate::Device::block_bytes).
    pub(crate) block_bytes: usize,
    /// Whether one direct write can be durable by itself.
    pub(crate) honours_dsync: bool,
    pub(crate) discards: bool,
}

/// Takes this process out of its supplementary groups, as root must before it becomes another user.
pub fn leave_groups() -> std::io::Result<()> {
    // SAFETY: the list is empty, so the call reads nothing.
    match unsafe { libc::setgroups(0, std::ptr::null()) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}
