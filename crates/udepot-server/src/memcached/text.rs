//! The classic text commands.

use udepot_proto::command::{self, Code, Count, Edited, Fault};
use udepot_proto::memcached::{
    Reason, Refusal, Reply, Request, StoreMode, TERMINATOR, Topic, counter,
};

use super::commands::{self, NOTHING, Tokens, Translation};
use super::record::Recorder;
use super::{VERSION, stats};
use crate::Config;
use crate::connection::Output;
use crate::executor::{Answer, hidden_message};

pub(super) enum Tag {
    /// One key of a `get`.
    Key {
        with_cas: bool,
        is_last: bool,
    },
    /// The replies to success, to a key that is absent, and to one that is in the way.
    Line {
        replies: &'static [Reply<'static>; 3],
        noreply: bool,
    },
    Count {
        noreply: bool,
    },
    Stats(Topic),
    Fixed(Option<Reply<'static>>),
}

const STORE: [Reply; 3] = [Reply::Stored, Reply::NotStored, Reply::NotStored];
const CAS: [Reply; 3] = [Reply::Stored, Reply::NotFound, Reply::Exists];
const DELETE: [Reply; 3] = [Reply::Deleted, Reply::NotFound, Reply::Exists];
const TOUCH: [Reply; 3] = [Reply::Touched, Reply::NotFound, Reply::Exists];
const OTHER: [Reply; 3] = [Reply::Ok, Reply::NotFound, Reply::Exists];

pub(super) fn translate(decoded: Result<Request, Refusal>, config: &Config) -> (Tag, Translation) {
    let fixed = |reply| (Tag::Fixed(Some(reply)), NOTHING);
    let (replies, noreply, translation) = match decoded {
        Ok(Request::Store(item)) => {
            let replies = if matches!(item.mode, StoreMode::Cas(_)) { &CAS } else { &STORE };
            let translation = commands::store(
                [item.key, item.value],
                item.mode,
                item.flags,
                item.exptime,
                Tokens::default(),
                config,
            );
            (replies, item.noreply, translation)
        }
        Ok(Request::Delete { key, noreply, .. }) => (&DELETE, noreply, commands::delete(key, None)),
        Ok(Request::Count { key, delta, is_down, noreply, .. }) => {
            let count = Count { delta, is_down, touch: None, initial: None };
            return (Tag::Count { noreply }, commands::count(key, count, Tokens::default()));
        }
        Ok(Request::Touch { key, exptime, noreply, .. }) => {
            (&TOUCH, noreply, commands::get(key, Some(exptime)))
        }
        Ok(Request::Flush { at, noreply, .. }) => (&OTHER, noreply, commands::flush(at)),
        Ok(Request::Verbosity { noreply, .. }) => (&OTHER, noreply, NOTHING),
        Ok(Request::Stats(topic)) => return (Tag::Stats(topic), NOTHING),
        Ok(Request::Version) => return fixed(Reply::Version(VERSION)),
        Ok(Request::Noop) => return fixed(Reply::Line("MN")),
        Ok(_) => return fixed(Reply::Error),
        Err(refusal) if refusal.reason == Reason::TooLarge => {
            return (Tag::Fixed(refusal.reply()), commands::too_large(refusal.outdated, config));
        }
        Err(refusal) => return (Tag::Fixed(refusal.reply()), NOTHING),
    };
    (Tag::Line { replies, noreply }, translation)
}

#[inline]
pub(super) fn answer(
    recorder: &Recorder,
    tag: Tag,
    key: &[u8],
    answer: Answer,
    get_failure: &mut Option<Code>,
    output: &mut Output,
) {
    let reply = match tag {
        Tag::Key { with_cas, is_last } => {
            match answer {
                Ok(command::Reply::Value(head, value)) => {
                    let cas = with_cas.then(|| head.version.into());
                    Reply::Value { key, flags: head.flags, bytes: value.len(), cas }
                        .encode(output.text());
                    output.push_value(value);
                    output.text().extend_from_slice(TERMINATOR);
                }
                Ok(_) => {}
                Err(fault) => *get_failure = Some(fault.code),
            }
            is_last.then(|| get_failure.take().map_or(Reply::End, failure))
        }
        Tag::Line { noreply: true, .. } | Tag::Count { noreply: true } => None,
        Tag::Line { replies: &[done, absent, conflict], .. } => Some(match answer {
            Ok(command::Reply::Absent) => absent,
            Ok(_) => done,
            Err(Fault { code: Code::ConditionFailed, .. }) => conflict,
            Err(fault) => failure(fault.code),
        }),
        Tag::Count { .. } => Some(match answer {
            Ok(command::Reply::Edited(Edited { value, .. })) => {
                counter(&value).map_or(Reply::NOT_A_NUMBER, Reply::Number)
            }
            Ok(_) => Reply::NotFound,
            Err(fault) => failure(fault.code),
        }),
        Tag::Stats(topic) => Some(statistics(recorder, topic, output)),
        Tag::Fixed(reply) => reply,
    };
    if let Some(reply) = reply {
        reply.encode(output.text());
    }
}

/// Returns the last line.
fn statistics(recorder: &Recorder, topic: Topic, output: &mut Output) -> Reply<'static> {
    stats::carry_out(recorder, topic, &mut |name, value| match topic {
        Topic::DetailDump => output.text().extend_from_slice(value.as_bytes()),
        _ => Reply::Stat(name, value).encode(output.text()),
    });
    match topic {
        Topic::Reset => Reply::Line("RESET"),
        Topic::Detail(_) => Reply::Ok,
        Topic::BadDetail => Reply::ClientError("usage: stats detail on|off|dump"),
        Topic::Unknown => Reply::Error,
        _ => Reply::End,
    }
}

pub(super) fn failure(code: Code) -> Reply<'static> {
    match code {
        Code::Full | Code::Quota => Reply::FULL,
        Code::TooLarge => Reply::TOO_LARGE,
        Code::NotANumber => Reply::NOT_A_NUMBER,
        Code::Forbidden | Code::Unauthenticated => Reply::ClientError("the token lacks the right"),
        other => Reply::ServerError(hidden_message(other)),
    }
}
