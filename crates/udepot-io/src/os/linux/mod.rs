//! The form of [`os`](super) for Linux.

mod blocks;
mod cores;
mod file;
mod host;
mod kernel;
mod memory;
mod signal;
pub(crate) mod sysfs;

pub use cores::{allowed_cores, confine_to_cores, give_way};
pub use file::path_of;
pub(crate) use file::{discard, flush, prepare_file, reserve, write_durably};
pub use host::{attachment_of, boot_id, time_since_boot};
pub(crate) use memory::{advise_huge_pages, keep_from_children, physical_bytes};
pub(crate) use signal::Signal;
