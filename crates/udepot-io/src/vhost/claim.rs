//! Keeping a second uDepot away from a target. A socket cannot be locked, and a target may take
//! several clients.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::file::patiently;

/// Both parts are held until the claim is dropped, or the process ends.
pub(super) struct Claim {
    /// A name in the abstract namespace, which only this network namespace sees.
    _name: UnixDatagram,
    /// A locked file beside the socket, which other containers see, if the directory allows one.
    _file: Option<File>,
}

impl Claim {
    pub(super) fn new(socket: &Path) -> io::Result<Self> {
        let metadata = socket.metadata()?;
        let name = format!("udepot/{}/{}", metadata.dev(), metadata.ino());
        let name = SocketAddr::from_abstract_name(name)?;
        let _name = patiently(|| match UnixDatagram::bind_addr(&name) {
            Err(taken) if taken.kind() == ErrorKind::AddrInUse => {
                Err(ErrorKind::ResourceBusy.into())
            }
            other => other,
        })?;
        let mut path = socket.canonicalize()?.into_os_string();
        path.push(".lock");
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        // In a shared directory, the kernel may refuse `O_CREAT` on another user's file.
        let open = |more| rustix::fs::open(&path, flags | more, Mode::from_raw_mode(0o644));
        let _file = open(OFlags::CREATE).or_else(|_| open(OFlags::empty())).ok().map(File::from);
        patiently(|| match _file.as_ref().map(File::try_lock) {
            Some(Err(TryLockError::WouldBlock)) => Err(ErrorKind::ResourceBusy.into()),
            _ => Ok(()),
        })?;
        Ok(Self { _name, _file })
    }
}

#[test]
fn a_claim_shows_to_a_process_that_shares_only_the_directory() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("vhost.1");
    let _target = UnixDatagram::bind(&socket).unwrap();
    let claim = Claim::new(&socket).unwrap();
    let other = File::open(directory.path().join("vhost.1.lock")).unwrap();
    assert!(other.try_lock().is_err());
    drop(claim);
    other.try_lock().unwrap();
}
