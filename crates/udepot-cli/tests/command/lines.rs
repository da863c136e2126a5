use std::io::Write;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::remote::served;
use crate::{Site, furnish};

const CLEAN: &str = "{\"key\":\"größe\",\"value\":\"a\\nb\"}\n{\"key\":\"k\",\"value_base64\":\"AP8=\",\"flags\":3}\n";

#[test]
fn an_export_imports_to_the_same() {
    let site = Site::new();
    furnish(&site);
    site.ok("export s file");
    site.ok("format new --size 64M");
    assert_eq!(site.ok("import new file --json").last()["stored"], 5);
    assert!(site.content("new") == site.content("s"));
    assert_eq!(site.content("s").len(), 6, "the film takes two lines");
}

#[test]
fn a_file_as_an_editor_saves_it_gives_the_same_as_a_clean_one() {
    let windows = format!("\u{feff}\r\n{}  \r\n", CLEAN.replace('\n', "\r\n\r\n"));
    let joined = CLEAN.replace("\n{", "\n\u{feff}{").replace(":3}", ":3.0}");
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [
        CLEAN.as_bytes(),
        CLEAN.trim_end().as_bytes(),
        windows.as_bytes(),
        joined.as_bytes(),
        &wide,
    ] {
        let site = Site::new();
        site.feed("import s", file).ends(0, "");
        assert_eq!(site.content("s").join("\n") + "\n", CLEAN);
    }
}

#[test]
fn bad_lines_are_named_by_number_and_the_others_are_stored() {
    let site = Site::new();
    let long = format!(r#"{{"key":"{}","value":""}}"#, "k".repeat(70_000));
    let lines = [
        (r#"{"key":"first","value":"1"}"#, ""),
        (r#"{"key":"a","value":"#, "EOF while parsing"),
        (r#"{"Key":"a","value":"1"}"#, "Key: unknown field `Key`"),
        (r#"{"key":"a"}"#, "it has neither `value` nor `value_base64`"),
        (r#"{"key":"a","value":7}"#, "value: invalid type: integer `7`, expected a string"),
        (r#"{"key":"a","value_base64":"?"}"#, "`value_base64` is not base64"),
        ("", ""),
        (r#"["a","1"]"#, "it is not a JSON object"),
        (r#"{"key":"a","value":"1","pool":"\u001b"}"#, "a pool's name"),
        (r#"{"key":"first","value":"","expires_ms":1893456000}"#, "`expires_ms` is too small"),
        (r#"{"key":"first","value":"","expires_ms":1.6e12}"#, ""),
        (r#"{"key":"a","value":"","flags":1.5}"#, "flags: it must be a whole number"),
        ("{\"key\":\"a\",\"value\":\"\"}\r{}", "its objects are parted by CR"),
        ("{\0}", "it is not UTF-8"),
        (&long, "the key has 70000 bytes"),
        (
            r#"{"key":"a","value":"1","offset":0,"total_bytes":2}"#,
            "the value that starts here lacks",
        ),
        (r#"{"key":"b","value":"1","offset":1,"total_bytes":2}"#, "the part before this one"),
        (r#"{"key":"last","value":"2"}"#, ""),
    ];
    let ran = site.feed("import s", lines.map(|(line, _)| line).join("\n").as_bytes()).ends(8, "");
    for (number, (_, cause)) in (1..).zip(lines) {
        assert_eq!(
            ran.errors.contains(&format!("line {number}: {cause}")),
            !cause.is_empty(),
            "{}",
            ran.errors
        );
    }
    assert_eq!(
        ran.text(),
        "Stored 2 keys. Passed over 1 that had expired. Skipped 14 bad lines.\n"
    );
    assert_eq!(site.content("s").len(), 2);
    site.feed("import s", b"\x1f\x8b\x08").ends(2, "gzip");
    site.feed("import s --pool a", br#"{"pool":"b","key":"","value":""}"#).ends(8, "another pool");
}

#[test]
fn an_import_that_fills_its_pool_says_exactly_what_was_stored() {
    let site = Site::new();
    site.ok("pool create s small --quota 2M");
    let lines: String = (1..5000)
        .map(|i| json!({ "key": i.to_string(), "value": "v".repeat(1000) }).to_string() + "\n")
        .collect();
    let said = site.feed("import s --pool small --json", lines.as_bytes()).ends(5, "quota").last();
    let stored = said["stored"].as_u64().unwrap();
    assert!(stored > 1000 && said["stopped_at_line"] == stored + 1);
    let mut keys: Vec<u64> =
        site.ok("list s --pool small").text().lines().map(|key| key.parse().unwrap()).collect();
    keys.sort();
    assert!(keys.into_iter().eq(1..=stored));
}

#[test]
fn an_import_splits_its_batches_for_a_store_that_pads_its_records() {
    // This store pads each record to 512 bytes, and its commits hold 2.25 MiB.
    let site = Site::of_size("64M --max-size 32T --max-keys 17000");
    let lines: String = (1..=6500)
        .map(|i| json!({ "key": i.to_string(), "value": "v" }).to_string() + "\n")
        .collect();
    let import = |at: &str, pool: &str| {
        site.feed(&format!("import {at} --pool {pool} --json"), lines.as_bytes())
    };
    assert_eq!(import("s", "local").ends(0, "").figures(["stored"]), [6500]);
    served(&site, None, |at| {
        assert_eq!(import(at, "remote").ends(0, "").figures(["stored"]), [6500])
    });
    assert_eq!(site.content("s").len(), 13_000);

    // The store fills up after a part of the split batch, and the report is still exact.
    let [stored, stop] = import("s", "last").ends(5, "full").figures(["stored", "stopped_at_line"]);
    assert!(stored > 0 && stop == stored + 1, "{stored}, {stop}");
    assert_eq!(site.ok("list s --pool last").text().lines().count() as u64, stored);
}

#[test]
fn an_import_that_a_signal_stops_says_what_was_stored() {
    let site = Site::new();
    let mut child = site.command("import s --json").spawn().unwrap();
    let lines =
        (0..20_000).map(|i| json!({ "key": i.to_string(), "value": "" }).to_string() + "\n");
    // A pipe holds far less, so the import is under way once this returns.
    child.stdin.as_mut().unwrap().write_all(lines.collect::<String>().as_bytes()).unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    let said: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), &said["stored"]),
        (Some(130), &json!(site.content("s").len()))
    );
    assert!(said["stored"] != 0 && said["stopped_at_line"] == site.content("s").len() + 1);
}
