//! Where the peers that the benchmark builds have their source and their programs.

use std::path::{Path, PathBuf};

/// The source of the peers that are built here.
pub(super) fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers")
}

/// Where they are built: in Cargo's target directory, beside this program's own.
pub(super) fn built() -> anyhow::Result<PathBuf> {
    let directory = std::env::current_exe()?.with_file_name("peers");
    std::fs::create_dir_all(&directory)?;
    Ok(directory)
}
