//! Importing CSV, TSV and JSON records.

use crate::Site;

const CLEAN: &str = "id,name,city\n7,Zoë,\"Bern, CH\"\n8,\"A \"\"B\"\"\",\n";
const WHOLE: [(&str, &str); 2] = [
    ("7", r#"{"id":"7","name":"Zoë","city":"Bern, CH"}"#),
    ("8", r#"{"id":"8","name":"A \"B\"","city":""}"#),
];

/// Imports `file` into an emptied store, and demands this status, this complaint and these entries.
#[track_caller]
fn check(
    site: &Site,
    flags: &str,
    file: impl AsRef<[u8]>,
    (status, complaint): (i32, &str),
    entries: &[(&str, &str)],
) -> crate::Ran {
    site.open("s").clear().unwrap();
    let ran = site.feed(format!("import s {flags}").trim(), file.as_ref()).ends(status, complaint);
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    let stored = site.open("s").entries("").map(Result::unwrap);
    let mut stored: Vec<_> =
        stored.map(|entry| (text(&entry.key), text(&entry.value.unwrap()))).collect();
    stored.sort();
    assert!(
        stored.iter().map(|(key, value)| (&**key, &**value)).eq(entries.iter().copied()),
        "{stored:?}"
    );
    ran
}

#[test]
fn a_table_as_a_spreadsheet_saves_it_gives_the_same_as_a_clean_one() {
    let site = Site::of_size("32M");
    let semicolons = "id;name;city\n7;Zoë;Bern, CH\n8;\"A \"\"B\"\"\";\n";
    let tabs = semicolons.replace(';', "\t");
    let texts = [
        CLEAN.to_owned(),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\r"),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n\r\n")),
        format!("Users, as of May\n\n{CLEAN},,\n"),
        format!("id\n{CLEAN}"),
        format!("sep=;\n[Confidential];;\n;;\n{}", semicolons.replace('\n', ";;\r\n;;;;\r\n")),
        format!("{CLEAN}\u{feff}id,name,city\n"),
        format!("{CLEAN}\u{feff}\"id\",\"name\",\"city\"\n"),
        format!("[2024] \"Q3\" report\n{CLEAN}"),
        format!("<Users>\nSorted by,id\n{CLEAN}"),
        "\"id\", \"name\", \"city\"\n7, \"Zoë\", \"Bern, CH\" \n8, \"A \"\"B\"\"\", \n".into(),
        "id  ;name ;city\n7   ;Zoë  ;Bern, CH\n8   ;A \"B\";\n".into(),
        semicolons.replace(';', "|"),
        "id; name; city\n7; Zoë; Bern, CH\n8; A \"B\"; \n".into(),
        tabs.clone(),
    ];
    let wide = format!("\u{feff}{tabs}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in texts.map(String::into_bytes).into_iter().chain([wide]) {
        check(&site, "--key-field id", &file, (0, ""), &WHOLE);
        check(
            &site,
            "--key-field ID --value-field City",
            &file,
            (0, ""),
            &[("7", "Bern, CH"), ("8", "")],
        );
    }
    check(&site, "", "Key;Value\nk; v \n", (0, ""), &[("k", " v ")]);
    check(
        &site,
        "--key-field id",
        ",id\n0,id2\n",
        (0, ""),
        &[("id2", r#"{"column_1":"0","id":"id2"}"#)],
    );
}

#[test]
fn bad_rows_are_named_by_line_and_an_open_quote_stops_the_import() {
    let site = Site::of_size("32M");
    let rows =
        ["Title", "id,v", "", "1,\"two\nlines\"", "2", ",3", "4,a,b", "5,ok", "6,\"open", "7,lost"];
    for end in ["\n", "\r\n", "\r"] {
        let stored = [("1", "two\nlines"), ("5", "ok")];
        let ran = check(
            &site,
            "--key-field id --value-field v",
            rows.join(end),
            (2, "a quote in line 10 is never closed"),
            &stored,
        );
        for complaint in [
            "line 6: it has 1 cell, and the header has 2",
            "line 7: its key is empty",
            "line 8: it has 3 cells",
        ] {
            assert!(ran.errors.contains(complaint), "{}", ran.errors);
        }
        assert_eq!(
            ran.text(),
            "Stored 2 keys. Skipped 3 bad lines. Nothing from line 10 on was stored.\n"
        );
    }
}

#[test]
fn a_stray_quote_stops_the_import_unless_quotes_are_text() {
    let site = Site::of_size("32M");
    let flags = "--key-field id --value-field v";
    for (last, complaint) in [
        ("12\" single", "a quote in line 3 is not closed at the end of a cell"),
        ("12\"", "a quote in line 3 encloses whole rows"),
    ] {
        let file = format!("id\tv\n1\ta\n2\t\"Hello\n3\tb\n4\t{last}\n");
        let ran = check(&site, flags, &file, (2, complaint), &[("1", "a")]);
        assert_eq!(ran.text(), "Stored 1 key. Nothing from line 3 on was stored.\n");
        let all = [("1", "a"), ("2", "\"Hello"), ("3", "b"), ("4", last)];
        check(&site, &format!("{flags} --no-quotes"), &file, (0, ""), &all);
    }
    let ran = check(&site, flags, "id\tv\n1\t\"a\nb\"\n2\t\"c", (2, "line 4"), &[("1", "a\nb")]);
    assert_eq!(ran.text(), "Stored 1 key. Nothing from line 4 on was stored.\n");
}

#[test]
fn no_row_of_data_is_taken_for_a_header_and_no_header_for_data() {
    let site = Site::of_size("32M");
    let tabs = "name\tcolumns\nusers\tid,name,mail\norders\tid,total,user\n";
    let both = [
        ("orders", r#"{"name":"orders","columns":"id,total,user"}"#),
        ("users", r#"{"name":"users","columns":"id,name,mail"}"#),
    ];
    check(&site, "--key-field name", tabs, (0, ""), &both);
    let pipes = [("1", r#"{"id":"1","tags":"a|b|id|c"}"#)];
    check(&site, "--key-field id", "id,tags\n1,a|b|id|c\n", (0, ""), &pipes);

    let ann = [("1", r#"{"id":"1","name":"Ann"}"#)];
    let titled = "Report,Users\nID,4711\n\nid,name\n1,Ann\n";
    check(&site, "--key-field id", titled, (2, "line 2 or line 4 may be the header"), &[]);
    check(&site, "--key-field id --header-line 4", titled, (0, ""), &ann);
    let reordered = "id,name\n1,Ann\nname,id\nBob,2\n";
    check(&site, "--key-field id", reordered, (2, "line 3 looks like the header"), &ann);

    let long = format!("id,name\n{}", "1,Ann\n".repeat(20_000));
    let second = format!("{long}\nid,city\n1,Bern\n");
    check(&site, "--key-field id", second, (2, "line 20003 looks like the header"), &ann);
    let latin = [long.as_bytes(), b"2,Zo\xeb\n3,Zo\xeb\n"].concat();
    let ran = check(&site, "--key-field id", latin, (2, "line 20002: it is not UTF-8"), &ann);
    assert_eq!(ran.errors.lines().count(), 1);
    let wide = format!("id{}\n", ",column".repeat(10_000));
    check(&site, "--key-field id", wide, (2, "64 KiB have no whole row"), &[]);
}

#[test]
fn json_records_give_the_same_in_every_layout() {
    let site = Site::of_size("32M");
    let (long, float) =
        (r#"{"id":18446744073709551617,"v":"a \" \\"}"#, r#"{"id":7.0,"v":[1.10,{"b":null}]}"#);
    let spread = |record: &str| record.replace('{', "{\r\n  ").replace(':', ": ");
    for file in [
        format!("{long}\n\n{float}"),
        format!("[{long},{float}]"),
        format!("{long}{float}"),
        format!("{}\n{float}", long.replace(',', ",\n ")),
        format!("\u{feff} [\n{} ,\n{}\n]\n", spread(long), spread(float)),
        format!("{}\n{}\n", spread(long), spread(float)),
    ] {
        check(
            &site,
            "--key-field id",
            &file,
            (0, ""),
            &[("18446744073709551617", long), ("7", float)],
        );
        let values = [("18446744073709551617", "a \" \\"), ("7", r#"[1.10,{"b":null}]"#)];
        check(&site, "--key-field Id --value-field v", &file, (0, ""), &values);
    }
    check(&site, "", r#"[{"key": 12, "value": "v"}]"#, (0, ""), &[("12", "v")]);
    check(&site, "--key-field id", "[]", (0, ""), &[]);
}

#[test]
fn bad_records_of_an_array_are_named_by_line_and_a_cut_one_keeps_its_start() {
    let site = Site::of_size("32M");
    let file = "[\n{\"id\":1},\n{\"id\":\nnull},\n{\"id\":true},\n[],\n{\"id\":2},\n{\"id";
    let ran = check(
        &site,
        "--key-field id --value-field id",
        file,
        (2, "the JSON is broken"),
        &[("1", "1"), ("2", "2")],
    );
    assert!(ran.text().ends_with("Nothing from record 6 on was stored.\n"), "{}", ran.text());
    for complaint in
        ["line 3: it has no `id`", "line 5: id: a key must be", "line 6: it is not a JSON object"]
    {
        assert!(ran.errors.contains(complaint), "{}", ran.errors);
    }
}

#[test]
fn a_file_of_another_kind_gets_one_message_that_names_it() {
    let site = Site::of_size("32M");
    let files: [(&str, &[u8], &str); 13] = [
        (
            "",
            CLEAN.as_bytes(),
            "looks like CSV, so name the key's column with --key-field: its first full row has `id`, `name`, `city`",
        ),
        ("", b"key,value,ttl\nk,v,7\n", "--key-field"),
        ("--key-field sku", CLEAN.as_bytes(), "a header that has `sku`"),
        ("--key-field a", b"a,b,b\n1,2,3\n", "the header has `b` twice"),
        ("--key-field id", b"id,name\n7,Zo\xeb\n", "line 2: it is not UTF-8"),
        ("", b"{\"id\":1}\n{\"id\":2}\n", "--key-field: the fields are `id`"),
        (
            "--key-field id",
            b"{\n\"users\": [{\"id\": 1}]}",
            "no field `id`: the fields are `users`",
        ),
        ("--key-field _id", b"{\"_id\":{\"a\":1}}\n{\"_id\":{}}", "is no string or number"),
        ("--key-field id", b"[1, 2]", "something other than objects"),
        ("--key-field id", b"PK\x03\x04\x14\0", ".xlsx"),
        ("--key-field id", b"<?xml version=\"1.0\"?>\n<id>\n", "XML"),
        ("--key-field id", b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        ("--key-field id", b"Dear all,\nthis is a letter.\n", "neither JSON records nor CSV"),
    ];
    for (flags, file, complaint) in files {
        let ran = check(&site, flags, file, (2, complaint), &[]);
        assert_eq!((ran.errors.lines().count(), ran.text()), (1, ""), "{}", ran.errors);
    }
}
