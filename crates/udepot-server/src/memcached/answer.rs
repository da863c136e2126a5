//! From outcomes to memcached's replies, counting them on the way.

use udepot_proto::memcached::{Reason, Reply, StoreMode, TERMINATOR};

use super::{Tag, stats};
use crate::command::{Executor, Failure, Outcome};
use crate::counters::{Counter, Counters, Tally};
use crate::output::Output;

pub(super) struct Answerer<'a> {
    executor: &'a Executor,
    counters: &'a Counters,
    tally: &'a Tally,
    /// The failure of a key in the current `get`. Clients stop reading at an error, so it is held
    /// back and sent in place of `END`.
    get_failure: Option<Reply<'static>>,
}

impl<'a> Answerer<'a> {
    pub(super) fn new(executor: &'a Executor, counters: &'a Counters, worker: usize) -> Self {
        Self { executor, counters, tally: counters.of(worker), get_failure: None }
    }

    pub(super) fn answer(&mut self, tag: Tag, outcome: Outcome, output: &mut Output) {
        let reply = match tag {
            Tag::Key { with_cas, is_last } => {
                self.key(with_cas, outcome, output);
                is_last.then(|| self.get_failure.take().unwrap_or(Reply::End))
            }
            Tag::Store { mode, noreply } => Some(self.store(mode, outcome)).filter(|_| !noreply),
            Tag::Delete { noreply } => Some(self.delete(outcome)).filter(|_| !noreply),
            Tag::Stats => {
                stats::encode(self.counters, &self.executor.stats(), output.text());
                Some(Reply::End)
            }
            Tag::Refused(refusal) => {
                if refusal.reason == Reason::TooLarge {
                    self.tally.add(Counter::TooLarge, 1);
                }
                refusal.reply()
            }
            Tag::Fixed(reply) => Some(reply),
        };
        if let Some(reply) = reply {
            reply.encode(output.text());
        }
    }

    fn key(&mut self, with_cas: bool, outcome: Outcome, output: &mut Output) {
        self.tally.add(Counter::Gets, 1);
        match outcome {
            Outcome::Found { key, value } => {
                self.tally.add(Counter::GetHits, 1);
                let cas = with_cas.then(|| value.version().into());
                Reply::Value { key: &key, flags: value.flags(), bytes: value.len(), cas }
                    .encode(output.text());
                output.push_value(value);
                output.text().extend_from_slice(TERMINATOR);
            }
            Outcome::Failed(failure) => self.get_failure = Some(self.failure(failure)),
            _ => self.tally.add(Counter::GetMisses, 1),
        }
    }

    fn store(&self, mode: StoreMode, outcome: Outcome) -> Reply<'static> {
        self.tally.add(Counter::Puts, 1);
        match (mode, outcome) {
            (_, Outcome::Failed(failure)) => self.failure(failure),
            (StoreMode::Cas(_), Outcome::Done) => self.counted(Counter::CasHits, Reply::Stored),
            (StoreMode::Cas(_), Outcome::Absent) => {
                self.counted(Counter::CasMisses, Reply::NotFound)
            }
            (StoreMode::Cas(_), _) => self.counted(Counter::CasConflicts, Reply::Exists),
            (_, Outcome::Done) => Reply::Stored,
            _ => Reply::NotStored,
        }
    }

    fn delete(&self, outcome: Outcome) -> Reply<'static> {
        match outcome {
            Outcome::Failed(failure) => self.failure(failure),
            Outcome::Done => self.counted(Counter::DeleteHits, Reply::Deleted),
            _ => self.counted(Counter::DeleteMisses, Reply::NotFound),
        }
    }

    fn failure(&self, failure: Failure) -> Reply<'static> {
        let message = match failure {
            Failure::Full => return self.counted(Counter::Full, Reply::FULL),
            Failure::TooLarge => return self.counted(Counter::TooLarge, Reply::TOO_LARGE),
            Failure::Damaged => "stored data is damaged; see the server's log",
            Failure::Io => "device I/O failed; see the server's log",
            Failure::ReadOnly => "read-only after a device failure; see the server's log",
            Failure::Other => "the store refused the request; see the server's log",
        };
        self.counted(Counter::Failures, Reply::ServerError(message))
    }

    fn counted(&self, counter: Counter, reply: Reply<'static>) -> Reply<'static> {
        self.tally.add(counter, 1);
        reply
    }
}
