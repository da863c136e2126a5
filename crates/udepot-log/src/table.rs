//! A sparse table with one row for each segment.
//!
//! The largest store has about a million segments, and an empty store uses a handful. So rows are
//! allocated a page at a time, when a row in the page is first changed.

use std::ops::{Index, IndexMut};

use crate::SegmentId;

const PAGE_ROWS: usize = 256;

/// A row for each segment. A row that was never changed has the default value.
#[derive(Clone, Debug, Default)]
pub struct SegmentTable<T> {
    pages: Vec<Option<Box<[T; PAGE_ROWS]>>>,
    length: usize,
    unused: T,
}

impl<T: Copy + Default + PartialEq> SegmentTable<T> {
    /// How many rows there are.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Every row, in the order of the segments.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.length as u32).map(|segment| &self[SegmentId(segment)])
    }

    /// The rows, a page at a time, up to the last allocated page. All later rows have the default
    /// value.
    pub fn runs(&self) -> impl Iterator<Item = impl Iterator<Item = T>> {
        let pages = self.pages.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        (0..pages).map(|page| {
            let rows = page * PAGE_ROWS..self.length.min((page + 1) * PAGE_ROWS);
            rows.map(|row| self[SegmentId(row as u32)])
        })
    }

    /// The rows of the allocated pages. All other rows have the default value.
    pub(crate) fn used_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.pages.iter_mut().flatten().flat_map(|page| page.iter_mut())
    }

    /// Adds default rows, or drops the last rows.
    pub(crate) fn resize(&mut self, length: usize) {
        self.pages.resize(length.div_ceil(PAGE_ROWS), None);
        if let Some(Some(page)) = self.pages.get_mut(length / PAGE_ROWS) {
            page[length % PAGE_ROWS..].fill(T::default());
        }
        self.length = length;
    }
}

impl<T: Copy + Default + PartialEq> Index<SegmentId> for SegmentTable<T> {
    type Output = T;

    #[inline]
    fn index(&self, segment: SegmentId) -> &T {
        assert!(segment.row() < self.length, "there is no such segment");
        let page = self.pages[segment.row() / PAGE_ROWS].as_ref();
        page.map_or(&self.unused, |page| &page[segment.row() % PAGE_ROWS])
    }
}

impl<T: Copy + Default + PartialEq> IndexMut<SegmentId> for SegmentTable<T> {
    #[inline]
    fn index_mut(&mut self, segment: SegmentId) -> &mut T {
        #[cold]
        fn new_page<T: Copy + Default>() -> Box<[T; PAGE_ROWS]> {
            Box::new([T::default(); PAGE_ROWS])
        }
        assert!(segment.row() < self.length, "there is no such segment");
        let page = self.pages[segment.row() / PAGE_ROWS].get_or_insert_with(new_page);
        &mut page[segment.row() % PAGE_ROWS]
    }
}

impl<T: Copy + Default + PartialEq> Extend<T> for SegmentTable<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, rows: I) {
        for row in rows {
            let segment = SegmentId(self.length as u32);
            self.length += 1;
            self.pages.resize(self.length.div_ceil(PAGE_ROWS), None);
            if row != self.unused {
                self[segment] = row;
            }
        }
    }
}

impl<T: Copy + Default + PartialEq> FromIterator<T> for SegmentTable<T> {
    fn from_iter<I: IntoIterator<Item = T>>(rows: I) -> Self {
        let mut table = Self::default();
        table.extend(rows);
        table
    }
}

impl<T: Copy + Default + PartialEq> PartialEq for SegmentTable<T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<T: Copy + Default + Eq> Eq for SegmentTable<T> {}

#[test]
fn a_table_keeps_its_rows_and_has_pages_only_for_those_that_were_set() {
    let row = |segment: u32| if [3, 700, 5000].contains(&segment) { segment } else { 0 };
    let mut table: SegmentTable<u32> = (0..100_000).map(row).collect();
    assert!(table.iter().copied().eq((0..100_000).map(row)));
    assert_eq!(table.used_mut().count(), 3 * PAGE_ROWS);
    assert!(table.runs().flatten().eq((0..5120).map(row)));
    table.resize(600);
    table.resize(6000);
    assert_eq!(table.iter().sum::<u32>(), 3);
}
