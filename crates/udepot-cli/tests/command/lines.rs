use serde_json::json;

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
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [CLEAN.as_bytes(), CLEAN.trim_end().as_bytes(), windows.as_bytes(), &wide] {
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
        (r#"{"Key":"a","value":"1"}"#, "unknown field `Key`"),
        (r#"{"key":"a"}"#, "it has neither `value` nor `value_base64`"),
        (r#"{"key":"a","value":7}"#, "invalid type: integer `7`, expected a string"),
        (r#"{"key":"a","value_base64":"?"}"#, "`value_base64` is not base64"),
        ("", ""),
        (r#"["a","1"]"#, "it is not a JSON object"),
        (r#"{"key":"a","value":"1","pool":"\u001b"}"#, "a pool's name"),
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
    assert_eq!(ran.text(), "Stored 2 keys. Skipped 10 bad lines.\n");
    assert_eq!(site.content("s").len(), 2);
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
