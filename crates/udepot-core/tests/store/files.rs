use std::fs;
use std::os::unix::fs::{FileExt, symlink};

use udepot_core::{BlockingStore, Error};

use crate::{LEVELS, Site, eventually, read};

/// Waits for the store to notice, and gives what it then says of a write.
fn refusal(store: &BlockingStore) -> String {
    eventually(|| !store.stats().writable);
    let error = store.put("late", "v").unwrap_err();
    let Error::ReadOnly { cause, .. } = &error else { panic!("{error}") };
    assert!(matches!(**cause, Error::FileLost { .. }) && store.flush().is_err(), "{error}");
    error.to_string()
}

#[test]
fn a_store_whose_file_is_removed_refuses_writes_and_can_still_be_backed_up() {
    for durability in LEVELS {
        let (site, rescue) = (Site::new(), Site::new());
        let store = site.open_with(durability);
        store.put("k", "v").unwrap();
        fs::remove_file(&site.path).unwrap();
        assert!(refusal(&store).contains("was removed"));
        assert_eq!(read(&store, "k").unwrap(), b"v");
        let backup: Vec<u8> = store.backup().flat_map(Result::unwrap).collect();
        assert_eq!(rescue.builder().restore(&backup[..]).unwrap().keys, 1);
        assert!(store.close().is_err());
    }
}

#[test]
fn closing_notices_a_removal_at_once() {
    let site = Site::new();
    let store = site.open();
    fs::remove_file(&site.path).unwrap();
    assert!(matches!(store.close(), Err(Error::ReadOnly { .. })));
}

#[test]
fn a_store_whose_file_is_replaced_takes_writes_again_once_that_is_back() {
    let site = Site::new();
    let (store, link) = (site.open(), site.path.with_extension("link"));
    fs::hard_link(&site.path, &link).unwrap();
    fs::rename(&site.copy().path, &site.path).unwrap();
    assert!(refusal(&store).contains("was replaced"));
    fs::rename(&link, &site.path).unwrap();
    eventually(|| store.put("k", "v").is_ok());
    store.close().unwrap();

    symlink(&site.path, &link).unwrap();
    let (store, other) =
        (udepot_core::Store::builder(&link).open().unwrap().blocking(), site.copy());
    fs::remove_file(&link).unwrap();
    symlink(&other.path, &link).unwrap();
    refusal(&store);
}

#[test]
fn a_store_whose_file_is_truncated_or_overwritten_writes_no_more_to_it() {
    let other = Site::new();
    drop(other.open());
    let foreign = fs::read(&other.path).unwrap();
    for cause in ["was truncated", "was overwritten"] {
        let site = Site::new();
        let store = site.open();
        let file = fs::File::options().write(true).open(&site.path).unwrap();
        match cause {
            "was truncated" => file.set_len(1 << 20).unwrap(),
            _ => file.write_all_at(&foreign, 0).unwrap(),
        }
        assert!(refusal(&store).contains(cause));
        let before = fs::read(&site.path).unwrap();
        assert!(store.close().is_err() && fs::read(&site.path).unwrap() == before);
    }
}
