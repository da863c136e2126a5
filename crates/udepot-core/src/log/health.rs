//! Whether the store takes writes, and why not.

use std::sync::Arc;

use crate::{Error, Result};

pub(crate) struct Health {
    /// Why nothing more may be written. It lasts until the store is reopened.
    failure: Option<Arc<Error>>,
    /// Why users' writes are refused although the log can still be written.
    lost_file: Option<Arc<Error>>,
    is_closing: bool,
    has_finished_requests: bool,
}

impl Health {
    pub(super) fn new(refusal: Option<Error>) -> Self {
        Self {
            failure: refusal.map(Arc::new),
            lost_file: None,
            is_closing: false,
            has_finished_requests: false,
        }
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.as_deref()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing
    }

    pub(super) fn has_finished_requests(&self) -> bool {
        self.has_finished_requests
    }

    /// Whether [`check_writable`](Self::check_writable) succeeds.
    pub(crate) fn is_writable(&self) -> bool {
        self.failure.is_none() && self.lost_file.is_none() && !self.is_closing
    }

    /// Fails if the log has.
    #[inline]
    pub(crate) fn check_health(&self) -> Result<()> {
        match &self.failure {
            None => Ok(()),
            Some(cause) if matches!(**cause, Error::OpenedReadOnly) => Err(Error::OpenedReadOnly),
            Some(cause) => Err(Error::ReadOnly { cause: cause.clone() }),
        }
    }

    /// Fails once the store has begun to close.
    pub(crate) fn check_open(&self) -> Result<()> {
        if self.is_closing { Err(Error::Closed) } else { Ok(()) }
    }

    /// Fails unless the log takes new records, even if the next opening may never find them.
    pub(crate) fn check_running(&self) -> Result<()> {
        self.check_open()?;
        self.check_health()
    }

    /// Fails unless the store's files are where the next opening will look for them.
    pub(crate) fn check_files(&self) -> Result<()> {
        self.lost_file.clone().map_or(Ok(()), |cause| Err(Error::ReadOnly { cause }))
    }

    /// Fails unless users' writes are taken.
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.check_running()?;
        self.check_files()
    }

    pub(super) fn set_lost_file(&mut self, cause: Option<Error>) {
        match (&self.lost_file, &cause) {
            (None, Some(cause)) => tracing::error!("the store refuses writes: {cause}"),
            (Some(_), None) => tracing::warn!("the store's files are back: it takes writes again"),
            _ => {}
        }
        self.lost_file = cause.map(Arc::new);
    }

    /// Returns whether the store was not closing before.
    pub(super) fn begin_closing(&mut self) -> bool {
        !std::mem::replace(&mut self.is_closing, true)
    }

    pub(super) fn finish_requests(&mut self) {
        self.has_finished_requests = true;
    }

    /// Keeps the first failure. Returns the error for requests that are refused from now on.
    pub(super) fn fail(&mut self, error: Error) -> Error {
        let cause = self.failure.get_or_insert_with(|| {
            // A replica stops in this way whenever it has to discard entries.
            if !matches!(error, Error::InDoubt) {
                tracing::error!("{error}: the store refuses writes until it is reopened");
            }
            Arc::new(error)
        });
        Error::ReadOnly { cause: cause.clone() }
    }
}
