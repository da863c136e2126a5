//! The benchmark's files. They are in directories of its own making, so that they can be nobody
//! else's, and each goes when it is dropped.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, FsWord, SeekFrom, fadvise, seek};
use rustix::io::Errno;
use tempfile::TempDir;
use udepot_io::Device;
use udepot_log::Geometry;

pub(crate) const FILE_NAME: &str = "bench.udepot";
const TMPFS_MAGIC: FsWord = 0x0102_1994;

/// A directory for one contender.
pub(crate) struct Scratch {
    directory: TempDir,
}

impl Scratch {
    pub(crate) fn new(parent: &Path) -> Result<Self> {
        let directory =
            tempfile::Builder::new().prefix("udepot-bench-").tempdir_in(parent).with_context(
                || format!("cannot write in {}: choose another --dir", parent.display()),
            )?;
        let scratch = Self { directory };
        // Freeing the extents of earlier files is work that would fall into the next measurement.
        scratch.sync_filesystem()?;
        Ok(scratch)
    }

    /// A directory on tmpfs.
    pub(crate) fn in_memory() -> Result<Self> {
        let scratch = Self::new(Path::new("/dev/shm"))?;
        ensure!(scratch.is_on_tmpfs()?, "/dev/shm is not a tmpfs");
        Ok(scratch)
    }

    /// Has the filesystem write all that it has put off.
    pub(crate) fn sync_filesystem(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(File::open(self.directory())?)?)
    }

    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Whether its files are in memory.
    pub(crate) fn is_on_tmpfs(&self) -> Result<bool> {
        Ok(rustix::fs::statfs(self.directory())?.f_type == TMPFS_MAGIC)
    }

    /// Where its store goes, if it has one.
    pub(crate) fn file(&self) -> PathBuf {
        self.directory().join(FILE_NAME)
    }

    /// What the store's reads are aligned to. The store must be closed.
    pub(crate) fn alignment(&self) -> Result<u64> {
        Ok(Device::open(&self.file(), false, None)?.alignment() as u64)
    }

    /// The part of the file that holds segments.
    pub(crate) fn segments(&self) -> Result<Range<u64>> {
        Ok(Geometry::DATA_OFFSET..self.file().metadata()?.len())
    }

    /// Writes zeros to the parts of `span` that were never written, such as the ends of segments.
    /// They read as zeros already, but without I/O. The store must be closed.
    pub(crate) fn fill_holes(&self, mut span: Range<u64>) -> Result<()> {
        let mut file = OpenOptions::new().write(true).open(self.file())?;
        while let Some(hole) = first_hole(&file, &span)? {
            span.start = hole.end;
            file.seek(io::SeekFrom::Start(hole.start))?;
            let mut zeros =
                io::BufReader::with_capacity(1 << 20, io::repeat(0).take(hole.end - hole.start));
            io::copy(&mut zeros, &mut file)?;
        }
        file.sync_all()?;
        Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
    }
}

fn first_hole(file: &File, span: &Range<u64>) -> Result<Option<Range<u64>>> {
    if span.is_empty() {
        return Ok(None);
    }
    let start = seek(file, SeekFrom::Hole(span.start))?;
    if start >= span.end {
        return Ok(None);
    }
    let end = match seek(file, SeekFrom::Data(start)) {
        Err(Errno::NXIO) => span.end,
        other => other?,
    };
    Ok(Some(start..end.min(span.end)))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn filling_holes_leaves_none_and_changes_no_byte() {
        const MIB: u64 = 1 << 20;
        let scratch = Scratch::new(&std::env::temp_dir()).unwrap();
        let file = File::create(scratch.file()).unwrap();
        file.set_len(4 * MIB).unwrap();
        let mut expected = vec![0; 4 * MIB as usize];
        for offset in [0, MIB - 1, 2 * MIB] {
            file.write_all_at(b"data", offset).unwrap();
            expected[offset as usize..][..4].copy_from_slice(b"data");
        }

        scratch.fill_holes(MIB / 2..3 * MIB).unwrap();
        assert!(seek(&file, SeekFrom::Hole(MIB / 2)).unwrap() >= 3 * MIB);
        assert!(std::fs::read(scratch.file()).unwrap() == expected);
    }
}
