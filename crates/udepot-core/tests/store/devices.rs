use std::fs;
use std::path::PathBuf;

use udepot_core::{
    Backend, BlockingStore, Builder, Durability, Error, Event, Harm, Mode, Probe, Segment, Store,
};

use crate::{LEVELS, Site, bytes, read};

/// Each has 14 segments.
const SIZE: u64 = 32 << 20;

impl Site {
    fn file(&self, name: char) -> PathBuf {
        self.path.with_file_name(name.to_string())
    }

    /// A store on the files with these one-letter names.
    fn on(&self, names: &str) -> Builder {
        let mut paths = names.chars().map(|name| self.file(name));
        let first = Store::builder(paths.next().unwrap());
        paths.fold(first, Builder::device).capacity(SIZE)
    }

    fn contents(&self, names: &str) -> Vec<Option<Vec<u8>>> {
        names.chars().map(|name| fs::read(self.file(name)).ok()).collect()
    }
}

fn fill(store: &BlockingStore, keys: std::ops::Range<u64>, len: usize) {
    keys.for_each(|key| _ = store.put(key.to_le_bytes(), bytes(key, len)).unwrap());
}

fn verify(store: &BlockingStore, keys: std::ops::Range<u64>, len: usize) {
    assert_eq!(store.stats().keys, keys.end - keys.start);
    keys.for_each(|key| assert!(read(store, key.to_le_bytes()) == Some(bytes(key, len)), "{key}"));
}

/// How full each device is, in percent of one segment.
fn shares(store: &BlockingStore) -> Vec<u32> {
    let live = |segment: &Segment| match *segment {
        Segment::Log { live_percent, .. } => u32::from(live_percent),
        _ => 0,
    };
    store.segments().chunks(14).map(|device| device.iter().map(live).sum()).collect()
}

#[test]
fn one_writer_uses_every_device_and_any_order_opens_them() {
    for durability in LEVELS {
        let site = Site::new();
        let store = site.on("abc").durability(durability).create().unwrap().blocking();
        fill(&store, 0..900, 20_000);
        store.flush().unwrap();
        let shares = shares(&store);
        assert!(shares.iter().all(|&share| share > shares.iter().sum::<u32>() / 10), "{shares:?}");
        // What a kill would leave.
        for (from, to) in "abc".chars().zip("xyz".chars()) {
            fs::copy(site.file(from), site.file(to)).unwrap();
        }
        store.close().unwrap();
        for order in ["cab", "bca", "zyx"] {
            let store = site.on(order).open().unwrap().blocking();
            verify(&store, 0..900, 20_000);
            assert_eq!((store.stats().devices, store.stats().capacity_bytes), (3, 3 * SIZE));
        }
    }
}

#[test]
fn a_device_joins_a_full_store_only_on_an_order_and_is_needed_from_then_on() {
    let site = Site::new();
    let store = site.on("a").create().unwrap().blocking();
    let held = (0..).find(|&key: &u64| store.put(key.to_le_bytes(), bytes(key, 100_000)).is_err());
    let held = held.unwrap();
    store.close().unwrap();
    assert!(matches!(site.on("ab").open(), Err(Error::NotFound { .. })));

    let before = site.contents("ab");
    let error = site.on("ab").open_or_create().unwrap_err();
    assert!(matches!(&error, Error::NotAMember { path, .. } if **path == site.file('b')));
    assert!(error.to_string().contains("udepot grow --add") && site.contents("ab") == before);

    let store = site.on("ba").add_devices(true).open_or_create().unwrap().blocking();
    // Twice as many, three times over, so the cleaner works on both.
    (0..3).for_each(|_| fill(&store, 0..2 * held, 100_000));
    assert!(store.grow(4 * SIZE).unwrap_err().to_string().contains("further device"));
    store.close().unwrap();
    assert!(matches!(site.on("a").open(), Err(Error::MissingDevice { .. })));
    verify(&site.on("ab").open().unwrap().blocking(), 0..2 * held, 100_000);
    assert_eq!(site.on("ba").check(|_| {}).unwrap().keys, 2 * held);
}

#[test]
fn a_wrong_set_of_devices_is_refused_by_name_and_left_as_it_is() {
    let site = Site::new();
    drop(site.on("abc").create().unwrap());
    drop(site.on("o").create().unwrap());
    for (from, to) in [('a', 'A'), ('b', 'B')] {
        fs::copy(site.file(from), site.file(to)).unwrap();
    }
    fill(&site.on("abc").open().unwrap().blocking(), 0..10, 10);
    fs::copy(site.file('c'), site.file('C')).unwrap();
    fs::write(site.file('t'), "some text").unwrap();

    let before = site.contents("abcoABCtn");
    for (names, culprit, cause) in [
        ("ac", 'b', "lacks its device"),
        ("bc", 'a', "lacks its device"),
        ("anc", 'b', "lacks its device"),
        ("oabc", 'o', "another store"),
        ("abo", 'o', "another store"),
        ("aBc", 'B', "old copy"),
        ("Abc", 'A', "old copy"),
        ("abcC", 'C', "copies of one device"),
        ("abcnt", 't', "not a uDepot store"),
        ("abcb", 'b', "given twice"),
        ("abcnn", 'n', "given twice"),
    ] {
        for mode in [Mode::Store, Mode::Cache] {
            let text = site.on(names).mode(mode).open_or_create().unwrap_err().to_string();
            let named = format!("{:?}", site.file(culprit));
            let is_named = text.starts_with(&named) || text.contains(&format!("device {named}"));
            assert!(is_named && text.contains(cause), "{names}: {text}");
        }
    }
    for size in [1 << 20, 1 << 40] {
        let text = site
            .on("abcn")
            .add_devices(true)
            .capacity(size)
            .open_or_create()
            .unwrap_err()
            .to_string();
        assert!(text.contains("cannot join"), "{text}");
    }
    assert!(site.contents("abcoABCtn") == before);
}

#[test]
fn a_device_that_joined_another_copy_of_the_store_is_not_erased() {
    let site = Site::new();
    drop(site.on("a").create().unwrap());
    fs::copy(site.file('a'), site.file('A')).unwrap();
    drop(site.on("ab").add_devices(true).open_or_create().unwrap());
    (0..3).for_each(|_| drop(site.on("A").open().unwrap()));
    assert!(matches!(
        site.on("Ab").add_devices(true).open_or_create(),
        Err(Error::ForeignDevice { .. })
    ));
    site.on("ab").open().unwrap();
}

#[test]
fn a_backup_is_restored_to_another_number_of_devices() {
    let site = Site::new();
    let store = site.on("ab").durability(Durability::Buffer).create().unwrap().blocking();
    fill(&store, 0..500, 5000);
    let backup: Vec<u8> = store.backup().flat_map(Result::unwrap).collect();
    site.on("xyz").restore(&backup[..]).unwrap();
    verify(&site.on("zxy").open().unwrap().blocking(), 0..500, 5000);
    assert!(matches!(site.on("wx").restore(&backup[..]), Err(Error::AlreadyExists { .. })));
    assert!(!site.file('w').exists());
}

#[test]
fn repair_saves_what_the_devices_that_are_left_hold() {
    let site = Site::new();
    fill(&site.on("abc").create().unwrap().blocking(), 0..300, 5000);
    for (left, gone, new) in [("ab", 'c', "x"), ("bc", 'a', "y"), ("ca", 'b', "z")] {
        let mut named = false;
        let listener = |event| {
            let Event::Found(found) = event else { return };
            named |= found.harm == Harm::Gap && found.path.as_deref() == Some(&*site.file(gone));
        };
        let summary = site.on(new).repair(site.on(left), listener).unwrap();
        assert!(named && summary.keys == 200, "{summary:?}");
        let store = site.on(new).open().unwrap().blocking();
        let is_right = |&key: &u64| read(&store, key.to_le_bytes()) == Some(bytes(key, 5000));
        assert_eq!((0..300).filter(is_right).count(), 200);
    }
}

#[test]
fn a_damaged_cache_on_several_devices_starts_empty() {
    let site = Site::new();
    let open = || site.on("ab").mode(Mode::Cache).open_or_create().unwrap().blocking();
    fill(&open(), 0..10, 10);
    for name in ['a', 'b'] {
        let mut image = fs::read(site.file(name)).unwrap();
        image[256 << 10..].fill(0);
        fs::write(site.file(name), image).unwrap();
    }
    fill(&open(), 20..30, 10);
    verify(&open(), 20..30, 10);
}

#[test]
fn a_cache_that_loses_a_device_starts_empty_on_all_that_it_is_given() {
    let site = Site::new();
    let open = || site.on("ab").mode(Mode::Cache).open_or_create().unwrap().blocking();
    let losses: [&dyn Fn(); 4] = [
        &|| fs::remove_file(site.file('a')).unwrap(),
        &|| fs::rename(site.file('b'), site.file('B')).unwrap(),
        &|| fs::rename(site.file('B'), site.file('b')).unwrap(),
        &|| fs::File::options().write(true).open(site.file('b')).unwrap().set_len(1 << 20).unwrap(),
    ];
    for lose in losses {
        let old = open().put("k", "old").unwrap();
        lose();
        let cache = open();
        assert_eq!((cache.stats().keys, cache.stats().capacity_bytes), (0, 2 * SIZE));
        let new = cache.put("k", "new").unwrap();
        assert!(new != old && u64::from(new) < 1 << 31);
    }
    drop(site.on("o").mode(Mode::Cache).create().unwrap());
    let before = site.contents("abo");
    let error = site.on("abo").mode(Mode::Cache).open_or_create().unwrap_err();
    assert!(matches!(error, Error::ForeignDevice { .. }) && site.contents("abo") == before);
}

#[test]
fn a_mapped_store_grows_and_opens_on_another_back_end() {
    let site = Site::new();
    let store = site.on("a").io(Backend::Mapped).create().unwrap().blocking();
    store.grow(2 * SIZE).unwrap();
    fill(&store, 0..300, 100_000);
    assert_eq!((store.stats().backend, store.stats().direct_io), (Backend::Mapped, false));
    store.close().unwrap();
    verify(&site.on("a").open().unwrap().blocking(), 0..300, 100_000);
}

#[test]
fn a_probe_works_beside_the_owner_and_makes_no_file() {
    let site = Site::new();
    let _store = site.on("a").create().unwrap();
    for name in ['a', 'n'] {
        let probe = Probe::at(&site.file(name)).unwrap();
        let works = |backend| probe.backends.contains(&(backend, None));
        assert!(works(probe.advice) && works(Backend::Mapped) && !works(Backend::Passthrough));
        assert_eq!(probe.size_bytes, if name == 'a' { SIZE } else { 0 });
    }
    assert!(!site.file('n').exists());
}

#[test]
fn devices_of_two_copies_of_a_store_do_not_mix() {
    let site = Site::new();
    drop(site.on("ab").create().unwrap());
    for (from, to) in [('a', 'A'), ('b', 'B')] {
        fs::copy(site.file(from), site.file(to)).unwrap();
    }
    for names in ["ab", "AB"] {
        fill(&site.on(names).open().unwrap().blocking(), 0..6, 10);
    }
    for names in ["aB", "Ab"] {
        let text = site.on(names).open().unwrap_err().to_string();
        assert!(text.contains("another copy of the store"), "{text}");
    }
    for names in ["ab", "AB"] {
        verify(&site.on(names).open().unwrap().blocking(), 0..6, 10);
    }
}

#[test]
fn a_copy_of_a_device_from_earlier_in_the_same_opening_loses_nothing_in_silence() {
    let site = Site::new();
    let store = site.on("ab").create().unwrap().blocking();
    let copy = |pairs: [(char, char); 2]| {
        pairs
            .into_iter()
            .for_each(|(from, to)| _ = fs::copy(site.file(from), site.file(to)).unwrap());
    };
    copy([('a', 'x'), ('b', 'y')]);
    // The last commit is on one of the two, and only a seal speaks for it.
    fill(&store, 0..1, 10);
    let seals = |name| {
        let image = fs::read(site.file(name)).unwrap();
        [64 << 10, 192 << 10].map(|at: usize| image[at..at + 16].to_vec())
    };
    let is_sealed = || seals('a') != seals('x') && seals('b') != seals('y');
    assert!((0..500).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        is_sealed()
    }));
    let refused = ["xB", "Ay"].map(|names| {
        copy([('a', 'A'), ('b', 'B')]);
        match site.on(names).open() {
            Ok(mixed) => verify(&mixed.blocking(), 0..1, 10),
            Err(error) => return matches!(error, Error::Damaged { .. }),
        }
        false
    });
    assert!(refused.contains(&true));
}
