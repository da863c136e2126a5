//! The memory of the whole process. Each test runs again in a process of its own.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use udepot_core::{BlockingStore, Builder, Durability, Error, Mode, Shortage, Store, Version};
use udepot_log::Geometry;
use udepot_log::superblock::{self, Superblock};

use crate::{Site, eventually, read};

const IS_ALONE: &str = "UDEPOT_TEST_IS_ALONE";

fn alone(test: impl FnOnce()) {
    if std::env::var_os(IS_ALONE).is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    // Printing a backtrace under a limit on memory can deadlock.
    command.env("RUST_BACKTRACE", "0");
    let output =
        command.args([&name, "--exact", "--nocapture"]).env(IS_ALONE, "").output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(out.contains("1 passed"), "{}\n{out}\n{err}", output.status);
}

fn status_bytes(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

/// Makes what formatting a drive of `capacity` bytes would. A store that is created in a file
/// reserves its space, so a small one gets the large one's dimensions and a hole.
fn format_sparse(path: &Path, mode: Mode, capacity: u64) {
    drop(Store::builder(path).capacity(32 << 20).mode(mode).create().unwrap());
    let file = File::options().read(true).write(true).open(path).unwrap();
    for offset in superblock::OFFSETS {
        let mut bytes = [0; superblock::BYTES];
        file.read_exact_at(&mut bytes, offset).unwrap();
        let mut copy = Superblock::decode(&bytes).unwrap();
        copy.geometry = Geometry::plan(capacity, None, None).unwrap();
        copy.members[0].room.capacity_bytes = capacity;
        copy.geometry.fingerprint_bits = copy.geometry.max_keys.next_power_of_two().ilog2() + 7;
        copy.encode(&mut bytes);
        file.write_all_at(&bytes, offset).unwrap();
    }
    file.set_len(capacity).unwrap();
}

#[test]
fn a_store_or_cache_of_few_keys_takes_under_64_mib_on_a_drive_of_any_size() {
    alone(|| {
        // Of the usual file systems, only tmpfs and XFS take a file of 1 PiB.
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        for (mode, tebibytes) in [(Mode::Store, 4), (Mode::Store, 15), (Mode::Cache, 1024)] {
            let path = directory.path().join(tebibytes.to_string());
            format_sparse(&path, mode, tebibytes << 40);
            let builder = || Store::builder(&path).mode(mode).threads(1);
            let store = builder().durability(Durability::Buffer).open().unwrap().blocking();
            (0..1000u32).for_each(|key| _ = store.put(key.to_le_bytes(), "v").unwrap());
            drop(store);
            let store = builder().open().unwrap().blocking();
            assert!((0..1000u32).all(|key| read(&store, key.to_le_bytes()).is_some()));
            let reads = store.stats().device_reads;
            assert!((1000..2000u32).all(|key| read(&store, key.to_le_bytes()).is_none()));
            assert_eq!(store.stats().device_reads, reads);
            let peak = status_bytes("VmHWM:");
            assert!(peak < 64 << 20, "{tebibytes} TiB take {peak} bytes");
        }
    });
}

fn with_one_table(site: &Site, mode: Mode) -> Builder {
    let builder = site.builder().max_capacity(64 << 20).threads(1);
    builder.durability(Durability::Buffer).mode(mode)
}

/// The index learns of a refusal when a write reaches it, so only a few may be ahead of that.
fn put_paced(store: &BlockingStore, key: u32) -> Result<Version, Error> {
    if key.is_multiple_of(500) {
        store.flush()?;
    }
    store.put(key.to_le_bytes(), "v")
}

/// The index leaves an eighth of the limit to the rest of the process, and so gets no more. Memory
/// that is never touched makes that eighth enough for the store's buffers.
fn refuse_the_index_memory() {
    static PADDING: OnceLock<Vec<u8>> = OnceLock::new();
    std::hint::black_box(PADDING.get_or_init(|| Vec::with_capacity(256 << 20)));
    let current = Some(status_bytes("VmData:") / 10 * 11);
    setrlimit(Resource::Data, Rlimit { current, ..getrlimit(Resource::Data) }).unwrap();
}

#[test]
fn a_store_whose_index_meets_an_rlimit_refuses_only_new_keys_until_that_is_lifted() {
    alone(|| {
        let (site, before) = (Site::new(), getrlimit(Resource::Data));
        let store = with_one_table(&site, Mode::Store).create().unwrap().blocking();
        store.put("first", "v").unwrap();
        refuse_the_index_memory();
        let put = |key| put_paced(&store, key);
        let keys = (0..50_000).take_while(|&key| put(key).is_ok()).count() as u32;
        assert!(matches!(put(keys), Err(Error::Full { cause: Shortage::Memory, .. })));
        put(0).unwrap();
        store.delete("first").unwrap();
        assert!((0..keys).step_by(50).all(|key| read(&store, key.to_le_bytes()).is_some()));
        setrlimit(Resource::Data, before).unwrap();
        eventually(|| put(keys).and(put(keys + 1)).is_ok());
        drop(store);

        refuse_the_index_memory();
        let error = with_one_table(&site, Mode::Store).open().unwrap_err();
        assert!(error.to_string().contains("ulimit"), "{error}");
    });
}

#[test]
fn a_cache_whose_index_meets_an_rlimit_evicts() {
    alone(|| {
        let site = Site::new();
        let cache = with_one_table(&site, Mode::Cache).create().unwrap().blocking();
        cache.put("first", "v").unwrap();
        refuse_the_index_memory();
        (0..40_000u32).for_each(|key| _ = put_paced(&cache, key).unwrap());
        assert!(cache.stats().keys < 20_000 && read(&cache, 39_999u32.to_le_bytes()).is_some());
    });
}
