//! What the command adds to an error, where the arguments show a likely mistake.

use std::path::{Path, PathBuf};

use udepot_core::Error;

use crate::exit::{Failure, Status};
use crate::files::{BACKUP, STORE, kind_at};

pub(crate) fn explain(error: anyhow::Error) -> anyhow::Error {
    let (status, text) = match error.downcast_ref() {
        Some(Error::NotAStore { path, .. } | Error::NotFound { path, .. })
            if store_among_arguments().is_some_and(|store| store != **path) =>
        {
            let store = store_among_arguments().unwrap_or_default();
            (Status::Usage, format!("{error}; {store:?} is a store: are the arguments swapped?"))
        }
        Some(Error::NotAStore { path, .. }) if kind_at(path) == Some(BACKUP) => {
            let ways = "`udepot verify` checks one, and `udepot restore` makes a store of it";
            (Status::Usage, format!("{path:?} is {BACKUP}, not a store: {ways}"))
        }
        Some(Error::Locked { .. }) => (
            Status::InUse,
            format!("{error}; if a server has it, give its native port, as udepot://HOST:PORT"),
        ),
        Some(Error::NotFound { path, .. }) if looks_like_address(path) => {
            (Status::Usage, format!("{error}; a server is given as udepot://HOST:PORT"))
        }
        Some(Error::MissingDevice { .. }) => {
            (Status::Usage, format!("{error}; each further device comes after --data"))
        }
        _ => return error,
    };
    Failure(status, text).into()
}

/// A store that is named after a command's first argument, and before any option. Every command
/// takes the store that it opens first.
fn store_among_arguments() -> Option<PathBuf> {
    let words: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let is_option = |word: &PathBuf| word.as_os_str().as_encoded_bytes().starts_with(b"--");
    let mut plain = words.iter().take_while(|word| !is_option(word)).skip(2);
    plain.find(|word| kind_at(word) == Some(STORE)).cloned()
}

fn looks_like_address(path: &Path) -> bool {
    path.to_string_lossy().rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}
