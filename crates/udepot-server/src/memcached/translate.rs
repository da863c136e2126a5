//! From memcached's requests to steps.

use std::iter::Peekable;
use std::mem;
use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use udepot_core::{Condition, Expiry, MAX_RECORD_VALUE_BYTES, PutOptions, Version};
use udepot_proto::memcached::{Decoder, Exptime, Item, Keys, Reply, Request, StoreMode};

use super::{Tag, VERSION};
use crate::command::Command;
use crate::pipeline::Step;

pub(super) struct Translator {
    decoder: Decoder,
    /// The rest of a `get`, which becomes steps only as the pipeline has room for them.
    get: Option<(Peekable<Keys>, bool)>,
    /// Input that has been decoded since the last step.
    input_bytes: usize,
}

impl Translator {
    pub(super) fn new() -> Self {
        Self { decoder: Decoder::new(MAX_RECORD_VALUE_BYTES), get: None, input_bytes: 0 }
    }

    pub(super) fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    pub(super) fn next_step(&mut self, input: &mut BytesMut) -> Option<Step<Tag>> {
        let (tag, command) = self.next_key().or_else(|| self.next_request(input))?;
        Some(Step { tag, command, input_bytes: mem::take(&mut self.input_bytes) })
    }

    fn next_key(&mut self) -> Option<(Tag, Option<Command>)> {
        let (keys, with_cas) = self.get.as_mut()?;
        let (key, with_cas, is_last) = (keys.next()?, *with_cas, keys.peek().is_none());
        if is_last {
            self.get = None;
        }
        Some((Tag::Key { with_cas, is_last }, Some(Command::Get { key })))
    }

    fn next_request(&mut self, input: &mut BytesMut) -> Option<(Tag, Option<Command>)> {
        let before = input.len();
        let decoded = self.decoder.decode(input);
        self.input_bytes += before - input.len();
        match decoded? {
            Ok(Request::Get { keys, with_cas, .. }) => {
                self.get = Some((keys.peekable(), with_cas));
                self.next_key()
            }
            Ok(Request::Store(item)) => Some(match put_options(&item) {
                Some(options) => (
                    Tag::Store { mode: item.mode, noreply: item.noreply },
                    Some(Command::Put { key: item.key, value: item.value, options }),
                ),
                None => (Tag::Fixed(Reply::Error), None),
            }),
            Ok(Request::Delete { key, noreply, .. }) => {
                Some((Tag::Delete { noreply }, Some(Command::Delete { key })))
            }
            Ok(Request::Version) => Some((Tag::Fixed(Reply::Version(VERSION)), None)),
            Ok(Request::Stats) => Some((Tag::Stats, None)),
            Ok(Request::Quit) => None,
            Ok(_) => Some((Tag::Fixed(Reply::Error), None)),
            Err(refusal) => Some((Tag::Refused(refusal), None)),
        }
    }
}

/// `None` for an item that the codec knows and the server does not.
fn put_options(item: &Item) -> Option<PutOptions> {
    let condition = match item.mode {
        StoreMode::Set => Condition::Always,
        StoreMode::Add => Condition::Absent,
        StoreMode::Replace => Condition::Present,
        StoreMode::Cas(token) => Condition::Version(Version::from(token)),
        _ => return None,
    };
    let expiry = match item.exptime {
        Exptime::Never => Expiry::Never,
        Exptime::After(seconds) => Expiry::After(Duration::from_secs(seconds)),
        Exptime::At(seconds) => SystemTime::UNIX_EPOCH
            .checked_add(Duration::from_secs(seconds))
            .map_or(Expiry::Never, Expiry::At),
        _ => return None,
    };
    Some(PutOptions::new().flags(item.flags).expiry(expiry).condition(condition))
}
