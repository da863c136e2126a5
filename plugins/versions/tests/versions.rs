//! The plugin as a native one, or as the module that `UDEPOT_TEST_PLUGINS` has.

use pollster::block_on;
use udepot_ado::{Options, PluginOptions, Plugins};
use udepot_core::Store;

#[test]
fn versions_are_saved_listed_restored_and_aged_out() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let store = Store::builder(directory.path().join("store")).capacity(64 << 20).create().unwrap();
    let plugins =
        Plugins::open(&store, Options::new().native("versions", udepot_versions::Versions))
            .unwrap();
    match std::env::var("UDEPOT_TEST_PLUGINS") {
        Ok(built) => {
            let module = std::fs::read(format!("{built}/udepot_versions.wasm")).unwrap();
            block_on(plugins.attach(&store, "versions", module, PluginOptions::new()))
        }
        Err(_) => block_on(plugins.attach_native(&store, "versions", PluginOptions::new())),
    }
    .unwrap();
    let text = |result: udepot_ado::Result<_>| {
        result.map_or_else(
            |error| error.to_string(),
            |bytes| String::from_utf8(Vec::from(bytes)).unwrap(),
        )
    };
    let ask = |request: &str| text(block_on(plugins.invoke(&store, "k", request)));
    let save = |value: &str| text(block_on(plugins.invoke_put(&store, "k", value, "save")));

    assert!(ask("save").ends_with("the key is absent"));
    assert_eq!(
        [save("one"), save(""), ask("GET 1\r\n"), ask("get 2"), ask("restore 1")],
        ["1\n", "2\n", "one", "", "3\n"]
    );
    let list = ask("list");
    let columns = list
        .lines()
        .map(|line| line.split(' ').map(|word| word.parse::<u64>().unwrap()).collect::<Vec<_>>());
    assert!(columns.map(|words| (words[0], words[1] > 1_700_000_000, words[2])).eq([
        (1, true, 3),
        (2, true, 0),
        (3, true, 3)
    ]));
    assert!(save(&"x".repeat(800_001)).ends_with("at most 800000 bytes"));
    assert_eq!(&*store.blocking().get("k").unwrap().unwrap(), b"one");
    for request in ["get 0", "get 4", "get x", "restore 9"] {
        assert!(ask(request).contains("the key has no version"), "{request}");
    }
    assert!(ask("drop").contains("the request is one of"));

    assert_eq!(save(&"x".repeat(800_000)), "4\n");
    (5..=103).for_each(|number| assert_eq!(save(&number.to_string()), format!("{number}\n")));
    assert!(ask("get 3").contains("no version 3") && ask("get 4").len() == 800_000);
    assert_eq!((ask("list").lines().count(), store.stats().keys), (100, 102));
}
