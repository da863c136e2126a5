//! The classic text commands.

use udepot_proto::memcached::{Reason, Refusal, Reply, Request, StoreMode, TERMINATOR, Topic};

use super::commands::{self, Tokens};
use super::record::{Recorder, Usage};
use super::{VERSION, Work, stats};
use crate::command::{Count, Failure, Outcome};
use crate::output::Output;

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
    Stats(Topic),
    Fixed(Option<Reply<'static>>),
}

const STORE: [Reply; 3] = [Reply::Stored, Reply::NotStored, Reply::NotStored];
const CAS: [Reply; 3] = [Reply::Stored, Reply::NotFound, Reply::Exists];
const DELETE: [Reply; 3] = [Reply::Deleted, Reply::NotFound, Reply::Exists];
const TOUCH: [Reply; 3] = [Reply::Touched, Reply::NotFound, Reply::Exists];
const OTHER: [Reply; 3] = [Reply::Ok, Reply::NotFound, Reply::Exists];

pub(super) fn translate(decoded: Result<Request, Refusal>, is_cache: bool) -> (Tag, Work) {
    let fixed = |reply| (Tag::Fixed(Some(reply)), (None, Usage::None));
    let (replies, noreply, work) = match decoded {
        Ok(Request::Store(item)) => {
            let replies = if matches!(item.mode, StoreMode::Cas(_)) { &CAS } else { &STORE };
            let work = commands::store(
                [item.key, item.value],
                item.mode,
                item.flags,
                item.exptime,
                Tokens::default(),
            );
            (replies, item.noreply, work)
        }
        Ok(Request::Delete { key, noreply, .. }) => (&DELETE, noreply, commands::delete(key, None)),
        Ok(Request::Count { key, delta, is_down, noreply, .. }) => {
            let count = Count { delta, is_down, touch: None, initial: None };
            (&OTHER, noreply, commands::count(key, count, Tokens::default()))
        }
        Ok(Request::Touch { key, exptime, noreply, .. }) => {
            (&TOUCH, noreply, commands::get(key, Some(exptime)))
        }
        Ok(Request::Flush { at, noreply, .. }) => (&OTHER, noreply, commands::flush(at)),
        Ok(Request::Verbosity { noreply, .. }) => (&OTHER, noreply, (None, Usage::None)),
        Ok(Request::Stats(topic)) => return (Tag::Stats(topic), (None, Usage::None)),
        Ok(Request::Version) => return fixed(Reply::Version(VERSION)),
        Ok(Request::Noop) => return fixed(Reply::Line("MN")),
        Ok(_) => return fixed(Reply::Error),
        Err(refusal) if refusal.reason == Reason::TooLarge => {
            return (Tag::Fixed(refusal.reply()), commands::too_large(refusal.outdated, is_cache));
        }
        Err(refusal) => return (Tag::Fixed(refusal.reply()), (None, Usage::None)),
    };
    (Tag::Line { replies, noreply }, work)
}

pub(super) fn answer(
    recorder: &Recorder<'_>,
    tag: Tag,
    outcome: Outcome,
    get_failure: &mut Option<Failure>,
    output: &mut Output,
) {
    let reply = match tag {
        Tag::Key { with_cas, is_last } => {
            match outcome {
                Outcome::Found { key, value } => {
                    let cas = with_cas.then(|| value.version.into());
                    Reply::Value { key: &key, flags: value.flags, bytes: value.len(), cas }
                        .encode(output.text());
                    output.push_value(&key, value);
                    output.text().extend_from_slice(TERMINATOR);
                }
                Outcome::Failed(failure) => *get_failure = Some(failure),
                _ => {}
            }
            is_last.then(|| get_failure.take().map_or(Reply::End, failure))
        }
        Tag::Line { noreply: true, .. } => None,
        Tag::Line { replies: &[done, absent, conflict], .. } => Some(match outcome {
            Outcome::Counted(number, _) => Reply::Number(number),
            Outcome::NotANumber => Reply::NOT_A_NUMBER,
            Outcome::Failed(cause) => failure(cause),
            Outcome::Absent => absent,
            Outcome::Conflict => conflict,
            _ => done,
        }),
        Tag::Stats(topic) => Some(statistics(recorder, topic, output)),
        Tag::Fixed(reply) => reply,
    };
    if let Some(reply) = reply {
        reply.encode(output.text());
    }
}

/// Returns the last line.
fn statistics(recorder: &Recorder<'_>, topic: Topic, output: &mut Output) -> Reply<'static> {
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

pub(super) fn failure(failure: Failure) -> Reply<'static> {
    match failure {
        Failure::Full => Reply::FULL,
        Failure::TooLarge => Reply::TOO_LARGE,
        Failure::Forbidden => Reply::ClientError(failure.message()),
        other => Reply::ServerError(other.message()),
    }
}
