//! A conversation whose replies keep the order of their requests.

use std::task::Context;

use bytes::BytesMut;

use super::{Conversation, RESTING_REQUESTS};
use crate::command::{Executor, Item, Outcome};
use crate::output::Output;
use crate::pipeline::{Pipeline, Step, Ticket};

/// One connection's side of a protocol that answers in order.
pub(crate) trait Protocol {
    /// What is remembered of a step until it is answered.
    type Tag;

    /// The longest input that gives neither a step nor a length to await.
    const LONGEST_LINE_BYTES: usize;

    /// Takes the next step off the input, or gives `None` until more has arrived.
    fn next_step(&mut self, input: &mut BytesMut) -> Option<Step<Self::Tag>>;

    /// How long the input must grow before there is a next step, or 0 if that is not known.
    fn awaited_bytes(&self) -> usize;

    /// The input that it has taken and keeps, and that no step accounts for yet.
    fn held_bytes(&self) -> usize;

    /// Whether the protocol wants no more input.
    fn is_finished(&self) -> bool;

    /// Whether the client has yet to show a token.
    fn is_stranger(&self) -> bool;

    /// Answers the oldest step.
    fn answer(&mut self, tag: Self::Tag, outcome: Outcome, output: &mut Output);
}

struct InOrder<P: Protocol, S, F> {
    protocol: P,
    pipeline: Pipeline<P::Tag, Item, S, F>,
}

pub(crate) fn in_order(protocol: impl Protocol, executor: &Executor) -> impl Conversation {
    let start = |ticket: Ticket| ticket.run(|_, command, bytes| executor.execute(command, bytes));
    InOrder { protocol, pipeline: Pipeline::new(start) }
}

impl<P, S, F> Conversation for InOrder<P, S, F>
where
    P: Protocol,
    S: FnMut(Ticket) -> F,
    F: Future<Output = (u64, Outcome)>,
{
    const LONGEST_LINE_BYTES: usize = P::LONGEST_LINE_BYTES;

    fn admit(&mut self, input: &mut BytesMut, affords: impl FnMut(usize) -> bool) -> Option<usize> {
        let step = self.protocol.next_step(input)?;
        let bytes = step.input_bytes;
        self.pipeline.push(step, affords);
        Some(bytes)
    }

    fn poll(&mut self, context: &mut Context<'_>, affords: impl FnMut(usize) -> bool) {
        self.pipeline.poll(context, affords);
    }

    fn answer(&mut self, output: &mut Output) -> bool {
        self.pipeline
            .pop()
            .map(|(tag, outcome)| self.protocol.answer(tag, outcome, output))
            .is_some()
    }

    fn awaited_bytes(&self) -> usize {
        self.protocol.awaited_bytes()
    }

    fn input_bytes(&self) -> usize {
        self.pipeline.input_bytes() + self.protocol.held_bytes()
    }

    fn value_bytes(&self) -> usize {
        self.pipeline.value_bytes()
    }

    fn wanted_bytes(&self) -> Option<usize> {
        self.pipeline.wanted_bytes()
    }

    fn grant(&mut self, bytes: usize) {
        self.pipeline.start_oldest(bytes);
    }

    fn shed(&mut self) -> usize {
        self.pipeline.shed()
    }

    fn rest(&mut self) {
        self.pipeline.shrink_to(RESTING_REQUESTS);
    }

    fn is_empty(&self) -> bool {
        self.pipeline.is_empty()
    }

    fn has_room(&self) -> bool {
        self.pipeline.has_room()
    }

    fn has_writes(&self) -> bool {
        self.pipeline.has_writes()
    }

    fn is_finished(&self) -> bool {
        self.protocol.is_finished()
    }

    fn is_stranger(&self) -> bool {
        self.protocol.is_stranger()
    }
}
