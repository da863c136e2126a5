//! Checking a write's guard against the latest record of its key.

use udepot_log::record::{Header, Kind};

use super::request::QueuedWrite;
use super::{Guard, ObservedVersion, WritePath};
use crate::log::Outcome;
use crate::pending::{KeyClaim, KeyRecord, Quarantine};
use crate::volume::{Stored, UNREADABLE_RECORD, Unreadable};
use crate::{Condition, Error, Result, Version};

/// A write whose guard holds.
pub(super) struct CheckedWrite {
    /// Whether the key is present before the write.
    pub(super) exists: bool,
    /// The key's version before the write.
    pub(super) version: Option<Version>,
    /// The key's expiry before the write. Zero if it has none, or is absent.
    pub(super) expiry_ms: u64,
    /// False for a delete of a key that has no record, and where only the guard counts.
    pub(super) has_record: bool,
    /// Keeps other writers away from an unreadable record that this write replaces.
    pub(super) quarantine: Option<Box<Quarantine>>,
}

/// Checks `write`, and has its header name what it replaces. The caller has locked the key, whose
/// latest record is `record`. The error is the reply to a write that must not happen.
#[inline]
pub(super) fn check(
    path: &WritePath,
    (claim, record): (&KeyClaim, &KeyRecord),
    write: &mut QueuedWrite,
) -> Result<CheckedWrite, Result<Outcome>> {
    write.header.encoding = path.encoding();
    let stored = match record {
        KeyRecord::Known(stored) => stored.as_ref(),
        KeyRecord::Unreadable(old) => {
            return check_unreadable(path, claim, *old, write).map_err(Err);
        }
        KeyRecord::Failed(error) => return Err(Err(error.clone())),
        KeyRecord::Probing => unreachable!("a key is locked only once its record is known"),
    };
    let live = stored.map(|stored| &stored.header);
    let live = live.filter(|header| !path.volume.clock.has_passed(header.expiry_ms));
    let version = live.map(|header| Version::from(header.version()));
    match write.guard {
        Guard::Condition(condition) if !condition.holds(version) => {
            return Err(Err(Error::ConditionFailed { current: version, position: 0 }));
        }
        Guard::Unchanged(seen) if seen != live.map(ObservedVersion::of) => {
            return Err(Ok(Outcome::Conflict));
        }
        _ => {}
    }
    let header = &mut write.header;
    header.replaces = stored.map(|stored| stored.place);
    header.releases =
        stored.and_then(|old| old.header.large).filter(|&old| header.large != Some(old));
    let is_as_before =
        |old: &Stored| header.kind == Kind::Value && old.header.expiry_ms == header.expiry_ms;
    header.changes_order = header.is_leaf || write.is_ordered && !stored.is_some_and(is_as_before);
    let expiry_ms = live.map_or(0, |old| old.expiry_ms);
    let has_record = write.staged.is_some() && needs_record(header);
    Ok(CheckedWrite { exists: live.is_some(), version, expiry_ms, has_record, quarantine: None })
}

fn needs_record(header: &Header) -> bool {
    header.kind == Kind::Value || header.replaces.is_some()
}

/// A record that is beyond correction may be replaced only by a write that depends on nothing in
/// it, and only if no other write may be replacing it.
#[cold]
fn check_unreadable(
    path: &WritePath,
    claim: &KeyClaim,
    old: Unreadable,
    write: &mut QueuedWrite,
) -> Result<CheckedWrite> {
    let volume = &*path.volume;
    let (fingerprint, at) =
        (volume.fingerprint(claim.key().hash), volume.geometry.location(old.address));
    let damaged = || volume.damaged(at, UNREADABLE_RECORD);
    if !matches!(write.guard, Guard::Condition(Condition::Always))
        || volume.generation(at.segment) != old.generation
    {
        return Err(damaged());
    }
    let quarantine = || path.claims.quarantine(fingerprint, old.address, 1).ok_or_else(damaged);
    let quarantine = write.staged.is_some().then(quarantine).transpose()?;
    (write.header.replaces, write.header.releases) = (Some(old.place()), None);
    write.header.changes_order = write.header.is_leaf || write.is_ordered;
    Ok(CheckedWrite {
        exists: true,
        version: None,
        expiry_ms: 0,
        has_record: quarantine.is_some(),
        quarantine,
    })
}
