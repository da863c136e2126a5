//! memcached's three protocols over the command layer. Each has a file, which turns its requests
//! into commands and their outcomes into replies.

mod accesses;
mod binary;
mod commands;
mod gate;
mod meta;
mod prefixes;
mod record;
mod stats;
mod text;

use std::iter::Peekable;
use std::mem;

use bytes::{Bytes, BytesMut};
use udepot_core::Mode;
use udepot_proto::memcached::binary::Packet;
use udepot_proto::memcached::meta::Meta;
use udepot_proto::memcached::{Decoder, Exptime, Keys, MAX_LINE_BYTES, Reply, Request};

use self::gate::Gate;
pub(crate) use self::record::Shared;
use self::record::{Recorder, Usage};
use crate::command::{Command, Executor, Failure, Outcome};
use crate::connection::Protocol;
use crate::output::Output;
use crate::pipeline::Step;

/// The memcached release whose replies these are. Clients parse it, so ours goes in a statistic.
const VERSION: &str = "1.6.18";

/// What a step's answer depends on, beside its outcome.
pub(crate) struct Tag {
    form: Form,
    usage: Usage,
    key: Bytes,
    is_forbidden: bool,
}

enum Form {
    Text(text::Tag),
    Meta(Box<Meta>),
    Binary(Box<Packet>),
}

/// A request's command, and what it counts as.
type Work = (Option<Command>, Usage);

/// One connection's conversation.
pub(crate) struct Session<'a> {
    decoder: Decoder,
    gate: Gate<'a>,
    /// The rest of a `get`, which becomes steps only as the pipeline has room for them.
    get: Option<(Peekable<Keys>, bool, Option<Exptime>)>,
    /// The input of the request that is being turned into steps.
    input_bytes: usize,
    recorder: Recorder<'a>,
    /// The failure of a key in the current `get`. Clients stop reading at an error, so it is held
    /// back and sent in place of `END`.
    get_failure: Option<Failure>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(executor: &'a Executor, shared: &'a Shared) -> Self {
        let (counters, tally) = (executor.counters(), executor.tally());
        let (gate, decoder) = Gate::new(shared, tally);
        Self {
            decoder,
            gate,
            get: None,
            input_bytes: 0,
            recorder: Recorder { executor, counters, shared, tally },
            get_failure: None,
        }
    }

    fn next_key(&mut self) -> Option<(Form, Work)> {
        let (keys, with_cas, touch) = self.get.as_mut()?;
        let (key, is_last) = (keys.next(), keys.peek().is_none());
        let tag = text::Tag::Key { with_cas: *with_cas, is_last };
        let work = key.map_or((None, Usage::None), |key| commands::get(key, *touch));
        if is_last {
            self.get = None;
        }
        Some((Form::Text(tag), work))
    }

    fn next_request(&mut self, input: &mut BytesMut) -> Option<(Form, Work)> {
        let before = input.len();
        let mut decoded = self.decoder.decode(input)?;
        self.input_bytes = before - input.len();
        if let Some(reply) = self.gate.screen(&mut decoded, &mut self.decoder) {
            return Some((Form::Text(text::Tag::Fixed(reply)), (None, Usage::None)));
        }
        let is_cache = self.recorder.shared.config.mode == Mode::Cache;
        Some(match decoded {
            Ok(Request::Get { keys, with_cas, touch, .. }) => {
                self.get = Some((keys.peekable(), with_cas, touch));
                return self.next_key();
            }
            Ok(Request::Quit) => return None,
            Ok(Request::Meta(mut request)) => {
                let work = meta::translate(&mut request);
                (Form::Meta(request.into()), work)
            }
            Ok(Request::Binary(mut packet)) => {
                let work = binary::translate(&mut packet, is_cache);
                (Form::Binary(packet.into()), work)
            }
            other => {
                let (tag, work) = text::translate(other, is_cache);
                (Form::Text(tag), work)
            }
        })
    }
}

impl Protocol for Session<'_> {
    type Tag = Tag;

    const LONGEST_LINE_BYTES: usize = MAX_LINE_BYTES;

    fn next_step(&mut self, input: &mut BytesMut) -> Option<Step<Tag>> {
        let (form, (mut command, usage)) = self.next_key().or_else(|| self.next_request(input))?;
        let key = command.as_ref().map(Command::key).cloned().unwrap_or_default();
        let is_forbidden = command.take_if(|command| !self.gate.lets_run(command)).is_some();
        if !self.recorder.shared.config.memcached.cas {
            command.iter_mut().for_each(Command::spoil_versions);
        }
        // A get's line is kept until its last key is answered.
        let input_bytes = if self.get.is_some() { 0 } else { mem::take(&mut self.input_bytes) };
        Some(Step { tag: Tag { form, usage, key, is_forbidden }, command, input_bytes })
    }

    fn awaited_bytes(&self) -> usize {
        self.decoder.awaited_bytes()
    }

    fn held_bytes(&self) -> usize {
        self.input_bytes
    }

    fn is_finished(&self) -> bool {
        self.decoder.is_finished()
    }

    fn is_stranger(&self) -> bool {
        self.gate.is_stranger()
    }

    fn answer(
        &mut self,
        Tag { form, usage, key, is_forbidden }: Tag,
        mut outcome: Outcome,
        output: &mut Output,
    ) {
        let recorder = &self.recorder;
        if is_forbidden {
            outcome = Outcome::Failed(Failure::Forbidden);
        }
        if !recorder.shared.config.memcached.cas {
            outcome.hide_version();
        }
        let last_access = matches!(form, Form::Meta(_)).then(|| recorder.last_access(&key));
        recorder.end(usage, &key, &outcome);
        match form {
            Form::Text(tag) => text::answer(recorder, tag, outcome, &mut self.get_failure, output),
            Form::Meta(request) => {
                meta::answer(recorder, &request, outcome, last_access.unwrap_or_default(), output)
            }
            Form::Binary(packet) => binary::answer(recorder, &packet, outcome, output),
        }
    }
}

/// What a client over the connection limit is told.
pub(crate) fn rejection() -> BytesMut {
    let mut line = BytesMut::new();
    Reply::TooManyConnections.encode(&mut line);
    line
}
