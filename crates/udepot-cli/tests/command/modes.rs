//! Stores and caches.

use std::time::Duration;

use udepot_core::{Error, Mode, Store};

use crate::remote::served;
use crate::{Site, bytes};

fn mode(site: &Site, name: &str) -> String {
    site.ok(&format!("info {name} --json")).last()["mode"].as_str().unwrap().to_owned()
}

#[test]
fn only_convert_changes_the_mode() {
    let site = Site::new();
    site.ok("put s k v");
    assert!(site.ok("info s").text().starts_with("Mode      store\n"));
    served(&site, None, |at| {
        assert_eq!(mode(&site, at), "store");
        site.run("convert s --mode cache").ends(6, "in use");
        site.run(&format!("convert {at} --mode cache")).ends(2, "stop the server");
    });
    site.ok("convert s --mode cache");
    site.ok("format c --size 32M --mode cache");
    for command in ["put s k2 v", "import s", "grow s --size 80M", "grow c --add d", "check s"] {
        site.ok(command);
    }
    site.run("put c k v").ends(2, "lacks its device");
    site.ok("backup s file");
    site.ok("restore file restored");
    site.ok("repair s repaired");
    for name in ["s", "restored", "repaired"] {
        assert_eq!((&mode(&site, name)[..], site.content(name).len()), ("cache", 2));
        assert!(matches!(Store::builder(site.path(name)).open(), Err(Error::WrongMode { .. })));
    }
    assert_eq!(mode(&site, "c --data d"), "cache");
    site.ok("convert s --mode store");
    assert!(site.open("s").get("k").unwrap().is_some());
}

#[test]
fn a_restored_or_repaired_cache_is_no_fresher_than_its_source() {
    const DOWNTIME: Duration = Duration::from_millis(500);
    let site = Site::new();
    let serve = |name: &str, limit| {
        let builder = Store::builder(site.path(name)).mode(Mode::Cache).max_downtime(limit);
        builder.capacity(32 << 20).open_or_create().unwrap().blocking()
    };
    let cache = serve("c", DOWNTIME);
    cache.put("k", "v").unwrap();
    std::fs::write(site.path("live"), cache.backup().flat_map(Result::unwrap).collect::<Vec<_>>())
        .unwrap();
    drop(cache);
    let stopped = std::time::Instant::now();
    std::thread::sleep(DOWNTIME);
    site.ok("backup c late");
    for command in ["restore live", "restore late", "repair c"] {
        let downtime = stopped.elapsed();
        site.ok(&format!("{command} new --force"));
        assert!(serve("new", downtime * 9 / 10).get("k").unwrap().is_none(), "{command}");
        site.ok(&format!("{command} new --force"));
        assert!(serve("new", Duration::from_secs(600)).get("k").unwrap().is_some(), "{command}");
    }
}

#[test]
fn a_cache_that_may_lack_its_last_writes_is_not_copied_as_if_it_were_empty() {
    let site = Site::new();
    site.ok("convert s --mode cache");
    let cache = Store::builder(site.path("s")).mode(Mode::Cache).open().unwrap().blocking();
    cache.put("k", "v").unwrap();
    std::fs::copy(site.path("s"), site.path("copy")).unwrap();
    std::fs::write(site.path("earlier"), "last night's").unwrap();
    for command in ["backup copy file", "backup copy earlier --force", "export copy"] {
        let ran = site.run(command).ends(4, "a cache that was not closed");
        assert!(ran.ends(4, "`udepot convert \"copy\" --mode store`").output.is_empty());
    }
    assert_eq!(site.files(), ["copy", "earlier", "s"]);
    assert_eq!(site.read("earlier"), b"last night's");
    assert_eq!(site.run("repair copy new --json").ends(8, "").figures(["keys"]), [0]);
    // The repaired cache is really empty, and can be backed up.
    assert_eq!(site.ok("backup new empty --json").figures(["keys"]), [0]);
    site.ok("convert copy --mode store");
    assert_eq!(site.ok("backup copy file --json").figures(["keys"]), [1]);
}

#[test]
fn a_cache_that_is_restored_into_less_room_says_what_it_has_evicted() {
    let site = Site::new();
    let store = site.open("s");
    (0..36u8).for_each(|key| _ = store.put([key], bytes(key.into(), 1_000_000)).unwrap());
    drop(store);
    site.ok("convert s --mode cache");
    site.ok("backup s file");
    let [evicted] = site.ok("restore file new --size 32M --json").figures(["evicted"]);
    assert!(evicted > 0 && site.ok("info new --json").figures(["keys"]) == [36 - evicted]);
}
