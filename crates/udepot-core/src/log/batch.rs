//! Batches: writes that are decided at once and share a commit, which counts whole or not at all.

use udepot_log::Stream;
use udepot_log::record::Record;

use super::admit::{QUEUED_OVERHEAD_BYTES, Request};
use super::decide::Verdict;
use super::flights::{FlightId, Knowledge};
use super::{Answer, Caller, Intent, Log, Outcome};
use crate::trace::reached;
use crate::volume::{Key, Stage, Stored};
use crate::{Error, Part, Result, Version};

/// One operation of a batch.
pub(crate) struct Member {
    /// The key, and then the value.
    bytes: Vec<u8>,
    pool: u32,
    hash: u64,
    intent: Intent,
    /// If not, only its guard counts. A batch writes each key at most once.
    writes: bool,
    /// The key's record as a transaction read it, which saves a probe if it still is.
    pub(crate) seen: Option<Stored>,
}

/// How far a batch has come towards its decision.
pub(super) struct Progress {
    /// The id that its keys are hashed with.
    pool: Option<u32>,
    /// So many of the first members are known not to wait for a read.
    probed: usize,
    /// Whether its success reveals a write, of any key, that may not have landed.
    reveals: bool,
}

impl Member {
    pub(crate) fn new(key: Key<'_>, value: &[u8], intent: Intent, writes: bool) -> Self {
        let Key { pool, bytes, hash } = key;
        let bytes = [bytes, value].concat();
        Self { bytes, pool, hash, intent, writes, seen: None }
    }

    fn split(&self) -> (&[u8], &[u8]) {
        self.bytes.split_at(self.bytes.len() - self.intent.header.value_bytes as usize)
    }
}

impl Log {
    pub(crate) fn admit_batch(
        &mut self,
        caller: Caller<'_>,
        members: Vec<Member>,
        reveals: bool,
    ) -> Result<Answer> {
        self.check_admissible()?;
        let cost = members.iter().map(|one| one.bytes.len() as u64 + QUEUED_OVERHEAD_BYTES).sum();
        let join = |member: Member| {
            let key = Key { pool: member.pool, bytes: member.split().0, hash: member.hash };
            let known = member.seen.and_then(|seen| self.start_known_flight(key, seen));
            (known.unwrap_or_else(|| self.join_flight(caller.bell, key)), member)
        };
        let request = Request::Batch {
            members: members.into_iter().map(join).collect(),
            progress: Progress { pool: None, probed: 0, reveals },
        };
        let answer = self.enqueue(caller, request, cost);
        self.decide_queued();
        Ok(answer)
    }

    pub(super) fn decide_batch(
        &mut self,
        caller: Caller<'_>,
        members: &mut [(FlightId, Member)],
        Progress { pool, probed, reveals: reveals_others }: &mut Progress,
    ) -> Option<Verdict> {
        // No verdict comes while a probe is running, since the caller's thread may be driving it.
        let current = caller.pool.id(Stage::Decided).ok();
        if std::mem::replace(pool, current) != current {
            for (flight, member) in members.iter_mut() {
                self.follow_clears(caller, flight, member.split().0);
            }
            *probed = 0;
        }
        // This runs after each probe, so it goes on from where it stopped.
        let is_known = |(flight, _): &&(FlightId, Member)| {
            !matches!(self.flights[*flight].knowledge, Knowledge::Probing)
        };
        *probed += members[*probed..].iter().take_while(is_known).count();
        if *probed < members.len() {
            return None;
        }
        let (mut records, mut demand, mut reveals) = (Vec::new(), self.no_demand(), false);
        for (place, (flight, member)) in members.iter().enumerate() {
            let ruling = match self.judge(caller, *flight, &member.intent)? {
                Ok(ruling) => ruling,
                Err(mut verdict) => {
                    if let Err(Error::ConditionFailed { position, .. }) = &mut verdict.result {
                        *position = place;
                    }
                    // That this one is the first to fail says something of those before it.
                    return Some(Verdict { reveals: verdict.reveals || reveals, ..verdict });
                }
            };
            reveals |= ruling.reveals;
            if member.writes && !ruling.is_idle() {
                let (key, value) = member.split();
                let record = Record { header: ruling.header, key };
                self.add_demand(&mut demand, &record, *flight);
                records.push((*flight, record, value, member.intent.is_kept));
            }
        }

        let before = self.last;
        if let Some((_, first, ..)) = records.first() {
            // Only a very coarse grain can pad a batch of the stated size beyond this.
            let limit = self.volume.geometry.largest_commit_records();
            if demand.bytes > limit {
                let (bytes, limit) = (demand.bytes as u64, limit as u64);
                let result = Err(Error::TooLarge { part: Part::Batch, bytes, limit });
                return Some(Verdict { result, reveals });
            }
            if let Err(verdict) = self.grant(first.header.pool, &demand)? {
                return Some(verdict);
            }
            reached("a batch of several records is logged", || records.len() > 1);
            self.make_draft_for(Stream::Hot, demand.bytes).has_batch = true;
            for (flight, record, value, is_kept) in records {
                self.append_for_user(flight, record, value, is_kept);
            }
            debug_assert_eq!(self.usage.entries(), demand.entries());
        }
        let version = |(flight, _): &(FlightId, Member)| {
            let Knowledge::Known(Some(stored)) = &self.flights[*flight].knowledge else {
                return None;
            };
            let header = &stored.header;
            (header.sequence > before || !self.volume.clock.has_passed(header.expiry_ms))
                .then(|| Version::from(header.version()))
        };
        let result = Ok(Outcome::Batched(members.iter().map(version).collect()));
        Some(Verdict { result, reveals: reveals || *reveals_others || self.last > before })
    }
}
