//! The codec of memcached's three protocols. Each protocol has a file, which turns its messages into
//! commands and their answers into replies.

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
use std::rc::Rc;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use udepot_core::MAX_RECORD_VALUE_BYTES;
use udepot_proto::command::{Code, Edited, Fault, Reply, Request};
use udepot_proto::memcached::{self as wire, Decoder, Exptime, Keys, MAX_LINE_BYTES};

use self::commands::Translation;
use self::gate::Gate;
pub(crate) use self::record::Shared;
use self::record::{Recorder, Usage};
use crate::Config;
use crate::connection::{Codec, Output};
use crate::executor::{Answer, Client, Executor, ValueLimits};
use crate::memory::weight;
use crate::pipeline::{Order, Work};

/// The memcached release whose replies these are. Clients parse it, so ours goes in a statistic.
const VERSION: &str = "1.6.18";

/// What a reply depends on, beside the answer.
pub(crate) struct Tag {
    form: Form,
    usage: Usage,
    key: Bytes,
    key_hash: u64,
}

enum Form {
    Text(text::Tag),
    Meta(meta::Tag),
    Binary(binary::Tag),
}

/// A `get` whose keys become requests only as the pipeline has room for them.
struct MultiGet {
    keys: Peekable<Keys>,
    with_cas: bool,
    touch: Option<Exptime>,
}

pub(crate) struct MemcachedCodec {
    decoder: Decoder,
    gate: Gate,
    recorder: Recorder,
    get: Option<MultiGet>,
    /// A login that would change the rights of the requests before it, if it did not wait for them.
    login: Option<Box<wire::Request>>,
    /// The failure of a key in the current `get`. Clients stop reading at an error, so it is held
    /// back and sent in place of `END`.
    get_failure: Option<Code>,
}

/// A client is sent longer values than it may store, because another protocol or an earlier limit
/// may have let them in.
pub(crate) fn value_limits(config: &Config) -> ValueLimits {
    let stored_bytes = config.limits.value_bytes;
    ValueLimits {
        reply_bytes: 2 * weight(stored_bytes.max(MAX_RECORD_VALUE_BYTES)),
        stores_large_values: stored_bytes > MAX_RECORD_VALUE_BYTES,
    }
}

impl MemcachedCodec {
    pub(crate) fn new(executor: &Rc<Executor>, client: &Rc<Client>, shared: &Arc<Shared>) -> Self {
        let recorder = Recorder { executor: Rc::clone(executor), shared: Arc::clone(shared) };
        let (gate, decoder) = Gate::new(recorder.clone(), Rc::clone(client));
        Self { decoder, gate, recorder, get: None, login: None, get_failure: None }
    }

    #[inline]
    fn next_key(&mut self) -> Option<(Form, Translation)> {
        let MultiGet { keys, with_cas, touch } = self.get.as_mut()?;
        let (key, is_last) = (keys.next(), keys.peek().is_none());
        let tag = text::Tag::Key { with_cas: *with_cas, is_last };
        let translation = key.map_or(commands::NOTHING, |key| commands::get(key, *touch));
        if is_last {
            self.get = None;
        }
        Some((Form::Text(tag), translation))
    }

    #[inline]
    fn next_message(&mut self, input: &mut BytesMut) -> Option<(Form, Translation)> {
        let mut decoded = match self.login.take() {
            Some(login) => Ok(*login),
            None => match self.decoder.decode(input)? {
                Ok(request) if self.gate.is_second_login(&request) => {
                    self.login = Some(Box::new(request));
                    return Some((Form::Text(text::Tag::Fixed(None)), commands::NOTHING));
                }
                decoded => decoded,
            },
        };
        if let Some(reply) = self.gate.screen(&mut decoded, &mut self.decoder) {
            return Some((Form::Text(text::Tag::Fixed(reply)), commands::NOTHING));
        }
        let config = &self.recorder.shared.config;
        Some(match decoded {
            Ok(wire::Request::Get { keys, with_cas, touch, .. }) => {
                self.get = Some(MultiGet { keys: keys.peekable(), with_cas, touch });
                return self.next_key();
            }
            Ok(wire::Request::Quit) => return None,
            Ok(wire::Request::Meta(request)) => {
                let (tag, translation) = meta::translate(request, config);
                (Form::Meta(tag), translation)
            }
            Ok(wire::Request::Binary(packet)) => {
                let (tag, translation) = binary::translate(packet, config);
                (Form::Binary(tag), translation)
            }
            other => {
                let (tag, translation) = text::translate(other, config);
                (Form::Text(tag), translation)
            }
        })
    }
}

impl Codec for MemcachedCodec {
    type Tag = Tag;

    const ORDER: Order = Order::Serial;
    const MAX_LINE_BYTES: usize = MAX_LINE_BYTES;

    #[inline]
    fn decode(&mut self, input: &mut BytesMut) -> Option<(Tag, Work)> {
        let (form, (command, usage)) = self.next_key().or_else(|| self.next_message(input))?;
        let Some(mut command) = command else {
            return Some((
                Tag { form, usage, key: Bytes::new(), key_hash: 0 },
                Work::Answer(Ok(Reply::Done)),
            ));
        };
        if !self.recorder.shared.config.memcached.cas {
            commands::reject_versions(&mut command);
        }
        let key = commands::key_of(&command);
        let key_hash = self.recorder.begin(&key);
        Some((
            Tag { form, usage, key, key_hash },
            Work::Run(Request { pool: Bytes::new(), command }),
        ))
    }

    #[inline]
    fn encode(
        &mut self,
        Tag { form, usage, key, key_hash }: Tag,
        mut answer: Answer,
        output: &mut Output,
    ) {
        let recorder = &self.recorder;
        match &mut answer {
            // To memcached's clients, a condition that fails on an absent key is a miss.
            Err(Fault { code: Code::ConditionFailed, current: None, .. }) => {
                answer = Ok(Reply::Absent)
            }
            Err(fault) => recorder.log(fault),
            Ok(_) if recorder.shared.config.memcached.cas => {}
            Ok(Reply::Stored(version)) => *version = 0.into(),
            Ok(Reply::Value(head, _) | Reply::Edited(Edited { head, .. })) => {
                head.version = 0.into()
            }
            Ok(_) => {}
        }
        let last_access = matches!(form, Form::Meta(_)).then(|| recorder.last_access(key_hash));
        recorder.record(usage, (&key, key_hash), &answer);
        match form {
            Form::Text(tag) => {
                text::answer(recorder, tag, &key, answer, &mut self.get_failure, output)
            }
            Form::Meta(tag) => {
                meta::answer(recorder, tag, &key, answer, last_access.unwrap_or_default(), output)
            }
            Form::Binary(tag) => binary::answer(recorder, tag, &key, answer, output),
        }
    }

    fn awaited_bytes(&self) -> usize {
        self.decoder.awaited_bytes()
    }

    fn awaits_replies(&self) -> bool {
        self.login.is_some()
    }

    fn is_finished(&self) -> bool {
        self.decoder.is_finished()
    }

    fn is_stranger(&self) -> bool {
        self.gate.is_stranger()
    }
}

/// What a client over the connection limit is told.
pub(crate) fn rejection() -> BytesMut {
    let mut line = BytesMut::new();
    wire::Reply::TooManyConnections.encode(&mut line);
    line
}
