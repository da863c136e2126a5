//! The grammar of one command line.

use std::str::FromStr;

use bytes::Bytes;

use super::{Exptime, Item, Keys, MAX_KEY_BYTES, Reason, Refusal, Request, StoreMode};

/// The longest data block that memcached skips.
const MAX_SKIPPED_BYTES: u64 = i32::MAX as u64 - 2;

/// What a line means, and what follows it.
pub(super) enum Line {
    Request(Request),
    /// The item's value, of this length, follows.
    Header(Item, usize),
    /// A data block of this length follows, if there is one and its length can be told.
    Refused(Refusal, Option<usize>),
}

/// Parses a line that has lost its line ending.
pub(super) fn parse(line: Bytes, max_value_bytes: usize) -> Line {
    let start = line.iter().position(|&byte| byte != b' ').unwrap_or(line.len());
    let rest = &line[start..];
    let (name, arguments) = rest.split_at(memchr::memchr(b' ', rest).unwrap_or(rest.len()));
    let mut words = split(arguments);
    let storage = |mode| storage(&line, arguments, mode, max_value_bytes);
    match name {
        b"get" => get(line.slice_ref(arguments), false),
        b"gets" => get(line.slice_ref(arguments), true),
        b"set" => storage(StoreMode::Set),
        b"add" => storage(StoreMode::Add),
        b"replace" => storage(StoreMode::Replace),
        b"cas" => storage(StoreMode::Cas(0)),
        b"delete" => delete(&line, arguments),
        b"version" => Line::Request(Request::Version),
        b"stats" if words.next().is_none() => Line::Request(Request::Stats),
        b"quit" => Line::Request(Request::Quit),
        // These are not served, but their data must not be taken for commands.
        b"append" | b"prepend" => skip(Reason::UnknownCommand.into(), words.nth(3)),
        b"ms" => skip(Reason::UnknownCommand.into(), words.nth(1)),
        // A web page can make a browser post commands to a loopback port.
        _ if split(arguments).next_back().is_some_and(|word| word.starts_with(b"HTTP/")) => {
            refuse(Reason::OtherProtocol, false)
        }
        _ => refuse(Reason::UnknownCommand, false),
    }
}

fn get(keys: Bytes, with_cas: bool) -> Line {
    match split(&keys).map(<[u8]>::len).max() {
        None => refuse(Reason::UnknownCommand, false),
        Some(longest) if longest > MAX_KEY_BYTES => refuse(Reason::BadFormat, false),
        Some(_) => Line::Request(Request::Get { keys: Keys(keys), with_cas }),
    }
}

fn delete(line: &Bytes, arguments: &[u8]) -> Line {
    let mut words = split(arguments);
    let (Some(key), second, third, None) = (words.next(), words.next(), words.next(), words.next())
    else {
        return refuse(Reason::UnknownCommand, false);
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
        return skip_data(Reason::UnknownCommand.into());
    }
    let noreply = fields[count - 1] == b"noreply";
    match header(line, fields, mode, noreply) {
        None => skip_data(Refusal { reason: Reason::BadFormat, noreply }),
        Some((item, bytes)) if bytes <= max_value_bytes => Line::Header(item, bytes),
        Some(_) => skip(Refusal { reason: Reason::TooLarge, noreply }, Some(fields[3])),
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
        exptime: Exptime::from_wire(number(exptime)?),
        value: Bytes::new(),
        noreply,
    };
    Some((item, number(bytes)?))
}

/// The word of a bad storage line that gives the length of its data. The usual cause of extra
/// words is a key with spaces in it, which moves the length to the right. An empty
/// key moves it to the left.
fn length_field(arguments: &[u8], required: usize) -> Option<&[u8]> {
    let noreply = split(arguments).next_back() == Some(b"noreply");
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
    Line::Refused(Refusal { reason, noreply }, None)
}

/// Only spaces separate words: tabs and other control bytes may be part of a key.
fn split(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(|&byte| byte == b' ').filter(|word| !word.is_empty())
}

fn number<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}
