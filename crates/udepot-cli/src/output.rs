//! Where data goes. A regular file appears only when it is finished and durable.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;

use crate::arguments::StoreAt;
use crate::console::Console;
use crate::exit::{Failure, Status};
use crate::files::{BUFFER_BYTES, STANDARD, STORE, exists, kind_at};

/// The suffix of the last whole file, once one that lacks damaged keys has replaced it.
const KEPT: &str = ".before-damage";

pub(crate) struct Output {
    writer: BufWriter<File>,
    path: PathBuf,
    unnamed: Option<AtomicWriteFile>,
    /// Whether a file with content is at the path.
    replaces: bool,
    /// Whether the data lacks damaged keys.
    is_partial: bool,
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    [path.as_os_str(), suffix.as_ref()].into_iter().collect::<std::ffi::OsString>().into()
}

impl Output {
    pub(crate) fn standard(console: &Console) -> Result<Self> {
        console.give_up_output();
        Ok(Self::new(io::stdout().as_fd().try_clone_to_owned()?.into(), "/dev/stdout".as_ref()))
    }

    fn new(file: File, path: &Path) -> Self {
        let writer = BufWriter::with_capacity(BUFFER_BYTES, file);
        Self { writer, path: path.into(), unnamed: None, replaces: false, is_partial: false }
    }

    pub(crate) fn create(
        path: &Path,
        force: bool,
        store: &StoreAt,
        console: &Console,
    ) -> Result<Self> {
        if path == Path::new(STANDARD) || path == Path::new("/dev/stdout") {
            return Self::standard(console);
        }
        let failed = || format!("cannot create {path:?}");
        let refusal = |text| Failure(Status::Usage, format!("{path:?} {text}"));
        ensure!(!path.as_os_str().as_encoded_bytes().ends_with(b"/"), refusal("names a directory"));
        ensure!(!udepot_io::is_pci_name(path), refusal("is a drive that only a store can be on"));
        let (target, replaces) = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
                let text = "does not exist, and a new file among the devices would be in memory";
                ensure!(!udepot_io::is_among_drives(path), refusal(text));
                (path.into(), false)
            }
            other => {
                let old = other.with_context(failed)?;
                let source = store.path.metadata().ok().map(|source| (source.dev(), source.ino()));
                ensure!(Some((old.dev(), old.ino())) != source, refusal("is the store itself"));
                let has_content =
                    old.is_file() && old.len() > 0 || old.file_type().is_block_device();
                let is_store = has_content && kind_at(path) == Some(STORE);
                ensure!(!is_store, refusal("is another store, and was left as it is"));
                ensure!(force || !has_content, exists(path));
                if !old.is_file() {
                    return Ok(Self::new(
                        OpenOptions::new().write(true).open(path).with_context(failed)?,
                        path,
                    ));
                }
                (path.canonicalize()?, has_content)
            }
        };
        // An empty file's permissions were not chosen for this data.
        let unnamed = AtomicWriteFile::options().mode(0o600).preserve_mode(replaces).open(target);
        let unnamed = unnamed.with_context(failed)?;
        let output = Self::new(unnamed.as_file().try_clone()?, path);
        Ok(Self { unnamed: Some(unnamed), replaces, ..output })
    }

    pub(crate) fn is_terminal(&self) -> bool {
        self.writer.get_ref().is_terminal()
    }

    pub(crate) fn is_drive(&self) -> io::Result<bool> {
        Ok(self.writer.get_ref().metadata()?.file_type().is_block_device())
    }

    /// For data that lacks damaged keys: keeps the file that it replaces, which may be their last
    /// copy. A file that is kept already stays, since no whole one has been written since.
    /// Returns a sentence that says so.
    pub(crate) fn keep_earlier(&mut self) -> Result<String> {
        self.is_partial = true;
        if !self.replaces {
            return Ok(String::new());
        }
        let earlier = self.path.canonicalize()?;
        let kept = with_suffix(&earlier, KEPT);
        if kept.exists() {
            return Ok(format!(" {kept:?} is from before an earlier damage, and stays."));
        }
        // Not every filesystem has links.
        let linked = fs::hard_link(&earlier, &kept).or_else(|_| fs::rename(&earlier, &kept));
        linked.with_context(|| format!("cannot keep {earlier:?} as {kept:?}"))?;
        Ok(format!(" The earlier file is kept as {kept:?}."))
    }

    /// Gives a number to the file that was kept, so that the next damage keeps a whole one again.
    fn end_damage(&self) -> io::Result<()> {
        let kept = with_suffix(&self.path.canonicalize().unwrap_or(self.path.clone()), KEPT);
        if !kept.exists() {
            return Ok(());
        }
        let mut names = (1u32..).map(|number| with_suffix(&kept, &format!(".{number}")));
        fs::rename(&kept, names.find(|name| !name.exists()).expect("one is free"))
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.flush()?;
        let result = match self.unnamed.take() {
            Some(unnamed) if self.is_partial => unnamed.commit(),
            Some(unnamed) => self.end_damage().and_then(|()| unnamed.commit()),
            None if self.is_drive()? => self.writer.get_ref().sync_all(),
            None => Ok(()),
        };
        Ok(result.map_err(|cause| self.name(cause))?)
    }

    fn name(&self, cause: io::Error) -> io::Error {
        io::Error::new(cause.kind(), format!("cannot write {:?}: {cause}", self.path))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(|cause| self.name(cause))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(|cause| self.name(cause))
    }
}
