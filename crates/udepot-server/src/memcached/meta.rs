//! The meta commands.

use std::time::{Duration, SystemTime};

use udepot_core::Expiry;
use udepot_proto::command::{self, Action, Command, Count, Edited, Fault, Fetch, Head};
use udepot_proto::memcached::meta::{Code, Echo, Facts, Meta, Verb};
use udepot_proto::memcached::{Exptime, StoreMode, TERMINATOR};

use super::accesses::Access;
use super::commands::{self, Tokens, Translation, expiry};
use super::record::{Recorder, Usage};
use super::text;
use crate::Config;
use crate::connection::Output;
use crate::counters::Counter;
use crate::executor::Answer;

/// memcached's times are whole seconds, so one is less than another by at least this.
const SECOND: Duration = Duration::from_secs(1);

/// The parts of a [`Meta`] that its reply depends on.
pub(super) struct Tag {
    echo: Echo,
    verb: Verb,
    is_quiet: bool,
    wants_value: bool,
    cas: Option<u64>,
    mode: Option<StoreMode>,
    value_bytes: usize,
}

#[inline]
pub(super) fn translate(mut request: Meta, config: &Config) -> (Tag, Translation) {
    let Meta { verb, is_quiet, wants_value, cas, mode, .. } = request;
    let (echo, value_bytes) = (std::mem::take(&mut request.echo), request.value.len());
    (Tag { echo, verb, is_quiet, wants_value, cas, mode, value_bytes }, command_of(request, config))
}

#[inline]
fn command_of(request: Meta, config: &Config) -> Translation {
    let (key, touch) = (request.key, request.exptime.map(expiry));
    let tokens = Tokens { expected: request.cas, new: request.new_cas };
    // For these a token of zero is none.
    let optional = Tokens { expected: request.cas.filter(|&cas| cas != 0), ..tokens };
    let vivify = request.vivify.map(expiry);
    match request.verb {
        Verb::Get => {
            let recache = request.recache.and_then(|(limit, is_touched)| {
                let limit = match expiry(limit) {
                    Expiry::After(span) => SystemTime::now() + span,
                    Expiry::At(time) => time,
                    _ => return None,
                };
                Some((limit.checked_sub(SECOND)?, is_touched))
            });
            let fetch =
                Fetch { touch, vivify, claims: true, recache, version: tokens.new.map(Into::into) };
            let usage = if touch.is_some() { Usage::Touch } else { Usage::Get };
            (
                Some(Command::Fetch { key, fetch }),
                if request.is_unseen { Usage::Peek } else { usage },
            )
        }
        Verb::Set => {
            let (value, flags) = (request.value, request.client_flags);
            let (mode, exptime) =
                (request.mode.unwrap_or(StoreMode::Set), request.exptime.unwrap_or(Exptime::Never));
            let tokens = match mode {
                StoreMode::Add => Tokens { expected: None, ..tokens },
                StoreMode::Append | StoreMode::Prepend => {
                    let initial = vivify.map(|expiry| (flags, expiry));
                    return commands::extend([key, value], mode, initial, optional, config);
                }
                _ if request.invalidates && optional.expected.is_some() => {
                    let action = Action::PutLate { value, flags, expiry: expiry(exptime) };
                    return (commands::edit(key, action, tokens), Usage::Cas);
                }
                _ => tokens,
            };
            commands::store([key, value], mode, flags, exptime, tokens, config)
        }
        Verb::Delete if request.invalidates || request.empties => {
            let (is_stale, empties) = (request.invalidates, request.empties);
            let action =
                Action::Invalidate { is_stale, empties, expiry: touch.filter(|_| is_stale) };
            (commands::edit(key, action, tokens), Usage::Invalidate)
        }
        Verb::Delete => commands::delete(key, request.cas),
        Verb::Arithmetic => {
            let initial = vivify.map(|expiry| (request.initial, expiry));
            commands::count(
                key,
                Count { delta: request.delta, is_down: request.is_down, touch, initial },
                optional,
            )
        }
        _ => (Some(Command::Get { key }), Usage::None),
    }
}

fn counter_facts(head: &Head, is_new: bool) -> Facts {
    let (now, mut facts) = (SystemTime::now(), Facts::default());
    let left =
        |time: SystemTime| time.duration_since(now).unwrap_or_default().as_millis().div_ceil(1000);
    let exptime = head.expiry.map_or(Exptime::Never, |time| Exptime::After(left(time) as u64));
    facts.expiry =
        Some((exptime, now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()));
    (facts.cas, facts.is_new) = (Some(head.version.into()), is_new);
    facts
}

fn item_facts(head: &Head, is_new: bool, last_access: Access) -> Facts {
    let (mut facts, access) =
        (counter_facts(head, is_new), if is_new { Access::default() } else { last_access });
    (facts.flags, facts.bytes) = (Some(head.flags), Some(head.bytes as usize));
    (facts.was_fetched, facts.idle_seconds) = (Some(access.was_fetched), Some(access.idle_seconds));
    (facts.was_claimed, facts.is_stale) = (head.is_claimed, head.is_stale);
    facts
}

pub(super) fn answer(
    recorder: &Recorder,
    Tag { echo, verb, is_quiet, wants_value, cas, mode, value_bytes }: Tag,
    key: &[u8],
    answer: Answer,
    last_access: Access,
    output: &mut Output,
) {
    use command::Reply;
    recorder.tally().add(Counter::Metas, 1);
    let mut facts = Facts::default();
    facts.cas = (verb == Verb::Set).then_some(0);
    // Only a set or a replace can fail for its token where the key is absent.
    let has_token = cas.is_some() && matches!(mode, None | Some(StoreMode::Replace));
    let (mut code, mut value) = match (verb, answer) {
        (_, Err(Fault { code: command::Code::ConditionFailed, .. })) => {
            (if mode == Some(StoreMode::Add) { Code::NotStored } else { Code::Exists }, None)
        }
        (_, Err(fault)) => return text::failure(fault.code).encode(output.text()),
        (Verb::Get, Ok(Reply::Absent)) => (Code::Miss, None),
        (Verb::Set, Ok(Reply::Absent)) if !has_token => (Code::NotStored, None),
        (_, Ok(Reply::Absent)) => (Code::NotFound, None),
        (_, Ok(Reply::Value(head, value))) => {
            facts = item_facts(&head, false, last_access);
            (Code::Done, Some(value))
        }
        (Verb::Get, Ok(Reply::Edited(Edited { head, value, is_new, has_won }))) => {
            facts = item_facts(&head, is_new, last_access);
            facts.has_won = has_won;
            (Code::Done, Some(value))
        }
        (Verb::Arithmetic, Ok(Reply::Edited(Edited { head, value, is_new, .. }))) => {
            facts = counter_facts(&head, is_new);
            (Code::Done, Some(value))
        }
        (Verb::Set, Ok(Reply::Edited(Edited { head, .. }))) => {
            (facts.cas, facts.bytes) = (Some(head.version.into()), Some(head.bytes as usize));
            (Code::Done, None)
        }
        (_, Ok(Reply::Stored(version))) => {
            (facts.cas, facts.bytes) = (Some(version.into()), Some(value_bytes));
            (Code::Done, None)
        }
        (_, Ok(_)) => (Code::Done, None),
    };
    if verb == Verb::Debug {
        return echo.describe(key, &facts, output.text());
    }
    let usual = if verb == Verb::Get { Code::Miss } else { Code::Done };
    if is_quiet && code == usual && !facts.is_new {
        return;
    }
    // A client that names the item's token has its value already. Zero is no token.
    let has_value = verb == Verb::Get && cas.is_some_and(|cas| cas != 0) && cas == facts.cas;
    value = value.filter(|_| wants_value && !has_value);
    code = value.as_ref().map_or(code, |value| Code::Value(value.len()));
    echo.reply(code, &facts, output.text());
    if let Some(value) = value {
        output.push_value(value);
        output.text().extend_from_slice(TERMINATOR);
    }
}
