//! The meta commands.

use std::mem::take;
use std::time::{Duration, SystemTime};

use udepot_core::Expiry;
use udepot_proto::memcached::meta::{Code, Facts, Meta, Verb};
use udepot_proto::memcached::{Exptime, Reply, StoreMode, TERMINATOR};

use super::accesses::Access;
use super::commands::{self, Tokens, expiry};
use super::record::{Recorder, Usage};
use super::{Work, text};
use crate::command::{Action, Command, Count, Fetch, Item, Outcome};
use crate::counters::Counter;
use crate::output::Output;

/// memcached's times are whole seconds, so one is less than another by at least this.
const SECOND: Duration = Duration::from_secs(1);

/// Takes the request's value.
pub(super) fn translate(request: &mut Meta) -> Work {
    let (key, touch) = (request.key.clone(), request.exptime.map(expiry));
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
                Fetch { touch, vivify, claims: true, recache, version: tokens.new.map(Into::into) }
                    .into();
            let usage = if touch.is_some() { Usage::Touch } else { Usage::Get };
            (
                Some(Command::Fetch { key, fetch }),
                if request.is_unseen { Usage::Peek } else { usage },
            )
        }
        Verb::Set => {
            let (value, flags) = (take(&mut request.value), request.client_flags);
            let (mode, exptime) =
                (request.mode.unwrap_or(StoreMode::Set), request.exptime.unwrap_or(Exptime::Never));
            let tokens = match mode {
                StoreMode::Add => Tokens { expected: None, ..tokens },
                StoreMode::Append | StoreMode::Prepend => {
                    let initial = vivify.map(|expiry| (flags, expiry));
                    return commands::extend([key, value], mode, initial, optional);
                }
                _ if request.invalidates && optional.expected.is_some() => {
                    let action = Action::PutLate { value, flags, expiry: expiry(exptime) };
                    return (commands::edit(key, action, tokens), Usage::Cas);
                }
                _ => tokens,
            };
            commands::store([key, value], mode, flags, exptime, tokens)
        }
        Verb::Delete if request.invalidates || request.empties => {
            let (is_stale, empties) = (request.invalidates, request.empties);
            let action = Action::Spoil { is_stale, empties, expiry: touch.filter(|_| is_stale) };
            (commands::edit(key, action, tokens), Usage::Spoil)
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

fn counter_facts(item: &Item) -> Facts {
    let (now, mut facts) = (SystemTime::now(), Facts::default());
    let left =
        |time: SystemTime| time.duration_since(now).unwrap_or_default().as_millis().div_ceil(1000);
    let exptime = item.expiry.map_or(Exptime::Never, |time| Exptime::After(left(time) as u64));
    facts.expiry =
        Some((exptime, now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()));
    (facts.cas, facts.is_new) = (Some(item.version.into()), item.is_new);
    facts
}

fn item_facts(item: &Item, last_access: Access) -> Facts {
    let (mut facts, access) =
        (counter_facts(item), if item.is_new { Access::default() } else { last_access });
    (facts.flags, facts.bytes) = (Some(item.flags), Some(item.len()));
    (facts.was_fetched, facts.idle_seconds) = (Some(access.was_fetched), Some(access.idle_seconds));
    (facts.was_claimed, facts.is_stale) = (item.is_claimed, item.is_stale);
    facts
}

pub(super) fn answer(
    recorder: &Recorder<'_>,
    request: &Meta,
    outcome: Outcome,
    last_access: Access,
    output: &mut Output,
) {
    recorder.tally.add(Counter::Metas, 1);
    let (verb, has_won, mut facts) =
        (request.verb, matches!(outcome, Outcome::Won(_)), Facts::default());
    if verb == Verb::Set {
        (facts.cas, facts.bytes) = match outcome {
            Outcome::Stored(version, bytes) => (Some(version.into()), Some(bytes)),
            _ => (Some(0), None),
        };
    }
    // Only a set or a replace can fail for its token where the key is absent.
    let has_token =
        request.cas.is_some() && matches!(request.mode, None | Some(StoreMode::Replace));
    let (mut code, mut item) = match outcome {
        Outcome::Failed(failure) => return text::failure(failure).encode(output.text()),
        Outcome::NotANumber => return Reply::NOT_A_NUMBER.encode(output.text()),
        Outcome::Found { value: item, .. } | Outcome::Won(item) => {
            facts = item_facts(&item, last_access);
            facts.has_won = has_won;
            (Code::Done, Some(item))
        }
        Outcome::Counted(_, item) => {
            facts = counter_facts(&item);
            (Code::Done, Some(item))
        }
        Outcome::Needs(..) => unreachable!("the pipeline runs it again"),
        Outcome::Done | Outcome::Stored(..) => (Code::Done, None),
        Outcome::Absent if verb == Verb::Get => (Code::Miss, None),
        Outcome::Absent if verb == Verb::Set && !has_token => (Code::NotStored, None),
        Outcome::Absent => (Code::NotFound, None),
        Outcome::Conflict if request.mode == Some(StoreMode::Add) => (Code::NotStored, None),
        Outcome::Conflict => (Code::Exists, None),
    };
    if verb == Verb::Debug {
        return request.echo.describe(&request.key, &facts, output.text());
    }
    let usual = if verb == Verb::Get { Code::Miss } else { Code::Done };
    if request.is_quiet && code == usual && !facts.is_new {
        return;
    }
    // A client that names the item's token has its value already. Zero is no token.
    let has_value =
        verb == Verb::Get && request.cas.is_some_and(|cas| cas != 0) && request.cas == facts.cas;
    item = item.filter(|_| request.wants_value && !has_value);
    code = item.as_ref().map_or(code, |item| Code::Value(item.len()));
    request.echo.reply(code, &facts, output.text());
    if let Some(item) = item {
        output.push_value(&request.key, item);
        output.text().extend_from_slice(TERMINATOR);
    }
}
