//! What a release has stored opens, whole, in every later one. The files in `format-1` are never
//! changed: a new format adds its own, and `make` shows how.
//!
//! | File, in zlib | What it is |
//! |---|---|
//! | `killed` | A store that was not closed. Its log since the checkpoint has every kind of record and of note. |
//! | `first`, `second` | A closed store on two devices, with the other hash |
//! | `backup` | A backup of that |

mod make;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use udepot_ado::{Options, Plugins};
use udepot_core::{Builder, Error, Event, Harm, Store};

/// In the year 2603.
fn far() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(20_000_000_000)
}

fn pattern(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (at % 7 + at / 100_000) as u8).collect()
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/format-1")
}

fn unpack(name: &str) -> Vec<u8> {
    let packed = std::fs::read(folder().join(name).with_extension("zlib")).unwrap();
    miniz_oxide::inflate::decompress_to_vec_zlib(&packed).unwrap()
}

fn place(directory: &tempfile::TempDir, name: &str) -> PathBuf {
    std::fs::write(directory.path().join(name), unpack(name)).unwrap();
    directory.path().join(name)
}

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn harms(store: Builder) -> Vec<Harm> {
    let mut harms = Vec::new();
    store
        .check(|event| {
            if let Event::Found(finding) = event {
                harms.push(finding.harm)
            }
        })
        .unwrap();
    harms.retain(|&harm| harm != Harm::None);
    harms
}

/// A backup keeps neither versions nor claims.
async fn has_all(store: &Store, is_original: bool) {
    let pools = store.pools();
    let terms: Vec<_> =
        pools.iter().map(|pool| (&*pool.name, pool.quota_bytes, pool.clear_at)).collect();
    assert_eq!(
        terms,
        [
            ("", None, None),
            ("cleared", None, None),
            ("größe", Some(9 << 20), Some(far())),
            ("plugins", None, None)
        ]
    );

    let mut patched = pattern(1_300_000);
    patched[700_000..700_005].copy_from_slice(b"patch");
    for (pool, key, expected) in [
        ("", &b""[..], Some(Vec::new())),
        ("", b"plain", Some(b"value".into())),
        ("", b"replaced", Some(b"new".into())),
        ("", b"deleted", None),
        ("", b"expired", None),
        ("", b"batch 1", Some(b"one".into())),
        ("", b"batch 2", Some(b"two".into())),
        ("", &[255; 65_536], Some(pattern(1 << 20))),
        ("", b"was large", Some(b"small".into())),
        ("cleared", b"old", None),
        ("cleared", b"new", Some(b"since".into())),
        ("größe", b"large", Some(patched)),
        ("größe", b"later", Some(pattern(1_100_000))),
    ] {
        let value = store.pool(pool).unwrap().get(key).await.unwrap();
        assert!(value.as_deref() == expected.as_deref(), "{pool}: {}", key.escape_ascii());
    }
    let marked = store.pool("größe").unwrap().get("marked").await.unwrap().unwrap();
    assert_eq!(
        (&*marked, marked.flags(), marked.expiry(), marked.is_stale()),
        (&b"all"[..], 7, Some(far()), true)
    );
    assert_eq!((marked.is_claimed(), marked.version() == 42.into()), (is_original, is_original));
    for (pool, count) in [("cleared", 1), ("größe", 3), ("plugins", 4)] {
        // A lost key may have been of any pool, and is an item of each scan.
        let keys = store.pool(pool).unwrap().blocking().keys("").filter(Result::is_ok);
        assert_eq!(keys.count(), count, "{pool}");
    }

    // The first layer is a module that this release's SDK built.
    let (pool, plugins) = (
        store.pool("plugins").unwrap(),
        Plugins::open(store, make::options(Options::new())).unwrap(),
    );
    let listed = plugins.list(&pool).unwrap();
    let listed =
        listed.iter().map(|one| (&*one.name, one.module_bytes > 0, one.options.has_ordered_index));
    assert!(listed.eq([("versions", true, false), ("quiet", false, true)]));
    assert_eq!(plugins.invoke(&pool, "report", "get 1").await.unwrap(), "draft");
    assert_eq!(plugins.invoke_put(&pool, "report", "again", "save").await.unwrap(), "3\n");
}

#[tokio::test]
async fn a_killed_store_of_format_1_recovers_and_is_repaired() {
    let directory = scratch();
    let (path, repaired) = (place(&directory, "killed"), directory.path().join("repaired"));
    assert!(make::has_every_kind(&unpack("killed")));
    assert_eq!(harms(Store::builder(&path)), [Harm::Lost]);
    Store::builder(&repaired).repair(Store::builder(&path), drop).unwrap();
    has_all(&Store::builder(repaired).open().unwrap(), false).await;

    let store = Store::builder(&path).open().unwrap();
    assert!(matches!(store.get(make::VICTIM).await, Err(Error::Damaged { .. })));
    has_all(&store, true).await;
    store.close().await.unwrap();
    assert_eq!(harms(Store::builder(&path)), [Harm::Lost]);
}

#[tokio::test]
async fn a_closed_store_of_format_1_on_two_devices_opens() {
    let directory = scratch();
    let builder = Store::builder(place(&directory, "second")).device(place(&directory, "first"));
    assert_eq!(harms(builder.clone()), []);
    has_all(&builder.open().unwrap(), true).await;
}

#[tokio::test]
async fn records_of_format_1_survive_being_moved_in_a_full_store_that_is_then_killed() {
    let directory = scratch();
    let (path, killed) = (place(&directory, "killed"), directory.path().join("copy"));
    let store = Store::builder(&path).open().unwrap().blocking();
    let pool_bytes = || store.pools().iter().find(|pool| &*pool.name == "plugins").unwrap().bytes;
    let (before, filler) = (pool_bytes(), vec![0; 50_000]);
    let keys =
        (0u32..).take_while(|key| store.put(key.to_le_bytes(), &filler).is_ok()).count() as u32;
    // A moved record has the shorter header of format 2.
    let overwrites = (0..keys).cycle().step_by(7).take(5000).take_while(|_| pool_bytes() == before);
    overwrites.for_each(|key| _ = store.put(key.to_le_bytes(), &filler).unwrap());
    assert!(pool_bytes() < before);
    let mut writes = 0;
    while std::mem::replace(&mut writes, store.stats().device_writes) != writes {
        std::thread::sleep(Duration::from_millis(300));
    }
    std::fs::copy(&path, &killed).unwrap();
    store.close().unwrap();
    for path in [path, killed] {
        assert_eq!(harms(Store::builder(&path)), [Harm::Lost]);
        let store = Store::builder(&path).open().unwrap();
        (0..keys).for_each(|key| assert!(store.blocking().delete(key.to_le_bytes()).unwrap()));
        has_all(&store, true).await;
    }
}

#[tokio::test]
async fn a_backup_of_format_1_is_restored() {
    let directory = scratch();
    let builder = Store::builder(directory.path().join("restored"));
    assert_eq!(builder.clone().restore(&unpack("backup")[..]).unwrap().keys, 15);
    has_all(&builder.open().unwrap(), false).await;
}
