use serde_json::json;

use crate::{Site, bytes, furnish};

#[test]
fn values_come_back_byte_for_byte_whole_and_by_range() {
    let site = Site::new();
    furnish(&site);
    assert_eq!(site.ok("get s greeting").output, b"hello");
    assert_eq!(site.ok("get s greeting --pool users").output, b"hi");
    assert_eq!(site.ok("get s /wA= --base64").output, [0, 255]);
    let film = bytes(1, 9 << 20);
    assert!(site.ok("get s film --pool users").output == film);
    assert!(
        site.ok("get s film --pool users --offset 3M --length 1M").output == film[3 << 20..4 << 20]
    );
    assert_eq!(site.ok("get s greeting --offset 9").output, b"");
    assert_eq!(site.ok("list s --prefix g").text(), "greeting\n");
    assert!(site.ok("list s").text().contains("\\xff\\x00\n"));
    assert!(site.ok("list s --json").objects().contains(&json!({ "key_base64": "/wA=" })));
}

#[test]
fn each_failure_has_its_status_and_names_its_cause() {
    let site = Site::new();
    let version = site.ok("put s k v --json").last()["version"].as_u64().unwrap();
    assert_eq!(
        site.ok("get s k --json").last(),
        json!({ "key": "k", "value": "v", "version": version })
    );
    site.run("get s other").ends(1, "\"other\" is absent");
    site.run("delete s other --json").ends(1, r#""status":1"#);
    site.run("get s k --pool nowhere").ends(1, "no pool called");
    site.run("get s --json").ends(2, r#""status":2"#);
    site.run("get missing k").ends(2, "does not exist");
    site.run("put s k --file missing").ends(2, "cannot open");
    site.run("grow s --size 32M").ends(2, "to shrink a store");
    site.run("grow s --size 1T").ends(2, "formatted to grow to at most");
    site.run("put s k w --if-absent").ends(3, "condition does not hold");
    site.run(&format!("delete s k --if-version {}", version + 1)).ends(3, "condition");
    site.run("format s").ends(3, "already exists");
    site.feed("put s k", &vec![0; 60 << 20]).ends(5, "the store is full");
    site.run("info s --memory 1M").ends(5, "needs a memory limit of at least");
    let open = site.open("s");
    site.run("get s k").ends(6, "in use");
    drop(open);
    assert_eq!(site.ok("get s k").output, b"v");
    site.ok(&format!("delete s k --if-version {version}"));
    assert_eq!(site.files(), ["s"]);
}

#[test]
fn info_shows_growth_and_pools_and_reading_changes_no_byte() {
    let site = Site::new();
    furnish(&site);
    site.ok("grow s --size 128M");
    site.ok("pool clear s ''");
    site.ok("pool drop s empty");
    site.ok("pool quota s users");
    let before = site.read("s");
    let info = site.ok("info s --json").last();
    assert_eq!((&info["capacity_bytes"], &info["keys"]), (&json!(128 << 20), &json!(2)));
    assert_eq!(info["pools"], site.ok("pool list s --json").last()["pools"]);
    assert_eq!(info["pools"].as_array().unwrap().len(), 2);
    assert_eq!(info["pools"][1]["quota_bytes"], json!(null));
    let picture = site.ok("info s").text().lines().nth(8).unwrap().trim().to_owned();
    assert_eq!(json!(picture.chars().count()), info["segments"]);
    assert!(picture.contains('█') && picture.contains('C') && picture.ends_with('·'), "{picture}");
    for read in ["list s", "export s", "backup s -", "check s", "get s film --pool users"] {
        site.ok(read);
    }
    assert!(site.read("s") == before);
}

#[test]
fn every_command_has_an_example_and_is_completed() {
    let site = Site::new();
    let script = site.ok("completions bash");
    for command in
        "format info get put delete list pool grow check repair backup restore import export"
            .split(' ')
    {
        assert!(
            site.ok(&format!("{command} --help"))
                .text()
                .contains(&format!("\n  udepot {command} "))
        );
        assert!(script.text().contains(&format!("udepot,{command})")));
    }
}
