//! Hooks for the simulation and the benchmark. In other builds they compile to nothing.

#[cfg(feature = "measurement")]
pub(crate) use crate::measurement::{LockTimer, count_recopied};

#[cfg(feature = "simulation")]
thread_local! {
    pub(crate) static REACHED: std::cell::RefCell<std::collections::BTreeMap<&'static str, u64>> =
        const { std::cell::RefCell::new(std::collections::BTreeMap::new()) };
    pub(crate) static EVICTED: std::cell::RefCell<Vec<Option<Vec<u8>>>> =
        const { std::cell::RefCell::new(Vec::new()) };
    /// One bit for each of the next preemption points, which says whether a task stops there.
    pub(crate) static PREEMPTIONS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
    /// Each task that has stopped at such a point holds a clone.
    pub(crate) static PREEMPTED: std::rc::Rc<()> = std::rc::Rc::default();
}

/// Counts `event` if it `happened`. Outside the simulation nothing is evaluated.
#[inline(always)]
pub(crate) fn reached(event: &'static str, happened: impl FnOnce() -> bool) {
    #[cfg(feature = "simulation")]
    if happened() {
        REACHED.with_borrow_mut(|counts| *counts.entry(event).or_default() += 1);
    }
    #[cfg(not(feature = "simulation"))]
    let _ = (event, happened);
}

/// Notes that a cache means to evict this key, or one that it cannot read.
#[inline(always)]
pub(crate) fn evicting(key: Option<&[u8]>) {
    #[cfg(feature = "simulation")]
    EVICTED.with_borrow_mut(|keys| keys.push(key.map(Vec::from)));
    #[cfg(not(feature = "simulation"))]
    let _ = key;
}

/// A place between two steps that no lock joins, so that another thread can get in between. The
/// simulation, which has one thread, may run other tasks here.
#[inline(always)]
pub(crate) async fn preemption_point() {
    #[cfg(feature = "simulation")]
    if PREEMPTIONS.replace(PREEMPTIONS.get() >> 1) & 1 != 0 {
        let _stopped = PREEMPTED.with(Clone::clone);
        futures_lite::future::yield_now().await;
    }
}

#[cfg(not(feature = "measurement"))]
pub(crate) struct LockTimer;

#[cfg(not(feature = "measurement"))]
impl LockTimer {
    pub(crate) fn start() -> Self {
        Self
    }
}

#[cfg(not(feature = "measurement"))]
pub(crate) fn count_recopied(_: usize) {}
