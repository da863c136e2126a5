//! The grammar of a meta command, with memcached's words for what is wrong.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;

use super::{Echo, Meta, Verb};
use crate::memcached::words::{number, split};
use crate::memcached::{Exptime, Keys, MAX_KEY_BYTES, Reason, StoreMode};

/// The most words after the command's name.
const MAX_WORDS: usize = 18;
/// With its letter.
const MAX_OPAQUE_BYTES: usize = 32;
const BAD_TOKEN: &str = "bad token in command line format";

pub(in crate::memcached) fn parse(
    line: &Bytes,
    verb: Verb,
    arguments: &[u8],
) -> Result<Meta, Reason> {
    let mut words = Keys(line.slice_ref(arguments));
    let missing = if verb == Verb::Debug { Reason::BadFormat } else { Reason::UnknownCommand };
    let key = words.next().ok_or(missing)?;
    if key.len() > MAX_KEY_BYTES {
        return Err(Reason::BadFormat);
    }
    if verb == Verb::Set {
        words.next();
    }
    let echo = Echo { wire_key: key.clone(), is_base64: false, flags: words.0 };
    let mut meta = Meta { verb, key, echo, delta: 1, ..Meta::default() };
    if verb == Verb::Debug {
        meta.echo.is_base64 = split(&meta.echo.flags).next() == Some(b"b");
        return meta.decode_key().map(|()| meta).map_err(|_| Reason::BadFormat);
    }
    if split(arguments).count() > MAX_WORDS {
        let message =
            if verb == Verb::Get { "options flags are too long" } else { "options flags too long" };
        return Err(Reason::BadFlags(message));
    }
    let is_terse = matches!(verb, Verb::Delete | Verb::Arithmetic);
    let mode = meta
        .read_flags()
        .map_err(|cause| if is_terse { "invalid or duplicate flag" } else { cause });
    mode.and_then(|mode| meta.check(mode)).map(|()| meta).map_err(Reason::BadFlags)
}

impl Meta {
    fn decode_key(&mut self) -> Result<(), &'static str> {
        if self.echo.is_base64 {
            self.key = BASE64_STANDARD
                .decode(&self.echo.wire_key)
                .map_err(|_| "error decoding key")?
                .into();
        }
        Ok(())
    }

    /// Returns the letter of `M`. Of several bad tokens the last is named.
    fn read_flags(&mut self) -> Result<Option<u8>, &'static str> {
        let (mut seen, mut result) = ([false; 127], Ok(None));
        let flags = self.echo.flags.clone();
        for (&letter, token) in split(&flags).filter_map(<[u8]>::split_first) {
            if seen.get_mut(usize::from(letter)).is_none_or(|seen| std::mem::replace(seen, true)) {
                return Err("duplicate flag");
            }
            match (letter, token) {
                (b'M', &[mode]) => result = result.map(|_| Some(mode)),
                _ => result = self.read_flag(letter, token).ok_or("invalid flag")?.and(result),
            }
        }
        result
    }

    /// `None` if there is no such flag.
    fn read_flag(&mut self, letter: u8, token: &[u8]) -> Option<Result<(), &'static str>> {
        let time = Exptime::parse(token).ok_or(BAD_TOKEN);
        let set = |flag: &mut bool| {
            *flag = true;
            Ok(())
        };
        Some(match letter {
            b'c' | b'f' | b'h' | b'k' | b'l' | b's' | b't' | b'O' | b'P' | b'L' => Ok(()),
            b'b' => set(&mut self.echo.is_base64).and_then(|()| self.decode_key()),
            b'q' => set(&mut self.is_quiet),
            b'v' => set(&mut self.wants_value),
            b'u' => set(&mut self.is_unseen),
            b'I' => set(&mut self.invalidates),
            b'x' if self.verb == Verb::Delete => set(&mut self.empties),
            b'T' if self.verb == Verb::Set => time.map(|time| self.exptime = Some(time)),
            b'T' => time.map(|time| {
                (self.exptime, self.vivify) = (Some(time), self.vivify.and(Some(time)))
            }),
            b'N' => time.map(|time| self.vivify = Some(time)),
            b'R' => time.map(|time| self.recache = Some((time, self.exptime.is_some()))),
            b'C' => number(token).map(|cas| self.cas = Some(cas)).ok_or(BAD_TOKEN),
            b'E' => number(token).map(|cas| self.new_cas = Some(cas)).ok_or(BAD_TOKEN),
            b'F' => number(token)
                .map(|flags| self.client_flags = flags)
                .ok_or("bad command line format"),
            b'D' => {
                number(token).map(|delta| self.delta = delta).ok_or("invalid numeric delta value")
            }
            b'J' => number(token)
                .map(|initial| self.initial = initial)
                .ok_or("invalid numeric initial value"),
            b'M' => Err("incorrect length for M token"),
            _ => return None,
        })
    }

    fn check(&mut self, mode: Option<u8>) -> Result<(), &'static str> {
        match (self.verb, mode) {
            (Verb::Set, Some(b'S')) | (Verb::Arithmetic, Some(b'I' | b'+')) => {}
            (Verb::Set, Some(b'E')) => self.mode = Some(StoreMode::Add),
            (Verb::Set, Some(b'R')) => self.mode = Some(StoreMode::Replace),
            (Verb::Set, Some(b'A')) => self.mode = Some(StoreMode::Append),
            (Verb::Set, Some(b'P')) => self.mode = Some(StoreMode::Prepend),
            (Verb::Set, Some(_)) => return Err("invalid mode for ms M token"),
            (Verb::Arithmetic, Some(b'D' | b'-')) => self.is_down = true,
            (Verb::Arithmetic, Some(_)) => return Err("invalid mode for ma M token"),
            _ => {}
        }
        if split(&self.echo.flags).any(|word| word[0] == b'O' && word.len() > MAX_OPAQUE_BYTES) {
            return Err("opaque token too long");
        }
        Ok(())
    }
}
