//! From paths to an engine: refusing what is not ours, and creating what is missing.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::io;
use std::sync::Arc;

use udepot_index::Layout;
use udepot_io::{Device, Driver};
use udepot_log::{Geometry, Room, Sequence};

use super::options::{Opening, Options};
use crate::engine::Engine;
use crate::recover::{Anchor, Muster, Recruit, Rigour, join, recover};
use crate::volume::{Array, Drive};
use crate::{Error, Mode, Result};

const DEFAULT_CAPACITY: u64 = 1 << 30;
/// With this many bits beyond those that tell `max_keys` apart, under 1% of lookups meet a stranger.
const SPARE_FINGERPRINT_BITS: u32 = 7;
const MAX_FINGERPRINT_BITS: u32 = 48;
/// Two copies of the superblock, two seals, two lanes and a checkpoint.
const OPEN_ZONES: u32 = 7;

impl Options {
    /// Opens the store on the calling thread. The driver is that thread's.
    pub(super) fn open(&self, opening: Opening) -> Result<(Engine, Driver, Anchor)> {
        if self.is_read_only && opening != Opening::Open {
            return Err(Error::invalid("a store cannot be created read-only"));
        }
        self.check_places()?;
        // The files that were empty, for as long as no older store has come to need them.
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
            let driver = array.driver()?;
            let keep = || fresh.borrow_mut().clear();
            let mut anchor = driver.block_on(self.assemble(&array, &driver, opening, keep))?;
            let engine = driver.block_on(self.start(&array, &driver, &mut anchor))?;
            Ok((engine, driver, anchor))
        };
        attempt().inspect_err(|_| fresh.borrow().iter().for_each(Device::abandon))
    }

    /// Finds the store or makes it, and has blank drives join. It calls `keep` before an old store
    /// comes to need those. Whatever is refused, is refused before the first write.
    async fn assemble(
        &self,
        array: &Array,
        driver: &Driver,
        opening: Opening,
        keep: impl FnOnce(),
    ) -> Result<Anchor> {
        let Muster { anchor, blanks } = match opening {
            Opening::Create => {
                for drive in array.drives.iter().filter(|drive| !drive.device.is_raw()) {
                    if drive.size()? > 0 {
                        return Err(Error::AlreadyExists { path: drive.path.clone() });
                    }
                }
                Muster { anchor: None, blanks: (0..array.drives.len()).collect() }
            }
            _ => Muster::take(array, driver, Rigour::Refuse).await?,
        };
        if let Some(&blank) = blanks.first().filter(|_| opening == Opening::Open) {
            return Err(Error::NotAStore { path: array.drives[blank].path.clone() });
        }
        if anchor.as_ref().is_some_and(|anchor| anchor.superblock.partial) {
            return Err(Error::Unfinished { path: self.path().clone() });
        }
        let usual = anchor.as_ref().map(|anchor| anchor.superblock.members[0].room.capacity_bytes);
        let recruit =
            |&drive: &usize| self.recruit(array, drive, usual.unwrap_or(DEFAULT_CAPACITY));
        let mut recruits = blanks.iter().map(recruit).collect::<Result<Vec<_>>>()?;
        let is_new = anchor.is_none();
        let mut anchor = match anchor {
            Some(anchor) => anchor,
            None => {
                recruits.sort_by_key(|recruit| Reverse(recruit.room.capacity_bytes));
                let anchor = self.plan(array, &recruits)?;
                recruits.remove(0);
                anchor
            }
        };
        let joined = anchor.joined(array, &recruits)?;
        if is_new || !recruits.is_empty() {
            // A cache that the limit does not hold starts empty.
            let is_store = self.allowance.mode == Mode::Store;
            let keys = u64::from(is_store) * anchor.superblock.checkpoint.keys;
            self.settings(&joined)?.budget.check(self.path(), keys, 0)?;
        }
        if is_new {
            anchor.format(array, driver, 0).await?;
        } else if anchor.superblock.opening == 0 && !self.is_read_only {
            anchor.reserve(array, 0)?;
        }
        anchor.check_sizes(array)?;
        join((array, driver), &mut anchor, joined, || _ = (!is_new).then(keep)).await?;
        for recruit in recruits.iter().filter(|_| !is_new) {
            tracing::info!(path = ?array.drives[recruit.drive].path, "a device has joined the store");
        }
        Ok(anchor)
    }

    async fn start(
        &self,
        array: &Arc<Array>,
        driver: &Driver,
        anchor: &mut Anchor,
    ) -> Result<Engine> {
        anchor.mark(self.random()?[0]);
        let start = async |anchor: &mut Anchor| {
            let settings = self.settings(anchor)?;
            recover((array, driver), anchor, settings).await
        };
        match start(anchor).await {
            Err(error @ (Error::Damaged { .. } | Error::MemoryLimit { .. }))
                if self.allowance.mode == Mode::Cache
                    && !self.is_read_only
                    && self.settings(anchor)?.budget.check(self.path(), 0, 0).is_ok() =>
            {
                let cause = match error {
                    Error::Damaged { path, offset, .. } => {
                        format!("{path:?} is damaged at byte {offset}")
                    }
                    other => other.to_string(),
                };
                tracing::error!("the cache starts empty: {cause}");
                *anchor = anchor.emptied(self.random()?);
                let flush = async || array.flush(driver).await;
                flush().await?;
                anchor.write(array, driver, flush).await?;
                start(anchor).await
            }
            other => other,
        }
    }

    fn random(&self) -> Result<[u64; 4]> {
        let word =
            || getrandom::u64().map_err(io::Error::from).map_err(self.failed("draw an id for"));
        Ok([word()?, word()?, word()?, word()?])
    }

    /// What a blank drive would give. Unless a capacity is set, a file gets `usual_bytes`.
    fn recruit(&self, array: &Array, drive: usize, usual_bytes: u64) -> Result<Recruit> {
        let (Drive { path, device }, size) = (&array.drives[drive], array.drives[drive].size()?);
        if device.is_raw() && !self.format_device {
            return Err(Error::NotFormatted { path: path.clone() });
        }
        let capacity_bytes =
            self.capacity.unwrap_or(if device.is_raw() { size } else { usual_bytes });
        if device.is_raw() && size < capacity_bytes {
            return Err(Error::invalid(format!(
                "the capacity is {capacity_bytes} bytes, and {path:?} has {size}"
            )));
        }
        if let Some(zones) = device.zones().filter(|zones| zones.max_open < OPEN_ZONES) {
            return Err(Error::invalid(format!(
                "{path:?} allows {} open zones, and a store needs {OPEN_ZONES}",
                zones.max_open
            )));
        }
        let zone_bytes = device.zones().map_or(0, |zones| zones.size_bytes);
        Ok(Recruit { drive, room: Room { capacity_bytes, zone_bytes }, id: self.random()?[0] })
    }

    /// The superblock of a new store on the first of `recruits`, with room for the others.
    fn plan(&self, array: &Array, recruits: &[Recruit]) -> Result<Anchor> {
        let rooms: Vec<_> = recruits.iter().map(|recruit| recruit.room).collect();
        let holds =
            |recruit: &Recruit| Some(array.drives[recruit.drive].device.zones()?.capacity_bytes);
        let zone_capacity = holds(&recruits[0]).and(recruits.iter().filter_map(holds).min());
        let geometry = Geometry::plan_over(&rooms, zone_capacity, self.max_capacity, self.max_keys)
            .map_err(Error::invalid)?;
        let (fingerprint_bits, random) = (fingerprint_bits(&geometry), self.random()?);
        let mut anchor = Anchor::blank(geometry, recruits[0], self.hash, fingerprint_bits, random);
        if self.is_partial {
            // No version of the store that it stands for may come up again. JSON holds 53 bits.
            anchor.superblock.floor = Sequence(random[1] >> 13 | 1 << 51);
            anchor.superblock.partial = true;
        }
        Ok(anchor)
    }
}

fn fingerprint_bits(geometry: &Geometry) -> u32 {
    (geometry.max_keys.next_power_of_two().ilog2() + SPARE_FINGERPRINT_BITS)
        .max(Layout::free_fingerprint_bits(geometry.address_bits()))
        .min(MAX_FINGERPRINT_BITS)
}

#[test]
fn under_one_lookup_in_a_hundred_meets_a_stranger_even_at_max_keys() {
    for capacity in (25..=50).map(|bits| 1 << bits) {
        let geometry = Geometry::plan(capacity, None, None).unwrap();
        assert!(100 * geometry.max_keys < 1 << fingerprint_bits(&geometry), "{capacity}");
    }
}
