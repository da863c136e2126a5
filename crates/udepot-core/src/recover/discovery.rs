//! Device discovery: finding out which drive is which member of a store.
//!
//! Users may give the drives in any order. Discovery reads each drive's superblock and matches
//! device ids to the store's list of members. It refuses a drive that belongs to another store,
//! that is an old copy of a member, or that belongs to a copy of the store which was opened
//! separately.

use std::path::Path;

use udepot_io::{Buffer, Driver};
use udepot_log::superblock::{BYTES, MAX_BYTES, OFFSETS, Superblock, Unusable};

use super::anchor::{Anchor, MemberDrive};
use crate::volume::Array;
use crate::{Error, Result};

/// What discovery found on the drives.
pub(crate) struct Discovery {
    /// The store's superblock and drives, or `None` if all drives are blank.
    pub(crate) anchor: Option<Anchor>,
    /// The blank drives: empty files, raw drives without a superblock, and drives that were
    /// formatted but did not finish joining the store.
    pub(crate) blanks: Vec<usize>,
}

/// What to do about members that are missing or out of date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strictness {
    Refuse,
    /// Accepts members that are out of date. Missing members get the drive numbers after the last
    /// real drive, in order.
    MakeDo,
}

/// The superblock that was read from one drive.
struct Candidate {
    superblock: Superblock,
    seat: MemberDrive,
    /// The error from reading one of the two copies, if any. The unread copy may have been the
    /// newer.
    failure: Option<Error>,
    /// Whether the other copy differs from `superblock`, or is unreadable.
    is_unmirrored: bool,
}

/// Reads one copy of a drive's superblock, or as much of the copy as a short drive has.
pub(crate) async fn read_copy(
    array: &Array,
    driver: &Driver,
    drive: usize,
    copy: usize,
) -> Result<Buffer> {
    let slot = array.slot(drive, OFFSETS[copy]);
    let room = array.drives[drive].size()?.saturating_sub(array.locate(slot).1);
    match room.min(MAX_BYTES as u64) as usize / BYTES * BYTES {
        0 => Ok(Buffer::new(0)),
        len => array.read_slot(driver, slot, len).await,
    }
}

pub(crate) async fn read_superblock(
    array: &Array,
    driver: &Driver,
    drive: usize,
) -> Result<Superblock> {
    read_candidate(array, driver, drive).await.map(|candidate| candidate.superblock)
}

async fn read_candidate(array: &Array, driver: &Driver, drive: usize) -> Result<Candidate> {
    let (mut copies, mut failure) = ([Buffer::new(0), Buffer::new(0)], None);
    for (number, copy) in copies.iter_mut().enumerate() {
        match read_copy(array, driver, drive, number).await {
            Ok(bytes) => *copy = bytes,
            Err(error) => failure = Some(error),
        }
    }
    let path = array.drives[drive].path.clone();
    let (superblock, first) = Superblock::choose([&copies[0], &copies[1]]).map_err(|unusable| {
        failure.take().unwrap_or(match unusable {
            Unusable::Newer { version, features, .. } => {
                Error::NewerFormat { path, version, features }
            }
            Unusable::NotAStore => Error::NotAStore { path },
            Unusable::Damaged => Error::Damaged {
                path,
                offset: 0,
                what: "neither copy of the superblock is readable",
            },
        })
    })?;
    let is_unmirrored = Superblock::decode(&copies[first]).ok().as_ref() != Some(&superblock);
    Ok(Candidate { superblock, seat: MemberDrive { drive, first }, failure, is_unmirrored })
}

impl Discovery {
    pub(crate) async fn take(
        array: &Array,
        driver: &Driver,
        strictness: Strictness,
    ) -> Result<Self> {
        let (mut candidates, mut blanks) = (Vec::new(), Vec::new());
        for (number, drive) in array.drives.iter().enumerate() {
            match read_candidate(array, driver, number).await {
                Ok(candidate) => candidates.push(candidate),
                Err(Error::NotAStore { .. }) if drive.device.is_raw() || drive.size()? == 0 => {
                    blanks.push(number);
                }
                Err(error) => return Err(error),
            }
        }
        // The store to open is the store that most drives belong to. The reference superblock is
        // that store's lead, or its highest revision if the lead is missing.
        let rank = |Candidate { superblock, .. }: &&Candidate| {
            let peers =
                candidates.iter().filter(|other| other.superblock.store_id == superblock.store_id);
            let is_lead = superblock.device_id == superblock.members[0].id;
            (peers.count(), is_lead, superblock.revision)
        };
        let Some(reference) = candidates.iter().rev().max_by_key(rank) else {
            return Ok(Self { anchor: None, blanks });
        };
        let foreign = |candidate: &Candidate, other: &Candidate, what| {
            let [path, other] =
                [candidate, other].map(|one| array.drives[one.seat.drive].path.clone());
            let failure = candidate.failure.clone().or_else(|| reference.failure.clone());
            Err(failure.unwrap_or(Error::ForeignDevice { path, other, what }))
        };
        let mut superblock = reference.superblock.clone();
        let mut by_member: Vec<Option<&Candidate>> = vec![None; superblock.members.len()];
        for candidate in &candidates {
            let Superblock { store_id, device_id, opening, revision, .. } = candidate.superblock;
            if store_id != superblock.store_id {
                return foreign(candidate, reference, "it belongs to another store");
            }
            match superblock.members.iter().position(|member| member.id == device_id) {
                Some(member) => match by_member[member].replace(candidate) {
                    Some(duplicate) => {
                        return foreign(candidate, duplicate, "they are copies of one device");
                    }
                    None => continue,
                },
                None if opening == 0 => blanks.push(candidate.seat.drive),
                None if revision > superblock.revision => {
                    return foreign(reference, candidate, OUTDATED);
                }
                None => return foreign(candidate, reference, FORKED),
            }
        }
        let mut placeholders = array.drives.len()..;
        let seats =
            superblock.members.iter().zip(&by_member).map(|(member, candidate)| match candidate {
                Some(candidate) => Ok(candidate.seat),
                None if strictness == Strictness::MakeDo => {
                    Ok(MemberDrive { drive: placeholders.next().expect("endless"), first: 0 })
                }
                None => Err(Error::MissingDevice {
                    path: array.drives[reference.seat.drive].path.clone(),
                    missing: Path::new(&member.name).into(),
                    devices: by_member.len(),
                }),
            });
        let seats = seats.collect::<Result<_>>()?;
        let [lead_mark, _] = superblock.lineage;
        for candidate in by_member.into_iter().flatten() {
            let other = &candidate.superblock;
            if strictness == Strictness::Refuse && other.revision < superblock.revision {
                return foreign(candidate, reference, OUTDATED);
            }
            if strictness == Strictness::Refuse && other.revision > superblock.revision + 1 {
                return foreign(reference, candidate, OUTDATED);
            }
            let [own, before] = other.lineage;
            let is_cut_short = before == lead_mark && other.revision > superblock.revision;
            if own != lead_mark && !is_cut_short && strictness == Strictness::Refuse {
                return foreign(candidate, reference, FORKED);
            }
            // A crash can leave the lead one revision behind. An old copy of the lead can look the
            // same, so take the other members' evidence too, and replay will detect the missing
            // commits.
            if other.salt == superblock.salt && other.opening != 0 {
                superblock.closed &= other.closed;
                superblock.ceiling = superblock.ceiling.zip(other.ceiling).map(|(a, b)| a.max(b));
                superblock.seal.durable = superblock.seal.durable.max(other.seal.durable);
            }
        }
        let unmirrored = reference.is_unmirrored.then(|| reference.superblock.clone().into());
        Ok(Self { anchor: Some(Anchor { superblock, seats, unmirrored }), blanks })
    }
}

const FORKED: &str = "it belongs to another copy of the store";
const OUTDATED: &str = "it is an old copy of one of the store's devices";
