//! Backups of a device whose reads fail.

use std::ops::Range;

use futures_lite::StreamExt;
use udepot_core::{Durability, Error, verify_backup};
use udepot_io::simulated::{InFlight, Outcome};

use crate::rig::{EIO, Rig, UNIT_BYTES, run};

/// Backs up ten keys, while each read fails that touches what `bad` makes of one key's place.
fn back_up(bad: impl FnOnce(u64) -> Range<u64>) -> (Vec<u8>, Error) {
    let mut rig = Rig::new(Durability::Sync, 0);
    let store = rig.store.clone();
    (0..10).for_each(|key| _ = rig.run(store.put([key], [key; 100])).unwrap());
    let at = rig.disk.image().windows(100).position(|bytes| bytes == [5; 100]).unwrap();
    let bad = bad((at / UNIT_BYTES * UNIT_BYTES) as u64);
    let mut frames: Vec<_> = run(store.backup().collect(), || {
        rig.poll_driver();
        if rig.disk.in_flight() > 0 {
            let fails = matches!(
                rig.disk.describe(0),
                InFlight::Read(read) if read.start < bad.end && bad.start < read.end
            );
            rig.disk.complete(0, if fails { EIO } else { Outcome::Success });
        }
    });
    let error = frames.pop().unwrap().unwrap_err();
    (frames.into_iter().flat_map(Result::unwrap).collect(), error)
}

#[test]
fn a_bad_sector_costs_a_backup_only_its_keys() {
    let (backup, error) = back_up(|sector| sector..sector + UNIT_BYTES as u64);
    let summary = verify_backup(&backup[..], drop).unwrap();
    assert!(matches!(error, Error::Damaged { .. }), "{error}");
    assert_eq!((summary.keys, summary.gaps), (9, 1));
}

#[test]
fn a_device_that_has_gone_gives_no_backup() {
    let (backup, error) = back_up(|_| 0..u64::MAX);
    assert!(matches!(error, Error::Io { .. }) && verify_backup(&backup[..], drop).is_err());
}
