//! The index in a process that is refused memory. A limit is the whole process's, so this file has
//! one test.
#![cfg(not(shuttle))]

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use udepot_index::{Index, Layout, OutOfMemory};

fn fingerprint(payload: u64) -> u64 {
    fastrand::Rng::with_seed(payload).u64(..1 << 42)
}

fn data_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmData:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

#[test]
fn a_refused_index_says_so_and_leaves_the_process_memory_to_go_on() {
    if data_bytes() > 64 << 20 {
        return eprintln!("SKIPPED: a sanitizer's mappings leave RLIMIT_DATA nothing to measure");
    }
    let (layout, before) = (Layout::new(42, 44).unwrap(), getrlimit(Resource::Data));
    let limited = Rlimit { current: Some(data_bytes() + (16 << 20)), ..before };
    setrlimit(Resource::Data, limited).unwrap();
    assert_eq!(Index::try_new(layout, 2_000_000).err(), Some(OutOfMemory));

    let (index, mut entries) = (Index::new(layout, 0), 0);
    while entries < index.room() {
        entries += 1;
        index.insert(fingerprint(entries), entries);
    }
    assert!(entries > 800_000 && index.is_whole(), "{entries}");
    assert!(Vec::<u8>::new().try_reserve(1 << 20).is_ok());
    assert!((1..=entries).all(|payload| index.get(fingerprint(payload)).contains(&payload)));

    setrlimit(Resource::Data, before).unwrap();
    index.prepare_growth();
    assert_eq!(index.room(), u64::MAX);
    drop(index);

    // As many fit again. An owner who then ignores `room` loses entries, and is told.
    setrlimit(Resource::Data, limited).unwrap();
    let index = Index::try_new(layout, entries).unwrap();
    let lost = (1..10 * entries).find(|&payload| {
        index.insert(fingerprint(payload), payload);
        !index.is_whole()
    });
    assert_eq!(lost, Some(index.entry_count() + 1));
    assert!(Vec::<u8>::new().try_reserve(512 << 10).is_ok());
}
