//! The stores and files that the arguments name.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressBarIter};
use udepot_core::{Builder, Durability, Error, Mode, Stats, Store};
use udepot_io::{BackendChoice, is_pci_name};

use crate::arguments::{NewStore, Shape, StoreAt};
use crate::console::{BYTES, progress};
use crate::exit::{Failure, Status};
use crate::remote::address;
use crate::store::Handle;

pub(crate) const STANDARD: &str = "-";
pub(crate) const BUFFER_BYTES: usize = 128 << 10;
pub(crate) const STORE: &str = "a uDepot store";
pub(crate) const BACKUP: &str = "a uDepot backup";
pub(crate) const BACKUP_MAGIC: &[u8] = b"uDepotBK";
const STORE_MAGIC: &[u8] = b"uDepotKV";
/// Where a store has the second copy of its superblock.
const SECOND_SUPERBLOCK: u64 = 128 << 10;

pub(crate) fn devices(first: &Path, others: &[PathBuf], io: BackendChoice) -> Builder {
    let builder = others.iter().fold(Store::builder(first), Builder::device).threads(1);
    io.backend().into_iter().fold(builder, Builder::io)
}

impl StoreAt {
    /// For a command that works only on the file.
    pub(crate) fn builder(&self) -> Result<Builder> {
        if address(&self.path).is_some() {
            let text = "this command reads the device: stop the server, and give its file";
            return Err(Failure(Status::Usage, text.into()).into());
        }
        let builder = devices(&self.path, &self.data, self.io).any_mode().spin(Duration::ZERO);
        Ok(self.memory.into_iter().fold(builder, Builder::memory_limit))
    }

    /// `prepare` is for a file.
    fn open(&self, prepare: impl FnOnce(Builder) -> Builder) -> Result<Handle> {
        Ok(match address(&self.path) {
            Some(_) if !self.data.is_empty() || self.io != BackendChoice::Auto => {
                let text = "a server takes no --data and no --io";
                return Err(Failure(Status::Usage, text.into()).into());
            }
            Some(address) => Handle::Remote(self.access.connect(address)?),
            None => Handle::Local(prepare(self.builder()?).open()?.blocking()),
        })
    }

    pub(crate) fn read(&self) -> Result<Handle> {
        self.open(|builder| builder.read_only(true))
    }

    /// Opens the store for a backup or an export. A cache that opens without its keys is refused,
    /// since its empty copy would pass for a good one, and could replace one.
    pub(crate) fn read_for_copy(&self) -> Result<Handle> {
        let store = self.read()?;
        let Handle::Local(local) = &store else { return Ok(store) };
        let Stats { mode: Mode::Cache, keys: 0, .. } = local.stats() else { return Ok(store) };
        // Some back ends allow only one opening at a time.
        store.close()?;
        drop(store);
        let path = &self.path;
        let text = format!(
            "{path:?} is a cache that was not closed and may have lost writes, so it opens without \
             its keys, and nothing was written. Copy a cache through its server or after a clean \
             stop. To save these keys, which may be out of date, first run \
             `udepot convert {path:?} --mode store`"
        );
        ensure!(!self.builder()?.may_lack_writes()?, Failure(Status::Damaged, text));
        self.read()
    }

    /// Nothing may be reported as stored until closing has made it durable.
    pub(crate) fn fill(&self) -> Result<Handle> {
        self.open(|builder| builder.durability(Durability::Buffer))
    }

    /// Runs `change`, and then closes the store, whatever came of that.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&Handle) -> Result<T>) -> Result<T> {
        let store = self.open(|builder| builder)?;
        match change(&store) {
            Ok(result) => store.close().map(|()| result),
            // A server that has failed is not waited for again.
            Err(error) if matches!(store, Handle::Remote(_)) => Err(error),
            Err(error) => {
                _ = store.close();
                Err(error)
            }
        }
    }
}

/// Whether something is at `path` that is no regular file, such as a block device.
pub(crate) fn is_drive(path: &Path) -> bool {
    is_pci_name(path) || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Refuses --format-device if no path exists. A mistyped drive would become a file otherwise.
pub(crate) fn expect_drive<'a>(paths: impl IntoIterator<Item = &'a Path> + Clone) -> Result<()> {
    let first = paths.clone().into_iter().next().unwrap_or("".as_ref());
    let text = format!(
        "there is no drive at {first:?}: correct the path, or leave out --format-device to make a file"
    );
    ensure!(
        paths.into_iter().any(|path| path.exists() || is_pci_name(path)),
        Failure(Status::Usage, text)
    );
    Ok(())
}

impl Shape {
    pub(crate) fn builder(&self, path: &Path) -> Result<Builder> {
        if self.format_device {
            expect_drive([path].into_iter().chain(self.data.iter().map(PathBuf::as_path)))?;
        }
        let builder = devices(path, &self.data, self.io).format_device(self.format_device);
        let builder = self.size.into_iter().fold(builder, Builder::capacity);
        let builder = self.max_size.into_iter().fold(builder, Builder::max_capacity);
        Ok(self.max_keys.into_iter().fold(builder, Builder::max_keys))
    }
}

impl NewStore {
    /// Has `fill` make the store, and says what to do if that fails.
    pub(crate) fn create<T>(
        &self,
        fill: impl FnOnce(Builder) -> udepot_core::Result<T>,
    ) -> Result<T> {
        let path = &self.target;
        fill(self.shape.builder(path)?.replace(self.force)).map_err(|error| match error {
            Error::AlreadyExists { path, .. } => exists(&path).into(),
            Error::Full { cause, .. } => {
                let text = format!(
                    "the store at {path:?} was not made, as it would be too small ({cause}): \
                     raise --size or --max-keys, or give a larger drive"
                );
                Failure(Status::Full, text).into()
            }
            other => other.into(),
        })
    }
}

pub(crate) fn exists(path: &Path) -> Failure {
    Failure(
        Status::Conflict,
        format!("{path:?} already exists, and was left as it is: --force replaces it"),
    )
}

/// A file or standard input, and the bar that follows the reading of it.
pub(crate) fn input(
    path: &Path,
    doing: &'static str,
) -> Result<(ProgressBarIter<File>, ProgressBar)> {
    let file = match path == Path::new(STANDARD) {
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

/// What a file that starts with these bytes is, if it is known not to be text.
pub(crate) fn kind_of(start: &[u8]) -> Option<&'static str> {
    let kinds: [(&[u8], _); 11] = [
        (STORE_MAGIC, STORE),
        (BACKUP_MAGIC, BACKUP),
        (b"\x1f\x8b", "compressed by gzip"),
        (b"\x28\xb5\x2f\xfd", "compressed by zstd"),
        (b"\xfd7zXZ\0", "compressed by xz"),
        (b"BZh91AY&", "compressed by bzip2"),
        (
            b"PK\x03\x04",
            "a ZIP archive, or a workbook such as .xlsx or .ods, whose sheet can be saved as CSV",
        ),
        (b"\xd0\xcf\x11\xe0", "an Office file such as .xls, whose sheet can be saved as CSV"),
        (b"PAR1\x15", "a Parquet file"),
        (b"SQLite f", "an SQLite database"),
        (b"%PDF-", "a PDF document"),
    ];
    kinds.into_iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, kind)| kind)
}

/// The same, of a file or a block device. A store may have lost its first superblock.
pub(crate) fn kind_at(path: &Path) -> Option<&'static str> {
    // Opening a pipe could wait for ever.
    path.metadata().ok().filter(|found| found.is_file() || found.file_type().is_block_device())?;
    let file = File::open(path).ok()?;
    let kind = |offset| {
        let mut start = [0; 8];
        file.read_exact_at(&mut start, offset).ok().and_then(|()| kind_of(&start))
    };
    kind(0).or_else(|| kind(SECOND_SUPERBLOCK).filter(|&kind| kind == STORE))
}
