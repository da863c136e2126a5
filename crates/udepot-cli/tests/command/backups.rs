use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use crate::{Site, furnish};

#[test]
fn a_backup_restores_into_any_size_through_a_file_or_a_pipe() {
    let site = Site::new();
    furnish(&site);
    site.ok("backup s file");
    assert_eq!(site.ok("restore file large --size 2G --json").last()["keys"], 5);
    site.feed("restore - piped", &site.ok("backup s -").output).ends(0, "");
    for copy in ["large", "piped"] {
        assert!(site.content(copy) == site.content("s"));
        assert_eq!(
            site.ok(&format!("pool list {copy} --json")).last(),
            site.ok("pool list s --json").last()
        );
        site.ok(&format!("check {copy}"));
    }
    assert_eq!(site.path("piped").metadata().unwrap().len(), 64 << 20);
}

#[test]
fn a_damaged_or_cut_backup_is_refused_and_leaves_nothing() {
    let site = Site::new();
    furnish(&site);
    let (backup, store) = (site.ok("backup s -").output, site.read("s"));
    let frame = |number: usize| 12 + number * (256 << 10);
    for end in [11, 12, 30, frame(1), frame(20), backup.len() - 1] {
        site.feed("restore - s --force", &backup[..end]).ends(4, "it is cut off");
    }
    for at in [2, 14, 17, 40, backup.len() / 2, backup.len() - 1] {
        let mut damaged = backup.clone();
        damaged[at] ^= 4;
        site.feed("restore - new", &damaged)
            .ends(4, if at < 8 { "not a" } else { "it is damaged" });
    }
    site.feed("restore - new", &[&backup[..frame(3)], &backup[frame(4)..]].concat())
        .ends(4, "damaged");
    site.feed("restore - new", &[&backup[..], b"\n"].concat()).ends(4, "something follows");
    site.feed("verify -", &[&backup[..], &[0; 8], b"the rest of a drive"].concat()).ends(0, "");
    site.feed("verify -", &backup[..backup.len() - 10]).ends(4, "it is cut off");
    assert_eq!(site.feed("verify - --json", &backup).ends(0, "").figures(["keys"]), [5]);
    site.run("restore - new").ends(4, "not a uDepot backup");
    assert_eq!(site.files(), ["s"]);
    assert!(site.read("s") == store);
}

#[test]
fn nothing_is_overwritten_unasked() {
    let site = Site::new();
    site.ok("put s k old");
    site.ok("backup s file");
    site.ok("put s k new");
    std::fs::write(site.path("notes"), "mine").unwrap();
    site.run("restore file s").ends(3, "--force replaces it");
    site.run("restore file notes --force").ends(2, "not a uDepot store");
    site.run("backup s notes").ends(3, "--force replaces it");
    site.run("export s ./s --force").ends(2, "the store itself");
    site.ok("format other --size 32M");
    site.run("backup other s --force").ends(2, "is another store");
    site.run("check file").ends(2, "is a uDepot backup");
    site.run("restore file -").ends(2, "not a pipe");
    site.run("restore file nowhere/s").ends(2, "cannot create");
    let open = site.open("s");
    site.run("restore file s --force").ends(6, "in use");
    drop(open);
    assert_eq!((site.ok("get s k").text(), &site.read("notes")[..]), ("new", &b"mine"[..]));

    std::os::unix::fs::symlink("s", site.path("link")).unwrap();
    site.ok("restore file link --force");
    assert_eq!(site.ok("get s k").text(), "old");
}

#[test]
fn a_store_that_is_too_small_is_not_made() {
    let site = Site::new();
    site.feed("put s k", &vec![1; 20 << 20]).ends(0, "");
    site.feed("restore - small --size 32M", &site.ok("backup s -").output).ends(5, "raise --size");
    assert_eq!(site.files(), ["s"]);
}

#[test]
fn a_restore_that_is_killed_leaves_nothing() {
    let site = Site::new();
    furnish(&site);
    let backup = site.ok("backup s -").output;
    let mut child = site.command("restore - new").spawn().unwrap();
    // A pipe holds far less, so the store exists once this returns.
    child.stdin.as_mut().unwrap().write_all(&backup[..backup.len() - 1]).unwrap();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(site.files(), ["s"]);
}

#[test]
fn a_file_that_is_replaced_keeps_its_permissions_and_a_store_its_limits() {
    let site = Site::new();
    site.ok("format wide --size 32M --max-size 1T --max-keys 1000");
    site.ok("backup wide file");
    for (command, name) in [("restore file s --force", "s"), ("backup s file --force", "file")] {
        std::fs::set_permissions(site.path(name), Permissions::from_mode(0o640)).unwrap();
        site.ok(command);
        assert_eq!(site.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }
    site.ok("repair s repaired");
    let info = |name| site.ok(&format!("info {name} --json")).last();
    assert_eq!([info("s"), info("repaired")], [info("wide"), info("wide")]);
}

#[test]
fn an_empty_file_does_not_pass_on_its_permissions() {
    let site = Site::new();
    for (command, name) in [("backup s", "file"), ("export s", "lines"), ("restore file", "new")] {
        std::fs::write(site.path(name), "").unwrap();
        std::fs::set_permissions(site.path(name), Permissions::from_mode(0o644)).unwrap();
        site.ok(&format!("{command} {name}"));
        assert_eq!(site.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn after_a_restore_or_a_repair_old_versions_fail_and_new_ones_fit_32_bits() {
    let site = Site::new();
    let mut versions = BTreeSet::from(site.ok("put s k v --json").figures(["version"]));
    site.ok("backup s file");
    for command in ["restore file s --force", "restore file s --force", "repair old s --force"] {
        std::fs::copy(site.path("s"), site.path("old")).unwrap();
        site.ok(command);
        for old in &versions {
            site.run(&format!("put s k stale --if-version {old}")).ends(3, "condition");
        }
        for command in ["get s k --json", "put s k v --json"] {
            let [version] = site.ok(command).figures(["version"]);
            assert!(version < 1 << 31 && versions.insert(version), "{version}");
        }
    }
}
