//! The peak memory of the commands that go through a whole store.

use std::process::Child;
use std::time::Duration;

use udepot_core::{Batch, Durability, Store};

use crate::Site;

const KEYS: u32 = 800_000;

/// `None` once the process has ended.
fn peak_kib(child: &Child) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}

fn measure(site: &Site, arguments: &str) -> u64 {
    let (mut child, mut peak) = (site.command(arguments).spawn().unwrap(), 0);
    while let Some(so_far) = peak_kib(&child) {
        peak = so_far;
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(child.wait().unwrap().success(), "{arguments}");
    peak
}

#[test]
fn check_and_repair_take_at_most_twice_the_memory_of_an_opening() {
    let site = Site::of_size("32M");
    let builder = Store::builder(site.path("big")).capacity(128 << 20);
    let store = builder.durability(Durability::Write).create().unwrap().blocking();
    for first in (0..KEYS).step_by(10_000) {
        let mut batch = Batch::new();
        (first..first + 10_000).for_each(|key| _ = batch.put(key.to_le_bytes(), "v"));
        store.apply(&batch).unwrap();
    }
    // In a copy of the open store every key is in the log's tail, which repair must replay.
    std::fs::copy(site.path("big"), site.path("killed")).unwrap();
    drop(store);
    let opening = measure(&site, "put big k v");
    for command in ["check killed", "repair killed new"] {
        let peak = measure(&site, command);
        assert!(
            (1..=2 * opening).contains(&peak),
            "{command} takes {peak} KiB, and an opening {opening}"
        );
    }
    assert_eq!(site.ok("info new --json").figures(["keys"]), [u64::from(KEYS)]);
}
