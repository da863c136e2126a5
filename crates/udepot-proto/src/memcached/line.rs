//! The grammar of one command line.

use std::ops::RangeInclusive;

use bytes::{Buf, Bytes};

use super::meta::{self, Verb};
use super::words::{number, split};
use super::{Exptime, Item, Keys, MAX_KEY_BYTES, Reason, Refusal, Request, StoreMode, Topic};

/// The longest data block that memcached skips.
const MAX_SKIPPED_BYTES: u64 = i32::MAX as u64 - 2;

/// What a line means, and what follows it.
pub(super) enum Line {
    Request(Request),
    /// The request's value, of this length, follows.
    Header(Request, usize),
    /// A data block of this length follows, if there is one and its length can be told.
    Refused(Refusal, Option<usize>),
}

/// Parses a line that has lost its line ending.
pub(super) fn parse(mut line: Bytes, max_value_bytes: usize) -> Line {
    let start = line.iter().position(|&byte| byte != b' ').unwrap_or(line.len());
    let rest = &line[start..];
    let (name, arguments) = rest.split_at(memchr::memchr(b' ', rest).unwrap_or(rest.len()));
    let storage = |mode| storage(&line, arguments, mode, max_value_bytes);
    match name {
        b"get" | b"gets" => {
            let (with_cas, keys_start) = (name == b"gets", start + name.len());
            // Unlike a slice of the line, this changes no reference count.
            line.advance(keys_start);
            get(line, with_cas, None)
        }
        b"gat" | b"gats" => get_and_touch(&line, arguments, name == b"gats"),
        b"set" => storage(StoreMode::Set),
        b"add" => storage(StoreMode::Add),
        b"replace" => storage(StoreMode::Replace),
        b"cas" => storage(StoreMode::Cas(0)),
        b"delete" => delete(&line, arguments),
        b"append" => storage(StoreMode::Append),
        b"prepend" => storage(StoreMode::Prepend),
        b"incr" | b"decr" => short(arguments, 2..=2, |[word, delta], noreply| {
            let (key, delta) = (key(&line, word)?, number(delta).ok_or(Reason::BadDelta)?);
            Ok(Request::Count { key, delta, is_down: name == b"decr", noreply })
        }),
        b"touch" => short(arguments, 2..=2, |[word, exptime], noreply| {
            let key = key(&line, word)?;
            Ok(Request::Touch {
                key,
                exptime: Exptime::parse(exptime).ok_or(Reason::BadExptime)?,
                noreply,
            })
        }),
        b"flush_all" => short(arguments, 0..=1, |[delay, more], noreply| {
            let is_now = delay.is_empty() || noreply && more.is_empty();
            let at = if is_now {
                Exptime::Never
            } else {
                Exptime::parse(delay).ok_or(Reason::BadExptime)?
            };
            Ok(Request::Flush { at: at.or_now(), noreply })
        }),
        b"verbosity" => short(arguments, 1..=1, |[level, _], noreply| {
            number::<u32>(level).map(|_| Request::Verbosity { noreply }).ok_or(Reason::BadFormat)
        }),
        b"mg" => meta(&line, Verb::Get, arguments),
        b"ms" => meta_set(&line, arguments, max_value_bytes),
        b"md" => meta(&line, Verb::Delete, arguments),
        b"ma" => meta(&line, Verb::Arithmetic, arguments),
        b"me" => meta(&line, Verb::Debug, arguments),
        b"mn" => Line::Request(Request::Noop),
        b"version" => Line::Request(Request::Version),
        b"stats" => Line::Request(Request::Stats(Topic::parse(arguments))),
        b"shutdown" => Line::Request(Request::Shutdown {
            is_valid: split(arguments).next().is_none_or(|mode| mode == b"graceful"),
        }),
        b"refresh_certs" => Line::Request(Request::RefreshCertificates),
        b"quit" => Line::Request(Request::Quit),
        // A web page can make a browser post commands to a loopback port.
        _ if split(arguments).next_back().is_some_and(|word| word.starts_with(b"HTTP/")) => {
            refuse(Reason::OtherProtocol, false)
        }
        _ => unknown(arguments),
    }
}

/// A client that says `noreply` reads nothing, so even `ERROR` would put it one reply out of step.
fn says_noreply(arguments: &[u8]) -> bool {
    split(arguments).next_back() == Some(b"noreply")
}

/// A command that is not served, or has the wrong number of words.
fn unknown(arguments: &[u8]) -> Line {
    refuse(Reason::UnknownCommand, says_noreply(arguments))
}

fn get(keys: Bytes, with_cas: bool, touch: Option<Exptime>) -> Line {
    if touch.is_none() && keys.iter().all(|&byte| byte == b' ') {
        return refuse(Reason::UnknownCommand, false);
    }
    if keys.len() > MAX_KEY_BYTES && split(&keys).any(|key| key.len() > MAX_KEY_BYTES) {
        return refuse(Reason::BadFormat, false);
    }
    Line::Request(Request::Get { keys: Keys(keys), with_cas, touch })
}

fn get_and_touch(line: &Bytes, arguments: &[u8], with_cas: bool) -> Line {
    let mut keys = Keys(line.slice_ref(arguments));
    match keys.next().map(|word| Exptime::parse(&word)) {
        None => refuse(Reason::UnknownCommand, false),
        Some(None) => refuse(Reason::BadExptime, false),
        Some(touch) => get(keys.0, with_cas, touch),
    }
}

/// A command of `required` words, or one more. `parse` gets the first two, and whether the last is
/// `noreply`.
fn short(
    arguments: &[u8],
    required: RangeInclusive<usize>,
    parse: impl FnOnce([&[u8]; 2], bool) -> Result<Request, Reason>,
) -> Line {
    let mut words = split(arguments);
    if !(*required.start()..=required.end() + 1).contains(&words.clone().count()) {
        return unknown(arguments);
    }
    let noreply = says_noreply(arguments);
    let result = parse([(); 2].map(|()| words.next().unwrap_or_default()), noreply);
    result.map_or_else(|reason| refuse(reason, noreply), Line::Request)
}

fn key(line: &Bytes, word: &[u8]) -> Result<Bytes, Reason> {
    (word.len() <= MAX_KEY_BYTES).then(|| line.slice_ref(word)).ok_or(Reason::BadFormat)
}

fn meta(line: &Bytes, verb: Verb, arguments: &[u8]) -> Line {
    match meta::parse(line, verb, arguments) {
        Ok(request) => Line::Request(Request::Meta(request)),
        Err(reason) => refuse(reason, false),
    }
}

/// `KEY BYTES FLAG...`
fn meta_set(line: &Bytes, arguments: &[u8], max_value_bytes: usize) -> Line {
    let length = split(arguments).nth(1);
    match (meta::parse(line, Verb::Set, arguments), length.and_then(number)) {
        (Err(Reason::UnknownCommand), _) => refuse(Reason::UnknownCommand, false),
        (_, None) => refuse(Reason::BadFormat, false),
        (Err(reason), _) => skip(reason.into(), length),
        (Ok(request), Some(bytes)) if bytes > max_value_bytes => {
            skip(Refusal { outdated: Some(request.key), ..Reason::TooLarge.into() }, length)
        }
        (Ok(request), Some(bytes)) => Line::Header(Request::Meta(request), bytes),
    }
}

fn delete(line: &Bytes, arguments: &[u8]) -> Line {
    let mut words = split(arguments);
    let (Some(key), second, third, None) = (words.next(), words.next(), words.next(), words.next())
    else {
        return unknown(arguments);
    };
    let noreply = third.or(second) == Some(b"noreply");
    match (second, third) {
        (None | Some(b"0" | b"noreply"), None) | (Some(b"0"), Some(b"noreply")) => {}
        _ => return refuse(Reason::BadDelete, noreply),
    }
    if key.len() > MAX_KEY_BYTES {
        return refuse(Reason::BadFormat, noreply);
    }
    Line::Request(Request::Delete { key: line.slice_ref(key), noreply })
}

/// `KEY FLAGS EXPTIME BYTES [CAS] [noreply]`. As in memcached, any other word may stand in the
/// place of `noreply`, and means nothing.
fn storage(line: &Bytes, arguments: &[u8], mode: StoreMode, max_value_bytes: usize) -> Line {
    let required = if matches!(mode, StoreMode::Cas(_)) { 5 } else { 4 };
    let mut words = split(arguments);
    let fields: [&[u8]; 7] = std::array::from_fn(|_| words.next().unwrap_or_default());
    let count = fields.iter().take_while(|field| !field.is_empty()).count();
    let skip_data = |refusal| skip(refusal, length_field(arguments, required));
    if count != required && count != required + 1 {
        return skip_data(Refusal::new(Reason::UnknownCommand, says_noreply(arguments)));
    }
    let noreply = fields[count - 1] == b"noreply";
    match header(line, fields, mode, noreply) {
        None => skip_data(Refusal::new(Reason::BadFormat, noreply)),
        Some((item, bytes)) if bytes <= max_value_bytes => {
            Line::Header(Request::Store(item), bytes)
        }
        Some((item, _)) => {
            let outdated = (mode == StoreMode::Set).then_some(item.key);
            skip(Refusal { reason: Reason::TooLarge, noreply, outdated }, Some(fields[3]))
        }
    }
}

fn header(
    line: &Bytes,
    [key, flags, exptime, bytes, cas, ..]: [&[u8]; 7],
    mode: StoreMode,
    noreply: bool,
) -> Option<(Item, usize)> {
    let item = Item {
        mode: if let StoreMode::Cas(_) = mode { StoreMode::Cas(number(cas)?) } else { mode },
        key: (key.len() <= MAX_KEY_BYTES).then(|| line.slice_ref(key))?,
        flags: number(flags)?,
        exptime: Exptime::parse(exptime)?,
        value: Bytes::new(),
        noreply,
    };
    Some((item, number(bytes)?))
}

/// The word of a bad storage line that gives the length of its data. The usual cause of extra
/// words is a key with spaces in it, which moves the length to the right. An empty
/// key moves it to the left.
fn length_field(arguments: &[u8], required: usize) -> Option<&[u8]> {
    let noreply = says_noreply(arguments);
    let (count, expected) = (split(arguments).count(), required + usize::from(noreply));
    if arguments.starts_with(b"  ") && count + 1 == expected {
        return split(arguments).nth(2);
    }
    let extra = count.saturating_sub(expected);
    let moved = split(arguments).nth(3 + extra).filter(|word| number::<u64>(word).is_some());
    moved.or_else(|| split(arguments).nth(3))
}

fn skip(refusal: Refusal, length: Option<&[u8]>) -> Line {
    match length.and_then(number::<u64>) {
        Some(bytes) if bytes > MAX_SKIPPED_BYTES => refuse(Reason::Unskippable, refusal.noreply),
        bytes => Line::Refused(refusal, bytes.map(|bytes| bytes as usize)),
    }
}

fn refuse(reason: Reason, noreply: bool) -> Line {
    Line::Refused(Refusal::new(reason, noreply), None)
}
