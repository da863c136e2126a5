//! Stamps: the records that make a commit an entry of a replicated log.
//!
//! On a replica, each commit with users' writes starts with a stamp. The commit is then one entry of
//! the group's Raft log, so a value is written once, as part of both logs.

use super::take;
use crate::{Location, SegmentId, Sequence};

/// Names an entry of the Raft log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryId {
    /// The term of the leader that made the entry.
    pub term: u64,
    /// That leader.
    pub leader: u64,
    /// The entry's place in the Raft log.
    pub index: u64,
}

/// How far the leaders had come when an entry was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Horizon {
    /// No version so far is higher. The next leader numbers its writes from here.
    pub version: u64,
    /// No large value with a lower id was still being written.
    pub upload: u64,
    /// The leader's time.
    pub time_ms: u64,
}

/// Where a commit is, for as long as its segment is not reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Link {
    /// Where the commit starts.
    pub at: Location,
    /// The generation of the commit's segment. Zero is no commit.
    pub generation: Sequence,
}

/// The value of a [`Kind::Stamp`](super::record::Kind::Stamp) record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The entry.
    pub id: EntryId,
    /// How far the leaders had come.
    pub horizon: Horizon,
    /// The commit of the entry before this one.
    pub previous: Link,
    /// This store's entries up to this number were known to be committed.
    pub committed: Sequence,
    /// What the entry holds beside writes, as bytes that the store does not interpret.
    pub note: Vec<u8>,
}

impl Stamp {
    /// The length of a stamp without its note.
    pub const BYTES: usize = 72;

    /// Encodes the stamp as a record's value.
    pub fn encode(&self) -> Vec<u8> {
        let Self { id, horizon, previous: Link { at, generation }, committed, note } = self;
        let place = u64::from(at.offset) << 32 | u64::from(at.segment.0);
        let words = [
            [id.term, id.leader, id.index],
            [horizon.version, horizon.upload, horizon.time_ms],
            [place, generation.0, committed.0],
        ];
        words.iter().flatten().flat_map(|word| word.to_le_bytes()).chain(note.clone()).collect()
    }

    /// Decodes a record's value.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut word = || take(&mut bytes).map(u64::from_le_bytes);
        let id = EntryId { term: word()?, leader: word()?, index: word()? };
        let horizon = Horizon { version: word()?, upload: word()?, time_ms: word()? };
        let (place, generation, committed) = (word()?, Sequence(word()?), Sequence(word()?));
        let at = Location { segment: SegmentId(place as u32), offset: (place >> 32) as u32 };
        Some(Self {
            id,
            horizon,
            previous: Link { at, generation },
            committed,
            note: bytes.to_vec(),
        })
    }
}

#[test]
fn a_stamp_reads_back_and_a_short_one_is_refused() {
    let stamp = Stamp {
        id: EntryId { term: 1, leader: 2, index: 3 },
        horizon: Horizon { version: 4, upload: 5, time_ms: 6 },
        previous: Link {
            at: Location { segment: SegmentId(7), offset: 8 },
            generation: Sequence(9),
        },
        committed: Sequence(10),
        note: vec![11],
    };
    let bytes = stamp.encode();
    assert_eq!((bytes.len(), Stamp::decode(&bytes)), (Stamp::BYTES + 1, Some(stamp)));
    assert_eq!(Stamp::decode(&bytes[..Stamp::BYTES - 1]), None);
}
