use std::collections::BTreeMap;

use udepot_core::{Durability, Error, Harm, Mode, Segment};
use udepot_io::simulated::{Disk, InFlight, Outcome, Shape};
use udepot_io::{ZoneState, Zones};

use crate::rig::{
    EIO, GEOMETRY, Rig, UNIT_BYTES, brief_life, complete_oldest, harm, opening, poll, run,
};

const ZONE_BYTES: u64 = 20 << 10;
/// The superblocks and the seals come first.
const FIRST_ZONE: u64 = 4;

fn zoned() -> Rig {
    let zones = Some(Zones { size_bytes: ZONE_BYTES, capacity_bytes: 16 << 10, max_open: 7 });
    let bytes = (FIRST_ZONE + u64::from(GEOMETRY.segment_count)) * ZONE_BYTES;
    let shape = Shape { devices: 1, zones, discards: false };
    Rig::on(Disk::shaped(vec![0; bytes as usize], UNIT_BYTES, shape, 0), Durability::Sync, true)
}

fn reopen(rig: Rig) -> Rig {
    let disk = rig.disk.clone();
    drop(rig);
    Rig::on(disk, Durability::Sync, false)
}

/// Overwrites a few keys, and counts the resets of each segment's zone.
fn churn(rig: &mut Rig, puts: u32, resets: &mut BTreeMap<u64, u32>) {
    let store = rig.store.clone();
    for number in 0..puts {
        let put = store.put([number as u8 % 8], [0; 3000]);
        let step = || {
            if rig.disk.in_flight() > 0
                && let InFlight::Reset(offset) = rig.disk.describe(0)
                && offset >= FIRST_ZONE * ZONE_BYTES
            {
                *resets.entry(offset / ZONE_BYTES - FIRST_ZONE).or_default() += 1;
            }
            rig.step();
        };
        run(put, step).unwrap();
    }
    assert_eq!(rig.disk.broken_rule(), None);
}

#[test]
fn zones_wear_evenly_across_restarts() {
    let (mut rig, mut resets) = (zoned(), BTreeMap::new());
    // Each life is too short to go round all zones.
    for _ in 0..40 {
        churn(&mut rig, 30, &mut resets);
        rig.close(|_| {});
        rig = reopen(rig);
    }
    let (mean, most) = (resets.values().sum::<u32>() / 20, *resets.values().max().unwrap());
    assert!(resets.len() == 20 && most <= 2 * mean, "{resets:?}");
}

#[test]
fn a_zone_that_goes_offline_costs_its_keys_and_is_retired() {
    let mut rig = zoned();
    let store = rig.store.clone();
    rig.run(store.put("lost", "value")).unwrap();
    let segment = rig.engine.open_segment().unwrap();
    churn(&mut rig, 40, &mut BTreeMap::new());
    let usable = store.stats().usable_bytes;
    rig.disk.wear_out((FIRST_ZONE + u64::from(segment.0)) * ZONE_BYTES, ZoneState::Offline);
    // Enough lasting keys that the cleaner wants that zone.
    for key in 0..17u8 {
        rig.run(store.put([1, key], [key; 3000])).unwrap();
        churn(&mut rig, 9, &mut BTreeMap::new());
    }
    drop(store);
    for _ in 0..2 {
        let store = rig.store.clone();
        assert_eq!(store.segments()[segment.row()], Segment::Retired);
        assert_eq!(usable - store.stats().usable_bytes, u64::from(GEOMETRY.segment_capacity()));
        assert!(matches!(rig.run(store.get("lost")), Err(Error::Damaged { .. })));
        assert_eq!(*rig.run(store.get([1, 16])).unwrap().unwrap(), [16; 3000]);
        rig.disk.kill();
        drop(store);
        rig = reopen(rig);
    }
}

#[test]
fn commits_go_round_a_device_that_is_busy() {
    let (bytes, shape) =
        (GEOMETRY.device_bytes(), Shape { devices: 2, zones: None, discards: false });
    let disk = Disk::shaped(vec![0; 2 * bytes as usize], UNIT_BYTES, shape, 0);
    disk.offer_durable_writes(true);
    let mut rig = Rig::on(disk, Durability::Sync, true);
    let (store, disk) = (rig.store.clone(), rig.disk.clone());
    let is_slow =
        |position| matches!(disk.describe(position), InFlight::Write(at) if at.start >= bytes);
    let (mut puts, mut fast) = (Vec::new(), 0);
    for key in 0..4u8 {
        puts.push(Box::pin(store.put([key], [key; 1000])));
        assert!(puts.iter_mut().last().is_some_and(|put| poll(put.as_mut()).is_pending()));
        rig.poll_driver();
        while let Some(position) = (0..disk.in_flight()).find(|&position| !is_slow(position)) {
            fast += u32::from(matches!(disk.describe(position), InFlight::Write(_)));
            disk.complete(position, Outcome::Success);
            rig.poll_driver();
        }
    }
    // The slow one got one commit, and the other three. Each got a segment's header too.
    assert!(disk.in_flight() == 2 && fast == 4, "{} and {fast}", disk.in_flight());
    puts.into_iter().for_each(|put| _ = rig.run(put).unwrap());
}

/// Opens the store, and checks what a kill after each I/O would leave.
fn open_checking(disk: &Disk) {
    let step = || {
        complete_oldest(disk);
        assert_eq!(harm(disk), []);
    };
    run(opening(disk), step).unwrap();
}

#[test]
fn a_kill_as_a_device_joins_is_no_damage() {
    let shape = Shape { devices: 2, zones: None, discards: false };
    let disk = Disk::shaped(vec![0; 2 * GEOMETRY.device_bytes() as usize], UNIT_BYTES, shape, 0);
    let first = disk.devices().into_iter().take(1).collect();
    Rig::open(first, disk.clone(), (Durability::Sync, Mode::Store), true).close(|_| {});
    open_checking(&disk);

    // Once it has had both copies, the loss of one is damage.
    Rig::on(disk.clone(), Durability::Sync, false).close(|_| {});
    let mut image = disk.image().to_vec();
    image[GEOMETRY.device_bytes() as usize + (128 << 10)..][..16 << 10].fill(0);
    let found = harm(&Disk::shaped(image, UNIT_BYTES, shape, 0));
    assert!(matches!(&found[..], [one] if one.harm == Harm::Damaged), "{found:?}");
}

#[test]
fn a_kill_as_a_superblocks_zone_is_rewritten_is_no_damage() {
    let mut rig = zoned();
    rig.close(|disk| assert_eq!(harm(disk), []));
    let disk = rig.disk.clone();
    drop(rig);
    open_checking(&disk);

    // An offline zone reads as blank too.
    Rig::on(disk.clone(), Durability::Sync, false).close(|_| {});
    disk.wear_out(2 * ZONE_BYTES, ZoneState::Offline);
    let found = harm(&disk);
    assert!(matches!(&found[..], [one] if one.harm == Harm::Damaged), "{found:?}");
}

/// Completes the oldest I/O, but fails a read at `unreadable`. Says whether the disk has changed.
fn complete_but(disk: &Disk, unreadable: Option<u64>) -> bool {
    let Some(oldest) = (disk.in_flight() > 0).then(|| disk.describe(0)) else { return false };
    let fails = matches!(&oldest, InFlight::Read(range) if Some(range.start) == unreadable);
    disk.complete(0, if fails { EIO } else { Outcome::Success });
    matches!(oldest, InFlight::Write(_) | InFlight::Reset(_))
}

/// What a kill after each change of one life would leave. Reads at `unreadable` fail.
fn kills(disk: &Disk, random: u64, unreadable: Option<u64>) -> Vec<Disk> {
    let (disk, mut left) = (disk.copy(), Vec::new());
    let step = || left.extend(complete_but(&disk, unreadable).then(|| disk.copy()));
    run(brief_life(&disk, random), step).unwrap();
    left
}

#[test]
fn a_superblock_that_is_unreadable_between_two_kills_does_not_part_the_devices() {
    let shape = Shape { devices: 2, zones: None, discards: false };
    for members in [1, 2] {
        let disk =
            Disk::shaped(vec![0; 2 * GEOMETRY.device_bytes() as usize], UNIT_BYTES, shape, 0);
        let devices = disk.devices().into_iter().take(members).collect();
        Rig::open(devices, disk.clone(), (Durability::Sync, Mode::Store), true).close(|_| {});
        let firsts = kills(&disk, 100, None);
        assert!(firsts.len() >= 8);
        for (first, disk) in firsts.iter().enumerate() {
            for copy in [0, 128 << 10] {
                for (second, disk) in kills(disk, 200, Some(copy)).iter().enumerate() {
                    let opened = run(brief_life(disk, 300), || complete_oldest(disk));
                    assert!(opened.is_ok(), "{members}, {first}, {copy}, {second}: {opened:?}");
                }
            }
        }
    }
}

#[test]
fn after_two_kills_either_copy_of_the_superblock_leads_to_a_checkpoint() {
    let (mut rig, mut firsts) = (zoned(), Vec::new());
    for life in 0..2 {
        if life > 0 {
            rig = reopen(rig);
        }
        let store = rig.store.clone();
        rig.run(store.put([life], "value")).unwrap();
        firsts.clear();
        rig.close(|disk| firsts.push(disk.copy()));
    }
    let mut opened = 0;
    for (first, disk) in firsts.iter().enumerate() {
        for (second, disk) in kills(disk, 200, None).iter().enumerate() {
            for copy in [0, 2 * ZONE_BYTES] {
                let disk = disk.copy();
                match run(opening(&disk), || _ = complete_but(&disk, Some(copy))) {
                    Ok(()) => opened += 1,
                    // The other copy's zone was being written.
                    Err(Error::Io { .. }) => {}
                    Err(error) => panic!("{first}, {second}, {copy}: {error}"),
                }
            }
        }
    }
    assert!(opened > 100, "{opened}");
}
