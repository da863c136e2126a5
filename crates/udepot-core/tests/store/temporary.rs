use udepot_core::{Error, Store};

use crate::read;

#[test]
fn a_temporary_store_has_no_name_and_stays_writable() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::builder(&directory).create_temporary().unwrap().blocking();
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    // An ordinary store notices within 50 ms that its file is gone.
    std::thread::sleep(std::time::Duration::from_millis(200));
    store.grow(96 << 20).unwrap();
    store.put("k", "v").unwrap();
    assert_eq!(read(&store, "k").unwrap(), b"v");
    store.close().unwrap();
}

#[test]
fn a_refused_temporary_store_leaves_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let create = |path| Store::builder(path).capacity(1).create_temporary().unwrap_err();
    assert!(matches!(create(directory.path().to_owned()), Error::InvalidArgument { .. }));
    assert!(matches!(create(directory.path().join("missing")), Error::Io { .. }));
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}
