//! The safeguards, each with the edit that takes it out.

use std::path::Path;

use anyhow::{Result, ensure};

/// The test that must notice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Judge {
    Simulation,
    /// The simulation's directed tests.
    Directed,
    Interleavings,
}

pub(super) struct Safeguard {
    pub(super) name: &'static str,
    /// After `crates/udepot-`.
    file: &'static str,
    code: &'static str,
    without: &'static str,
    pub(super) judge: Judge,
}

impl Safeguard {
    pub(super) fn path(&self) -> String {
        format!("crates/udepot-{}", self.file)
    }

    /// The text of its file in `tree`, without it.
    pub(super) fn remove_from(&self, tree: &Path) -> Result<String> {
        let text = std::fs::read_to_string(tree.join(self.path()))?;
        let count = text.matches(self.code).count();
        ensure!(count == 1, "the code of {} is in {} {count} times", self.name, self.path());
        Ok(text.replace(self.code, self.without))
    }
}

pub(super) const SAFEGUARDS: &[Safeguard] = &[
    Safeguard {
        name: "the flush before a sync reply",
        file: "core/src/log/pipeline.rs",
        code: "if self.is_flush_awaited() { self.durable() }",
        without: "if false { self.durable() }",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the durability of a commit's own write",
        file: "core/src/write/runner.rs",
        code: "buffer, is_durable);",
        without: "buffer, false);",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the durability of a segment header's own write",
        file: "core/src/write/runner.rs",
        code: "unit, is_durable)",
        without: "unit, false)",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the flush on each tick",
        file: "core/src/log/pipeline.rs",
        code: "self.flushes.set_target(self.commits.last());",
        without: "",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the flush of what recovery found",
        file: "core/src/recover/mod.rs",
        code: "flush().await?;",
        without: "",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the flush between the superblock's copies",
        file: "core/src/recover/anchor.rs",
        code: "            flush().await?;",
        without: "if step == 1 { flush().await?; }",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the flush before a segment is freed",
        file: "core/src/maintain/mod.rs",
        code: "engine.log().make_durable(false).await?;\n                recycle",
        without: "recycle",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the flush before a checkpoint counts",
        file: "core/src/maintain/checkpoint.rs",
        code: "self.engine.log().make_durable(true).await?;",
        without: "",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the wait of a refusal for what it reveals",
        file: "core/src/write/drain.rs",
        code: "Durability::Buffer && reveals > self.path.log.applied()",
        without: "Durability::Buffer && reveals == EVERYTHING",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the wait of an expired read for a pending write",
        file: "core/src/engine/read.rs",
        code: "!is_pending && self.volume.is_indexed(",
        without: "(true || is_pending) && self.volume.is_indexed(",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the checksum of a value that is read",
        file: "core/src/engine/read.rs",
        code: "self.buffer.get(self.value.clone()).map(checksum) == Some(header.value_checksum)",
        without: "true",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the checksum of a value that is replayed",
        file: "core/src/recover/replay.rs",
        code: "value.is_none().then_some(Flaw::Harmless(at))",
        without: "None",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the mark on a damaged value that was moved",
        file: "core/src/maintain/pass.rs",
        code: "stored.header.is_damaged = true;",
        without: "",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the checksums of headers",
        file: "log/src/format/checksum.rs",
        code: "bytes[..4] == (checksum(&bytes[4..]) ^ self.0).to_le_bytes()",
        without: "true",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the binding of checksums to a store",
        file: "log/src/format/checksum.rs",
        code: "fold(self.0,",
        without: "fold(1,",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the comparison of keys",
        file: "core/src/volume/find.rs",
        code: "record.key == key.bytes",
        without: "record.key.len() == key.bytes.len()",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the check for a segment's reuse under a read",
        file: "core/src/volume/find.rs",
        code: "generation > candidate.newest",
        without: "false",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the condition of a relocation",
        file: "core/src/pending/claims.rs",
        code: "known.is_some_and(|one| one.place.address == address)",
        without: "known.is_some()",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the pin on the tail's segments",
        file: "log/src/space.rs",
        code: "usage_table.segment(segment).last_commit > self.cut",
        without: "false",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the reserve for deletes and cleaning",
        file: "log/src/space.rs",
        code: "priority as i64",
        without: "0",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the checkpoint's omission of later entries",
        file: "core/src/volume/chain.rs",
        code: "!is_reused && at.offset < usage_table.written_bytes(at.segment)",
        without: "true",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the chain of commits",
        file: "core/src/recover/replay.rs",
        code: "commit.previous == last",
        without: "commit.sequence > last",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the telling of damage from a torn write",
        file: "core/src/recover/replay.rs",
        code: "Ok(self.seal.durable)",
        without: "Ok(Sequence(0))",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the gap in numbers after a restart",
        file: "core/src/recover/mod.rs",
        code: "SEQUENCE_GAP: u64 = 1 << 24",
        without: "SEQUENCE_GAP: u64 = 0",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the restoring of the store's time",
        file: "core/src/recover/examine.rs",
        code: "volume.clock.advance_to(tail.seal.time_ms);",
        without: "",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the restart above a lease's ceiling",
        file: "core/src/recover/mod.rs",
        code: "ceiling.unwrap_or(Sequence(used.0 + SEQUENCE_GAP))",
        without: "ceiling.map_or(Sequence(used.0 + SEQUENCE_GAP), |_| used)",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the record of a lease before its use",
        file: "core/src/maintain/superblock.rs",
        code: "superblock.ceiling = lease.ceiling()",
        without: "_ = superblock",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the origin of the store's time in one boot",
        file: "core/src/volume/clock.rs",
        code: "source.boot_id != 0 && source.boot_id == state.boot_id",
        without: "false",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the record of a step of the clock",
        file: "core/src/maintain/superblock.rs",
        code: "self.engine.volume.clock.state() != recorded",
        without: "false",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the refusal of the other mode",
        file: "core/src/recover/settings.rs",
        code: "recorded != asked && !takes_any",
        without: "false",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the emptying of a cache that lost power",
        file: "core/src/recover/cache.rs",
        code: "superblock.cache_mark == settings.cache_mark",
        without: "true",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the emptying of a cache that was down",
        file: "core/src/recover/cache.rs",
        code: "downtime > limit",
        without: "false",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the mark on a stale cache until its checkpoint",
        file: "core/src/recover/mod.rs",
        code: "if is_stale { Durability::Buffer }",
        without: "if false { Durability::Buffer }",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the correction of a flipped bit in the tail",
        file: "core/src/recover/replay.rs",
        code: "replay.windows[commit.lane()].mend_records(commit).await?;",
        without: "",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the correction of a flipped bit in a checkpoint",
        file: "core/src/recover/load.rs",
        code: "Block::mend(bytes, place)",
        without: "false",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the stop after a failed flush",
        file: "core/src/write/runner.rs",
        code: "Completion::Flushed(volume.array.flush(driver).await)",
        without: "Completion::Flushed(volume.array.flush(driver).await.or(Ok(())))",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the mark on a commit that holds a batch",
        file: "core/src/write/drain.rs",
        code: "whole.summary.make_atomic();",
        without: "",
        judge: Judge::Interleavings,
    },
    Safeguard {
        name: "the comparison of pools",
        file: "core/src/volume/find.rs",
        code: " && record.header.pool == key.pool",
        without: "",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the clears that come before any write",
        file: "core/src/write/barriers.rs",
        code: "path.volume.clock.has_passed(pool.clear_at_ms(Stage::Decided))",
        without: "false",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the wait of a refusal for a clear",
        file: "core/src/write/drain.rs",
        code: "last.max(path.log.last_pool_change())",
        without: "last",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the clears that come before a scan",
        file: "core/src/engine/scan.rs",
        code: "is_due && !self.meet_deadlines(io).await?",
        without: "false",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the following of moved records by a scan",
        file: "core/src/write/apply.rs",
        code: "observers.iter().for_each(|observer| observer.observe(commit, &group.changes));",
        without: "",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the version check of a chunk",
        file: "core/src/engine/large.rs",
        code: "u64::from(value.version) > u64::from(self.head.version)",
        without: "false",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the letting go of a replaced value's chunks",
        file: "core/src/write/check.rs",
        code: ".filter(|&old| header.large != Some(old))",
        without: ".filter(|_| false)",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the wait of a reader for the rest of a batch",
        file: "core/src/write/apply.rs",
        code: "self.batches.load(SeqCst) > 0",
        without: "false",
        judge: Judge::Interleavings,
    },
    Safeguard {
        name: "the version check of a lookup without a lock",
        file: "index/src/table.rs",
        code: "version & 1 == 0 && self.version.load(Relaxed) == version",
        without: "true",
        judge: Judge::Interleavings,
    },
    Safeguard {
        name: "the check that a locked table was not split",
        file: "index/src/table.rs",
        code: "self.covers(layout, fingerprint).then_some(Locked",
        without: "true.then_some(Locked",
        judge: Judge::Interleavings,
    },
    Safeguard {
        name: "the wake-up of an idle job runner",
        file: "core/src/log/notifier.rs",
        code: "self.waker.register(waker);",
        without: "",
        judge: Judge::Interleavings,
    },
    Safeguard {
        name: "the lists of evicted records in a repair",
        file: "core/src/inspect/rebuild.rs",
        code: "removes: Some(record.address),",
        without: "removes: Some(record.address).filter(|_| false),",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the flush of every device that was written",
        file: "core/src/volume/array.rs",
        code: "unflushed >> drive & 1 != 0",
        without: "unflushed >> drive & 1 != 0 && *drive < 2",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the order of the devices' superblocks",
        file: "core/src/recover/anchor.rs",
        code: "[others, 0..1]",
        without: "[0..1, others]",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the order of a zone's commits",
        file: "core/src/log/commits.rs",
        code: "self.closed.range(..position).any(is_ahead)",
        without: "self.closed.range(..0).any(is_ahead)",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the finishing of a zone that is left",
        file: "core/src/write/runner.rs",
        code: "Some(left) = leaves",
        without: "Some(left) = leaves.filter(|_| false)",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the checkpoint after a lane skips",
        file: "core/src/recover/mod.rs",
        code: "if has_skipped ||",
        without: "if has_skipped && false ||",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the warning to readers before a zone's reset",
        file: "core/src/volume/mod.rs",
        code: "self.set_generation(segment, number);",
        without: "_ = number;",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the warning to readers before a discard",
        file: "core/src/maintain/recycle.rs",
        code: "engine.volume.set_generation(segment, log.draw());",
        without: "",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the outdating of a record in the write cache",
        file: "core/src/write/write_cache.rs",
        code: "shard.outdate(key);",
        without: "",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the check that a transaction's record is still indexed",
        file: "core/src/pending/claims.rs",
        code: "seen.filter(|seen| volume.is_current(key, seen))",
        without: "seen",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the wait of a transaction for a key that it let go",
        file: "core/src/write/drain.rs",
        code: "if *reveals { EVERYTHING } else { last }",
        without: "last",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the guard of a key that a transaction only reads",
        file: "core/src/engine/transaction.rs",
        code: "Some(_) => Guard::Unchanged(",
        without: "Some(_) if step.write.is_none() => Guard::Condition(Condition::Always),\n            Some(_) => Guard::Unchanged(",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the applying of a commit after those that it depends on",
        file: "core/src/log/commits.rs",
        code: "one.phase != Phase::Written || after > applied",
        without: "one.phase != Phase::Written",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the order of applying one queue's groups",
        file: "core/src/write/drain.rs",
        code: "self.front.follows = slot.last;",
        without: "",
        judge: Judge::Directed,
    },
    Safeguard {
        name: "the turns of a key's writes",
        file: "core/src/pending/claim.rs",
        code: "self.turn == turn && !self.is_locked",
        without: "!self.is_locked",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the lock on a key while its record is decided",
        file: "core/src/pending/claim.rs",
        code: "self.turn == turn && !self.is_locked",
        without: "self.turn == turn",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the wait of a change to pools for the other queues",
        file: "core/src/write/enqueue.rs",
        code: "after = Some(others.map(WriteQueue::end).collect());",
        without: "_ = others;",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the holding of writes behind a barrier",
        file: "core/src/write/barriers.rs",
        code: "let is_free = epoch & HOLDING == 0",
        without: "let is_free = true",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the wait of a commit for its unfilled slots",
        file: "core/src/log/commits.rs",
        code: "unfilled > 0 || phase != Phase::Gathering",
        without: "phase != Phase::Gathering",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the barrier that closing leaves in place",
        file: "core/src/write/drain.rs",
        code: "=> self.path.log.with(Log::finish_requests),",
        without: "=> (self.path.barriers.end(self.path), self.path.log.with(Log::finish_requests)).1,",
        judge: Judge::Interleavings,
    },
    Safeguard {
        name: "counting durable writes at the end of a flush",
        file: "core/src/log/pipeline.rs",
        code: "self.flushes.flushed();\n                self.count_durable_writes();",
        without: "self.flushes.flushed();",
        judge: Judge::Directed,
    },
    Safeguard {
        name: "the flush after a deferred commit",
        file: "core/src/log/pipeline.rs",
        code: "self.writes_durably && self.commits.written_deferred() <= self.durable()",
        without: "self.writes_durably",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "the promptness of a commit that chunks share with other writes",
        file: "core/src/log/commits.rs",
        code: "open.is_prompt |= !group.is_deferred();",
        without: "open.is_prompt = !group.is_deferred();",
        judge: Judge::Simulation,
    },
    Safeguard {
        name: "leaving a segment that is too old for a record's number",
        file: "core/src/log/lanes.rs",
        code: "generation >= self.oldest_generation",
        without: "generation >= Sequence(0)",
        judge: Judge::Directed,
    },
    Safeguard {
        name: "the peak of a group's demand",
        file: "core/src/log/group.rs",
        code: "self.is_divisible.then_some(self.peak)",
        without: "None",
        judge: Judge::Directed,
    },
    Safeguard {
        name: "the wait behind a write that lacks the same room",
        file: "core/src/log/mod.rs",
        code: "self.waiters.competes_with(&demand)",
        without: "false",
        judge: Judge::Directed,
    },
    Safeguard {
        name: "the wait of closing for other queues after a failure",
        file: "core/src/write/drain.rs",
        code: "if matches!(first.work, Work::Pool(_, PoolChange::Close)) {",
        without: "if false && matches!(first.work, Work::Pool(_, PoolChange::Close)) {",
        judge: Judge::Directed,
    },
];

#[test]
fn every_safeguard_is_where_the_list_says() {
    for safeguard in SAFEGUARDS {
        safeguard.remove_from(crate::workspace::root()).unwrap();
    }
}
