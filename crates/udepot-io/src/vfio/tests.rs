//! The driver against the emulated controller, which can fail as QEMU's cannot.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::try_join_all;

use super::controller::Settings;
use super::emulated::{EmulatedDrive, Event, Traits};
use crate::{Buffer, Device, Driver};

const DRIVE_BYTES: usize = 8 << 20;
/// The drive is served between turns, so no pause of a test makes a command late.
const SETTINGS: Settings =
    Settings { namespace: None, timeout: Duration::from_millis(20), forces_writes: false };

struct Rig {
    drive: EmulatedDrive,
    device: Device,
    driver: Driver,
}

impl Rig {
    fn new(change: impl FnOnce(&mut Traits)) -> Self {
        Self::with(SETTINGS, change)
    }

    fn with(settings: Settings, change: impl FnOnce(&mut Traits)) -> Self {
        let drive = EmulatedDrive::new(DRIVE_BYTES);
        change(&mut drive.0.lock().traits);
        let device = drive.open(settings).unwrap();
        let rig = Self { driver: Driver::new(&device).unwrap(), drive, device };
        assert_eq!(rig.events(), [Event::Enabled]);
        rig
    }

    fn spoil(&self, change: impl FnOnce(&mut Traits)) {
        change(&mut self.drive.0.lock().traits);
    }

    /// What has happened since the last call.
    fn events(&self) -> Vec<Event> {
        std::mem::take(&mut self.drive.0.lock().events)
    }

    fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            if let Poll::Ready(output) =
                future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return output;
            }
            self.driver.turn(Waker::noop());
            self.drive.serve();
        }
    }

    fn write_durably(&self, offset: u64, bytes: &Buffer) {
        self.run(self.driver.write_durably(offset, Buffer::copy_of(bytes).into())).unwrap();
    }

    /// Has one read meet a fault, and returns what the driver did to get the right bytes.
    fn read_despite(&self, fault: impl FnOnce(&mut Traits)) -> Vec<Event> {
        self.write_durably(0, &noise(1, 4096));
        self.events();
        self.spoil(fault);
        assert_eq!(*self.run(self.driver.read(0, 4096)).unwrap(), *noise(1, 4096));
        self.events()
    }
}

fn noise(seed: u64, len: usize) -> Buffer {
    let mut buffer = Buffer::new(len);
    fastrand::Rng::with_seed(seed).fill(&mut buffer);
    buffer
}

#[test]
fn transfers_of_any_length_are_whole_and_split_at_the_drives_limit() {
    for transfer_order in [0, 1, 5] {
        let (rig, mut rng) =
            (Rig::new(|drive| drive.transfer_order = transfer_order), fastrand::Rng::with_seed(7));
        let edges = [512, 4096, 4608, 8192, 8704, 1 << 20, (3 << 20) + 512];
        for len in edges.into_iter().chain((0..20).map(|_| 512 * rng.usize(1..2048))) {
            let bytes = noise(len as u64, len);
            rig.write_durably(512, &bytes);
            assert!(*rig.run(rig.driver.read(512, len)).unwrap() == *bytes, "{len}");
        }
    }
}

#[test]
fn every_run_of_pages_has_its_list() {
    use super::dma::{MAX_TRANSFER_BYTES, PAGE_BYTES};
    use crate::queue::{Kind, Operation};

    // Buffers are aligned to their size, but the rest of a transfer that was split starts anywhere.
    let (rig, bytes) = (Rig::new(|_| {}), noise(3, MAX_TRANSFER_BYTES));
    rig.write_durably(0, &bytes);
    let mut queue = rig.device.medium.queue(&rig.driver.doorbell()).unwrap();
    for skipped in (0..MAX_TRANSFER_BYTES).step_by(5 * PAGE_BYTES + 512) {
        let (into, mut completions) = (Buffer::zeroed(MAX_TRANSFER_BYTES), Vec::new());
        let (start, len) = (into.start().wrapping_add(skipped), MAX_TRANSFER_BYTES - skipped);
        // SAFETY: the buffer is left alone until the completion.
        unsafe { queue.push(Operation { token: 0, kind: Kind::Read, offset: 0, start, len }) };
        while completions.is_empty() {
            queue.turn(Waker::noop(), &mut completions);
            rig.drive.serve();
        }
        let moved = completions.pop().unwrap().1.unwrap();
        assert!(into[skipped..][..moved] == bytes[..moved], "{skipped}");
    }
}

#[test]
fn the_drive_reads_into_the_buffer_itself_if_that_is_in_the_arena() {
    let rig = Rig::new(|_| {});
    // Other tests may have used up the arena, but none has a buffer so long in it.
    for len in [4096, 2 << 20] {
        let read = rig.run(rig.driver.read(0, len)).unwrap();
        let is_in_arena = crate::arena::arena().unwrap().contains(read.as_ptr());
        let is_direct =
            read.as_ptr_range().contains(&(rig.drive.0.lock().last_transfer as *const u8));
        assert_eq!(is_direct, is_in_arena, "{len}");
    }
}

#[test]
fn more_operations_than_a_small_drive_takes_wait_their_turn() {
    let rig = Rig::new(|drive| (drive.pairs, drive.queue_entries) = (1, 4));
    let bytes = noise(2, 4 << 20);
    rig.write_durably(0, &bytes);
    let shapes = (0..600).map(|index| (index * 512, if index % 100 == 0 { 2 << 20 } else { 1024 }));
    let reads = shapes.clone().map(|(offset, len)| rig.driver.read(offset as u64, len));
    for ((offset, len), read) in shapes.zip(rig.run(try_join_all(reads)).unwrap()) {
        assert!(*read == bytes[offset..][..len]);
    }
}

#[test]
fn only_a_drive_with_a_volatile_cache_gets_fua_and_flushes() {
    let write = |is_forced| Event::Write { bytes: 512, is_forced };
    for (has_cache, expected) in
        [(true, &[write(true), write(false), Event::Flush][..]), (false, &[write(false); 2])]
    {
        let rig = Rig::new(|drive| drive.has_volatile_cache = has_cache);
        rig.write_durably(0, &noise(0, 512));
        rig.run(rig.driver.write(0, noise(0, 512).into())).unwrap();
        rig.run(rig.driver.flush(0)).unwrap();
        assert_eq!(rig.events(), expected);
    }
}

#[test]
fn a_drive_that_may_lose_power_with_the_process_caches_no_write() {
    let rig = Rig::with(Settings { forces_writes: true, ..SETTINGS }, |_| {});
    rig.run(rig.driver.write(0, noise(0, 512).into())).unwrap();
    assert_eq!(rig.events(), [Event::Write { bytes: 512, is_forced: true }]);
}

#[test]
fn a_discard_takes_just_its_range_and_a_refusal_names_its_cause() {
    let (rig, bytes) = (Rig::new(|_| {}), noise(4, 2048));
    rig.write_durably(0, &bytes);
    // Two at once show that each range starts a page.
    rig.run(try_join_all([512, 1024].map(|offset| rig.driver.discard(offset, 512)))).unwrap();
    let expected = [&bytes[..512], &[0; 1024], &bytes[1536..]].concat();
    assert_eq!(*rig.run(rig.driver.read(0, 2048)).unwrap(), *expected);
    let refusal = rig.run(rig.driver.read(DRIVE_BYTES as u64, 512)).unwrap_err();
    assert!(refusal.to_string().contains("out of range"), "{refusal}");
}

#[test]
fn a_late_command_is_aborted_and_then_the_controller_is_reset_by_ever_stronger_means() {
    use Event::{Abort, Disabled, Enabled, PciReset};

    let rig = Rig::new(|_| {});
    assert_eq!(rig.read_despite(|drive| drive.commands_to_hold = 1), [Abort]);
    rig.spoil(|drive| drive.ignores_aborts = true);
    assert_eq!(rig.read_despite(|drive| drive.commands_to_hold = 1), [Abort, Disabled, Enabled]);
    assert_eq!(rig.read_despite(|drive| drive.has_crashed = true), [Disabled, Enabled]);
    assert_eq!(rig.read_despite(|drive| drive.garbles = true), [Disabled, Enabled]);
    rig.spoil(|drive| drive.ignores_disabling = true);
    assert_eq!(rig.read_despite(|drive| drive.has_crashed = true), [PciReset, Enabled]);
    // Every write was durable, so no reset can have lost one.
    rig.run(rig.driver.flush(0)).unwrap();
}

#[test]
fn a_reset_repeats_the_operations_of_other_threads_too() {
    let (rig, bytes) = (Rig::new(|_| {}), noise(5, 4096));
    let other = Rig {
        driver: Driver::new(&rig.device).unwrap(),
        drive: rig.drive.clone(),
        device: rig.device.clone(),
    };
    rig.write_durably(8192, &bytes);
    rig.spoil(|drive| drive.commands_to_hold = 1);
    let read = other.driver.read(8192, 4096);
    other.driver.turn(Waker::noop());
    rig.drive.serve();
    assert_eq!(
        rig.read_despite(|drive| drive.has_crashed = true),
        [Event::Disabled, Event::Enabled]
    );
    assert_eq!(*other.run(read).unwrap(), *bytes);
    assert_eq!(rig.events(), []);
}

#[test]
fn no_flush_vouches_for_writes_that_a_reset_may_have_lost() {
    for (has_cache, was_flushed) in [(true, false), (true, true), (false, false)] {
        let rig = Rig::new(|drive| drive.has_volatile_cache = has_cache);
        rig.run(rig.driver.write(8192, noise(0, 512).into())).unwrap();
        if was_flushed {
            rig.run(rig.driver.flush(0)).unwrap();
        }
        rig.read_despite(|drive| drive.has_crashed = true);
        for _ in 0..2 {
            assert_eq!(rig.run(rig.driver.flush(0)).is_err(), has_cache && !was_flushed);
        }
    }
}

#[test]
fn a_drive_that_no_reset_mends_loses_its_memory_before_any_operation_fails() {
    let faults: [(fn(&mut Traits), _); 3] = [
        (|drive| drive.is_unplugged = true, "has left the bus"),
        (|drive| (drive.has_crashed, drive.serial) = (true, 9), "is not the same"),
        (
            |drive| {
                (drive.has_crashed, drive.ignores_disabling, drive.ignores_pci_resets) =
                    (true, true, true)
            },
            "does not stop",
        ),
    ];
    for (fault, cause) in faults {
        let rig = Rig::new(|_| {});
        rig.spoil(fault);
        for _ in 0..2 {
            let failure = rig.run(rig.driver.read(0, 4096)).unwrap_err();
            assert!(failure.to_string().contains(cause), "{failure}");
            assert_eq!(rig.drive.0.lock().events.last(), Some(&Event::Unmapped));
        }
    }
}

#[test]
fn a_drive_is_shut_down_when_it_is_released_dropped_or_refused() {
    use Event::{Enabled, PairDeleted, ShutDown, Unmapped};

    for is_released in [true, false] {
        let Rig { drive, device, driver } = Rig::new(|drive| drive.pairs = 1);
        if is_released {
            device.release();
            assert!(device.read_blocking(0, 512).unwrap_err().to_string().contains("released"));
        } else {
            drop((device, driver));
        }
        assert_eq!(drive.0.lock().events, [PairDeleted, ShutDown, Unmapped]);
    }
    let drive = EmulatedDrive::new(DRIVE_BYTES);
    drive.0.lock().traits.namespaces = 2;
    let refusal = drive.device().unwrap_err();
    assert!(refusal.to_string().contains("namespaces [1, 2]"), "{refusal}");
    assert_eq!(drive.0.lock().events, [Enabled, ShutDown, Unmapped]);
    let open = |namespace| drive.open(Settings { namespace: Some(namespace), ..SETTINGS }).is_ok();
    assert_eq!([open(2), open(3)], [true, false]);
}
