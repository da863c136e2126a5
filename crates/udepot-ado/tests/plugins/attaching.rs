//! What is attached, and for how long.

use futures_util::TryStreamExt;
use udepot_core::{Expiry, Mode, PoolOptions};

use super::*;

fn names(plugins: &Plugins, pool: &Store) -> Vec<String> {
    plugins.list(pool).unwrap().into_iter().map(|plugin| plugin.name).collect()
}

#[tokio::test]
async fn a_plugin_outlasts_a_clear_a_restart_a_crash_a_backup_and_a_repair() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new());
    let pool = store.create_pool("pool", PoolOptions::new()).await.unwrap();
    plugins
        .attach(&pool, "swap", module(SWAP), PluginOptions::new().ordered_index(true))
        .await
        .unwrap();
    let listed = plugins.list(&pool).unwrap();
    let binary_bytes = wat::parse_str(module(SWAP)).unwrap().len() as u64;
    assert_eq!((listed[0].module_bytes, listed[0].options.has_ordered_index), (binary_bytes, true));
    pool.clear().await.unwrap();
    pool.set_quota(Some(1 << 20)).await.unwrap();
    pool.clear_at(Expiry::After(Duration::from_secs(3600))).await.unwrap();
    assert_eq!(plugins.invoke(&pool, "k", "first").await.unwrap(), "");
    assert_eq!(pool.pool_info().unwrap().keys, 1);

    std::fs::copy(site.path("store"), site.path("crashed")).unwrap();
    let backup = store.backup().try_collect::<Vec<_>>().await.unwrap().concat();
    Store::builder(site.path("restored")).restore(&backup[..]).unwrap();
    drop((store, pool, plugins));
    Store::builder(site.path("repaired"))
        .repair(Store::builder(site.path("store")), |_| ())
        .unwrap();

    for name in ["store", "crashed", "restored", "repaired"] {
        let store = Store::builder(site.path(name)).open().unwrap();
        let (pool, plugins) =
            (store.pool("pool").unwrap(), Plugins::open(&store, Options::new()).unwrap());
        assert_eq!(plugins.list(&pool).unwrap(), listed, "{name}");
        assert_eq!(plugins.invoke(&pool, "k", "second").await.unwrap(), "first", "{name}");
        fails(plugins.invoke(&store, "k", "").await, "the default pool has no plugin");
    }
}

#[tokio::test]
async fn a_pool_that_is_created_again_has_no_plugin() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new());
    let old = store.create_pool("pool", PoolOptions::new()).await.unwrap();
    plugins.attach(&old, "swap", module(SWAP), PluginOptions::new()).await.unwrap();
    plugins.invoke(&old, "k", "v").await.unwrap();
    store.drop_pool("pool").await.unwrap();
    let new = store.create_pool("pool", PoolOptions::new()).await.unwrap();
    fails(plugins.invoke(&old, "k", "v").await, "there is no pool called");
    fails(plugins.invoke(&new, "k", "v").await, r#"the pool "pool" has no plugin"#);
}

#[tokio::test]
async fn a_cache_never_evicts_a_plugin() {
    let site = Site::new();
    let store = site.builder().mode(Mode::Cache).create().unwrap();
    Plugins::open(&store, Options::new())
        .unwrap()
        .attach(&store, "swap", module(SWAP), PluginOptions::new())
        .await
        .unwrap();
    for key in 0..300u32 {
        store.put(key.to_le_bytes(), vec![1; 500_000]).await.unwrap();
    }
    assert!(store.stats().evicted > 100);
    drop(store);
    let store = site.builder().mode(Mode::Cache).open().unwrap();
    let plugins = Plugins::open(&store, Options::new()).unwrap();
    assert_eq!(names(&plugins, &store), ["swap"]);
}

#[tokio::test]
async fn layers_run_in_order_in_one_transaction() {
    let site = Site::new();
    let shout = plugin!(|context, key, request| {
        let (before, stored) = (context.response().await, context.get(key).await.unwrap());
        if request == b"rude" {
            return Err("not\nthat".into());
        }
        context.respond(&[before, stored].join(&b'/').to_ascii_uppercase()).await
    });
    let options = Options::new().native("shout", shout).native("quiet", plugin!(|_, _, _| {}));
    let ((store, plugins), plain) = (site.open(options), PluginOptions::new);
    plugins.attach(&store, "first", module(""), plain()).await.unwrap();
    plugins.attach_native(&store, "shout", plain()).await.unwrap();
    plugins.attach_native(&store, "quiet", plain()).await.unwrap();
    plugins.attach(&store, "first", module(SWAP), plain()).await.unwrap();
    assert_eq!(names(&plugins, &store), ["first", "shout", "quiet"]);

    assert_eq!(plugins.invoke_put(&store, "k", "put", "new").await.unwrap(), "PUT/NEW");
    fails(
        plugins.invoke_put(&store, "k", "put", "rude").await,
        r#"the plugin "shout" refuses: not that"#,
    );
    assert_eq!(value(&store, "k").await.unwrap(), b"new");

    // No layer is ever left out.
    drop((store, plugins));
    let (store, plugins) = site.open(Options::new());
    fails(plugins.invoke(&store, "k", "rude").await, r#"no native plugin called "shout""#);
    plugins.detach(&store, "shout").await.unwrap();
    plugins.detach(&store, "quiet").await.unwrap();
    fails(plugins.detach(&store, "quiet").await, r#"no plugin called "quiet""#);
    assert_eq!(plugins.invoke(&store, "k", "rude").await.unwrap(), "new");
}

#[tokio::test]
async fn a_module_that_is_not_valid_is_refused_with_the_reason_and_the_old_one_stays() {
    let site = Site::new();
    let ((store, plugins), plain) = (site.open(Options::new()), PluginOptions::new);
    let attach =
        async |name: &str, module: &[u8]| plugins.attach(&store, name, module, plain()).await;
    attach("p", format!("\u{feff}{}", module(SWAP).replace('\n', "\r\n")).as_bytes())
        .await
        .unwrap();

    let (memory, entry) =
        (r#"(memory (export "memory") 1)"#, r#"(func (export "invoke") (param i32 i32))"#);
    let mut noise = vec![0; 1_100_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let noise: String = noise.iter().map(|byte| format!("\\{byte:02x}")).collect();
    for (text, cause) in [
        (String::new(), "it is empty"),
        ("\0asm\x01\0\0\0\x01".into(), "unexpected end"),
        ("hello".into(), "expected `(`"),
        (module("(i32.const 1)"), "type mismatch"),
        (format!("(module {memory} {entry} (func (result i32 i32) unreachable))"), "multi-value"),
        (format!(r#"(module (memory (export "memory") i64 1) {entry})"#), "memory64"),
        (format!("(module {memory} (memory 1) {entry})"), "multiple memories"),
        (format!("(module {memory} {entry} (func (param v128)))"), "SIMD"),
        (format!("(module {entry})"), r#"it exports no "memory""#),
        (format!("(module {memory})"), r#"it exports no "invoke""#),
        (format!(r#"(module {memory} {entry} (func (export "work")))"#), r#"its "work" must be"#),
        (format!("(module {memory} {entry} (func $f (loop (br 0))) (start $f))"), "start"),
        (
            format!(
                r#"(module (import "wasi_snapshot_preview1" "fd_write" (func)) {memory} {entry})"#
            ),
            r#"it imports "fd_write""#,
        ),
        (format!(r#"(module (import "udepot_v1" "put" (func)) {memory} {entry})"#), "put"),
        (
            format!(r#"(module (memory (export "memory") 2000) {entry})"#),
            "more than its 67108864 bytes",
        ),
        (
            format!("(module {memory} {entry} (table 100000000 funcref))"),
            "more than its 67108864 bytes",
        ),
        (format!(r#"(module {memory} {entry} (data (i32.const 70000) "x"))"#), "out of bounds"),
        (
            format!(r#"(module {memory} {entry} (data "{noise}"))"#),
            "compressed, and the limit is 1000000",
        ),
        (" ".repeat(4_000_001), "the module has 4000001 bytes"),
    ] {
        fails(attach("p", text.as_bytes()).await, cause);
    }
    for name in ["", "a\nb", &"n".repeat(65)] {
        fails(attach(name, module("").as_bytes()).await, "a plugin's name has");
    }
    fails(plugins.attach_native(&store, "p", plain()).await, r#"no native plugin called "p""#);
    for layer in 1..16 {
        attach(&layer.to_string(), module("").as_bytes()).await.unwrap();
    }
    fails(attach("16", module("").as_bytes()).await, "at most 16 plugins");
    assert_eq!(plugins.invoke_put(&store, "k", "old", "new").await.unwrap(), "old");
}

#[tokio::test]
async fn a_module_may_use_every_feature_that_is_promised() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new());
    let text = r#"(module
        (import "udepot_v1" "respond" (func $respond (param i32 i32) (result i64)))
        (memory (export "memory") 1)
        (table 1 externref)
        (global $count (export "count") (mut i32) (i32.add (i32.const 1) (i32.const 2)))
        (func $end (drop (call $respond (i32.const 0) (global.get $count))))
        (func (export "invoke") (param i32 i32)
          (table.set (i32.const 0) (ref.null extern))
          (memory.fill (i32.const 0) (i32.extend8_s (i32.trunc_sat_f32_s (f32.const 353))) (i32.const 9))
          (return_call $end)))"#;
    plugins.attach(&store, "all", text, PluginOptions::new()).await.unwrap();
    assert_eq!(plugins.invoke(&store, "k", "").await.unwrap(), "aaa");
}

#[tokio::test]
async fn a_handle_of_another_store_and_limits_that_make_no_sense_are_refused() {
    let (site, other) = (Site::new(), Site::new());
    let ((store, plugins), (foreign, _)) =
        (site.with(plugin!(|_, _, _| {})).await, other.with(plugin!(|_, _, _| {})).await);
    fails(plugins.invoke(&foreign, "k", "").await, "another store");
    fails(
        plugins.invoke(&store, "k", vec![0; (1 << 20) + 1]).await,
        "the request has 1048577 bytes",
    );
    fails(
        plugins.invoke_put(&store, "k", vec![0; (1 << 20) + 1], "").await,
        "the value has 1048577 bytes",
    );
    fails(Plugins::open(&store, Options::new().time_limit(Duration::ZERO)), "time limit");
    fails(Plugins::open(&store, Options::new().memory_limit(1 << 30)), "memory limit");
}

#[tokio::test]
async fn a_read_only_store_runs_what_only_reads() {
    let site = Site::new();
    let copy = || {
        plugin!(|context, key, to| {
            let value = context.get(key).await.unwrap();
            assert_eq!(context.find(b"", b"", 9).await, [key]);
            if to.is_empty() {
                context.respond(&value).await
            } else {
                context.put(to, &value).await
            }
        })
    };
    site.with(copy()).await.0.put("k", "v").await.unwrap();
    let store = site.builder().read_only(true).open().unwrap();
    let plugins = Plugins::open(&store, Options::new().native("test", copy())).unwrap();
    assert_eq!(plugins.invoke(&store, "k", "").await.unwrap(), "v");
    fails(plugins.invoke(&store, "k", "to").await, "read-only");
}

#[tokio::test]
async fn a_stored_module_that_no_longer_fits_is_named() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new());
    let large = module("").replace(r#""memory") 1"#, r#""memory") 100"#);
    plugins.attach(&store, "large", large, PluginOptions::new()).await.unwrap();
    drop((store, plugins));
    let (store, plugins) = site.open(Options::new().memory_limit(4 << 20));
    let result = plugins.invoke(&store, "k", "").await;
    assert!(matches!(result, Err(Error::NoSuchPlugin { .. })), "{result:?}");
    fails(result, r#"the plugin "large" cannot run here"#);
}

#[tokio::test]
async fn a_stores_modules_have_a_limit_however_well_they_compress() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new());
    let other = store.create_pool("other", udepot_core::PoolOptions::new()).await.unwrap();
    let mut padded = wat::parse_str(module("")).unwrap();
    // A custom section of 3.9 million zeros, the first of which is the length of its name.
    padded.extend([0, 0xe0, 0x84, 0xee, 0x01]);
    padded.resize(padded.len() + 3_900_000, 0);
    let attach = async |pool, name: u32| {
        plugins.attach(pool, &name.to_string(), &padded, PluginOptions::new()).await
    };
    for name in 0..17 {
        attach(if name < 9 { &store } else { &other }, name).await.unwrap();
    }
    fails(attach(&store, 17).await, "a store's modules may take 67108864 bytes");
    attach(&store, 0).await.unwrap();
    store.drop_pool("other").await.unwrap();
    attach(&store, 17).await.unwrap();
}
