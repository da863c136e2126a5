//! The commands that the three protocols have in common.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use udepot_core::{Condition, Expiry, Mode, PutOptions};
use udepot_proto::command::{Action, Command, Count, Edit, Fetch};
use udepot_proto::memcached::{Exptime, StoreMode};

use super::record::Usage;
use crate::Config;

/// A message's command, if it has one, and what the message counts as.
pub(super) type Translation = (Option<Command>, Usage);

pub(super) const NOTHING: Translation = (None, Usage::None);

pub(super) fn expiry(exptime: Exptime) -> Expiry {
    match exptime {
        Exptime::After(seconds) => Expiry::After(Duration::from_secs(seconds)),
        Exptime::At(seconds) => SystemTime::UNIX_EPOCH
            .checked_add(Duration::from_secs(seconds))
            .map_or(Expiry::Never, Expiry::At),
        _ => Expiry::Never,
    }
}

#[inline]
pub(super) fn get(key: Bytes, touch: Option<Exptime>) -> Translation {
    let Some(exptime) = touch else { return (Some(Command::Get { key }), Usage::Get) };
    let fetch = Fetch { touch: Some(expiry(exptime)), ..Fetch::default() };
    (Some(Command::Fetch { key, fetch }), Usage::Touch)
}

/// The tokens that the key must have, and that it is to get.
#[derive(Clone, Copy, Default)]
pub(super) struct Tokens {
    pub(super) expected: Option<u64>,
    pub(super) new: Option<u64>,
}

pub(super) fn edit(
    key: Bytes,
    action: Action,
    Tokens { expected, new }: Tokens,
) -> Option<Command> {
    let edit =
        Edit { action, expected: expected.map(Into::into), version: new.map(Into::into) }.into();
    Some(Command::Edit { key, edit })
}

pub(super) fn store(
    [key, value]: [Bytes; 2],
    mode: StoreMode,
    flags: u32,
    exptime: Exptime,
    tokens: Tokens,
    config: &Config,
) -> Translation {
    let condition = match (mode, tokens.expected) {
        (StoreMode::Append | StoreMode::Prepend, _) => {
            return extend([key, value], mode, None, tokens, config);
        }
        (StoreMode::Cas(token), _) | (_, Some(token)) => Condition::Version(token.into()),
        (StoreMode::Add, _) => Condition::Absent,
        (StoreMode::Replace, _) => Condition::Present,
        _ => Condition::Always,
    };
    let options = PutOptions::new().flags(flags).expiry(expiry(exptime));
    let options = options.version(tokens.new.unwrap_or(0).into()).condition(condition);
    let usage = if matches!(condition, Condition::Version(_)) { Usage::Cas } else { Usage::Set };
    (Some(Command::Put { key, value, options }), usage)
}

/// An append or a prepend. With `initial` flags and expiry, it creates an absent item.
pub(super) fn extend(
    [key, more]: [Bytes; 2],
    mode: StoreMode,
    initial: Option<(u32, Expiry)>,
    tokens: Tokens,
    config: &Config,
) -> Translation {
    let (is_in_front, max_bytes) = (mode == StoreMode::Prepend, config.limits.value_bytes);
    let action = Action::Extend { more, is_in_front, initial, max_bytes };
    (edit(key, action, tokens), Usage::Set)
}

pub(super) fn delete(key: Bytes, cas: Option<u64>) -> Translation {
    let condition = cas.map_or(Condition::Always, |token| Condition::Version(token.into()));
    (Some(Command::Delete { key, condition }), Usage::Delete)
}

pub(super) fn count(key: Bytes, count: Count, tokens: Tokens) -> Translation {
    (edit(key, Action::Count(count), tokens), if count.is_down { Usage::Decr } else { Usage::Incr })
}

pub(super) fn flush(at: Option<Exptime>) -> Translation {
    (Some(at.map(expiry).map_or(Command::Clear, Command::ClearAt)), Usage::Flush)
}

/// A value was too long. A cache drops the key's old one, which that was to replace.
pub(super) fn too_large(outdated: Option<Bytes>, config: &Config) -> Translation {
    let key = outdated.filter(|key| config.mode == Mode::Cache && !key.is_empty());
    (key.map(|key| Command::Delete { key, condition: Condition::Always }), Usage::TooLarge)
}

/// The key of a command that this module has made, or no bytes.
#[inline]
pub(super) fn key_of(command: &Command) -> Bytes {
    match command {
        Command::Get { key }
        | Command::Fetch { key, .. }
        | Command::Put { key, .. }
        | Command::Delete { key, .. }
        | Command::Edit { key, .. } => key.clone(),
        _ => Bytes::new(),
    }
}

/// Has any version that the command expects fail to match. No key has version zero.
pub(super) fn reject_versions(command: &mut Command) {
    match command {
        Command::Put {
            options: PutOptions { condition: Condition::Version(version), .. }, ..
        }
        | Command::Delete { condition: Condition::Version(version), .. } => *version = 0.into(),
        Command::Edit { edit, .. } if edit.expected.is_some() => edit.expected = Some(0.into()),
        _ => {}
    }
}
