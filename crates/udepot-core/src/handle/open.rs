//! From paths to an engine: creating what is missing, and recovering the rest.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::ops::Range;

use udepot_index::Layout;
use udepot_io::{Device, Driver};
use udepot_log::{Geometry, Room, Sequence};

use super::discover::Contents;
use super::options::{Opening, Options};
use crate::budget::Budget;
use crate::engine::Engine;
use crate::fill::Times;
use crate::maintain::FileWatch;
use crate::recover::{Anchor, NewDevice, join, recover};
use crate::volume::{Array, Drive};
use crate::{Error, Result};

const DEFAULT_CAPACITY: u64 = 1 << 30;
/// The zones that a store keeps open: two copies of the superblock, two seals, the open segments of
/// users and of the cleaner, and a checkpoint.
const OPEN_ZONES: u32 = 7;
/// A store that takes the place of another starts its versions at a random point in this range. An
/// old version then matches its key's new version once in 800 million times, and 3 billion versions
/// fit the 32 bits that some memcached clients keep.
const SUCCESSOR_FLOORS: Range<u64> = 1 << 28..1 << 30;

impl Options {
    /// Opens the store on the calling thread. The driver that is returned belongs to that thread.
    pub(super) fn open(&self, opening: Opening) -> Result<(Engine, Driver, Anchor, FileWatch)> {
        if self.is_read_only && opening != Opening::Open {
            return Err(Error::invalid("a store cannot be created read-only"));
        }
        self.check_places()?;
        // The files that were empty are abandoned if the opening fails, unless they have joined an
        // existing store by then.
        let fresh = RefCell::new(Vec::new());
        let attempt = || {
            let mut drives = Vec::new();
            for place in &self.places {
                let drive = self.drive(place, opening)?;
                if opening != Opening::Open && !drive.device.is_raw() && drive.size()? == 0 {
                    fresh.borrow_mut().push(drive.device.clone());
                }
                drives.push(drive);
            }
            let array = Array::new(drives);
            let (driver, files) = (array.driver()?, self.watch(&array)?);
            let keep = || fresh.borrow_mut().clear();
            let mut anchor = driver.block_on(self.assemble(&array, &driver, opening, keep))?;
            let (is_new, settings) = (anchor.superblock.opening == 0, self.settings(&anchor)?);
            anchor.mark(self.random()?[0]);
            let engine = driver.block_on(recover((&array, &driver), &mut anchor, settings))?;
            if is_new && !self.is_read_only {
                self.log_creation(opening);
            }
            Ok((engine, driver, anchor, files))
        };
        attempt().inspect_err(|_| fresh.borrow().iter().for_each(Device::abandon))
    }

    /// Watches the files that the next opening will look for. Those of a restore or of a
    /// temporary store have no name, and are left out.
    fn watch(&self, array: &Array) -> Result<FileWatch> {
        let mut files = FileWatch::default();
        for (number, place) in self.places.iter().enumerate() {
            if place.file.is_none() && !array.drives[number].device.is_raw() {
                files.add(array, number)?;
            }
        }
        Ok(files)
    }

    /// Logs that a store was created. A mistyped path, or a volume that is not mounted, must not
    /// look like an ordinary start.
    fn log_creation(&self, opening: Opening) {
        let path = udepot_io::absolute_name(self.path());
        let mode = self.allowance.mode;
        match opening {
            Opening::OpenOrCreate => tracing::warn!(?path, %mode, "created a new store"),
            _ => tracing::info!(?path, %mode, "created a new store"),
        }
    }

    /// Finds or creates the store, and adds the blank drives to it. `keep` is called before an
    /// existing store comes to depend on those drives. Any refusal comes before the first write.
    async fn assemble(
        &self,
        array: &Array,
        driver: &Driver,
        opening: Opening,
        keep: impl FnOnce(),
    ) -> Result<Anchor> {
        let Contents { anchor, blanks, remains } = self.discover(array, driver, opening).await?;
        let old = anchor.as_ref().map(|anchor| &anchor.superblock).or(remains.values().next());
        let usual = old.map_or(DEFAULT_CAPACITY, |old| old.members[0].room.capacity_bytes);
        let new_device = |&drive: &usize| {
            let Drive { path, device } = &array.drives[drive];
            if device.is_raw() && !self.format_device && !remains.contains_key(&drive) {
                return Err(Error::NotFormatted { path: path.clone() });
            }
            self.new_device(array, drive, usual)
        };
        let mut new_devices = blanks.iter().map(new_device).collect::<Result<Vec<_>>>()?;
        let is_new = anchor.is_none();
        let mut anchor = match anchor {
            Some(anchor) => anchor,
            None => {
                new_devices.sort_by_key(|new_device| Reverse(new_device.room.capacity_bytes));
                let anchor = self.plan(array, &new_devices, !remains.is_empty())?;
                new_devices.remove(0);
                anchor
            }
        };
        let joined = anchor.joined(array, &new_devices)?;
        let budget = self.settings(&joined)?.budget;
        if is_new || !new_devices.is_empty() {
            // A cache evicts the keys that the memory limit does not hold, so only a store's keys
            // count.
            let keys = u64::from(!budget.is_cache()) * anchor.superblock.checkpoint.keys;
            budget.check(self.path(), keys, 0)?;
        }
        if is_new {
            anchor.format(array, driver, 0).await?;
        } else if anchor.superblock.opening == 0 && !self.is_read_only {
            anchor.reserve(array, 0)?;
        }
        anchor.check_sizes(array)?;
        join((array, driver), &mut anchor, joined, || _ = (!is_new).then(keep)).await?;
        for new_device in new_devices.iter().filter(|_| !is_new) {
            tracing::info!(path = ?array.drives[new_device.drive].path, "a device has joined the store");
        }
        Ok(anchor)
    }

    /// The dimensions and the budget that a store would have if it were created. Nothing is written.
    pub(super) fn rehearse(&self) -> Result<(Geometry, Budget)> {
        let drives = self.places.iter().map(|place| self.drive(place, Opening::Create));
        let array = Array::new(drives.collect::<Result<_>>()?);
        if let Some(raw) =
            array.drives.iter().find(|one| one.device.is_raw() && !self.format_device)
        {
            return Err(Error::NotFormatted { path: raw.path.clone() });
        }
        let new_device = |drive| self.new_device(&array, drive, DEFAULT_CAPACITY);
        let mut new_devices =
            (0..array.drives.len()).map(new_device).collect::<Result<Vec<_>>>()?;
        new_devices.sort_by_key(|new_device| Reverse(new_device.room.capacity_bytes));
        let anchor = self.plan(&array, &new_devices, false)?.joined(&array, &new_devices[1..])?;
        Ok((anchor.superblock.geometry, self.settings(&anchor)?.budget))
    }

    /// Describes a blank drive as a new device of the store. Unless a capacity is set, a file gets
    /// `usual_bytes`.
    fn new_device(&self, array: &Array, drive: usize, usual_bytes: u64) -> Result<NewDevice> {
        let (Drive { path, device }, size) = (&array.drives[drive], array.drives[drive].size()?);
        let capacity_bytes =
            self.capacity.unwrap_or(if device.is_raw() { size } else { usual_bytes });
        if device.is_raw() && size < capacity_bytes {
            return Err(Error::invalid(format!(
                "{capacity_bytes} bytes were asked for, and the drive {path:?} has only {size}: ask for \
                 less, or for no size, which takes all of it"
            )));
        }
        if let Some(zones) = device.zones().filter(|zones| zones.max_open < OPEN_ZONES) {
            return Err(Error::invalid(format!(
                "{path:?} allows {} open zones, and a store needs {OPEN_ZONES}",
                zones.max_open
            )));
        }
        let zone_bytes = device.zones().map_or(0, |zones| zones.size_bytes);
        Ok(NewDevice { drive, room: Room { capacity_bytes, zone_bytes }, id: self.random()?[0] })
    }

    /// The superblock of a new store on the first of `new_devices`, with room for the others.
    /// `succeeds` says that the store takes the place of a cache that has lost a device.
    fn plan(&self, array: &Array, new_devices: &[NewDevice], succeeds: bool) -> Result<Anchor> {
        let rooms: Vec<_> = new_devices.iter().map(|new_device| new_device.room).collect();
        let holds = |new_device: &NewDevice| {
            Some(array.drives[new_device.drive].device.zones()?.capacity_bytes)
        };
        let zone_capacity = holds(&new_devices[0]).and(new_devices.iter().filter_map(holds).min());
        let blocks =
            new_devices.iter().map(|new_device| array.drives[new_device.drive].rewritten_bytes());
        let geometry = Geometry::plan_over(&rooms, zone_capacity, self.max_capacity, self.max_keys)
            .and_then(|geometry| geometry.for_blocks(blocks.fold(0, usize::max)))
            .map_err(Error::invalid)?;
        // The index's entries may have room for a longer fingerprint than `max_keys` needs.
        let free_bits = Layout::free_fingerprint_bits(geometry.address_bits());
        let geometry =
            Geometry { fingerprint_bits: geometry.fingerprint_bits.max(free_bits), ..geometry };
        let (random, mode) = (self.random()?, self.allowance.mode);
        let mut anchor = Anchor::blank(geometry, new_devices[0], mode, self.hash, random);
        anchor.superblock.partial = self.is_partial;
        let Times { clock, taken_ms, served_ms } = self.inherited;
        (anchor.superblock.clock, anchor.superblock.seal.time_ms) = (clock, taken_ms);
        anchor.superblock.unserved_since_ms = served_ms;
        if self.is_partial || succeeds {
            let Range { start, end } = SUCCESSOR_FLOORS;
            anchor.superblock.floor = Sequence(start + random[1] % (end - start));
        }
        Ok(anchor)
    }
}
