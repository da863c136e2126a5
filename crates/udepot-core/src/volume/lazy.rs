//! An array that threads share, whose pages are allocated when they are first written.

use std::sync::OnceLock;

const PAGE_ITEMS: usize = 1024;

pub(super) struct LazyArray<T>(Box<[OnceLock<Box<[T; PAGE_ITEMS]>>]>);

impl<T: Default> LazyArray<T> {
    pub(super) fn new(length: usize) -> Self {
        Self((0..length.div_ceil(PAGE_ITEMS)).map(|_| OnceLock::new()).collect())
    }

    /// The item at `place`, or `None` if its page is not allocated, in which case the item still
    /// has its default value.
    #[inline]
    pub(super) fn get(&self, place: usize) -> Option<&T> {
        self.0[place / PAGE_ITEMS].get().map(|page| &page[place % PAGE_ITEMS])
    }

    /// The item at `place`, for a caller that will change it. Allocates the item's page if needed.
    #[inline]
    pub(super) fn touch(&self, place: usize) -> &T {
        let page = || {
            let items: Box<[T]> = (0..PAGE_ITEMS).map(|_| T::default()).collect();
            items.try_into().ok().expect("it has a page's items")
        };
        &self.0[place / PAGE_ITEMS].get_or_init(page)[place % PAGE_ITEMS]
    }
}
