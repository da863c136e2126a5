//! Finding out which drive is which member of a store, whatever their order.

use std::path::Path;

use udepot_io::{Buffer, Driver};
use udepot_log::superblock::{BYTES, MAX_BYTES, OFFSETS, Superblock, Unusable};

use super::anchor::{Anchor, Seat};
use crate::volume::Array;
use crate::{Error, Result};

/// What the drives hold.
pub(crate) struct Discovery {
    /// `None` if all are blank.
    pub(crate) anchor: Option<Anchor>,
    /// Empty files, drives without a superblock, and those that did not get to join.
    pub(crate) blanks: Vec<usize>,
}

/// What to do about members that are missing or out of date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strictness {
    Refuse,
    /// Missing ones get the drives after the last, in order.
    MakeDo,
}

/// A drive's superblock.
struct Claim {
    superblock: Superblock,
    seat: Seat,
    /// Why one copy could not be read. That may have been the later.
    failure: Option<Error>,
    /// Whether the other copy says anything else, or nothing.
    is_lone: bool,
}

/// One copy of a drive's superblock, or as much of it as the drive has.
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
    read_claim(array, driver, drive).await.map(|claim| claim.superblock)
}

async fn read_claim(array: &Array, driver: &Driver, drive: usize) -> Result<Claim> {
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
    let is_lone = Superblock::decode(&copies[first]).ok().as_ref() != Some(&superblock);
    Ok(Claim { superblock, seat: Seat { drive, first }, failure, is_lone })
}

impl Discovery {
    pub(crate) async fn take(
        array: &Array,
        driver: &Driver,
        strictness: Strictness,
    ) -> Result<Self> {
        let (mut claims, mut blanks) = (Vec::new(), Vec::new());
        for (number, drive) in array.drives.iter().enumerate() {
            match read_claim(array, driver, number).await {
                Ok(claim) => claims.push(claim),
                Err(Error::NotAStore { .. }) if drive.device.is_raw() || drive.size()? == 0 => {
                    blanks.push(number);
                }
                Err(error) => return Err(error),
            }
        }
        // The store is the one that most of them belong to. Its lead speaks for it, if that is here.
        let standing = |Claim { superblock, .. }: &&Claim| {
            let peers =
                claims.iter().filter(|other| other.superblock.store_id == superblock.store_id);
            let is_lead = superblock.device_id == superblock.members[0].id;
            (peers.count(), is_lead, superblock.revision)
        };
        let Some(chief) = claims.iter().rev().max_by_key(standing) else {
            return Ok(Self { anchor: None, blanks });
        };
        let foreign = |claim: &Claim, other: &Claim, what| {
            let [path, other] = [claim, other].map(|one| array.drives[one.seat.drive].path.clone());
            let failure = claim.failure.clone().or_else(|| chief.failure.clone());
            Err(failure.unwrap_or(Error::ForeignDevice { path, other, what }))
        };
        let mut superblock = chief.superblock.clone();
        let mut seated: Vec<Option<&Claim>> = vec![None; superblock.members.len()];
        for claim in &claims {
            let Superblock { store_id, device_id, opening, revision, .. } = claim.superblock;
            if store_id != superblock.store_id {
                return foreign(claim, chief, "it belongs to another store");
            }
            match superblock.members.iter().position(|member| member.id == device_id) {
                Some(member) => match seated[member].replace(claim) {
                    Some(twin) => return foreign(claim, twin, "they are copies of one device"),
                    None => continue,
                },
                None if opening == 0 => blanks.push(claim.seat.drive),
                None if revision > superblock.revision => return foreign(chief, claim, OUTDATED),
                None => return foreign(claim, chief, FORKED),
            }
        }
        let mut stand_ins = array.drives.len()..;
        let seats = superblock.members.iter().zip(&seated).map(|(member, claim)| match claim {
            Some(claim) => Ok(claim.seat),
            None if strictness == Strictness::MakeDo => {
                Ok(Seat { drive: stand_ins.next().expect("endless"), first: 0 })
            }
            None => Err(Error::MissingDevice {
                path: array.drives[chief.seat.drive].path.clone(),
                missing: Path::new(&member.name).into(),
                devices: seated.len(),
            }),
        });
        let seats = seats.collect::<Result<_>>()?;
        let [lead_mark, _] = superblock.lineage;
        for claim in seated.into_iter().flatten() {
            let other = &claim.superblock;
            if strictness == Strictness::Refuse && other.revision < superblock.revision {
                return foreign(claim, chief, OUTDATED);
            }
            if strictness == Strictness::Refuse && other.revision > superblock.revision + 1 {
                return foreign(chief, claim, OUTDATED);
            }
            let [own, before] = other.lineage;
            let is_cut_short = before == lead_mark && other.revision > superblock.revision;
            if own != lead_mark && !is_cut_short && strictness == Strictness::Refuse {
                return foreign(claim, chief, FORKED);
            }
            // A crash leaves the lead one revision behind. So may a copy, which replay then shows up.
            if other.salt == superblock.salt && other.opening != 0 {
                superblock.closed &= other.closed;
                superblock.ceiling = superblock.ceiling.zip(other.ceiling).map(|(a, b)| a.max(b));
                superblock.seal.durable = superblock.seal.durable.max(other.seal.durable);
            }
        }
        let lone_copy = chief.is_lone.then(|| chief.superblock.clone().into());
        Ok(Self { anchor: Some(Anchor { superblock, seats, lone_copy }), blanks })
    }
}

const FORKED: &str = "it belongs to another copy of the store";
const OUTDATED: &str = "it is an old copy of one of the store's devices";
