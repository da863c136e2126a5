//! The bytes of an ordered pool's index: leaves, and the deltas that wait to be folded into them.
//!
//! A *leaf* lists the keys from its *separator* up to the next leaf's, in order. A *delta* lists the
//! changes to that range since the leaf was written, oldest first. Both are made of entries:
//!
//! ```text
//!  │ shared (1) │ suffix length × 4 + state (LEB128) │ suffix │ expiry (8), if the state says so │
//! ```
//!
//! An entry shares its first bytes with a base. In a leaf the base is the key before, and in a delta
//! it is the separator. At most 255 bytes are shared, which bounds what decoding can expand to.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use super::take;

const LASTING: usize = 0;
const ABSENT: usize = 1;
const EXPIRING: usize = 2;
/// The most that an entry takes beside its key.
pub const ENTRY_OVERHEAD_BYTES: usize = 1 + 3 + 8;
/// A leaf is at least this many times as long as the separator behind it, so that the separators,
/// which stay in memory, are a small part of the index.
const LEAF_PER_SEPARATOR: usize = 8;

/// When a key expires, where zero is never. `None` is a key that is absent.
pub type Presence = Option<u64>;

#[inline]
fn shared_bytes(one: &[u8], other: &[u8]) -> usize {
    let mut shared = 0;
    for (one, other) in one.as_chunks().0.iter().zip(other.as_chunks().0) {
        let difference = u64::from_le_bytes(*one) ^ u64::from_le_bytes(*other);
        shared += difference.trailing_zeros() as usize / 8;
        if difference != 0 {
            return shared;
        }
    }
    shared
        + one[shared..].iter().zip(&other[shared..]).take_while(|(one, other)| one == other).count()
}

/// The order of two keys. Neighbours differ within a few bytes, for which a call of `memcmp` costs more
/// than the comparison.
#[inline]
pub fn compare(one: &[u8], other: &[u8]) -> Ordering {
    let shared = shared_bytes(one, other);
    one.get(shared).cmp(&other.get(shared))
}

/// Appends the entry of `key`.
pub fn encode_entry(into: &mut Vec<u8>, base: &[u8], key: &[u8], presence: Presence) {
    let shared = shared_bytes(base, key).min(u8::MAX.into());
    let state =
        presence.map_or(ABSENT, |expiry_ms| if expiry_ms == 0 { LASTING } else { EXPIRING });
    let mut number = (key.len() - shared) << 2 | state;
    into.push(shared as u8);
    while number >= 0x80 {
        into.push(number as u8 | 0x80);
        number >>= 7;
    }
    into.push(number as u8);
    into.extend_from_slice(&key[shared..]);
    if let Some(expiry_ms @ 1..) = presence {
        into.extend(expiry_ms.to_le_bytes());
    }
}

/// Splits an entry off `bytes`: how much it shares, its suffix and its presence.
#[inline]
fn take_entry<'a>(bytes: &mut &'a [u8]) -> Option<(usize, &'a [u8], Presence)> {
    let [shared] = take(bytes)?;
    let mut number = 0;
    for shift in [0, 7, 14] {
        let [byte] = take(bytes)?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    let suffix = bytes.split_off(..number >> 2)?;
    let presence = match number & 3 {
        LASTING => Some(0),
        ABSENT => None,
        EXPIRING => Some(u64::from_le_bytes(take(bytes)?)),
        _ => return None,
    };
    Some((shared.into(), suffix, presence))
}

/// Shows `visit` each change of a delta, oldest first. `None` if the bytes make no sense.
pub fn visit_delta(
    separator: &[u8],
    mut delta: &[u8],
    mut visit: impl FnMut(&[u8], Presence),
) -> Option<()> {
    let mut key = Vec::new();
    while !delta.is_empty() {
        let (shared, suffix, presence) = take_entry(&mut delta)?;
        key.clear();
        key.extend_from_slice(separator.get(..shared)?);
        key.extend_from_slice(suffix);
        visit(&key, presence);
    }
    Some(())
}

/// The length of the fewest first entries of `delta` that reach `bytes`, or of all.
pub fn whole_entries(delta: &[u8], bytes: usize) -> usize {
    if delta.len() <= bytes {
        return delta.len();
    }
    let mut rest = delta;
    while delta.len() - rest.len() < bytes && take_entry(&mut rest).is_some() {}
    delta.len() - rest.len()
}

/// Keys with their expiries, in one allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyList {
    bytes: Vec<u8>,
    /// Where each key ends, and its expiry.
    ends: Vec<(usize, u64)>,
}

impl KeyList {
    /// An empty list with room for about the keys of so many encoded bytes.
    pub fn for_encoded(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(2 * bytes), ends: Vec::with_capacity(bytes / 12) }
    }

    /// Adds a key at the end.
    #[inline]
    pub fn push(&mut self, key: &[u8], expiry_ms: u64) {
        self.bytes.extend_from_slice(key);
        self.ends.push((self.bytes.len(), expiry_ms));
    }

    /// How many keys the list has.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether the list has no key.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The key at `place`, and its expiry.
    #[inline]
    pub fn get(&self, place: usize) -> (&[u8], u64) {
        let start = place.checked_sub(1).map_or(0, |before| self.ends[before].0);
        let (end, expiry_ms) = self.ends[place];
        (&self.bytes[start..end], expiry_ms)
    }

    /// Every key, with its expiry.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&[u8], u64)> {
        (0..self.len()).map(|place| self.get(place))
    }

    /// The keys as one leaf. They must be in order.
    pub fn encode(&self, separator: &[u8]) -> Vec<u8> {
        let (mut leaf, mut base) = (Vec::with_capacity(self.bytes.len()), separator);
        for (key, expiry_ms) in self.iter() {
            encode_entry(&mut leaf, std::mem::replace(&mut base, key), key, Some(expiry_ms));
        }
        leaf
    }

    /// Whether the keys take fewer than `bytes` as one leaf.
    pub fn is_shorter_than(&self, separator: &[u8], bytes: usize) -> bool {
        let (mut leaf, mut base) = (Vec::with_capacity(2 * bytes), separator);
        self.iter().all(|(key, expiry_ms)| {
            encode_entry(&mut leaf, std::mem::replace(&mut base, key), key, Some(expiry_ms));
            leaf.len() < bytes
        })
    }

    /// The keys as leaves of about equal length, up to about `leaf_bytes`. Each comes after its
    /// separator, of which the first is `separator`.
    pub fn pack<'a>(&'a self, separator: &'a [u8], leaf_bytes: usize) -> Vec<(&'a [u8], Vec<u8>)> {
        let whole = self.encode(separator);
        if whole.len() <= leaf_bytes {
            return vec![(separator, whole)];
        }
        let target = whole.len().div_ceil(whole.len().div_ceil(leaf_bytes));
        let (mut leaves, mut base) = (vec![(separator, Vec::new())], separator);
        for (key, expiry_ms) in self.iter() {
            let filled = leaves.last().map_or(0, |(_, leaf)| leaf.len());
            if filled >= target {
                // The shortest prefix of the key that is above the key before.
                let next = &key[..shared_bytes(base, key) + 1];
                if filled >= LEAF_PER_SEPARATOR * next.len() {
                    leaves.push((next, Vec::with_capacity(leaf_bytes)));
                    base = next;
                }
            }
            let (_, leaf) = leaves.last_mut().expect("there is a first leaf");
            encode_entry(leaf, std::mem::replace(&mut base, key), key, Some(expiry_ms));
        }
        leaves
    }
}

/// Shows `visit`, in order, each key that a leaf has after its delta. `None` if the bytes make no
/// sense.
pub fn merge(
    separator: &[u8],
    leaf_and_delta: (&[u8], &[u8]),
    mut visit: impl FnMut(&[u8], u64),
) -> Option<()> {
    merge_until(separator, leaf_and_delta, |key, expiry_ms| {
        visit(key, expiry_ms);
        ControlFlow::Continue(())
    })
}

/// As [`merge`], until `visit` breaks. The rest of the leaf is then not examined.
pub fn merge_until(
    separator: &[u8],
    (mut leaf, delta): (&[u8], &[u8]),
    mut visit: impl FnMut(&[u8], u64) -> ControlFlow<()>,
) -> Option<()> {
    let (mut changed, mut changes) =
        (KeyList::for_encoded(delta.len()), Vec::with_capacity(delta.len() / 12));
    visit_delta(separator, delta, |key, presence| {
        changes.push((changed.len(), presence));
        changed.push(key, 0);
    })?;
    // The sort is stable, so each key's latest change comes first, and is the one that stays.
    let mut changes = Vec::from_iter(
        changes.into_iter().rev().map(|(place, presence)| (changed.get(place).0, presence)),
    );
    changes.sort_by(|one, other| compare(one.0, other.0));
    changes.dedup_by(|one, other| compare(one.0, other.0).is_eq());
    let mut changes = &changes[..];
    let mut stops_at = |key: &[u8], presence: Presence| {
        presence.is_some_and(|expiry_ms| visit(key, expiry_ms).is_break())
    };
    let (mut key, mut is_first) = (separator.to_vec(), true);
    while !leaf.is_empty() {
        let (shared, suffix, mut presence) = take_entry(&mut leaf)?;
        let order = compare(suffix, key.get(shared..)?);
        (order.is_gt() || is_first && order.is_eq()).then_some(())?;
        is_first = false;
        key.truncate(shared);
        key.extend_from_slice(suffix);
        while let [(other, new), later @ ..] = changes {
            match compare(other, &key) {
                Ordering::Less if stops_at(other, *new) => return Some(()),
                Ordering::Less => {}
                Ordering::Equal => presence = *new,
                Ordering::Greater => break,
            }
            changes = later;
        }
        if stops_at(&key, presence) {
            return Some(());
        }
    }
    _ = changes.iter().any(|&(key, new)| stops_at(key, new));
    Some(())
}

#[test]
fn leaves_and_deltas_agree_with_a_map() {
    use std::collections::BTreeMap;

    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..300 {
        let prefix = vec![7; [0, 3, 300, 20_000][round % 4]];
        let key = |random: &mut fastrand::Rng| {
            let suffix = Vec::from_iter((0..random.usize(..5)).map(|_| random.choice([0, 1, 255])));
            prefix.iter().copied().chain(suffix.into_iter().flatten()).collect::<Vec<u8>>()
        };
        let mut model: BTreeMap<_, _> =
            (0..random.usize(..80)).map(|_| (key(&mut random), random.u64(..2))).collect();
        let (mut keys, mut delta) = (KeyList::default(), Vec::new());
        model.iter().for_each(|(key, &expiry_ms)| keys.push(key, expiry_ms));
        for _ in 0..random.usize(..60) {
            let (key, presence) = (key(&mut random), random.u64(..3).checked_sub(1));
            encode_entry(&mut delta, &prefix, &key, presence);
            _ = match presence {
                Some(expiry_ms) => model.insert(key, expiry_ms),
                None => model.remove(&key),
            };
        }
        let mut merged = KeyList::default();
        merge(&prefix, (&keys.encode(&prefix), &delta), |key, ms| merged.push(key, ms)).unwrap();
        assert!(merged.iter().eq(model.iter().map(|(key, &ms)| (&key[..], ms))));

        let (most, mut first) = (random.usize(1..100), KeyList::default());
        let take = |key: &[u8], ms| {
            first.push(key, ms);
            if first.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        merge_until(&prefix, (&keys.encode(&prefix), &delta), take).unwrap();
        assert!(first.iter().eq(merged.iter().take(most)));

        let (leaves, mut unpacked) = (merged.pack(&prefix, 64), KeyList::default());
        for (place, (separator, leaf)) in leaves.iter().enumerate() {
            let next = leaves.get(place + 1).map(|(next, _)| *next);
            let take = |key: &[u8], ms| {
                assert!(*separator <= key && next.is_none_or(|next| key < next));
                unpacked.push(key, ms);
            };
            merge(separator, (leaf, &[]), take).unwrap();
            assert!(next.is_none_or(|next| leaf.len() >= LEAF_PER_SEPARATOR * next.len()));
        }
        assert_eq!(unpacked, merged);
        let cut = whole_entries(&delta, 20);
        assert!(cut >= delta.len().min(20));
        assert!(visit_delta(&prefix, &delta[cut..], |_, _| ()).is_some());
    }
}

#[test]
fn a_leaf_that_is_cut_short_or_out_of_order_is_refused() {
    let mut leaf = Vec::new();
    encode_entry(&mut leaf, b"", b"b", Some(5));
    assert!(merge(b"", (&leaf, &[]), |_, _| ()).is_some());
    assert!(merge(b"", (&leaf[..leaf.len() - 1], &[]), |_, _| ()).is_none());
    encode_entry(&mut leaf, b"b", b"a", Some(0));
    assert!(merge(b"", (&leaf, &[]), |_, _| ()).is_none());
}
