//! The [`Anchor`]: the superblock in memory, and the protocol for writing it to a store's devices.
//!
//! Each device, or *member*, has two copies of the superblock. The copies are written and flushed
//! one after the other, so a crash leaves one of them intact.
//!
//! The first member, the *lead*, has the authoritative superblock. The other members get each
//! revision before the lead does, so comparing revisions shows whether any device was replaced by
//! an old copy.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use udepot_index::Layout;
use udepot_io::{Buffer, Driver};
use udepot_log::checkpoint::Summary;
use udepot_log::seal::Seal;
use udepot_log::superblock::{ClockState, KeyHash, MAX_BYTES, OFFSETS, Superblock};
use udepot_log::{Geometry, Member, Room, Salt, Sequence};

use super::examine::is_unclean;
use crate::volume::{Array, Drive, Placement};
use crate::{Durability, Error, Mode, Result};

/// A store's superblock, and the drives to which it is written.
#[derive(Clone)]
pub(crate) struct Anchor {
    pub(crate) superblock: Superblock,
    /// The drive of each member, in the order of [`Superblock::members`].
    pub(crate) seats: Vec<MemberDrive>,
    /// The lead's superblock as it was read, if the lead's other copy is older, torn or unreadable.
    /// `None` once both copies are equal.
    pub(super) unmirrored: Option<Arc<Superblock>>,
}

/// The drive that holds a member.
#[derive(Clone, Copy)]
pub(crate) struct MemberDrive {
    pub(crate) drive: usize,
    /// The copy of the superblock to write first. The other copy is known to be intact.
    pub(crate) first: usize,
}

/// A drive that is about to be formatted for a store.
#[derive(Clone, Copy)]
pub(crate) struct NewDevice {
    pub(crate) drive: usize,
    pub(crate) room: Room,
    /// The random id that the device will have as a member.
    pub(crate) id: u64,
}

impl NewDevice {
    fn into_member(self) -> (Member, MemberDrive) {
        (
            Member { id: self.id, room: self.room, name: String::new() },
            MemberDrive { drive: self.drive, first: 1 },
        )
    }
}

impl Anchor {
    /// The superblock of an empty store on one drive. `random` gives the store's id, salt and hash
    /// key.
    pub(crate) fn blank(
        geometry: Geometry,
        lead: NewDevice,
        mode: Mode,
        hash: KeyHash,
        random: [u64; 4],
    ) -> Self {
        let (member, seat) = lead.into_member();
        let superblock = Superblock {
            store_id: random[1],
            salt: Salt(random[0]),
            members: vec![member],
            device_id: lead.id,
            revision: 0,
            mode: Some(mode),
            durability: Durability::Buffer,
            cache_mark: 0,
            unserved_since_ms: 0,
            clock: ClockState::default(),
            ceiling: None,
            geometry,
            hash,
            hash_key: [random[2], random[3]],
            opening: 0,
            lineage: [0; 2],
            closed: true,
            partial: false,
            recovered: Sequence(0),
            floor: Sequence(0),
            seal: Seal::default(),
            checkpoint: Summary::default(),
            replica: None,
        };
        Self { superblock, seats: vec![seat], unmirrored: None }
    }

    /// The anchor of this store with all of its content dropped. The new salt makes everything on
    /// the device fail its checksum, and new versions lie above every version that the store gave
    /// out. `seal` is the store's latest seal.
    pub(crate) fn emptied(&self, seal: Seal, random: [u64; 4]) -> Self {
        let old = &self.superblock;
        let superblock = Superblock {
            salt: Salt(random[0]),
            hash_key: [random[2], random[3]],
            closed: true,
            recovered: Sequence(0),
            floor: super::next_floor(old, seal.durable, is_unclean(old, seal)),
            seal: Seal { durable: Sequence(0), ..seal },
            checkpoint: Summary::default(),
            ..old.clone()
        };
        Self { superblock, ..self.clone() }
    }

    /// Begins an opening. Every superblock that the opening writes will bear this random mark.
    pub(crate) fn mark(&mut self, mark: u64) {
        self.superblock.lineage = [mark, self.superblock.lineage[0]];
    }

    /// Makes the lead's two copies equal. This must happen before an opening changes anything: a
    /// later crash may leave either copy as the only readable one, and the outdated copy would not
    /// match what this opening has written.
    pub(super) async fn mend_other_copy(&mut self, array: &Array, driver: &Driver) -> Result<()> {
        let Some(superblock) = self.unmirrored.take() else { return Ok(()) };
        let MemberDrive { drive, first } = self.seats[0];
        // The good copy may be only in the device's cache, so make it durable before overwriting
        // the other copy.
        array.flush(driver).await?;
        array.write_slot(driver, array.slot(drive, OFFSETS[first]), to_buffer(&superblock)).await?;
        array.flush(driver).await
    }

    /// The anchor of this store with `new_devices` as further members. Nothing is written.
    pub(crate) fn joined(&self, array: &Array, new_devices: &[NewDevice]) -> Result<Self> {
        let mut joined = self.clone();
        for &new_device in new_devices {
            let (Drive { path, device }, geometry) =
                (&array.drives[new_device.drive], &mut joined.superblock.geometry);
            let zone_capacity = device.zones().map(|zones| zones.capacity_bytes);
            let refuse = |cause: &dyn std::fmt::Display| {
                Error::invalid(format!("{path:?} cannot join the store: {cause}"))
            };
            if zone_capacity.is_some() != geometry.spread.is_zoned {
                return Err(refuse(&"either all devices have zones, or none"));
            }
            if zone_capacity.is_some_and(|bytes| bytes < geometry.segment_bytes.into()) {
                return Err(refuse(&"its zones are smaller than the others'"));
            }
            check_blocks(&array.drives[new_device.drive], geometry)
                .map_err(|cause| refuse(&cause))?;
            *geometry = geometry.joined(new_device.room).map_err(|cause| refuse(&cause))?;
            let (member, seat) = new_device.into_member();
            joined.superblock.members.push(member);
            joined.seats.push(seat);
        }
        Ok(joined)
    }

    /// Makes a member's drive part of this store, by one write. Until the lead's superblock lists
    /// the member too, discovery treats the drive as blank.
    pub(crate) async fn format(&self, array: &Array, driver: &Driver, member: usize) -> Result<()> {
        let MemberDrive { drive, .. } = self.seats[member];
        let revision = self.superblock.revision + u64::from(member > 0);
        let superblock = Superblock { opening: 0, revision, ..self.superblock.clone() };
        let bytes = Self { superblock, ..self.clone() }.encode(array, member);
        let Drive { path, device } = &array.drives[drive];
        device.make_private().map_err(|cause| Error::io(path, "restrict access to", cause))?;
        array.erase(driver, drive).await?;
        array.write_slot(driver, array.slot(drive, OFFSETS[0]), bytes).await?;
        array.flush(driver).await?;
        self.reserve(array, member)
    }

    /// Allocates a member's file to its full size.
    pub(crate) fn reserve(&self, array: &Array, member: usize) -> Result<()> {
        let Drive { path, device } = &array.drives[self.seats[member].drive];
        let reserved = device.allocate(self.superblock.members[member].room.capacity_bytes);
        reserved.map_err(|cause| Error::io(path, "reserve space for", cause))
    }

    /// Refuses a drive that is too short for its part of the store, or whose zone size differs from
    /// the recorded size.
    pub(crate) fn check_sizes(&self, array: &Array) -> Result<()> {
        for (Member { room, .. }, seat) in self.superblock.members.iter().zip(&self.seats) {
            let drive = &array.drives[seat.drive];
            let (path, bytes, expected) = (drive.path.clone(), drive.size()?, room.capacity_bytes);
            if bytes < expected {
                return Err(Error::Truncated { path, bytes, expected });
            }
            if drive.device.zones().map_or(0, |zones| zones.size_bytes) != room.zone_bytes {
                return Err(Error::invalid(format!(
                    "{path:?} has other zones than its store was made on: restore a backup to it"
                )));
            }
        }
        Ok(())
    }

    /// Refuses to write to a drive whose blocks are larger than the store's write unit. Such a
    /// drive would rewrite acknowledged commits along with a new commit.
    pub(super) fn check_write_unit(&self, array: &Array) -> Result<()> {
        self.seats.iter().map(|seat| &array.drives[seat.drive]).try_for_each(|drive| {
            check_blocks(drive, &self.superblock.geometry).map_err(|cause| {
                Error::invalid(format!(
                    "{:?} can be read, and is not safe to write: {cause}. Back the store up and \
                     restore it, which gives it the right unit",
                    drive.path
                ))
            })
        })
    }

    pub(crate) fn placement(&self) -> Placement {
        Placement::new(&self.superblock, self.seats.iter().map(|seat| seat.drive).collect())
    }

    /// The store's dimensions once it has grown to `bytes`.
    pub(crate) fn plan_growth(&self, path: &Arc<Path>, bytes: u64) -> Result<Geometry> {
        let (capacity_bytes, geometry) =
            (self.superblock.capacity_bytes(), self.superblock.geometry);
        if geometry.spread.devices > 1 || geometry.spread.is_zoned {
            return Err(Error::invalid(
                "a store with zones or several devices grows by a further device (`udepot grow \
                 --add`, or Builder::device)",
            ));
        }
        if bytes < capacity_bytes {
            return Err(Error::invalid(format!(
                "cannot grow {path:?} to {bytes} bytes, since it has {capacity_bytes} already: \
                 to shrink a store, restore a backup into a smaller one"
            )));
        }
        geometry
            .grown(bytes)
            .map_err(|cause| Error::invalid(format!("cannot grow {path:?}: {cause}")))
    }

    /// The layout of the store's index.
    pub(crate) fn layout(&self, bucket_bits: u32) -> Result<Layout> {
        let geometry = &self.superblock.geometry;
        Layout::with_bucket_bits(geometry.fingerprint_bits, geometry.address_bits(), bucket_bits)
            .map_err(Error::invalid)
    }

    /// Writes the superblock to every member, durably. A crash leaves either the old superblock or
    /// the new.
    pub(crate) async fn write(
        &mut self,
        array: &Array,
        driver: &Driver,
        flush: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        self.write_to(1..self.seats.len(), array, driver, flush).await
    }

    /// Like [`write`](Self::write), but writes only to the members in `others` and then to the
    /// lead.
    pub(crate) async fn write_to(
        &mut self,
        others: Range<usize>,
        array: &Array,
        driver: &Driver,
        flush: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        self.mend_other_copy(array, driver).await?;
        self.superblock.revision += 1;
        for members in [others, 0..1].into_iter().filter(|members| !members.is_empty()) {
            for step in 0..2 {
                let writes = members.clone().map(|member| {
                    let MemberDrive { drive, first } = self.seats[member];
                    let slot = array.slot(drive, OFFSETS[first ^ step]);
                    array.write_slot(driver, slot, self.encode(array, member))
                });
                join_all(writes).await.into_iter().collect::<Result<()>>()?;
                flush().await?;
            }
        }
        Ok(())
    }

    fn encode(&self, array: &Array, member: usize) -> Arc<Buffer> {
        let mut copy = self.superblock.clone();
        copy.device_id = copy.members[member].id;
        for (member, seat) in copy.members.iter_mut().zip(&self.seats) {
            let path = &array.drives[seat.drive].path;
            member.name = udepot_io::absolute_name(path).display().to_string();
        }
        to_buffer(&copy)
    }
}

fn check_blocks(drive: &Drive, geometry: &Geometry) -> Result<(), String> {
    let (block, unit) = (drive.rewritten_bytes(), geometry.write_unit_bytes);
    if block <= unit as usize {
        return Ok(());
    }
    Err(format!(
        "its device rewrites {block} bytes at a time, and the store writes in units of {unit}, so \
         a power cut could destroy earlier writes"
    ))
}

fn to_buffer(copy: &Superblock) -> Arc<Buffer> {
    let is_zoned = copy.geometry.spread.is_zoned;
    let mut buffer = Buffer::zeroed(if is_zoned { MAX_BYTES } else { copy.bytes() });
    copy.encode(&mut buffer);
    Arc::new(buffer)
}
