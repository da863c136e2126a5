//! The kernel's counters for the block device under a file. They count every process's I/O.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{major, minor};

const PAUSE: Duration = Duration::from_millis(100);
const MOST_PAUSES: u32 = 50;

pub(crate) struct Disk {
    directory: PathBuf,
}

impl Disk {
    /// `None` where the filesystem stands on no one block device, or the kernel keeps no count.
    pub(crate) fn under(path: &Path) -> Result<Option<Self>> {
        let device = path.metadata()?.dev();
        let link = format!("/sys/dev/block/{}:{}", major(device), minor(device));
        let Ok(directory) = Path::new(&link).canonicalize() else {
            return Ok(None);
        };
        // A partition has its disk's queue.
        let switch = ["queue/iostats", "../queue/iostats"]
            .iter()
            .find_map(|name| std::fs::read_to_string(directory.join(name)).ok());
        let counts = switch.is_none_or(|switch| switch.trim() != "0");
        Ok(counts.then_some(Self { directory }))
    }

    pub(crate) fn name(&self) -> String {
        self.directory.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The reads since boot.
    pub(crate) fn reads(&self) -> Result<u64> {
        parse_reads(&self.counters()?).context("cannot make sense of the disk's counters")
    }

    /// The bytes written since boot, the filesystem's journal included.
    pub(crate) fn written_bytes(&self) -> Result<u64> {
        parse_written_bytes(&self.counters()?).context("cannot make sense of the disk's counters")
    }

    /// Waits for a moment in which the disk does nothing, such as discarding a removed file.
    /// Returns whether one came.
    pub(crate) fn settle(&self) -> Result<bool> {
        for _ in 0..MOST_PAUSES {
            let before = self.counters()?;
            std::thread::sleep(PAUSE);
            if self.counters()? == before {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn counters(&self) -> Result<String> {
        let path = self.directory.join("stat");
        std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }
}

/// Completed reads and merged ones: two that the kernel happens to join were still two.
fn parse_reads(stat: &str) -> Option<u64> {
    let mut fields = stat.split_whitespace().map(|field| field.parse::<u64>().ok());
    Some(fields.next()?? + fields.next()??)
}

/// The kernel counts sectors of 512 bytes, whatever the disk's own are.
fn parse_written_bytes(stat: &str) -> Option<u64> {
    Some(stat.split_whitespace().nth(6)?.parse::<u64>().ok()? * 512)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_reads_count() {
        let stat = "   53161     8750  2835602     4888     9674    14748  2163984    17529\n";
        assert_eq!(parse_reads(stat), Some(53161 + 8750));
        assert_eq!(parse_reads("53161"), None);
        assert_eq!(parse_reads("53161 many"), None);
    }

    #[test]
    fn written_sectors_are_given_as_bytes() {
        let stat = "   53161     8750  2835602     4888     9674    14748  2163984    17529\n";
        assert_eq!(parse_written_bytes(stat), Some(2_163_984 * 512));
        assert_eq!(parse_written_bytes("53161 8750"), None);
    }

    #[test]
    fn a_virtual_filesystem_has_no_disk() {
        assert!(Disk::under(Path::new("/proc")).unwrap().is_none());
    }
}
