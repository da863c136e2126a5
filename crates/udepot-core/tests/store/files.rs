use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};

use udepot_core::{Backend, BlockingStore, Error};

use crate::{LEVELS, Site, bytes, eventually, read};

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
        let file = File::options().write(true).open(&site.path).unwrap();
        match cause {
            "was truncated" => file.set_len(1 << 20).unwrap(),
            _ => file.write_all_at(&foreign, 0).unwrap(),
        }
        assert!(refusal(&store).contains(cause));
        let before = fs::read(&site.path).unwrap();
        assert!(store.close().is_err() && fs::read(&site.path).unwrap() == before);
    }
}

#[test]
fn an_empty_file_turns_private_when_it_becomes_a_store_and_only_then() {
    let site = Site::new();
    let set_mode = |mode| fs::set_permissions(&site.path, Permissions::from_mode(mode)).unwrap();
    let mode = || fs::metadata(&site.path).unwrap().permissions().mode() & 0o777;
    for backend in [Backend::Blocking, Backend::Mapped] {
        File::create(&site.path).unwrap();
        set_mode(0o644);
        site.builder().io(backend).open().unwrap_err();
        site.builder().io(backend).capacity(1 << 46).create().unwrap_err();
        assert_eq!(mode(), 0o644);
        drop(site.builder().io(backend).open_or_create().unwrap());
        assert_eq!(mode(), 0o600);
    }
    set_mode(0o640);
    site.open().grow(40 << 20).unwrap();
    assert_eq!(mode(), 0o640);
}

#[test]
fn a_page_that_a_mapped_store_has_lost_is_damage() {
    let site = Site::new();
    let store = site.builder().io(Backend::Mapped).create().unwrap().blocking();
    store.put("k", bytes(1, 10_000)).unwrap();
    File::options().write(true).open(&site.path).unwrap().set_len(0).unwrap();
    let result = store.get("k");
    assert!(matches!(result, Err(Error::Damaged { .. })), "{result:?}");
}

#[test]
fn a_cache_whose_file_was_away_starts_empty_and_so_does_its_backup() {
    let (site, restored) = (Site::new(), Site::new());
    let open = |site: &Site| {
        let builder = site.builder().mode(udepot_core::Mode::Cache);
        builder.max_downtime(std::time::Duration::from_secs(600)).open_or_create().unwrap()
    };
    let (cache, away) = (open(&site).blocking(), site.path.with_extension("away"));
    cache.put("k", "old").unwrap();
    fs::rename(&site.path, &away).unwrap();
    refusal(&cache);
    fs::rename(&away, &site.path).unwrap();
    let backup: Vec<u8> = cache.backup().flat_map(Result::unwrap).collect();
    restored.builder().restore(&backup[..]).unwrap();
    drop(cache);
    assert_eq!([open(&site).stats().keys, open(&restored).stats().keys], [0, 0]);
}
