//! memcached's text protocol over the command layer.

mod answer;
mod stats;
mod translate;

use bytes::BytesMut;
use udepot_proto::memcached::{Refusal, Reply, StoreMode};

use self::answer::Answerer;
use self::translate::Translator;
use crate::command::{Executor, Outcome};
use crate::connection::Protocol;
use crate::counters::Counters;
use crate::output::Output;
use crate::pipeline::Step;

/// The memcached release whose replies these are. Clients parse it, so ours goes in a statistic.
const VERSION: &str = "1.6.18";

/// What a step's answer depends on, beside its outcome.
pub(crate) enum Tag {
    /// One key of a `get`.
    Key {
        with_cas: bool,
        is_last: bool,
    },
    Store {
        mode: StoreMode,
        noreply: bool,
    },
    Delete {
        noreply: bool,
    },
    Stats,
    Refused(Refusal),
    Fixed(Reply<'static>),
}

/// One connection's conversation.
pub(crate) struct Session<'a> {
    translator: Translator,
    answerer: Answerer<'a>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(executor: &'a Executor, counters: &'a Counters, worker: usize) -> Self {
        Self { translator: Translator::new(), answerer: Answerer::new(executor, counters, worker) }
    }
}

impl Protocol for Session<'_> {
    type Tag = Tag;

    fn next_step(&mut self, input: &mut BytesMut) -> Option<Step<Tag>> {
        self.translator.next_step(input)
    }

    fn awaited_bytes(&self) -> usize {
        self.translator.decoder().awaited_bytes()
    }

    fn is_finished(&self) -> bool {
        self.translator.decoder().is_finished()
    }

    fn answer(&mut self, tag: Tag, outcome: Outcome, output: &mut Output) {
        self.answerer.answer(tag, outcome, output);
    }
}

/// What a client over the connection limit is told.
pub(crate) fn rejection() -> BytesMut {
    let mut line = BytesMut::new();
    Reply::TooManyConnections.encode(&mut line);
    line
}
