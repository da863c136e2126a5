//! The programs that uDepot is measured against.

pub(crate) mod fio;
mod fio_output;
