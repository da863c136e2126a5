//! What the running kernel's version tells of its faults.

use std::ffi::CStr;

/// Whether a direct write with `RWF_DSYNC` is durable in a file's preallocated space.
pub(crate) fn syncs_preallocated_extents() -> bool {
    // SAFETY: the structure is arrays of bytes, which the call ends with a zero.
    let release = unsafe {
        let mut names: libc::utsname = std::mem::zeroed();
        libc::uname(&raw mut names);
        CStr::from_ptr(names.release.as_ptr()).to_string_lossy().into_owned()
    };
    is_sound(&release)
}

/// Twice Linux has not flushed the record that an extent is now written: until commit 0929d8580071,
/// and from d279c80e0bac (6.15) until 6b65028e2b51 (6.16.4 and 6.17-rc3).
fn is_sound(release: &str) -> bool {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit());
    let version = [(); 3].map(|()| numbers.next().and_then(|text| text.parse().ok()).unwrap_or(0));
    let is_early_candidate = version == [6, 17, 0] && release.contains("rc");
    version >= [5, 0, 0] && !([6, 15, 0]..[6, 16, 4]).contains(&version) && !is_early_candidate
}

#[test]
fn the_kernels_that_lose_such_writes_are_known() {
    for release in ["4.19.0", "6.15", "6.15.11-200.fc42.x86_64", "6.16.3+deb13", "6.17.0-rc1", ""] {
        assert!(!is_sound(release), "{release}");
    }
    for release in ["5.15.0-91-generic", "6.14.11", "6.16.4", "6.16.12-arch1-1", "6.17.0", "7.0"] {
        assert!(is_sound(release), "{release}");
    }
}
