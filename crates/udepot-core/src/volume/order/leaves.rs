//! What memory holds of one ordered index: each leaf's separator and delta.
//!
//! The leaves are grouped into branches, and a clone shares branches and deltas with its original
//! until either changes them. So a snapshot or a checkpoint takes its copy in constant time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use smallvec::SmallVec;
use udepot_log::leaf::{self, Presence};

/// A branch is split beyond this. The first change after a snapshot copies one branch.
const MAX_BRANCH_LEAVES: usize = 128;
/// A leaf in a checkpoint, beside its separator and its delta.
const STORED_LEAF_BYTES: u64 = 8;
/// A leaf in memory, beside its separator and its delta: its place in a branch, and its delta's
/// two allocations.
const RESIDENT_LEAF_BYTES: u64 = 112;
/// Set in a separator's length, in a checkpoint, if the leaf has a record.
const IS_STORED: u32 = 1 << 31;

/// A leaf, without its record.
#[derive(Clone, Default)]
pub(crate) struct Leaf {
    separator: SmallVec<[u8; 24]>,
    delta: Option<Arc<Vec<u8>>>,
    is_stored: bool,
    value_reads: ReadCount,
}

/// A hint, which loses counts when ranges race each other or a copy.
#[derive(Default)]
struct ReadCount(AtomicU16);

impl Clone for ReadCount {
    fn clone(&self) -> Self {
        Self(self.0.load(Relaxed).into())
    }
}

impl Leaf {
    pub(crate) const MAX_VALUE_READS: usize = u16::MAX as usize;

    /// The least key that the leaf may have, which is also the key of its record.
    pub(crate) fn separator(&self) -> &[u8] {
        &self.separator
    }

    pub(crate) fn delta(&self) -> &[u8] {
        self.delta.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Whether the leaf has a record. Only a new index's first leaf has none.
    pub(crate) fn is_stored(&self) -> bool {
        self.is_stored
    }

    /// How many reads ranges would have saved if the values of the leaf's keys had lain together.
    pub(crate) fn value_reads(&self) -> usize {
        self.value_reads.0.load(Relaxed).into()
    }

    pub(crate) fn note_value_read(&self) {
        let count = &self.value_reads.0;
        count.store(count.load(Relaxed).saturating_add(1), Relaxed);
    }

    pub(crate) fn forget_value_reads(&self) {
        self.value_reads.0.store(0, Relaxed);
    }
}

/// The size of one index, or of several.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub(crate) leaves: u64,
    pub(crate) separator_bytes: u64,
    pub(crate) delta_bytes: u64,
}

impl Size {
    /// What a checkpoint takes for all but the deltas.
    pub(crate) fn stored_directory_bytes(self) -> u64 {
        self.leaves * STORED_LEAF_BYTES + self.separator_bytes
    }

    /// What memory holds for all but the deltas.
    pub(crate) fn resident_directory_bytes(self) -> u64 {
        self.leaves * RESIDENT_LEAF_BYTES + self.separator_bytes
    }

    /// A delta grows by a quarter at a time, and so has an eighth to spare on average.
    pub(crate) fn resident_bytes(self) -> u64 {
        self.resident_directory_bytes() + self.delta_bytes + self.delta_bytes / 8
    }

    /// This sum, after one of its parts has changed from `old` to `new`.
    pub(super) fn replace(&mut self, old: Self, new: Self) {
        self.leaves = self.leaves + new.leaves - old.leaves;
        self.separator_bytes = self.separator_bytes + new.separator_bytes - old.separator_bytes;
        self.delta_bytes = self.delta_bytes + new.delta_bytes - old.delta_bytes;
    }

    fn of(leaf: &Leaf) -> Self {
        let [separator_bytes, delta_bytes] =
            [leaf.separator(), leaf.delta()].map(|bytes| bytes.len() as u64);
        Self { leaves: 1, separator_bytes, delta_bytes }
    }
}

/// The number of a branch, and a leaf's place in that branch.
type Position = (usize, usize);

/// The leaves of one index, in order. The first has the empty separator, and no branch is empty.
#[derive(Clone)]
pub(crate) struct Leaves {
    branches: Vec<Arc<Vec<Leaf>>>,
    size: Size,
    /// The memory that changes have left to clones alone, since it was last taken.
    unshared_bytes: usize,
}

impl Default for Leaves {
    fn default() -> Self {
        let first = Leaf::default();
        Self { size: Size::of(&first), branches: vec![Arc::new(vec![first])], unshared_bytes: 0 }
    }
}

impl Leaves {
    pub(crate) fn size(&self) -> Size {
        self.size
    }

    pub(super) fn take_unshared_bytes(&mut self) -> usize {
        std::mem::take(&mut self.unshared_bytes)
    }

    /// The last leaf whose separator `is_before`, or else the first.
    #[inline]
    fn last_where(&self, is_before: impl Fn(&[u8]) -> bool) -> Position {
        let branch = self.branches[1..].partition_point(|one| is_before(one[0].separator()));
        (branch, self.branches[branch][1..].partition_point(|leaf| is_before(leaf.separator())))
    }

    /// The leaves from the one that has `key`'s place on.
    pub(crate) fn from(&self, key: &[u8]) -> impl Iterator<Item = &Leaf> + use<'_> {
        let (branch, place) = self.last_where(|separator| separator <= key);
        let later = self.branches[branch + 1..].iter().flat_map(|branch| branch.iter());
        self.branches[branch][place..].iter().chain(later)
    }

    /// The leaves that may have keys below `end`, from the last down.
    pub(crate) fn below(&self, end: Option<&[u8]>) -> impl Iterator<Item = &Leaf> + use<'_> {
        let (branch, place) = self.last_where(|separator| end.is_none_or(|end| separator < end));
        let earlier = self.branches[..branch].iter().flat_map(|branch| branch.iter());
        earlier.chain(&self.branches[branch][..=place]).rev()
    }

    fn branch_mut(&mut self, branch: usize) -> &mut Vec<Leaf> {
        let branch = &mut self.branches[branch];
        if Arc::strong_count(branch) > 1 {
            self.unshared_bytes += size_of_val(&branch[..]);
        }
        Arc::make_mut(branch)
    }

    /// Notes a change to `key`. Returns its leaf, and how long the leaf's delta was before.
    #[inline]
    pub(super) fn change(&mut self, key: &[u8], presence: Presence) -> (&Leaf, usize) {
        let (branch, place) = self.last_where(|separator| separator <= key);
        let Leaf { separator, delta, .. } = &mut self.branch_mut(branch)[place];
        let delta = delta.get_or_insert_default();
        let (before, is_shared) = (delta.len(), Arc::strong_count(delta) > 1);
        let (delta, most) = (Arc::make_mut(delta), key.len() + leaf::ENTRY_OVERHEAD_BYTES);
        if delta.capacity() < before + most {
            delta.reserve_exact(2 * most + before / 4);
        }
        leaf::encode_entry(delta, separator, key, presence);
        self.size.delta_bytes += (delta.len() - before) as u64;
        self.unshared_bytes += if is_shared { before } else { 0 };
        (&self.branches[branch][place], before)
    }

    /// Takes in the record of a leaf, which has the first `folded` bytes of the leaf's delta. A new
    /// separator splits a leaf, and a leaf that is no longer stored joins the one before it. `None`
    /// if the record contradicts the index.
    pub(super) fn fold(&mut self, separator: &[u8], folded: usize, is_stored: bool) -> Option<()> {
        let (branch, place) = self.last_where(|other| other <= separator);
        let old = self.branches[branch][place].clone();
        let is_new = old.separator() != separator;
        let is_possible = if is_stored { !is_new || folded == 0 } else { !is_new && old.is_stored };
        (is_possible && (is_stored || !separator.is_empty())).then_some(())?;
        let rest = old.delta().get(folded..)?;
        let leaves = self.branch_mut(branch);
        leaves[place].delta = None;
        match (is_new, is_stored) {
            (true, _) => {
                let new = Leaf { separator: separator.into(), is_stored, ..Leaf::default() };
                leaves.reserve_exact(1);
                leaves.insert(place + 1, new);
            }
            (false, true) => leaves[place].is_stored = true,
            (false, false) => drop(leaves.remove(place)),
        }
        if leaves.len() > MAX_BRANCH_LEAVES {
            let later = leaves.split_off(MAX_BRANCH_LEAVES / 2);
            leaves.shrink_to_fit();
            self.branches.insert(branch + 1, Arc::new(later));
        } else if leaves.is_empty() {
            self.branches.remove(branch);
        }
        let this = Size { leaves: 1, separator_bytes: separator.len() as u64, delta_bytes: 0 };
        let [before, after] =
            [!is_new, is_stored].map(|has| if has { this } else { Size::default() });
        self.size.replace(Size { delta_bytes: old.delta().len() as u64, ..before }, after);
        if old.delta.as_ref().is_some_and(|delta| Arc::strong_count(delta) > 1) {
            self.unshared_bytes += old.delta().len();
        }
        leaf::visit_delta(old.separator(), rest, |key, presence| _ = self.change(key, presence))
    }

    /// Appends the leaves to a checkpoint.
    pub(super) fn encode(&self, into: &mut Vec<u8>) {
        for leaf in self.from(&[]) {
            let mark = if leaf.is_stored { IS_STORED } else { 0 };
            let lengths = [leaf.separator.len() as u32 | mark, leaf.delta().len() as u32];
            into.extend_from_slice(lengths.map(u32::to_le_bytes).as_flattened());
            into.extend_from_slice(leaf.separator());
            into.extend_from_slice(leaf.delta());
        }
    }

    /// Splits so many leaves off a checkpoint's `bytes`.
    pub(super) fn decode(bytes: &mut &[u8], count: u32) -> Option<Self> {
        let (mut all, mut size) = (Vec::<Leaf>::new(), Size::default());
        for _ in 0..count {
            let [first, delta_bytes] = [take_word(bytes)?, take_word(bytes)?];
            let separator = bytes.split_off(..(first & !IS_STORED) as usize)?;
            let delta = bytes.split_off(..delta_bytes as usize)?;
            all.last()
                .map_or(separator.is_empty(), |last| last.separator() < separator)
                .then_some(())?;
            let delta = (!delta.is_empty()).then(|| Arc::new(delta.to_vec()));
            let is_stored = first & IS_STORED != 0;
            let leaf = Leaf { separator: separator.into(), delta, is_stored, ..Leaf::default() };
            size.replace(Size::default(), Size::of(&leaf));
            all.push(leaf);
        }
        let branches = all.chunks(MAX_BRANCH_LEAVES * 3 / 4).map(|some| Arc::new(some.to_vec()));
        (count > 0).then(|| Self { branches: branches.collect(), size, unshared_bytes: 0 })
    }
}

pub(super) fn take_word(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?))
}

#[test]
fn changes_follow_their_keys_through_splits_and_joins_and_a_clone_keeps_its_own() {
    let key = |number: u16| number.to_be_bytes();
    let changes = |leaves: &Leaves| {
        let mut all = Vec::new();
        for (leaf, next) in leaves.from(&[]).zip(leaves.from(&[]).skip(1).map(Some).chain([None])) {
            let note = |key: &[u8], presence| {
                assert!(leaf.separator() <= key && next.is_none_or(|next| key < next.separator()));
                all.push((key.to_vec(), presence));
            };
            leaf::visit_delta(leaf.separator(), leaf.delta(), note).unwrap();
        }
        all.sort_by_key(|(key, _)| key.clone());
        all
    };
    let mut leaves = Leaves::default();
    for presence in [Some(0), None] {
        (0..1000).for_each(|number| _ = leaves.change(&key(number), presence));
    }
    let (before, expected) = (leaves.clone(), changes(&leaves));
    (1..500).for_each(|number| leaves.fold(&key(2 * number), 0, true).unwrap());
    assert_eq!((changes(&leaves), leaves.size().leaves), (expected.clone(), 500));
    assert_eq!(leaves.below(Some(&key(600))).next().unwrap().separator(), key(598));
    assert_eq!(leaves.below(None).count(), 500);

    let mut stored = Vec::new();
    leaves.encode(&mut stored);
    let Size { delta_bytes, .. } = leaves.size();
    assert_eq!(stored.len() as u64, leaves.size().stored_directory_bytes() + delta_bytes);
    assert_eq!(changes(&Leaves::decode(&mut &stored[..], 500).unwrap()), expected);

    (1..500).for_each(|number| leaves.fold(&key(2 * number), 0, false).unwrap());
    assert_eq!((changes(&leaves), leaves.size().leaves), (expected.clone(), 1));
    leaves.fold(&[], leaves.size().delta_bytes as usize, true).unwrap();
    assert_eq!((changes(&leaves), changes(&before)), (vec![], expected));
    assert!(leaves.fold(&[], 1, true).is_none() && leaves.fold(&[], 0, false).is_none());
}
