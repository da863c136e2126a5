//! Notes of rare paths, by which the simulation shows that it reaches them.

#[cfg(feature = "simulation")]
thread_local! {
    pub(crate) static REACHED: std::cell::RefCell<std::collections::BTreeMap<&'static str, u64>> =
        const { std::cell::RefCell::new(std::collections::BTreeMap::new()) };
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
