//! The first line of a meta command's reply.

use bytes::BytesMut;

use super::Echo;
use crate::memcached::words::split;
use crate::memcached::{Exptime, TERMINATOR};

/// How the command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Code {
    /// `HD`.
    Done,
    /// `VA`, with the length of the value. The caller sends that, and then [`TERMINATOR`].
    Value(usize),
    /// `EN`: the item of an `mg` or an `me` is absent.
    Miss,
    /// `NF`.
    NotFound,
    /// `NS`.
    NotStored,
    /// `EX`.
    Exists,
}

/// What can be returned. A flag that asks for something that is `None` is passed over.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Facts {
    /// `c`.
    pub cas: Option<u64>,
    /// `f`.
    pub flags: Option<u32>,
    /// `s`.
    pub bytes: Option<usize>,
    /// `h`.
    pub was_fetched: Option<bool>,
    /// `l`.
    pub idle_seconds: Option<u64>,
    /// For `t`: the item's expiry before the command, and the Unix time.
    pub expiry: Option<(Exptime, u64)>,
    /// Whether `N` has created the item.
    pub is_new: bool,
    /// `Z`: another client has won the right to replace it.
    pub was_claimed: bool,
    /// `X`.
    pub is_stale: bool,
    /// `W`: this client has.
    pub has_won: bool,
}

fn seconds_left(exptime: Exptime, now: u64) -> i128 {
    match exptime {
        Exptime::Never => -1,
        Exptime::After(seconds) => seconds.into(),
        Exptime::At(time) => time.saturating_sub(now).into(),
    }
}

fn word(output: &mut BytesMut, start: &[u8], number: impl itoa::Integer) {
    output.extend_from_slice(start);
    output.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

impl Echo {
    /// Appends the line to `output`. As in memcached, a `t` shows only the `T` or `N` before it.
    pub fn reply(&self, code: Code, facts: &Facts, output: &mut BytesMut) {
        match code {
            Code::Value(bytes) => word(output, b"VA ", bytes),
            Code::Done => output.extend_from_slice(b"HD"),
            Code::Miss => output.extend_from_slice(b"EN"),
            Code::NotFound => output.extend_from_slice(b"NF"),
            Code::NotStored => output.extend_from_slice(b"NS"),
            Code::Exists => output.extend_from_slice(b"EX"),
        }
        let mut expiry = facts.expiry;
        for (&letter, token) in split(&self.flags).filter_map(<[u8]>::split_first) {
            let number: Option<i128> = match letter {
                b'c' => facts.cas.map(Into::into),
                b'f' => facts.flags.map(Into::into),
                b's' => facts.bytes.map(|bytes| bytes as i128),
                b'h' => facts.was_fetched.map(Into::into),
                b'l' => facts.idle_seconds.map(Into::into),
                b't' => expiry.map(|(exptime, now)| seconds_left(exptime, now)),
                _ => None,
            };
            match (letter, number) {
                (_, Some(number)) => word(output, &[b' ', letter], number),
                (b'O', _) => output.extend(b" O".iter().chain(token)),
                (b'k', _) => {
                    output.extend(b" k".iter().chain(&self.wire_key));
                    output.extend_from_slice(if self.is_base64 { b" b" } else { b"" });
                }
                (b'T' | b'N', _) if letter == b'T' || facts.is_new => {
                    expiry = Exptime::parse(token).zip(expiry.map(|(_, now)| now));
                }
                _ => {}
            }
        }
        for (mark, is_set) in
            [(b" Z", facts.was_claimed), (b" X", facts.is_stale), (b" W", facts.has_won)]
        {
            output.extend_from_slice(if is_set { mark } else { b"" });
        }
        output.extend_from_slice(TERMINATOR);
    }

    /// The same for `me`, whose item is absent if there is no CAS token among the `facts`.
    pub fn describe(&self, key: &[u8], facts: &Facts, output: &mut BytesMut) {
        let Some(cas) = facts.cas else { return output.extend_from_slice(b"EN\r\n") };
        output.extend(b"ME ".iter().chain(&self.wire_key));
        word(
            output,
            b" exp=",
            facts.expiry.map_or(-1, |(exptime, now)| seconds_left(exptime, now)),
        );
        word(output, b" la=", facts.idle_seconds.unwrap_or(0));
        word(output, b" cas=", cas);
        output.extend_from_slice(if facts.was_fetched == Some(true) {
            b" fetch=yes"
        } else {
            b" fetch=no"
        });
        word(output, b" cls=1 size=", key.len() + facts.bytes.unwrap_or(0));
        output.extend_from_slice(TERMINATOR);
    }
}
