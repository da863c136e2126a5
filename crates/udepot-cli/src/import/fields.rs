//! Which fields of a record become its key and its value.

use crate::console::printable;

/// How many names a message lists.
const MAX_LISTED: usize = 20;

/// The names that `--key-field` and `--value-field` give.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    pub(super) key: &'a str,
    /// Without this, the value is the whole record as JSON.
    pub(super) value: Option<&'a str>,
}

/// The place of `wanted` among `names`. Space around a name does not count, and letter case counts
/// only between names that differ in nothing else.
pub(super) fn find<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    wanted: &str,
) -> Option<usize> {
    let (mut names, wanted) = (names.map(str::trim), wanted.trim());
    let exact = names.clone().position(|name| name == wanted);
    exact.or_else(|| names.position(|name| name.to_lowercase() == wanted.to_lowercase()))
}

/// Names from a file, for a message.
pub(super) fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names = names.map(str::trim).filter(|name| !name.is_empty());
    let quoted = |name: &str| {
        format!("`{}`", printable(name.chars().take(60).collect::<String>().as_bytes()))
    };
    let mut shown: Vec<_> = names.by_ref().take(MAX_LISTED).map(quoted).collect();
    shown.extend(names.next().map(|_| "and more".to_owned()));
    if shown.is_empty() { "none".into() } else { shown.join(", ") }
}
