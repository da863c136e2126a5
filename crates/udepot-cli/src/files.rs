//! The stores and files that the arguments name.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use tempfile::TempPath;
use udepot_core::{BlockingStore, Builder, Error, Store};

use crate::arguments::{NewStore, Shape, StoreAt};
use crate::console::{BYTES, Console, progress};
use crate::exit::{Failure, Status};

const STANDARD: &str = "-";
pub(crate) const BUFFER_BYTES: usize = 128 << 10;

impl StoreAt {
    pub(crate) fn builder(&self) -> Builder {
        let builder = Store::builder(&self.path).threads(1);
        self.memory.into_iter().fold(builder, Builder::memory_limit)
    }

    pub(crate) fn read(&self) -> Result<BlockingStore> {
        Ok(self.builder().read_only(true).open()?.blocking())
    }

    /// Runs `change`, and then closes the store, whatever came of that.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&BlockingStore) -> Result<T>) -> Result<T> {
        let store = self.builder().open()?.blocking();
        let (result, closed) = (change(&store), store.close());
        let result = result?;
        Ok(closed.map(|()| result)?)
    }
}

impl Shape {
    pub(crate) fn builder(&self, path: &Path) -> Builder {
        let builder = Store::builder(path).threads(1).format_device(self.format_device);
        let builder = self.size.into_iter().fold(builder, Builder::capacity);
        let builder = self.max_size.into_iter().fold(builder, Builder::max_capacity);
        self.max_keys.into_iter().fold(builder, Builder::max_keys)
    }
}

impl NewStore {
    /// Has `fill` make the store, and says what to do if that fails.
    pub(crate) fn create<T>(
        &self,
        fill: impl FnOnce(Builder) -> udepot_core::Result<T>,
    ) -> Result<T> {
        let path = &self.target;
        fill(self.shape.builder(path).replace(self.force)).map_err(|error| match error {
            Error::AlreadyExists { .. } => exists(path).into(),
            Error::Full { cause, .. } => {
                let text = format!("{path:?} was not made, as it would be too small ({cause}): raise --size or --max-keys");
                Failure(Status::Full, text).into()
            }
            other => other.into(),
        })
    }
}

fn exists(path: &Path) -> Failure {
    Failure(
        Status::Conflict,
        format!("{path:?} already exists, and was left as it is: --force replaces it"),
    )
}

/// A file or standard input, and the bar that follows the reading of it.
pub(crate) fn input(path: &Path, doing: &'static str) -> Result<(impl Read + use<>, ProgressBar)> {
    let file = match path == STANDARD {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(path),
    };
    let file = file.with_context(|| format!("cannot open {path:?}"))?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(Failure(Status::Usage, format!("{path:?} is a directory")).into());
    }
    let bar = progress(doing, metadata.is_file().then_some(metadata.len()), BYTES);
    Ok((bar.wrap_read(file), bar))
}

/// Where data goes. A regular file appears only when it is finished and durable.
pub(crate) struct Output {
    writer: BufWriter<File>,
    /// The file, its name to be, and whether it may replace another.
    renaming: Option<(TempPath, PathBuf, bool)>,
}

impl Output {
    pub(crate) fn standard(console: &Console) -> Result<Self> {
        console.give_up_output();
        Ok(Self::new(io::stdout().as_fd().try_clone_to_owned()?.into(), None))
    }

    fn new(file: File, renaming: Option<(TempPath, PathBuf, bool)>) -> Self {
        Self { writer: BufWriter::with_capacity(BUFFER_BYTES, file), renaming }
    }

    pub(crate) fn create(
        path: &Path,
        force: bool,
        store: &StoreAt,
        console: &Console,
    ) -> Result<Self> {
        if path == STANDARD || path == "/dev/stdout" {
            return Self::standard(console);
        }
        let failed = || format!("cannot create {path:?}");
        let (target, replaces) = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                (std::path::absolute(path)?, false)
            }
            other => {
                let (old, source) = (other.with_context(failed)?, store.path.metadata()?);
                if (old.dev(), old.ino()) == (source.dev(), source.ino()) {
                    return Err(
                        Failure(Status::Usage, format!("{path:?} is the store itself")).into()
                    );
                }
                if !force && (old.is_file() && old.len() > 0 || old.file_type().is_block_device()) {
                    return Err(exists(path).into());
                }
                if !old.is_file() {
                    return Ok(Self::new(
                        OpenOptions::new().write(true).open(path).with_context(failed)?,
                        None,
                    ));
                }
                (path.canonicalize()?, true)
            }
        };
        let file = tempfile::Builder::new()
            .prefix("udepot-")
            .suffix(".partial")
            .tempfile_in(directory(&target));
        let (file, name) = file.with_context(failed)?.into_parts();
        Ok(Self::new(file, Some((name, target, replaces))))
    }

    pub(crate) fn file(&self) -> &File {
        self.writer.get_ref()
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.writer.flush()?;
        let Some((name, target, replaces)) = self.renaming else { return Ok(()) };
        self.writer.get_ref().sync_all()?;
        if replaces { name.persist(&target) } else { name.persist_noclobber(&target) }?;
        Ok(File::open(directory(&target))?.sync_all()?)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

fn directory(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}
