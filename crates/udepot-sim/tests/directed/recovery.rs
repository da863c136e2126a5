use std::task::Poll;

use udepot_core::{Durability, Error, Harm};
use udepot_io::simulated::{Disk, InFlight, Outcome};
use udepot_log::Location;
use udepot_log::superblock::OFFSETS;

use crate::rig::{
    EIO, GEOMETRY, Rig, UNIT_BYTES, complete_oldest, harm, opening, poll, reopen, run,
};

/// One fault can hide a whole segment. Only a seal then shows that writes are missing.
#[test]
fn a_busy_store_that_loses_the_start_of_its_newest_segment_is_refused() {
    let mut rig = Rig::new(Durability::Sync, 0);
    let store = rig.store.clone();
    // A commit lies between any two ticks, so the log is never quiet.
    for key in 0..8u8 {
        rig.engine.tick();
        rig.run(store.put([key], "value")).unwrap();
    }
    rig.disk.kill();

    let mut image = rig.disk.image();
    reopen(&image).unwrap();
    let start = Location { segment: rig.engine.open_segment().unwrap(), offset: 0 };
    image[GEOMETRY.device_offset(start) as usize..][..2 * UNIT_BYTES].fill(0);
    let reopened = reopen(&image);
    assert!(matches!(reopened, Err(Error::Damaged { .. })), "{reopened:?}");
}

#[test]
fn a_kill_while_closing_and_a_power_cut_while_opening_leave_a_superblock() {
    let cases = (0..8).flat_map(|kill| (0..12).map(move |cut| (kill, cut)));
    for (seed, (kill_at, cut_at)) in cases.cycle().take(8 * 12 * 40).enumerate() {
        let mut rig = Rig::new(Durability::Sync, seed as u64);
        rig.engine.begin_closing();
        (0..kill_at).for_each(|_| rig.step());
        let disk = rig.disk.clone();
        drop(rig);

        let mut opening = Box::pin(opening(&disk));
        for _ in 0..cut_at {
            complete_oldest(&disk);
            if let Poll::Ready(result) = poll(opening.as_mut()) {
                result.unwrap();
                break;
            }
        }
        disk.cut_power();
        reopen(&disk.image()).unwrap_or_else(|error| panic!("{kill_at}, {cut_at}: {error}"));
    }
}

#[test]
fn a_torn_superblock_beside_an_unreadable_one_is_not_called_a_newer_format() {
    let mut image = Rig::new(Durability::Sync, 0).disk.image();
    // All but the magic number.
    image[OFFSETS[0] as usize + 8..][..UNIT_BYTES - 8].fill(0xff);
    let disk = Disk::new(image, UNIT_BYTES, 0);
    let result = run(opening(&disk), || {
        if disk.in_flight() > 0 {
            let fails = matches!(disk.describe(0), InFlight::Read(at) if at.start == OFFSETS[1]);
            disk.complete(0, if fails { EIO } else { Outcome::Success });
        }
    });
    assert!(matches!(result, Err(Error::Io { .. })), "{result:?}");
}

#[test]
fn a_superblock_that_a_failed_write_tore_is_reported_and_then_mended() {
    let mut torn = 0;
    for seed in 0..16 {
        let mut rig = Rig::new(Durability::Sync, seed);
        let (store, disk) = (rig.store.clone(), rig.disk.clone());
        rig.run(store.put("key", "value")).unwrap();
        let mut copies = 0;
        rig.close(|disk| {
            let oldest = (disk.in_flight() > 0).then(|| disk.describe(0));
            if matches!(oldest, Some(InFlight::Write(range)) if OFFSETS.contains(&range.start)) {
                copies += 1;
                disk.complete(0, if copies == 2 { EIO } else { Outcome::Success });
            }
        });
        assert!(matches!(rig.closed, Some(Err(_))));
        drop((store, rig));
        let found = harm(&disk);
        assert!(found.iter().all(|one| one.harm == Harm::Damaged && one.what.contains("mends")));
        torn += found.len();

        let mut rig = Rig::on(disk.clone(), Durability::Sync, false);
        let store = rig.store.clone();
        assert_eq!(&*rig.run(store.get("key")).unwrap().unwrap(), b"value");
        rig.close(|_| {});
        assert_eq!(harm(&disk), []);
    }
    assert!(torn > 0);
}
