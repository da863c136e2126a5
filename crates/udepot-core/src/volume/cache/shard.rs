//! One shard of the read cache: a ring of records, and a hash table of their places.
//!
//! ```text
//!  table   [slot slot slot slot slot slot slot slot] ...     a bucket is one cache line
//!             │
//!             ▼
//!  ring    ...[key, length, record][...][...]   free   [...]...
//!                                            ▲ head     ▲ tail
//! ```
//!
//! A reader does not lock the shard. It copies the record, and then checks that the slot is unchanged. That
//! is sound because a writer always changes the slot before it overwrites the slot's entry.
//!
//! Eviction is CLOCK. New entries go in at the head. The entry at the tail is dropped, unless it
//! was read since it was last there, and then it moves to the head. So a reader writes shared memory
//! once for each entry and lap of the ring, however often the entry is read.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crossbeam_utils::CachePadded;
use udepot_io::{Buffer, Words};
use udepot_types::sync::Mutex;

use super::CacheKey;
use super::slot::Slot;

const WORD_BYTES: usize = size_of::<u64>();
/// The key's three words, and the record's length.
const HEADER_WORDS: usize = 4;
/// The words in a cache line.
const LINE_WORDS: usize = 8;
const BUCKET_SLOTS: usize = LINE_WORDS;
/// The table has a slot for this much of the shard, and so takes a thirty-second of it.
const BYTES_PER_SLOT: usize = 256;
/// One insert moves at most this many words, beside four times its own. After that it drops even
/// entries that were read, so that no insert takes long.
const MOVED_WORDS: usize = (64 << 10) / WORD_BYTES;

/// Which part of the ring is in use. Positions count words, and never wrap.
#[derive(Default)]
struct Extent {
    head: usize,
    tail: usize,
    /// The words of the entries that have a slot.
    live: usize,
}

pub(super) struct Shard {
    /// The table, and then the ring.
    words: Words,
    buckets: usize,
    ring_words: usize,
    /// Whoever changes the ring or a slot, beyond noting a read, holds this lock.
    extent: CachePadded<Mutex<Extent>>,
}

fn entry_words(record_bytes: usize) -> usize {
    HEADER_WORDS + record_bytes.div_ceil(WORD_BYTES)
}

impl Shard {
    pub(super) fn new(bytes: usize) -> io::Result<Self> {
        let buckets = (bytes / BYTES_PER_SLOT / BUCKET_SLOTS).max(1);
        let table_words = buckets * BUCKET_SLOTS;
        let ring_words =
            (bytes / WORD_BYTES).saturating_sub(table_words).clamp(1, Slot::MAX_OFFSET);
        let words = Words::new(table_words + ring_words)?;
        Ok(Self { words, buckets, ring_words, extent: CachePadded::default() })
    }

    /// The memory that the shard has used.
    pub(super) fn bytes(&self) -> usize {
        match self.extent.lock().head {
            0 => 0,
            head => (self.buckets * BUCKET_SLOTS + head.min(self.ring_words)) * WORD_BYTES,
        }
    }

    #[inline]
    pub(super) fn prefetch(&self, key_hash: u64) {
        udepot_io::prefetch(&self.bucket(key_hash)[0]);
    }

    #[inline]
    pub(super) fn get(&self, key: CacheKey) -> Option<Buffer> {
        let (cell, slot, record_bytes) = self.slots(key).find_map(|(cell, slot)| {
            // The misses of the header and of the record overlap.
            let [entry, _] =
                self.run(slot.offset(), (slot.lines() * LINE_WORDS).min(self.ring_words));
            entry.iter().step_by(LINE_WORDS).for_each(udepot_io::prefetch);
            self.confirm(key, (cell, slot))
        })?;
        let mut buffer = Buffer::new(record_bytes.next_multiple_of(WORD_BYTES));
        let mut rest = buffer.as_chunks_mut::<WORD_BYTES>().0;
        for part in self.run(slot.offset() + HEADER_WORDS, rest.len()) {
            let into;
            (into, rest) = rest.split_at_mut(part.len());
            into.iter_mut().zip(part).for_each(|(to, from)| *to = from.load(Relaxed).to_ne_bytes());
        }
        buffer.truncate(record_bytes);
        slot.is_still_in(cell).then_some(())?;
        slot.mark_read(cell);
        Some(buffer)
    }

    /// Adds a record, unless the shard has it already or it would take over half of the ring.
    pub(super) fn insert(&self, key: CacheKey, record: &[u8]) {
        let words = entry_words(record.len());
        let extent = &mut *self.extent.lock();
        if words > self.ring_words / 2 || self.find(key).is_some() {
            return;
        }
        let mut may_move = MOVED_WORDS + 4 * words;
        while extent.head + words > extent.tail + self.ring_words {
            may_move = may_move.saturating_sub(self.advance_tail(extent, may_move > 0));
        }
        let cell = self.vacate(extent, key);
        let (whole, rest) = record.as_chunks::<WORD_BYTES>();
        let mut last = [0; WORD_BYTES];
        last[..rest.len()].copy_from_slice(rest);
        let header =
            [key.hash, key.generation, key.address, record.len() as u64].map(u64::to_ne_bytes);
        let mut at = extent.head;
        // Every slot of what is overwritten has been changed before this point.
        fence(Release);
        for mut source in [&header[..], whole, &[last][..usize::from(!rest.is_empty())]] {
            for part in self.run(at % self.ring_words, source.len()) {
                part.iter()
                    .zip(source)
                    .for_each(|(to, from)| to.store(u64::from_ne_bytes(*from), Relaxed));
                (source, at) = (&source[part.len()..], at + part.len());
            }
        }
        self.publish(extent, cell, key, words);
    }

    pub(super) fn remove(&self, key: CacheKey) {
        // Most records that are replaced are not in the cache, and need no lock.
        if self.find(key).is_some() {
            let extent = &mut *self.extent.lock();
            self.find(key).inspect(|(cell, ..)| self.clear(extent, cell));
        }
    }

    #[inline]
    fn bucket(&self, key_hash: u64) -> &[AtomicU64] {
        let bucket = (u64::from(key_hash as u32) * self.buckets as u64) >> 32;
        &self.words[bucket as usize * BUCKET_SLOTS..][..BUCKET_SLOTS]
    }

    /// The `count` words from `offset` on, in the two parts before and after the ring's end.
    #[inline]
    fn run(&self, offset: usize, count: usize) -> [&[AtomicU64]; 2] {
        let ring = &self.words[self.buckets * BUCKET_SLOTS..];
        let offset = if offset < ring.len() { offset } else { offset - ring.len() };
        let first = count.min(ring.len() - offset);
        [&ring[offset..][..first], &ring[..count - first]]
    }

    /// The key and the record's length of the entry at `offset`.
    #[inline]
    fn header(&self, offset: usize) -> (CacheKey, usize) {
        let word = |number| self.run(offset + number, 1)[0][0].load(Relaxed);
        (CacheKey { hash: word(0), generation: word(1), address: word(2) }, word(3) as usize)
    }

    /// The slots that could be the key's, each with its cell.
    #[inline]
    fn slots(&self, key: CacheKey) -> impl Iterator<Item = (&AtomicU64, Slot)> {
        self.bucket(key.hash).iter().filter_map(move |cell| {
            Some((cell, Slot::from_bits(cell.load(Acquire)).filter(|slot| slot.may_be(key.hash))?))
        })
    }

    /// Adds the record's length, if the slot is the key's.
    #[inline]
    fn confirm<'a>(
        &self,
        key: CacheKey,
        (cell, slot): (&'a AtomicU64, Slot),
    ) -> Option<(&'a AtomicU64, Slot, usize)> {
        let (found, record_bytes) = self.header(slot.offset());
        (found == key && slot.is_still_in(cell)).then_some((cell, slot, record_bytes))
    }

    /// The cell of the key's slot, the slot, and the record's length.
    #[inline]
    fn find(&self, key: CacheKey) -> Option<(&AtomicU64, Slot, usize)> {
        self.slots(key).find_map(|slot| self.confirm(key, slot))
    }

    /// Empties a slot. Its entry stays in the ring as garbage.
    fn clear(&self, extent: &mut Extent, cell: &AtomicU64) {
        if let Some(slot) = Slot::from_bits(cell.swap(0, Relaxed)) {
            extent.live -= entry_words(self.header(slot.offset()).1);
        }
    }

    /// An empty slot in the key's bucket. A full bucket loses its oldest entry that was not read.
    fn vacate(&self, extent: &mut Extent, key: CacheKey) -> &AtomicU64 {
        let tail = extent.tail % self.ring_words;
        let worth = |cell: &&AtomicU64| {
            let slot = Slot::from_bits(cell.load(Relaxed))?;
            Some((slot.was_read(), slot.offset() < tail, slot.offset()))
        };
        let cell = self.bucket(key.hash).iter().min_by_key(worth).expect("a bucket has slots");
        self.clear(extent, cell);
        cell
    }

    /// Points the slot in `cell` at the entry that has just been written at the head.
    fn publish(&self, extent: &mut Extent, cell: &AtomicU64, key: CacheKey, words: usize) {
        let (lap, offset) = (extent.head / self.ring_words, extent.head % self.ring_words);
        cell.store(Slot::new(key.hash, (lap, offset), words.div_ceil(LINE_WORDS)).bits(), Release);
        extent.head += words;
        extent.live += words;
    }

    /// Drops the oldest entry, or moves it to the head. Returns how many words it has moved.
    fn advance_tail(&self, extent: &mut Extent, may_move: bool) -> usize {
        let offset = extent.tail % self.ring_words;
        let (key, record_bytes) = self.header(offset);
        let words = entry_words(record_bytes);
        extent.tail += words;
        let own = self.find(key).filter(|(_, slot, _)| slot.offset() == offset);
        let Some((cell, slot, _)) = own else { return 0 };
        // While much of the ring is garbage, the room comes from there, and nothing need be lost.
        let is_kept = may_move && (slot.was_read() || extent.live <= self.ring_words / 4 * 3);
        self.clear(extent, cell);
        if !is_kept {
            return 0;
        }
        fence(Release);
        // The two runs may overlap. Each word is loaded before a store reaches it.
        let [from, to] = [offset, extent.head % self.ring_words].map(|at| self.run(at, words));
        let pairs = from.into_iter().flatten().zip(to.into_iter().flatten());
        pairs.for_each(|(from, to)| to.store(from.load(Relaxed), Relaxed));
        self.publish(extent, cell, key, words);
        words
    }
}

#[cfg(test)]
mod tests {
    use udepot_log::{Address, Sequence};

    use super::*;

    fn key(number: u64) -> CacheKey {
        CacheKey::new(number, Sequence(number % 3), Address(number))
    }

    /// Each key has its own length and bytes.
    fn record(number: u64) -> Vec<u8> {
        let mut rng = fastrand::Rng::with_seed(number);
        (0..rng.usize(..1500)).map(|_| rng.u8(..)).collect()
    }

    fn is_hit(shard: &Shard, number: u64) -> bool {
        shard.get(key(number)).inspect(|found| assert!(**found == record(number))).is_some()
    }

    fn insert(shard: &Shard, number: u64) {
        shard.insert(key(number), &record(number));
    }

    #[test]
    fn a_record_is_there_from_its_insert_and_gone_from_its_removal() {
        for bytes in [4000, 20_000, 300_001] {
            let (shard, mut rng) = (Shard::new(bytes).unwrap(), fastrand::Rng::with_seed(1));
            for _ in 0..20_000 {
                let number = rng.u64(..500);
                is_hit(&shard, rng.u64(..500));
                let inserts = rng.u8(..4) > 0;
                if inserts {
                    insert(&shard, number)
                } else {
                    shard.remove(key(number))
                }
                assert_eq!(is_hit(&shard, number), inserts);
            }
            assert!((bytes - 8..=bytes).contains(&shard.bytes()));
            (0..500).for_each(|number| shard.remove(key(number)));
            assert_eq!(shard.extent.lock().live, 0);
        }
    }

    #[test]
    fn records_with_one_fingerprint_are_told_apart_by_generation_and_address() {
        let shard = Shard::new(1 << 20).unwrap();
        let keys = [(1, 1), (1, 2), (2, 1)].map(|(g, a)| CacheKey::new(7, Sequence(g), Address(a)));
        (0..2).for_each(|number| shard.insert(keys[number], &[number as u8]));
        assert_eq!(keys.map(|key| shard.get(key).map(|found| found[0])), [Some(0), Some(1), None]);
    }

    #[test]
    fn a_shard_that_is_too_small_holds_nothing() {
        for bytes in [0, 1, 70, 100] {
            let shard = Shard::new(bytes).unwrap();
            shard.insert(key(1), &[7; 40]);
            assert!(shard.get(key(1)).is_none() && shard.bytes() == 0);
        }
    }

    #[test]
    fn records_that_are_read_outlast_a_stream_of_others() {
        let shard = Shard::new(1 << 20).unwrap();
        (0..20).for_each(|number| insert(&shard, number));
        for number in 20..20_000 {
            insert(&shard, number);
            assert!(is_hit(&shard, number % 20));
        }
        assert!(!is_hit(&shard, 20));
    }

    #[test]
    fn overwrites_of_one_key_do_not_push_out_the_others() {
        let shard = Shard::new(1 << 20).unwrap();
        for number in 0..20_000 {
            insert(&shard, number);
            if number % 8 != 0 || number >= 1600 {
                shard.remove(key(number));
            }
        }
        let kept = (0..1600).step_by(8).filter(|&number| is_hit(&shard, number)).count();
        assert!(kept >= 180, "{kept} of 200");
    }

    #[test]
    fn a_reader_never_gets_a_record_that_is_being_overwritten() {
        let shard = Shard::new(40 << 10).unwrap();
        let records = Vec::from_iter((0..6).map(|number| vec![number; 16_000]));
        let run = |seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            for number in (0..20_000).map(|_| rng.usize(..records.len())) {
                match shard.get(key(number as u64)) {
                    Some(found) => assert!(*found == records[number]),
                    None => shard.insert(key(number as u64), &records[number]),
                }
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || run(seed))));
    }
}
