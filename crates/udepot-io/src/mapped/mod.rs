//! The mapped back end. On a DAX file a write is a copy and a write-back of cache lines, and is
//! durable at once. On a disk's file, the copy goes to the page cache, and a flush is `msync`. On
//! tmpfs there is only the copy.

mod faults;
mod lines;
mod mapping;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;

use rustix::fs::{Advice, FsWord, fadvise, fstatfs};
use udepot_types::sync::RwLock;

use crate::device::{Abilities, Access, Medium};
use crate::file::FileMedium;
use crate::queue::{Completion, Kind, Operation, Perform, Queue, Routed};
use crate::{Backend, Doorbell};
use mapping::Mapping;

/// What a lost page reads as. Zeros could pass for space that was never written.
const LOST_BYTE: u8 = 0xdb;
/// On tmpfs, mapping the pages of a write this long at once costs less than their faults.
const POPULATED_BYTES: usize = 32 << 10;

pub(crate) struct MappedMedium {
    view: Arc<View>,
    file: FileMedium,
    writes: bool,
}

/// What lies behind the mapping.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Backing {
    /// Persistent memory, which is mapped with `MAP_SYNC`.
    Dax,
    PageCache,
    /// The pages are all that there is, so a flush has nothing to do.
    Tmpfs,
}

struct View {
    file: Arc<File>,
    /// Replaced when the file grows.
    mapping: RwLock<Mapping>,
    backing: Backing,
    /// Whether a process that died may have left cache lines that were not written back.
    is_first_flush: AtomicBool,
    has_logged_loss: AtomicBool,
}

impl MappedMedium {
    pub(crate) fn new(file: FileMedium, access: Access) -> io::Result<Self> {
        faults::prepare()?;
        let (handle, writes) = (file.file.clone(), access.writes());
        let backing = if lines::IS_SUPPORTED && Mapping::new(&handle, 1, false, true).is_ok() {
            Backing::Dax
        } else if fstatfs(&handle)?.f_type == libc::TMPFS_MAGIC as FsWord {
            Backing::Tmpfs
        } else {
            Backing::PageCache
        };
        let view = Arc::new(View {
            file: handle,
            mapping: RwLock::new(Mapping::EMPTY),
            backing,
            is_first_flush: AtomicBool::new(true),
            has_logged_loss: AtomicBool::new(false),
        });
        let medium = Self { view, file, writes };
        if backing == Backing::PageCache && access != Access::Probe {
            // After a failed write-back the cache can hold clean pages that the disk never got.
            fadvise(&medium.view.file, 0, None, Advice::DontNeed)?;
        }
        medium.map().map(|()| medium)
    }

    fn map(&self) -> io::Result<()> {
        let (view, len) = (&self.view, self.file.size()?.try_into().map_err(io::Error::other)?);
        *view.mapping.write() =
            Mapping::new(&view.file, len, self.writes, view.backing == Backing::Dax)?;
        Ok(())
    }
}

impl View {
    /// # Safety
    /// As for [`Perform::perform`].
    unsafe fn perform_unmapped(&self, operation: Operation) -> io::Result<usize> {
        // SAFETY: the caller's promise is the same.
        let moved = unsafe { self.file.perform(operation) }?;
        if operation.kind != Kind::Read {
            // No flush of the mapping would cover this write.
            self.file.sync_data()?;
        }
        Ok(moved)
    }

    /// Reads page by page. A page that is poisoned or cut off is lost for good, so it reads as bytes
    /// that fail every checksum, and costs only its own records. A disk's failure may pass, so it
    /// stays an error.
    ///
    /// # Safety
    /// As for [`Perform::perform`], and the read's bytes must be mapped at `place`.
    #[cold]
    unsafe fn read_around_faults(&self, place: *const u8, read: Operation) -> io::Result<()> {
        let (page_bytes, mut done) = (rustix::param::page_size(), 0);
        while done < read.len {
            let offset = read.offset + done as u64;
            let (from, to) = (place.wrapping_add(done), read.start.wrapping_add(done));
            let len = (page_bytes - offset as usize % page_bytes).min(read.len - done);
            // SAFETY: these are parts of the ranges that the caller vouches for.
            if !unsafe { faults::copy(from, to, len) } {
                let cause = match offset < self.file.metadata()?.len() {
                    false => "the file has been truncated",
                    true if self.backing == Backing::Dax => "the persistent memory has failed",
                    true => return Err(io::Error::from_raw_os_error(libc::EIO)),
                };
                if !self.has_logged_loss.swap(true, SeqCst) {
                    tracing::error!("{cause}: the data at byte {offset} is lost, and perhaps more");
                }
                // SAFETY: as above.
                unsafe { to.write_bytes(LOST_BYTE, len) };
            }
            done += len;
        }
        Ok(())
    }
}

impl Perform for View {
    unsafe fn perform(&self, operation: Operation) -> io::Result<usize> {
        let (Operation { kind, offset, start, len, .. }, mapping) =
            (operation, self.mapping.read());
        let place = match kind {
            Kind::Flush
                if self.backing != Backing::PageCache && !self.is_first_flush.load(SeqCst) =>
            {
                return Ok(0);
            }
            Kind::Flush => {
                mapping.sync()?;
                self.is_first_flush.store(false, SeqCst);
                return Ok(0);
            }
            _ if kind.is_management() => return Err(io::ErrorKind::Unsupported.into()),
            _ => mapping.find(offset, len),
        };
        let Some(place) = place else {
            // A file gets its superblock before its size.
            // SAFETY: the caller's promise is the same.
            return unsafe { self.perform_unmapped(operation) };
        };
        let is_long_write = kind != Kind::Read && len >= POPULATED_BYTES;
        if self.backing == Backing::PageCache || self.backing == Backing::Tmpfs && is_long_write {
            mapping.populate(offset, len, kind != Kind::Read);
        }
        // SAFETY: both ranges are valid while the lock is held, and no reference points into the
        // mapping. A read that races with a write gets any bytes, as it would from a drive.
        unsafe {
            if kind == Kind::Read {
                if !faults::copy(place, start, len) {
                    self.read_around_faults(place, operation)?;
                }
            } else if !faults::copy(start, place, len)
                || self.backing == Backing::Dax && !lines::write_back(place, len)
            {
                if offset + len as u64 > self.file.metadata()?.len() {
                    return Err(io::Error::other("the file has been truncated"));
                }
                // The system call clears poison, or else names the cause.
                return self.perform_unmapped(operation);
            }
        }
        if kind == Kind::DurableWrite && self.backing == Backing::PageCache {
            mapping.sync()?;
        }
        Ok(len)
    }
}

impl Medium for MappedMedium {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn abilities(&self) -> Abilities {
        let (backing, file) = (self.view.backing, self.file.abilities());
        let is_cached = backing == Backing::PageCache;
        // The kernel writes back whole pages of a mapping.
        let page_bytes = if is_cached { rustix::param::page_size() } else { 0 };
        let block_bytes = file.block_bytes.max(page_bytes);
        Abilities {
            block_bytes,
            is_direct: backing == Backing::Dax,
            has_durable_writes: !is_cached,
            ..file
        }
    }

    fn backend(&self) -> Backend {
        Backend::Mapped
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.file.allocate(bytes).and_then(|()| self.map())
    }

    fn make_private(&self) -> io::Result<()> {
        self.file.make_private()
    }

    fn abandon(&self) {
        *self.view.mapping.write() = Mapping::EMPTY;
        self.file.abandon();
    }

    fn read_blocking(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let (start, len) = (into.as_mut_ptr(), into.len());
        let read = Operation { token: 0, kind: Kind::Read, offset, start, len };
        // SAFETY: the memory is borrowed until the call returns.
        let moved = unsafe { self.view.perform(read) }?;
        if moved == len { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn release(&self) {
        // The next owner may shorten the file, or put other data there.
        *self.view.mapping.write() = Mapping::EMPTY;
        self.file.release();
    }

    fn queue(&self, doorbell: &Doorbell) -> io::Result<Box<dyn Queue>> {
        let queue = Box::new(Copier { view: self.view.clone(), queued: Vec::new() });
        if self.view.backing != Backing::PageCache {
            return Ok(queue);
        }
        let waits = |kind| matches!(kind, Kind::Flush | Kind::DurableWrite);
        Ok(Routed::to_threads(queue, waits, self.view.clone(), doorbell))
    }
}

/// Completes each operation in the turn that submits it.
struct Copier {
    view: Arc<View>,
    queued: Vec<Operation>,
}

impl Queue for Copier {
    unsafe fn push(&mut self, operation: Operation) {
        self.queued.push(operation);
    }

    fn turn(&mut self, _: &Waker, completions: &mut Vec<Completion>) {
        for operation in self.queued.drain(..) {
            // SAFETY: `push` vouches for the memory.
            completions.push((operation.token, unsafe { self.view.perform(operation) }));
        }
    }

    fn may_have_completions(&mut self) -> bool {
        !self.queued.is_empty()
    }
}
