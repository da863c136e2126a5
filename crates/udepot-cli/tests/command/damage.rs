use std::io::Write;

use serde_json::{Value, json};

use crate::{Ran, Site, bytes, furnish};

/// Flips a bit in the last copy of `needle`.
fn flip(site: &Site, needle: &[u8]) {
    let mut image = site.read("s");
    let at = memchr::memmem::rfind(&image, needle).unwrap();
    image[at + 3] ^= 1;
    std::fs::write(site.path("s"), image).unwrap();
}

fn keys_of(ran: &Ran, finding: &str) -> Vec<Value> {
    let found = ran.objects().into_iter().filter(|object| object["finding"] == finding);
    found.map(|object| object["key"].clone()).collect()
}

#[test]
fn a_killed_store_passes_and_is_not_written() {
    let site = Site::new();
    furnish(&site);
    let mut child = site.command("put s unfinished").spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(&bytes(2, 12 << 20)).unwrap();
    child.kill().and_then(|()| child.wait()).unwrap();
    let before = site.read("s");
    let summary = site.ok("check s --json").objects();
    assert_eq!((summary.len(), &summary[0]["keys"]), (1, &json!(5)));
    site.ok("repair s new");
    assert!(site.read("s") == before && site.content("new") == site.content("s"));
}

#[test]
fn damaged_values_are_named_and_never_replaced_by_older_ones() {
    let site = Site::new();
    furnish(&site);
    site.ok("put s greeting the-second-greeting");
    site.ok("export s whole");
    let whole = site.read("whole");
    flip(&site, b"the-second-greeting");
    flip(&site, &bytes(1, 9 << 20)[5 << 20..][..32]);
    let lost = [json!("greeting"), json!("film")];
    assert_eq!(keys_of(&site.run("check s --json").ends(4, ""), "lost"), lost);
    site.run("get s greeting").ends(4, "damaged at byte");
    site.run("backup s file").ends(4, "not whole");
    assert_eq!(site.run("export s").ends(4, "damaged at byte").objects().len(), 3);

    site.run("export s whole --force").ends(4, "was left as it is");
    assert!(site.read("whole") == whole);
    let repair = site.run("repair s new --json").ends(8, "");
    assert!(lost.iter().all(|key| keys_of(&repair, "lost").contains(key)));
    assert_eq!(["keys", "lost", "doubtful"].map(|name| repair.last()[name].clone()), [3, 2, 0]);
    site.run("get new greeting").ends(1, "absent");
    site.ok("check new");
    assert_eq!(site.files(), ["new", "s", "whole"]);
}

#[test]
fn a_damaged_key_is_counted_and_costs_no_other() {
    let site = Site::new();
    let lines: String =
        (0..100).map(|i| format!("{{\"key\":\"key-{i:03}\",\"value\":\"v\"}}\n")).collect();
    site.feed("import s", lines.as_bytes()).ends(0, "");
    flip(&site, b"key-050");
    assert_eq!(site.run("check s --json").ends(4, "").last()["lost"], 1);
    assert_eq!(site.run("list s").ends(4, "unreadable").text().lines().count(), 99);
    let summary = site.run("repair s new --json").ends(8, "").last();
    assert_eq!(["keys", "lost", "doubtful"].map(|name| summary[name].clone()), [99, 1, 0]);
}

/// Makes every checkpoint in the file unreadable.
fn lose_checkpoints(site: &Site) {
    let mut image = site.read("s");
    for at in memchr::memmem::find_iter(&image.clone(), b"uDck") {
        image[at - 4..][..4096].fill(0);
    }
    std::fs::write(site.path("s"), image).unwrap();
}

#[test]
fn without_its_checkpoint_a_young_store_is_rebuilt_exactly() {
    let site = Site::new();
    furnish(&site);
    site.ok("delete s greeting");
    site.ok("put s k v --pool empty");
    site.ok("pool drop s empty");
    let (content, pools) = (site.content("s"), site.ok("pool list s --json").last());
    lose_checkpoints(&site);
    site.run("get s greeting").ends(4, "udepot repair");
    site.run("check s").ends(4, "");
    site.ok("repair s new");
    assert!(site.content("new") == content);
    assert_eq!(site.ok("pool list new --json").last(), pools);
}

#[test]
fn whatever_comes_back_is_reported() {
    let site = Site::new();
    let store = site.open("s");
    store.put("deleted", "old").unwrap();
    store.put("kept", bytes(1, 1 << 20)).unwrap();
    store.put("also kept", bytes(2, 1 << 20)).unwrap();
    // The tombstone goes into a segment that holds nothing else for long.
    for turn in 0..100 {
        store.put("churn", bytes(turn, 1 << 20)).unwrap();
        if turn == 4 {
            store.delete("deleted").unwrap();
        }
    }
    drop(store);
    assert_eq!(site.ok("repair s exact --json").last()["keys"], 3);
    lose_checkpoints(&site);
    let doubtful = keys_of(&site.run("repair s new --json").ends(8, ""), "doubtful");
    assert_eq!(site.ok("get new deleted").output, b"old");
    assert!(
        doubtful.contains(&json!("deleted")) && !doubtful.contains(&json!("churn")),
        "{doubtful:?}"
    );
    assert!(site.ok("get new churn").output == bytes(99, 1 << 20));
}

#[test]
fn a_truncated_store_is_repaired_from_what_is_left() {
    let site = Site::new();
    furnish(&site);
    let content = site.content("s");
    std::fs::File::options().write(true).open(site.path("s")).unwrap().set_len(40 << 20).unwrap();
    site.run("check s").ends(4, "truncated");
    site.run("repair s s --force").ends(2, "another path");
    site.ok("repair s new");
    assert!(site.content("new") == content);
}

#[test]
fn a_loss_of_unknown_size_is_not_given_as_a_count_of_keys() {
    let site = Site::new();
    let store = site.open("s");
    (0..200u8).for_each(|key| _ = store.put([key], bytes(key.into(), 50_000)).unwrap());
    drop(store);
    std::fs::File::options().write(true).open(site.path("s")).unwrap().set_len(4 << 20).unwrap();
    let repair = site.run("repair s new").ends(8, "");
    assert!(repair.text().contains(", and an unknown number in"), "{}", repair.text());
}
