//! Notes of rare paths, by which the simulation shows that it reaches them.

#[cfg(feature = "simulation")]
thread_local! {
    pub(crate) static REACHED: std::cell::RefCell<std::collections::BTreeMap<&'static str, u64>> =
        const { std::cell::RefCell::new(std::collections::BTreeMap::new()) };
    pub(crate) static EVICTED: std::cell::RefCell<Vec<Option<Vec<u8>>>> =
        const { std::cell::RefCell::new(Vec::new()) };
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
