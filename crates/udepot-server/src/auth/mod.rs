//! Who a client is, and what it may do.

mod pass;
mod rights;
mod tokens;
mod users;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

pub(crate) use pass::Pass;
pub(crate) use rights::{Need, Right};
pub use tokens::Tokens;
pub(crate) use users::MAX_ENTRY_BYTES;
pub use users::Users;

use crate::Error;

/// How long a client may keep a connection before it has shown who it is.
pub(crate) const GREETING_PATIENCE: Duration = Duration::from_secs(10);
const MAX_FILE_BYTES: u64 = 1 << 20;

fn read_file<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T, Error> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| Error::file(path, cause))? as u64 > MAX_FILE_BYTES {
        return Err(Error::file(path, "it is longer than 1 MiB"));
    }
    if bytes.contains(&0) {
        return Err(Error::file(path, "it has zero bytes, as UTF-16 does: save it as UTF-8"));
    }
    parse(&bytes).map_err(|cause| Error::file(path, cause))
}
