//! `plugin` and `invoke`.

use serde_json::json;

use super::Site;
use super::remote::served;

const APPEND: &str = include_str!("../../../../plugins/append.wat");

fn exercise(site: &Site, at: &str) {
    site.run(&format!("invoke {at} k a")).ends(1, "has no plugin");
    site.feed(&format!("plugin attach {at} bad -"), b"(module)").ends(2, "it exports no");
    site.run(&format!("plugin attach {at} bad missing.wasm")).ends(2, "missing.wasm");
    site.run(&format!("plugin attach {at} append append.wat --pool none")).ends(1, "no pool");
    site.ok(&format!("plugin attach {at} append append.wat --ordered-index"));
    let listed = json!({ "plugins": [{ "name": "append", "module_bytes": wat::parse_str(APPEND).unwrap().len(), "ordered_index": true }] });
    assert_eq!(site.ok(&format!("plugin list {at} --json")).last(), listed);
    assert!(site.ok(&format!("plugin list {at}")).text().ends_with("yes  append\n"));

    assert_eq!(site.ok(&format!("invoke {at} k b --put a")).text(), "ab");
    assert_eq!(site.ok(&format!("invoke {at} k c --json")).last(), json!({ "response": "abc" }));
    let binary = site.feed(&format!("invoke {at} k --file - --json"), &[255]);
    assert_eq!(binary.last(), json!({ "response_base64": "YWJj/w==" }));
    site.feed(&format!("invoke {at} k x --put-file -"), &[0; 1 << 20]).ends(11, "was stopped");
    site.feed(&format!("invoke {at} k x --put-file -"), &[0; 2 << 20]).ends(2, "is the limit");
    site.run(&format!("invoke {at} k --file - --put-file -")).ends(2, "only one of");
    assert_eq!(site.ok(&format!("get {at} k")).output, b"abc\xff");

    site.ok(&format!("plugin detach {at} append"));
    site.run(&format!("plugin detach {at} append")).ends(1, "no plugin called");
}

#[test]
fn plugins_work_alike_in_a_file_and_on_a_server() {
    let site = Site::new();
    std::fs::write(site.path("append.wat"), APPEND).unwrap();
    exercise(&site, "s");
    served(&site, None, |at| exercise(&site, at));
}
