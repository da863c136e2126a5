use std::fs;

use udepot_core::{Error, Store};

use crate::{Site, bytes, read};

/// The error of opening what `site` holds, which must name the file and leave it as it is.
fn refusal(site: &Site) -> Error {
    let before = fs::read(&site.path).unwrap();
    let error = site.builder().open_or_create().unwrap_err();
    assert!(error.to_string().contains("store.udepot"), "{error}");
    assert!(fs::read(&site.path).unwrap() == before);
    error
}

#[test]
fn the_capacity_is_the_file_size_and_counts_only_at_creation() {
    let site = Site::new();
    site.builder().capacity((40 << 20) + 123).create().unwrap().blocking().put("k", "v").unwrap();
    for capacity in [0, 1 << 40] {
        let store = site.builder().capacity(capacity).open_or_create().unwrap().blocking();
        assert_eq!(store.stats().capacity_bytes, (40 << 20) + 123);
        assert_eq!(read(&store, "k").unwrap(), b"v");
    }
    assert_eq!(fs::metadata(&site.path).unwrap().len(), (40 << 20) + 123);
}

#[test]
fn a_creation_that_fails_leaves_no_file() {
    let site = Site::new();
    let builders = [
        site.builder().capacity(1000),
        site.builder().threads(0),
        site.builder().max_keys(0),
        site.builder().max_keys((1 << 41) + 1),
    ];
    for builder in builders {
        assert!(matches!(builder.open_or_create(), Err(Error::InvalidArgument { .. })));
        assert!(!site.path.exists());
    }
    let error = site.builder().capacity(1 << 46).create().unwrap_err();
    assert!(error.to_string().contains("bytes free"), "{error}");
    assert!(matches!(site.builder().open(), Err(Error::NotFound { .. })));
    assert!(!site.path.exists());
    assert!(matches!(Store::builder(site.path.join("below")).create(), Err(Error::Io { .. })));
}

#[test]
fn an_empty_file_becomes_a_store_and_any_other_is_refused() {
    let site = Site::new();
    for len in [1, 4096, 1 << 20] {
        fs::write(&site.path, bytes(1, len)).unwrap();
        assert!(matches!(refusal(&site), Error::NotAStore { .. }));
    }
    fs::write(&site.path, vec![0; 1 << 20]).unwrap();
    assert!(matches!(refusal(&site), Error::NotAStore { .. }));
    fs::write(&site.path, "").unwrap();
    assert!(matches!(site.builder().open(), Err(Error::NotAStore { .. })));
    drop(site.open());
    assert!(matches!(site.builder().create(), Err(Error::AlreadyExists { .. })));
}

#[test]
fn a_truncated_or_newer_store_is_refused() {
    let site = Site::new();
    drop(site.open());
    let mut image = fs::read(&site.path).unwrap();
    for len in [4096, image.len() - 1] {
        fs::write(&site.path, &image[..len]).unwrap();
        assert!(
            matches!(refusal(&site), Error::Truncated { expected, .. } if expected == 32 << 20)
        );
    }
    image[12] = 3;
    let checksum = udepot_log::checksum(&image[12..4096]);
    image[8..12].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&site.path, &image).unwrap();
    assert!(matches!(refusal(&site), Error::NewerFormat { version: 3, .. }));
}

#[test]
fn a_store_that_is_open_is_refused_under_any_name() {
    let site = Site::new();
    let store = site.open();
    let link = site.path.with_extension("link");
    std::os::unix::fs::symlink(&site.path, &link).unwrap();
    assert!(matches!(Store::builder(link).open(), Err(Error::Locked { .. })));
    assert!(matches!(refusal(&site), Error::Locked { .. }));
    store.put("k", "v").unwrap();
}

#[test]
fn a_store_that_was_never_closed_has_all_that_was_acknowledged() {
    let site = Site::new();
    let store = site.open();
    let version = store.put("kept", "v").unwrap();
    store.put("deleted", "v").unwrap();
    store.delete("deleted").unwrap();
    let crashed = site.copy();
    let store = crashed.open();
    assert_eq!(store.get("kept").unwrap().unwrap().version(), version);
    assert_eq!(read(&store, "deleted"), None);
}

#[test]
fn readers_share_a_killed_store_and_change_nothing() {
    let (site, store) = (Site::new(), Site::new());
    let writer = store.open();
    writer.put("k", "v").unwrap();
    let image = std::fs::read(&store.path).unwrap();
    std::fs::write(&site.path, &image).unwrap();
    let readers = [(); 2].map(|()| site.builder().read_only(true).open().unwrap().blocking());
    for reader in readers {
        assert_eq!(crate::read(&reader, "k").unwrap(), b"v");
        assert!(reader.delete("k").unwrap_err().to_string().ends_with("was opened read-only"));
        reader.close().unwrap();
    }
    assert!(std::fs::read(&site.path).unwrap() == image);
}
