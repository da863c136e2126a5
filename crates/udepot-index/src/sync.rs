//! The synchronisation primitives, which `--cfg shuttle` swaps for ones that a model checker drives.

#[cfg(shuttle)]
pub(crate) use {
    shuttle::sync::atomic,
    shuttle_parking_lot::{Mutex, Mutex as SpinLock, MutexGuard as SpinGuard},
};
#[cfg(not(shuttle))]
pub(crate) use {
    std::sync::atomic,
    udepot_types::sync::{Mutex, SpinGuard, SpinLock},
};
