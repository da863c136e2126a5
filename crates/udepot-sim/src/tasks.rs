//! An executor that polls only what it is told to.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub(crate) struct Task<T> {
    future: Pin<Box<dyn Future<Output = T>>>,
    woken: Arc<Woken>,
    waker: Waker,
    pub(crate) polls: usize,
}

impl<T> Task<T> {
    pub(crate) fn new(future: impl Future<Output = T> + 'static) -> Self {
        let woken = Arc::new(Woken(AtomicBool::new(true)));
        Self { future: Box::pin(future), waker: woken.clone().into(), woken, polls: 0 }
    }

    pub(crate) fn is_woken(&self) -> bool {
        self.woken.0.load(Relaxed)
    }

    pub(crate) fn poll(&mut self) -> Poll<T> {
        self.woken.0.store(false, Relaxed);
        self.polls += 1;
        self.future.as_mut().poll(&mut Context::from_waker(&self.waker))
    }
}
