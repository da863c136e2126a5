//! Checking and repairing a copy of the disk, as a crash has left it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::task::Poll;

use udepot_core::simulation::{Setup, inspect, take_reached};
use udepot_core::{Durability, Event, Finding, Harm, Result};
use udepot_io::Device;
use udepot_io::simulated::{Disk, Outcome};
use udepot_log::superblock;

use crate::census::Census;
use crate::client::Claim;
use crate::faults::Damage;
use crate::features::POOL_NAMES;
use crate::history::Sight;
use crate::tasks::Task;
use crate::world::World;

/// Salvages into `census`, or else checks.
fn findings(
    (disk, devices): (&Disk, Vec<Device>),
    setup: Setup,
    census: Option<Rc<RefCell<Census>>>,
) -> Result<Vec<Finding>> {
    let mut task = Task::new(async move {
        let mut findings = Vec::new();
        let mut listener = |event| match event {
            Event::Found(finding) if finding.harm != Harm::None => findings.push(finding),
            _ => {}
        };
        match census {
            Some(census) => {
                inspect(
                    devices,
                    setup,
                    &mut listener,
                    Some(&mut |fill| census.borrow_mut().take(fill)),
                )
                .await
            }
            None => inspect(devices, setup, &mut listener, None).await,
        }
        .map(|_| findings)
    });
    loop {
        if !task.is_woken() {
            disk.complete(0, Outcome::Success);
        } else if let Poll::Ready(result) = task.poll() {
            take_reached();
            return result;
        }
    }
}

impl World {
    /// Returns what repair vouches for. The store must be found to hold the same when it opens.
    pub(crate) fn autopsy(&mut self) -> Vec<Claim> {
        let (image, features) = (self.disk.image(), self.profile.features);
        let disk = self.disk.copy();
        let census = Rc::new(RefCell::new(Census::new(features, self.catalog.clone())));
        let reports = [None, Some(census.clone())].map(|census| {
            findings((&disk, self.attach(&disk)), self.setup(Durability::Sync), census)
        });
        assert!(disk.image() == image, "checking or repairing changed the store");
        let ([Ok(checked), Ok(repaired)], Damage::Values(harmed)) = (&reports, &self.damage) else {
            assert!(
                matches!(self.damage, Damage::Anywhere) || self.is_joining,
                "a sound store is refused: {reports:?}"
            );
            return Vec::new();
        };
        self.tally.add("a crashed store is checked and repaired", 1);
        let mut lost = BTreeSet::new();
        let copies = superblock::OFFSETS.map(|plain| self.profile.room().slot_offset(plain));
        for finding in checked.iter().chain(repaired) {
            // A copy of the superblock that was torn looks like a damaged one.
            let copy = finding.offset.filter(|at| copies.contains(at));
            let is_torn =
                copy.is_some_and(|at| self.has_lost_power || self.unfinished_writes.contains(&at));
            let named = finding.key.as_ref().zip(finding.pool.as_ref()).map(|(key, pool)| {
                let pool = POOL_NAMES.iter().position(|name| name == pool).expect("it was created");
                features.key_of(pool, key).0
            });
            let is_explained = match finding.harm {
                Harm::Lost => named.is_some_and(|key| harmed.contains(&key)),
                Harm::Correctable => !harmed.is_empty(),
                Harm::Damaged => is_torn || !harmed.is_empty(),
                _ => false,
            };
            assert!(is_explained, "nothing explains {finding:?}");
            lost.extend(named.filter(|_| finding.harm == Harm::Lost));
        }
        self.tally.note("a repair names a key that is lost", !lost.is_empty());
        let corrects = repaired.iter().any(|finding| finding.harm == Harm::Correctable);
        self.tally.note("a repair corrects a flipped bit", corrects);
        let mut claims = census.borrow().claims(&(0..self.profile.keys).collect::<Vec<_>>());
        // After the clock has stepped back, a commit that recovery gives up can show a later time.
        let may_expire_early = self.profile.clock_step_odds != 0;
        claims.retain(|(key, step, _)| {
            step.0 != Sight::Absent || !lost.contains(key) && !may_expire_early
        });
        claims
    }
}
