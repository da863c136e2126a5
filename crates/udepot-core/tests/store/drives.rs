//! Restores and repairs onto a raw drive, which a device in memory stands in for.

use std::io::Cursor;

use udepot_io::Ram;

use udepot_core::{BlockingStore, Builder, Durability, Error, PutOptions, Store};

const DRIVE_BYTES: usize = 32 << 20;

fn on(drive: &Ram) -> Builder {
    Store::builder("drive").on_ram(std::slice::from_ref(drive)).replace(true)
}

#[test]
fn a_drive_is_erased_only_for_content_that_is_whole_and_fits() {
    let (drive, directory) = (Ram::new(DRIVE_BYTES), tempfile::tempdir().unwrap());
    let key = |number: u32| format!("key {number:00$}", 300 * (number as usize % 2));
    let value = |number: u32| vec![1; if number == 0 { 3 << 20 } else { 500 }];
    // Long keys and marks make a header longer.
    let put = |store: &BlockingStore, number: u32| {
        store.put_with(key(number), value(number), PutOptions::new().stale(number % 3 == 1))
    };
    // The drive shows by itself how many of these it takes.
    let old = on(&drive).durability(Durability::Buffer).create().unwrap().blocking();
    let most = (0..).take_while(|&number| put(&old, number).is_ok()).count();
    old.put(key(1), "old").unwrap();
    drop(old);

    let source = Store::builder(directory.path().join("source"));
    let store = source.clone().capacity(64 << 20).durability(Durability::Buffer);
    let store = store.create().unwrap().blocking();
    let back_up = || store.backup().flat_map(Result::unwrap).collect::<Vec<u8>>();
    (0..most as u32).for_each(|number| _ = put(&store, number).unwrap());
    let fitting = back_up();
    put(&store, most as u32).unwrap();
    let too_large = back_up();
    drop(store);

    let restore = |backup: &[u8]| on(&drive).restore_seekable(Cursor::new(backup));
    assert!(matches!(restore(&fitting[..fitting.len() - 10]), Err(Error::BadBackup { .. })));
    assert!(matches!(restore(&too_large), Err(Error::Full { .. })));
    let cut = &fitting[..fitting.len() - 10];
    let refusal = on(&drive).restore(cut).unwrap_err();
    assert!(refusal.to_string().contains("holds a store"), "{refusal}");
    let refusal = on(&drive).restore_erasing(&fitting[..1000]).unwrap_err();
    assert!(matches!(refusal, Error::BadBackup { .. }), "{refusal}");
    assert!(matches!(on(&drive).repair(source, drop), Err(Error::Full { .. })));
    let old = on(&drive).open().unwrap().blocking();
    assert_eq!(old.get(key(1)).unwrap().as_deref(), Some(&b"old"[..]));
    drop(old);
    assert_eq!(restore(&fitting).unwrap().keys, most as u64);
}
