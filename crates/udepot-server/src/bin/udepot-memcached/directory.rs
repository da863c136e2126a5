//! Where the items go when the flags name no file.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Gid, Uid, setegid};

const USUAL: &str = "/var/tmp";
const LASTING: &str = "/var/cache";
const ADVICE: &str = "name another place with -o ext_path=FILE:SIZE";

/// The directory to hold the private one: systemd's cache directory for the service, `TMPDIR` or
/// `/var/tmp`. Call it before root becomes a user of `group`.
///
/// memcached's stock units start as root and have a `/var/tmp` that is wiped at each stop. They get
/// a directory in `/var/cache`.
pub(crate) fn parent(group: Gid) -> PathBuf {
    let mut named = ["CACHE_DIRECTORY", "TMPDIR"].into_iter().filter_map(std::env::var_os);
    let parent = match named.find(|path| !path.is_empty()) {
        Some(path) => path.into(),
        None if is_temporary(USUAL.as_ref()) && Uid::effective().is_root() => {
            make_for(group).unwrap_or_else(|_| USUAL.into())
        }
        None => USUAL.into(),
    };
    if is_temporary(&parent) {
        tracing::warn!(
            "the items will not survive a restart of the service or the machine, since {parent:?} \
             is private (PrivateTmp) or in memory: set User= and CacheDirectory= in the unit, or \
             {ADVICE}"
        );
    }
    parent
}

/// Whether the path is on a tmpfs, or on a mount that systemd removes with the service.
fn is_temporary(path: &Path) -> bool {
    let (Ok(mounts), Ok(path)) = (fs::read_to_string("/proc/self/mountinfo"), path.canonicalize())
    else {
        return false;
    };
    let holders = mounts.lines().filter_map(|mount| {
        let (place, filesystem) = mount.split_once(" - ")?;
        let [_, _, _, root, point, ..] = place.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_temporary = root.contains("/systemd-private-") || filesystem.starts_with("tmpfs ");
        path.starts_with(point).then_some((point.len(), is_temporary))
    });
    // Of equal mount points the last is on top, and `max_by_key` gives the last.
    holders.max_by_key(|&(length, _)| length).is_some_and(|(_, is_temporary)| is_temporary)
}

/// Makes a directory in which `group` can create its own. The stock units take away root's right
/// to change a file's owner, so the directory gets its group from its creator.
fn make_for(group: Gid) -> io::Result<PathBuf> {
    let (path, own) = (Path::new(LASTING).join(format!("udepot-group-{group}")), Gid::effective());
    setegid(group)?;
    let made =
        create(&path).and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o1770)));
    setegid(own)?;
    made.map(|()| path)
}

fn create(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}

/// A directory in `parent` that only this user can enter.
pub(crate) fn private(parent: &Path) -> Result<PathBuf> {
    let user = Uid::effective();
    let path = parent.join(format!("udepot-memcached-{user}"));
    create(&path).with_context(|| format!("cannot create {path:?}; {ADVICE}"))?;
    let found = path.symlink_metadata()?;
    let is_private = found.is_dir() && found.uid() == user.as_raw() && found.mode() & 0o077 == 0;
    ensure!(is_private, "{path:?} is not a directory of this user alone; {ADVICE}");
    Ok(path)
}
