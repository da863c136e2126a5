//! The words of a line, and the numbers in them.

use std::str::FromStr;

/// Only spaces separate words: tabs and other control bytes may be part of a key.
pub(super) fn split(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    text.split(|&byte| byte == b' ').filter(|word| !word.is_empty())
}

pub(super) fn number<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

/// What `incr` takes a value for: its first word, since memcached pads counters with spaces.
pub fn counter(value: &[u8]) -> Option<u64> {
    number(value.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())?)
}
