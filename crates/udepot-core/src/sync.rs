//! The synchronisation primitives, which `--cfg shuttle` swaps for ones that a model checker drives.

#[cfg(not(shuttle))]
pub(crate) use {parking_lot::Mutex, std::sync::atomic};
#[cfg(shuttle)]
pub(crate) use {shuttle::sync::atomic, shuttle_parking_lot::Mutex};
