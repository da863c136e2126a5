//! Reusing allocations that one thread makes and another frees.
//!
//! A claim is made at a write's first poll, and freed by whoever applies the write. The system's
//! allocator takes a lock for each such free, which two busy threads fight over. Here each thread
//! keeps some spare items, and threads trade them in bundles.

use std::cell::RefCell;
use std::thread::LocalKey;

use crate::sync::SpinLock;

const BUNDLE_ITEMS: usize = 128;
/// Further bundles are freed.
const MAX_BUNDLES: usize = 32;

/// A thread's spare items.
pub(super) type Spares<T> = RefCell<Vec<T>>;

pub(super) struct Recycler<T: 'static> {
    spares: &'static LocalKey<Spares<T>>,
    bundles: SpinLock<Vec<Vec<T>>>,
}

impl<T> Recycler<T> {
    pub(super) fn new(spares: &'static LocalKey<Spares<T>>) -> Self {
        Self { spares, bundles: SpinLock::default() }
    }

    /// A spare item, if there is one.
    #[inline]
    pub(super) fn take(&self) -> Option<T> {
        let own = self.spares.try_with(|spares| spares.borrow_mut().pop()).ok()?;
        own.or_else(|| {
            let mut bundle = self.bundles.lock().pop()?;
            let item = bundle.pop();
            self.spares.with_borrow_mut(|spares| spares.append(&mut bundle));
            item
        })
    }

    #[inline]
    pub(super) fn give(&self, item: T) {
        let surplus = self.spares.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            spares.push(item);
            (spares.len() >= 2 * BUNDLE_ITEMS).then(|| spares.split_off(BUNDLE_ITEMS))
        });
        if let Ok(Some(bundle)) = surplus {
            let mut bundles = self.bundles.lock();
            if bundles.len() < MAX_BUNDLES {
                bundles.push(bundle);
            }
        }
    }
}

#[cfg(not(shuttle))]
#[test]
fn items_pass_from_the_thread_that_frees_them_to_the_one_that_needs_them_up_to_a_limit() {
    thread_local!(static SPARES: Spares<usize> = Spares::default());
    let recycler = Recycler::new(&SPARES);
    std::thread::scope(|scope| {
        drop(scope.spawn(|| (0..100_000).for_each(|item| recycler.give(item))))
    });
    let items: std::collections::BTreeSet<_> = std::iter::from_fn(|| recycler.take()).collect();
    assert_eq!(items.len(), MAX_BUNDLES * BUNDLE_ITEMS);
}
