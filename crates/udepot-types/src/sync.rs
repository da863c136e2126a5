//! The locks of the embedded store. None is poisoned by a panic.
//!
//! `parking_lot` keeps the waiters of all its locks in one table for the process. A fork can copy
//! that table locked, or with the entries of threads that the child lacks, and a store that the
//! child opens could then hang. These locks share nothing.

use std::sync::{self, PoisonError, TryLockError};
pub use std::sync::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use spin::mutex::SpinMutex;
pub use spin::mutex::SpinMutexGuard as SpinGuard;

/// A waiter spins so many times, each twice as long, and then yields, before it sleeps.
const SPINS: u32 = 3;
const YIELDS: u32 = 7;

/// A waiter for a [`SpinLock`] sleeps this long between rounds of tries.
const NAP: Duration = Duration::from_micros(50);

fn retry_briefly<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    (0..SPINS + YIELDS).find_map(|round| {
        match round < SPINS {
            true => (0..2 << round).for_each(|_| std::hint::spin_loop()),
            false => std::thread::yield_now(),
        }
        attempt()
    })
}

/// A lock for short critical sections.
#[derive(Debug, Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    /// An unlocked one.
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, T> {
        let wait = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        retry_briefly(|| self.try_lock()).unwrap_or_else(wait)
    }

    /// Takes the lock if it is free.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// The value, which no other thread can have.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives up the lock for its value.
    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A lock that is taken for every write, and is seldom contended. It keeps no list of waiters, so
/// unlocking is a plain store, which halves its cost. A waiter spins and then naps, so a holder must
/// never wait for I/O.
#[derive(Debug, Default)]
pub struct SpinLock<T>(SpinMutex<T>);

impl<T> SpinLock<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> SpinGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    /// Sleeping lets a holder run that has a lower priority on the same core.
    #[cold]
    fn lock_contended(&self) -> SpinGuard<'_, T> {
        loop {
            match retry_briefly(|| self.0.try_lock()) {
                Some(guard) => return guard,
                None => std::thread::sleep(NAP),
            }
        }
    }

    /// The value, which no other thread can have.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

/// A lock for many readers or one writer.
#[derive(Debug, Default)]
pub struct RwLock<T>(sync::RwLock<T>);

impl<T> RwLock<T> {
    /// An unlocked one.
    pub const fn new(value: T) -> Self {
        Self(sync::RwLock::new(value))
    }

    /// Waits until no thread writes.
    #[inline]
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until no thread reads or writes.
    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// The value, which no other thread can have.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}
