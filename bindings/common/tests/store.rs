//! What the bindings share, as far as it needs no other language.

use udepot_binding::{Bounds, Error, Handles, Kind, Result, Setting, Store, Terms, Writes, guard};

fn open(directory: &tempfile::TempDir, more: &[(&str, &str)]) -> Result<Store> {
    let settings = [("capacity", "32M")].iter().chain(more);
    let settings: Vec<_> = settings.map(|(name, value)| Setting::new(name, value)).collect();
    Store::open(&directory.path().join("s"), &settings)
}

fn kind<T>(result: Result<T>) -> Kind {
    result.err().expect("it fails").kind
}

#[test]
fn options_are_read_as_people_type_them_and_a_wrong_one_is_named() {
    let directory = tempfile::tempdir().unwrap();
    for (name, value, words) in [
        ("capcity", "1G", r#"no option "capcity""#),
        ("durability", "fsync", "one of sync, write, buffer"),
        ("read_cache", "-1", "a size"),
        ("threads", "two", "a whole number"),
    ] {
        let error = open(&directory, &[(name, value)]).err().unwrap();
        assert!(error.kind == Kind::InvalidArgument && error.message.contains(words), "{error}");
    }
    assert_eq!(kind(open(&directory, &[("create", "false")])), Kind::NoSuchStore);
    assert_eq!(kind(open(&directory, &[("read_only", "true")])), Kind::NoSuchStore);
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);

    let store = open(&directory, &[(" Read-Cache ", "1 MiB\r\n"), ("MODE", "Cache")]).unwrap();
    assert_eq!(store.usage().unwrap().capacity_bytes, 32 << 20);
}

#[test]
fn a_bad_path_is_no_failure_of_the_device_and_a_devices_name_is_trimmed() {
    let directory = tempfile::tempdir().unwrap();
    let beside = |name| directory.path().join(name);
    assert_eq!(kind(Store::open(&beside("no/s"), &[])), Kind::NoSuchStore);
    assert_eq!(kind(Store::open(directory.path(), &[])), Kind::CannotOpen);
    open(&directory, &[("device", &format!(" {}\r\n", beside("t").display()))]).unwrap();
    assert!(beside("t").exists());
    assert_eq!(kind(Store::open(&beside("t/s"), &[])), Kind::CannotOpen);
}

#[test]
fn no_opening_changes_the_mode_or_the_devices_unasked() {
    let directory = tempfile::tempdir().unwrap();
    let other = directory.path().join("t");
    let device = ("device", other.to_str().unwrap());
    open(&directory, &[]).unwrap().put(b"k", b"v", Terms::default()).unwrap();
    for (option, words) in [(("mode", "cache"), "udepot convert"), (device, "add_devices")] {
        let error = open(&directory, &[option]).err().unwrap();
        assert!(error.kind == Kind::CannotOpen && error.message.contains(words), "{error}");
    }
    assert!(!other.exists());
    let store = open(&directory, &[device, ("add_devices", "true")]).unwrap();
    assert!(store.contains(b"k").unwrap() && other.exists());
    std::fs::remove_file(other).unwrap();
    assert_eq!(kind(store.close()), Kind::ReadOnly);
}

#[test]
fn a_cache_that_was_down_for_too_long_starts_empty() {
    let directory = tempfile::tempdir().unwrap();
    let cache = |limit| open(&directory, &[("mode", "cache"), ("max_downtime_ms", limit)]);
    assert_eq!(kind(cache("0")), Kind::InvalidArgument);
    cache("600000").unwrap().put(b"k", b"v", Terms::default()).unwrap();
    assert!(cache("600000").unwrap().contains(b"k").unwrap());
    std::thread::sleep(std::time::Duration::from_millis(50));
    assert!(!cache("10").unwrap().contains(b"k").unwrap());
}

#[test]
fn a_pools_handle_follows_its_name() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(&directory, &[]).unwrap();
    let pool = store.create_pool("p", None, false).unwrap();
    pool.put(b"k", b"old", Terms::default()).unwrap();
    pool.drop_pool("p").unwrap();
    assert_eq!(kind(pool.get(b"k")), Kind::NoSuchPool);
    pool.create_pool("p", None, false).unwrap();
    assert!(pool.get(b"k").unwrap().is_none());
}

#[test]
fn closing_ends_pools_and_scans_and_releases_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(&directory, &[]).unwrap();
    let pool = store.create_pool("p", None, false).unwrap();
    pool.put(b"k", b"v", Terms::default()).unwrap();
    let (value, scan) = (pool.get(b"k").unwrap().unwrap(), pool.scan(b"", true).unwrap());
    pool.close().unwrap();
    assert_eq!(kind(open(&directory, &[])), Kind::Locked);

    store.close().unwrap();
    store.close().unwrap();
    assert_eq!([kind(pool.get(b"k")), kind(scan.next()), kind(store.pools())], [Kind::Closed; 3]);
    assert_eq!(&*value, b"v");
    assert!(open(&directory, &[]).unwrap().pool("p").unwrap().contains(b"k").unwrap());
}

fn first(limit: u64) -> Bounds<'static> {
    Bounds { limit: Some(limit), ..Bounds::default() }
}

fn pages(scan: &udepot_binding::Scan) -> Vec<Vec<udepot_binding::Found>> {
    std::iter::from_fn(|| Some(scan.next_page().unwrap()).filter(|page| !page.is_empty())).collect()
}

#[test]
fn pages_are_bounded_and_together_have_every_item_in_order() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(&directory, &[("durability", "buffer")]).unwrap();
    store.set_ordered(true).unwrap();
    let value =
        |key: u16| vec![key as u8; if key % 100 == 7 { 200_000 } else { key as usize % 3 * 4000 }];
    for key in 0..1500u16 {
        store.put(&key.to_be_bytes(), &value(key), Terms::default()).unwrap();
    }
    let entries = pages(&store.range(first(9999), true).unwrap());
    let bytes = |(key, value): &udepot_binding::Found| key.len() + value.as_ref().unwrap().len();
    assert!(entries.len() < 300, "{}", entries.len());
    for page in entries.iter().filter(|page| page.len() > 1) {
        assert!(page.iter().map(bytes).sum::<usize>() <= 128 << 10);
    }
    let entries = entries.into_iter().flatten().map(|(key, value)| (key, value.unwrap().to_vec()));
    assert!(entries.eq((0..1500u16).map(|key| (key.to_be_bytes().to_vec(), value(key)))));
    // A caller who gives no limit may stop anywhere, and values that nobody takes must not count as read.
    assert_eq!(pages(&store.range(Bounds::default(), true).unwrap()).len(), 1500);
}

#[test]
fn a_page_reads_no_further_in_a_transaction_than_its_caller() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(&directory, &[]).unwrap();
    store.set_ordered(true).unwrap();
    [b"a", b"b", b"d"].iter().for_each(|key| _ = store.put(*key, b"", Terms::default()).unwrap());
    let transaction = store.begin().unwrap();
    let head = transaction.range(first(9999), true).unwrap().next_page().unwrap();
    transaction.delete(&head[0].0, Terms::default()).unwrap();
    store.put(b"c", b"", Terms::default()).unwrap();
    transaction.commit().unwrap();
    assert!(!store.contains(b"a").unwrap());
}

#[test]
fn a_page_ends_before_damage_and_the_next_goes_on_behind_it() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(&directory, &[]).unwrap();
    store.set_ordered(true).unwrap();
    (0..5).for_each(|key| _ = store.put(&[key], &[0xa0 + key; 100], Terms::default()).unwrap());
    store.close().unwrap();
    let mut image = std::fs::read(directory.path().join("s")).unwrap();
    let at = image.windows(100).position(|bytes| bytes == [0xa2; 100]).unwrap();
    image[at..at + 100].fill(0);
    std::fs::write(directory.path().join("s"), image).unwrap();

    let store = open(&directory, &[]).unwrap();
    let scan = store.range(first(9999), true).unwrap();
    let keys = || scan.next_page().map(|page| Vec::from_iter(page.iter().map(|(key, _)| key[0])));
    assert_eq!(keys().unwrap(), [0, 1]);
    assert_eq!(kind(keys()), Kind::Damaged);
    assert_eq!([keys().unwrap(), keys().unwrap()], [vec![3, 4], vec![]]);
}

#[test]
fn a_scan_gives_large_values_too() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(&directory, &[]).unwrap();
    store.put(b"large", &vec![7; 3 << 20], Terms::default()).unwrap();
    let scan = store.scan(b"", true).unwrap();
    assert!(*scan.next().unwrap().unwrap().1.unwrap() == *vec![7; 3 << 20]);
    assert!(scan.next().unwrap().is_none() && scan.next().unwrap().is_none());
}

#[test]
fn terms_are_checked_and_the_longest_life_does_not_wrap() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(&directory, &[]).unwrap();
    for (condition, version) in [(4, 0), (0, 7)] {
        let terms = Terms { condition, version, ..Terms::default() };
        assert_eq!(kind(store.put(b"k", b"v", terms)), Kind::InvalidArgument);
    }
    store.put(b"k", b"v", Terms { ttl_ms: u64::MAX, ..Terms::default() }).unwrap();
    assert!(store.get(b"k").unwrap().unwrap().expiry_ms() > 1 << 45);

    let (mut writes, value) = (Writes::default(), vec![0; 1 << 20]);
    writes.push(0, b"a", &value, Terms::default()).unwrap();
    assert_eq!(kind(writes.push(0, b"b", &value, Terms::default())), Kind::TooLarge);
}

#[test]
fn a_number_is_void_once_it_is_removed_and_in_another_table() {
    let (stores, scans) = (Handles::new("store"), Handles::<()>::new("scan"));
    let id = stores.insert(1).unwrap();
    scans.insert(()).unwrap();
    assert_eq!(kind(scans.get(id)), Kind::Closed);
    assert_eq!(*stores.remove(id).unwrap(), 1);
    assert_ne!(stores.insert(2).unwrap(), id);
    assert_eq!([kind(stores.get(id)), kind(stores.get(0))], [Kind::Closed; 2]);
}

#[test]
fn a_panic_becomes_an_error() {
    let error = guard::<(), Error>(|| panic!("{} went wrong", 1 + 1)).unwrap_err();
    assert_eq!(error.kind, Kind::Internal);
    assert!(error.message.ends_with("2 went wrong"));
}
