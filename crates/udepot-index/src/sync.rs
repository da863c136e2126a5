//! The synchronisation primitives, which `--cfg shuttle` swaps for ones that a model checker drives.

#[cfg(not(shuttle))]
pub(crate) use {
    parking_lot::{Mutex, MutexGuard},
    std::sync::atomic,
};

#[cfg(shuttle)]
pub(crate) use shuttle::sync::{MutexGuard, atomic};

#[cfg(shuttle)]
#[derive(Default)]
pub(crate) struct Mutex<T>(shuttle::sync::Mutex<T>);

#[cfg(shuttle)]
impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().expect("no checked thread panics")
    }
}
