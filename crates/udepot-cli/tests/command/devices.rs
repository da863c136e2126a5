use serde_json::{Value, json};

use crate::Site;

fn object(site: &Site, arguments: &str) -> Value {
    serde_json::from_slice(&site.ok(&format!("{arguments} --json")).output).unwrap()
}

#[test]
fn every_command_takes_several_devices() {
    let site = Site::new();
    site.ok("put s k v");
    site.run("grow missing --add t").ends(2, "does not exist");
    assert_eq!(object(&site, "grow s --add t --add u")["capacity_bytes"], json!(3 * (64 << 20)));
    site.run("get s k --data u").ends(2, "/t\"");
    assert_eq!(site.ok("get u k --data s --data t").output, b"v");
    assert_eq!(object(&site, "info t --data u --data s")["devices"], json!(3));
    site.ok("check t --data u --data s");
    site.ok("backup t --data u --data s b");
    site.ok("restore b x --data y");
    assert_eq!(site.ok("get y k --data x").output, b"v");
    site.run("get y k --data s").ends(2, "another store");
    site.run("repair x z --damaged-data y --data y").ends(2, "another path");
    site.ok("repair x z --damaged-data y");
    assert_eq!(site.ok("get z k").output, b"v");
}

#[test]
fn a_probe_says_which_back_ends_work_and_why_not() {
    let site = Site::new();
    let probe = object(&site, "info --probe s");
    assert_eq!((&probe["kind"], &probe["size_bytes"]), (&json!("file"), &json!(64 << 20)));
    assert_eq!(probe["backends"][probe["recommended"].as_str().unwrap()]["works"], json!(true));
    assert!(probe["backends"]["passthrough"]["why_not"].as_str().unwrap().contains("NVMe"));
    assert!(site.ok("info --probe .").text().contains("choose --io "));
    site.run("info --probe no/such").ends(2, "no/such");
    assert_eq!(site.files(), ["s"]);
}
