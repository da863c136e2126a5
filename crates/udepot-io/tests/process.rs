//! Forks, signals, resource limits and kernels.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;

use futures_util::FutureExt;
use rustix::process::{Resource, Rlimit, setrlimit};
use udepot_io::{Backend, Buffer, Device, Driver, arena_bytes};

/// Gives the wait status of a child that runs `body`. One that hangs gets SIGALRM.
fn in_child(body: impl FnOnce()) -> i32 {
    // SAFETY: the child never returns to the test harness.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::alarm(20);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &raw mut status, 0), child);
        status
    }
}

fn device(backend: Backend) -> (Device, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let device = Device::open(file.path(), true, Some(backend)).unwrap();
    device.allocate(1 << 20).unwrap();
    (device, file)
}

#[test]
fn a_child_gets_buffers_though_other_threads_were_taking_them() {
    let (kept, is_over) = (Buffer::copy_of(b"from the parent"), AtomicBool::new(false));
    let take = || drop([32 << 10, 64 << 10, 2 << 20].map(Buffer::new));
    let failure = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                take()
            }
        });
        let child = || {
            take();
            drop(Buffer::zeroed(kept.len()));
            assert_eq!(&*kept, b"from the parent");
        };
        let failure = (0..100).map(|_| in_child(child)).find(|&status| status != 0);
        is_over.store(true, Relaxed);
        failure
    });
    assert_eq!(failure, None);
}

/// The file changes behind the first read, which shows whether there is a second.
#[test]
fn a_read_that_a_fork_overlaps_is_made_again() {
    let (device, file) = device(Backend::Blocking);
    for _ in 0..5 {
        let driver = Driver::new(&device).unwrap();
        file.as_file().write_all_at(&[0; 4096], 0).unwrap();
        let (mut read, mut forks) = (pin!(driver.read(0, 4096)), 0);
        let bytes = loop {
            driver.turn(Waker::noop());
            if let Some(bytes) = read.as_mut().now_or_never() {
                break bytes.unwrap();
            }
            driver.wait();
            forks += 1;
            file.as_file().write_all_at(&[forks; 4096], 0).unwrap();
            assert_eq!(in_child(|| {}), 0);
        };
        assert!(*bytes == [forks; 4096], "it read {} after {forks} forks", bytes[0]);
    }
}

#[test]
fn a_child_that_drops_a_device_leaves_it_locked() {
    let (device, file) = device(Backend::Blocking);
    assert_eq!(in_child(|| device.release()), 0);
    assert!(File::open(file.path()).unwrap().try_lock().is_err());
}

#[test]
fn the_arena_takes_an_eighth_of_what_a_resource_limit_leaves() {
    for (resource, field) in [(Resource::Data, "VmData:"), (Resource::As, "VmSize:")] {
        let child = || {
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let used = status.split_whitespace().skip_while(|word| *word != field).nth(1);
            let limit = Some((used.unwrap().parse::<u64>().unwrap() << 10) + (20 << 20));
            setrlimit(resource, Rlimit { current: limit, maximum: limit }).unwrap();
            drop([1 << 20, 8 << 20].map(Buffer::zeroed));
            assert_eq!(arena_bytes(), 2 << 20);
        };
        assert_eq!(in_child(child), 0, "{field}");
    }
}

#[test]
fn a_kernel_whose_version_is_not_trusted_gets_a_write_and_then_a_flush() {
    if !device(Backend::Aio).0.has_durable_writes() {
        let notice = b"NOT TESTED: this filesystem or kernel has no durable writes anyway\n";
        return std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
    }
    let child = || {
        // SAFETY: it only makes `uname` say 2.6.
        assert_ne!(unsafe { libc::personality(libc::UNAME26 as _) }, -1);
        assert!(!device(Backend::Aio).0.has_durable_writes());
    };
    assert_eq!(in_child(child), 0);
}

#[test]
fn a_mapped_file_that_is_cut_short_loses_only_those_pages() {
    let (device, file) = device(Backend::Mapped);
    let (driver, page) = (Driver::new(&device).unwrap(), rustix::param::page_size());
    let write =
        |offset| driver.block_on(driver.write(offset, Buffer::copy_of(&vec![7; page]).into()));
    write(0).unwrap();
    file.as_file().set_len(page as u64).unwrap();
    let bytes = driver.block_on(driver.read(0, 3 * page)).unwrap();
    assert!(bytes[..page] == vec![7; page] && bytes[page..] == vec![0xdb; 2 * page]);
    assert!(write(page as u64).unwrap_err().to_string().contains("truncated"));
    assert_eq!(device.size().unwrap(), page as u64);

    // The program's own fault must still reach the handler from before, which ends the process.
    let child = || {
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        let mapping = memmap2::MmapOptions::new().len(2 * page).map_raw(file.as_file()).unwrap();
        // SAFETY: the byte is mapped, and only a sanitizer's report would use the descriptor.
        unsafe {
            libc::close(libc::STDERR_FILENO);
            mapping.as_ptr().add(page).read_volatile();
        }
    };
    // AddressSanitizer's handler exits with 1.
    let status = in_child(child);
    assert!(libc::WTERMSIG(status) == libc::SIGBUS || libc::WEXITSTATUS(status) == 1, "{status}");
}
