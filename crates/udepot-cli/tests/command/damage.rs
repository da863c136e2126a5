use std::io::{Read, Write};

use serde_json::json;

use crate::remote::served;
use crate::{Ran, Site, TWO_BITS, bytes, furnish};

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
    site.invert(b"the-second-greeting", TWO_BITS);
    site.invert(&bytes(1, 9 << 20)[5 << 20..][..32], TWO_BITS);
    let lost = [json!("film"), json!("greeting")];
    // The check's threads report their findings in any order.
    let mut found = site.run("check s --json").ends(4, "").keys_of("lost");
    found.sort_by_key(ToString::to_string);
    assert_eq!(found, lost);
    site.run("get s greeting").ends(4, "damaged at byte");
    let repair = site.run("repair s new --json").ends(8, "");
    assert!(lost.iter().all(|key| repair.keys_of("lost").contains(key)));
    assert_eq!(["keys", "lost", "doubtful"].map(|name| repair.last()[name].clone()), [3, 2, 0]);
    site.run("get new greeting").ends(1, "absent");
    site.ok("check new");
    assert_eq!(site.files(), ["new", "s"]);
}

#[test]
fn a_damaged_key_is_counted_and_costs_no_other() {
    let site = Site::new();
    let lines: String =
        (0..100).map(|i| format!("{{\"key\":\"key-{i:03}\",\"value\":\"v\"}}\n")).collect();
    site.feed("import s", lines.as_bytes()).ends(0, "");
    site.invert(b"key-050", TWO_BITS);
    assert_eq!(site.run("check s --json").ends(4, "").last()["lost"], 1);
    assert_eq!(site.run("list s").ends(4, "unreadable").text().lines().count(), 99);
    let summary = site.run("repair s new --json").ends(8, "").last();
    assert_eq!(["keys", "lost", "doubtful"].map(|name| summary[name].clone()), [99, 1, 0]);
}

/// Makes every checkpoint in the file unreadable.
fn lose_checkpoints(site: &Site) {
    site.edit(|image| {
        for at in memchr::memmem::find_iter(&image.clone(), b"uDCP") {
            image[at - 4..][..4096].fill(0);
        }
    });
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
    let doubtful = site.run("repair s new --json").ends(8, "").keys_of("doubtful");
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

#[test]
fn a_backup_and_an_export_save_all_but_what_is_damaged() {
    let site = Site::new();
    furnish(&site);
    site.ok("put s unreadable-key v");
    site.ok("put s named unreadable-value");
    site.feed("put s sound-film", &bytes(2, 2 << 20)).ends(0, "");
    site.ok("backup s nightly");
    site.ok("export s lines");
    let (whole, mut rest) = (["nightly", "lines"].map(|name| site.read(name)), site.content("s"));
    rest.retain(|line| !["unreadable", "\"film\""].iter().any(|word| line.contains(word)));
    for needle in [b"unreadable-key", &b"unreadable-value"[..], &bytes(1, 9 << 20)[5 << 20..][..32]]
    {
        site.invert(needle, 1);
    }
    let save = |at: &str| {
        let backup = site.run(&format!("backup {at} nightly --force --json")).ends(8, "");
        for ran in [backup, site.run("verify nightly --json").ends(8, "")] {
            let mut lost = ran.keys_of("lost");
            lost.sort_by_key(ToString::to_string);
            assert_eq!(lost, ["film", "named"]);
            assert_eq!(ran.figures(["keys", "lost", "gaps"]), [5, 2, 1]);
        }
        site.run("restore nightly new --force").ends(8, "");
        assert!(site.content("new") == rest);
        let export = site.run(&format!("export {at} lines --force --json")).ends(8, "damaged");
        assert_eq!(export.figures(["keys"]), [5]);
    };
    save("s");
    served(&site, None, save);
    assert!(["nightly", "lines"].map(|name| site.read(&format!("{name}.before-damage"))) == whole);
    site.ok("verify nightly.before-damage");

    // Once the keys are mended, the next damage keeps the backup of the night before.
    site.ok("restore nightly.before-damage mended");
    site.ok("put mended later v");
    site.ok("backup mended nightly --force");
    let later = site.read("nightly");
    site.run("backup s nightly --force").ends(8, "");
    assert!(site.read("nightly.before-damage") == later);
    assert!(site.read("nightly.before-damage.1") == whole[0]);
}

/// Exports a large value and then another pool. In the middle of the value, reads start to fail
/// from the offset that `first_bad` makes of the place of the value's end.
fn export_while_reads_fail(first_bad: impl FnOnce(u64) -> u64) -> Ran {
    let (site, film) = (Site::of_size("32M"), bytes(1, 9 << 20));
    site.ok("pool create s users");
    site.ok("put s sound v --pool users");
    site.feed("put s film", &film).ends(0, "");
    let end = memchr::memmem::rfind(&site.read("s"), &film[film.len() - 32..]).unwrap();
    let mut child = site.command("export s").spawn().unwrap();
    // The value's first line is far longer than a pipe holds, so its last part is not read yet.
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let store = std::fs::File::options().write(true).open(site.path("s")).unwrap();
    store.set_len(first_bad(end as u64)).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_bad_sector_in_a_large_value_costs_an_export_only_that_key() {
    let export = export_while_reads_fail(|end| end - 8192);
    let export = export.ends(8, "the value of \"film\" is unreadable: cannot read");
    assert!(export.text().ends_with("{\"pool\":\"users\",\"key\":\"sound\",\"value\":\"v\"}\n"));
}

#[test]
fn a_device_that_has_gone_ends_an_export() {
    let export = export_while_reads_fail(|_| 0).ends(7, "cannot read");
    assert!(!export.errors.contains("unreadable"), "{}", export.errors);
}

#[test]
fn check_and_repair_take_a_back_end() {
    let site = Site::new();
    site.ok("put s k v --io blocking");
    assert_eq!(site.ok("info s --io blocking --json").last()["backend"], "blocking");
    site.ok("check s --io mapped");
    site.ok("repair s new --io blocking --damaged-io mapped");
    for command in [
        "check s --io polled",
        "repair s other --io polled --damaged-io auto",
        "repair s other --damaged-io polled",
    ] {
        site.run(command).ends(2, "the polled back end needs");
    }
    assert_eq!(site.files(), ["new", "s"]);
}
