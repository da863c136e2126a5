//! Ordinary mistakes get status 2 and a hint, and leave no file behind.

use crate::Site;
use crate::remote::served;

#[test]
fn swapped_arguments_are_named() {
    let site = Site::new();
    site.ok("put s k v");
    site.ok("backup s file");
    site.ok("export s lines");
    let before = [site.read("s"), site.read("file")];
    for command in [
        "restore s file",
        "restore s file --force",
        "restore new file",
        "backup file s --force",
        "backup new s",
        "export new s",
        "import lines s",
        "repair new s",
        "get k s",
        "pool create users s",
    ] {
        site.run(command).ends(2, "are the arguments swapped?");
    }
    site.run("verify s").ends(2, "`udepot check`");
    site.run("check file").ends(2, "`udepot verify`");
    site.run("restore lines new").ends(2, "not a uDepot backup");
    site.feed("restore - new", b"\x28\xb5\x2f\xfd...").ends(2, "decompress it");
    assert_eq!(site.files(), ["file", "lines", "s"]);
    assert!([site.read("s"), site.read("file")] == before);
}

#[test]
fn a_mistyped_path_creates_nothing() {
    let site = Site::new();
    site.ok("backup s file");
    let before = site.read("s");
    for command in [
        "put typo k v",
        "put s k v --data typo",
        "import typo",
        "import s --data typo",
        "convert typo --mode cache",
        "convert s --mode cache --data typo",
        "grow typo --size 1G",
        "grow s --data typo --add other",
        "pool create typo users",
        "backup typo other",
        "repair typo other",
    ] {
        site.run(command).ends(2, "\"typo\" does not exist");
    }
    for command in ["format typo", "restore file typo", "repair s typo", "grow s --add typo"] {
        site.run(&format!("{command} --format-device")).ends(2, "no drive at \"typo\"");
    }
    assert_eq!(site.files(), ["file", "s"]);
    assert!(site.read("s") == before);
}

#[test]
fn growing_past_the_maximum_gives_the_request_the_limit_and_the_way_out() {
    let site = Site::new();
    let [limit] = site.ok("info s --json").figures(["max_capacity_bytes"]);
    let grow = |at: &str| {
        let errors = site.run(&format!("grow {at} --size 16G")).ends(2, "").errors;
        let parts = [&(16u64 << 30).to_string(), &limit.to_string(), "restore it"];
        assert!(parts.iter().all(|part| errors.contains(part)), "{errors}");
        assert!(!errors.contains("the capacity is"), "{errors}");
    };
    grow("s");
    served(&site, None, grow);
}
