//! Files and block devices: opening, locking, direct I/O and the choice of back end.

use std::fs::{File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{self, OFlags};
use udepot_types::sync::Mutex;

use crate::device::{Abilities, Access, Medium, unsuitable};
use crate::os::{self, FileTraits, SECTOR_BYTES};
use crate::queue::{self, Perform, Queue};
use crate::{Backend, Doorbell};

/// A killed process keeps its lock until the kernel has finished its I/O.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const PRIVATE_MODE: u32 = 0o600;

pub(crate) struct FileMedium {
    pub(crate) file: Arc<File>,
    /// `None` if it is in no directory yet.
    path: Option<PathBuf>,
    created: bool,
    /// The mode that the file had when it was opened.
    first_mode: Permissions,
    /// The process that holds the lock. A child shares the lock, and must not release it.
    process: u32,
    raw: bool,
    traits: FileTraits,
    /// A block device's exclusive claim, which also keeps it from being mounted.
    claim: Mutex<Option<File>>,
    backend: Mutex<Backend>,
    may_fall_back: bool,
}

impl FileMedium {
    pub(crate) fn open(path: &Path, access: Access, backend: Option<Backend>) -> io::Result<Self> {
        let (create, writes) = (access == Access::Create, access.writes());
        let created = create && !path.try_exists()?;
        let mut options = OpenOptions::new();
        // Opening a pipe for reading would wait for a writer.
        options.custom_flags(if writes { 0 } else { libc::O_NONBLOCK });
        let file = options.read(true).write(writes).create(create).mode(PRIVATE_MODE).open(path)?;
        fs::fcntl_setfl(&file, fs::fcntl_getfl(&file)? - OFlags::NONBLOCK)?;
        let metadata = file.metadata()?;
        let kind = metadata.file_type();
        let raw = kind.is_block_device();
        if !raw && !kind.is_file() {
            return Err(unsuitable("it is neither a regular file nor a block device"));
        }
        if access != Access::Probe {
            patiently(|| match if writes { file.try_lock() } else { file.try_lock_shared() } {
                Err(TryLockError::WouldBlock) => Err(ErrorKind::ResourceBusy.into()),
                other => Ok(other?),
            })?;
        }
        let claim = || options.create(false).custom_flags(libc::O_EXCL).open(path);
        Ok(Self {
            claim: Mutex::new((raw && writes).then(|| patiently(claim)).transpose()?),
            traits: os::prepare_file(&file, (access != Access::Probe).then_some(path), writes)?,
            file: Arc::new(file),
            path: (metadata.nlink() > 0).then(|| path.canonicalize()).transpose()?,
            created,
            first_mode: metadata.permissions(),
            process: std::process::id(),
            raw,
            backend: Mutex::new(backend.unwrap_or(queue::FIRST_CHOICE)),
            may_fall_back: backend.is_none(),
        })
    }
}

pub(crate) fn patiently<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(busy)
                if busy.kind() == ErrorKind::ResourceBusy && start.elapsed() < LOCK_PATIENCE =>
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}

impl Medium for FileMedium {
    fn size(&self) -> io::Result<u64> {
        (&*self.file).seek(SeekFrom::End(0))
    }

    fn abilities(&self) -> Abilities {
        let is_direct = self.traits.direct_alignment.is_some();
        Abilities {
            alignment: self.traits.direct_alignment.unwrap_or(SECTOR_BYTES),
            block_bytes: self.traits.block_bytes,
            is_direct,
            is_raw: self.raw,
            // Through the page cache, a failed write-back is reported to only one of those who wait.
            has_durable_writes: self.traits.honours_dsync && is_direct,
            discards: self.traits.discards,
            is_polled: self.backend() == Backend::Polled,
            zones: None,
        }
    }

    fn backend(&self) -> Backend {
        *self.backend.lock()
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        if self.raw {
            return Ok(());
        }
        // A failing `fallocate` first takes all the space that there is, from everyone else too.
        let space = fs::fstatvfs(&self.file)?;
        let free = space.f_bavail.saturating_mul(space.f_frsize);
        if space.f_blocks != 0 && free < bytes.saturating_sub(self.size()?) {
            let cause = format!("the filesystem has {free} bytes free, and {bytes} are needed");
            return Err(io::Error::new(ErrorKind::StorageFull, cause));
        }
        os::reserve(&self.file, bytes, self.path.as_deref())?;
        self.file.sync_all()?;
        let directory = self.path.as_deref().and_then(Path::parent);
        directory.map_or(Ok(()), |directory| File::open(directory)?.sync_all())
    }

    fn make_private(&self) -> io::Result<()> {
        if self.raw || self.created {
            return Ok(());
        }
        match self.file.set_permissions(Permissions::from_mode(PRIVATE_MODE)) {
            Err(refusal) if self.first_mode.mode() & 0o006 != 0 => Err(io::Error::new(
                refusal.kind(),
                format!("all users have access to it ({refusal}): `chmod o=` it, or remove it"),
            )),
            // Its owner has given it to this user through a group or an access list.
            _ => Ok(()),
        }
    }

    fn abandon(&self) {
        // The caller is already reporting the failure that led here.
        let _ =
            self.file.set_len(0).and_then(|()| self.file.set_permissions(self.first_mode.clone()));
        if let Some(path) = self.path.as_ref().filter(|_| self.created) {
            let _ = std::fs::remove_file(path);
        }
    }

    fn read_blocking(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(into, offset)
    }

    fn release(&self) {
        self.claim.lock().take();
        if self.process == std::process::id() {
            // If this fails, closing the file still unlocks it.
            let _ = self.file.unlock();
        }
    }

    fn blocking_calls(&self) -> Option<Arc<dyn Perform>> {
        Some(self.file.clone())
    }

    fn queue(&self, doorbell: &Doorbell) -> io::Result<Box<dyn Queue>> {
        let mut backend = self.backend.lock();
        loop {
            let error = match queue::open(*backend, &self.file, self.traits.discards, doorbell) {
                Ok(queue) => return Ok(queue),
                Err(error) => error,
            };
            let next = match *backend {
                Backend::Uring if self.may_fall_back => Backend::Aio,
                Backend::Aio if self.may_fall_back => Backend::Blocking,
                _ => {
                    return Err(io::Error::new(
                        error.kind(),
                        format!("{backend} is unavailable: {error}"),
                    ));
                }
            };
            tracing::warn!("{backend} is unavailable ({error}): falling back to {next}");
            *backend = next;
        }
    }
}

impl Drop for FileMedium {
    /// A child that was forked meanwhile shares the lock until it execs, unless it is released.
    fn drop(&mut self) {
        self.release();
    }
}
