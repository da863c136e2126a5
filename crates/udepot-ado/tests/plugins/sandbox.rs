//! Modules that misbehave.

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::join_all;
use udepot_core::PoolOptions;

use super::*;

const WRITE: &str = "(drop (call $put (i32.const 0) (i32.const 3) (i32.const 0) (i32.const 3)))";

#[tokio::test]
async fn a_module_that_traps_loops_or_grows_is_stopped_and_changes_nothing() {
    let site = Site::new();
    let limit = Duration::from_millis(300);
    let (store, plugins) = site.open(Options::new().time_limit(limit).memory_limit(2 << 20));
    let (time, memory) = ("it ran for more than its 300ms", "it needs more than its 2097152 bytes");
    for (body, cause) in [
        ("unreachable", "unreachable"),
        ("(drop (i32.div_u (i32.const 1) (i32.const 0)))", "divide by zero"),
        ("(i32.store (i32.const 65536) (i32.const 0))", "out of bounds"),
        ("(call $deeper)", "call stack exhausted"),
        ("(drop (call $respond (i32.const 65535) (i32.const 2)))", "out of bounds"),
        ("(drop (call $respond (i32.const -1) (i32.const -1)))", "the bytes of an argument"),
        (
            "(drop (call $read (i32.const 0) (i32.const 3) (i64.const 0) (i64.const 3))) (call $take (i32.const 65534))",
            "out of bounds",
        ),
        (
            "(drop (call $create (i32.const 0) (i32.const 1) (i64.const -1)))",
            "the bytes of a value",
        ),
        ("(drop (call $refuse (i32.const 0) (i32.const 3)))", "refuses: own"),
        ("(loop (br 0))", time),
        (&format!("(loop {WRITE} (br 0))"), time),
        ("(loop (memory.fill (i32.const 0) (i32.const 0) (i32.const 65536)) (br 0))", time),
        ("(loop (drop (memory.grow (i32.const 4))) (br 0))", memory),
        ("(drop (memory.grow (i32.const 60000)))", memory),
        ("(drop (table.grow $table (ref.null func) (i32.const 10000000)))", memory),
    ] {
        plugins
            .attach(&store, "bad", module(&format!("{WRITE} {body}")), PluginOptions::new())
            .await
            .unwrap();
        fails(plugins.invoke_put(&store, "k", "v", "").await, cause);
        assert_eq!(store.stats().keys, 0, "{body}");
    }
    plugins.attach(&store, "bad", module(WRITE), PluginOptions::new()).await.unwrap();
    plugins.invoke(&store, "k", "").await.unwrap();
    assert_eq!(value(&store, "own").await.unwrap(), b"own");
}

/// All of it is on one thread, so nothing else would finish if a loop kept that.
#[tokio::test]
async fn loops_stall_no_other_call_even_of_their_key() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new().time_limit(Duration::from_secs(3600)));
    let other = store.create_pool("other", PoolOptions::new()).await.unwrap();
    let body = format!("{SWAP} (if (i32.eqz (local.get $request)) (then (loop (br 0))))");
    plugins.attach(&store, "swap", module(&body), PluginOptions::new()).await.unwrap();
    let count = "(loop (local.set $n (i32.add (local.get $n) (i32.const 1))) (br_if 0 (i32.lt_u (local.get $n) (i32.const 50000))))";
    plugins
        .attach(&other, "long", module(&format!("{count} {SWAP}")), PluginOptions::new())
        .await
        .unwrap();

    let mut loops = pin!(join_all((0..100).map(|_| plugins.invoke(&store, "k", ""))));
    let others = async {
        store.put("k", "plain").await.unwrap();
        assert_eq!(plugins.invoke(&store, "k", "swapped").await.unwrap(), "plain");
        assert_eq!(plugins.invoke_put(&other, "k", "v", "w").await.unwrap(), "v");
    };
    tokio::select! {
        biased;
        _ = &mut loops => panic!("they ended"),
        () = others => assert!(loops.now_or_never().is_none()),
    }
    assert_eq!(value(&store, "k").await.unwrap(), b"swapped");
}

#[tokio::test]
async fn all_modules_together_have_a_limit_and_give_their_memory_back() {
    let site = Site::new();
    let options = Options::new().memory_limit(8 << 20).total_memory_limit(32 << 20);
    let (store, plugins) = site.open(options.time_limit(Duration::from_secs(3600)));
    let body =
        "(drop (memory.grow (i32.const 100))) (if (local.get $request) (then (loop (br 0))))";
    plugins.attach(&store, "hog", module(body), PluginOptions::new()).await.unwrap();
    let hogs = (0..4).map(|_| Box::pin(plugins.invoke(&store, "k", "stay")));
    let (first, _, others) = futures_util::future::select_all(hogs).await;
    assert!(matches!(first, Err(Error::Overloaded { .. })), "{first:?}");
    drop(others);
    eventually(async || plugins.invoke(&store, "k", "").await.is_ok()).await;
    for _ in 0..10 {
        plugins.invoke(&store, "k", "").await.unwrap();
    }
}

#[tokio::test]
async fn an_instance_that_failed_is_not_used_again() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new());
    let body =
        "(if (local.get $request) (then (i32.store8 (i32.const 0) (i32.const 88)) unreachable))
        (drop (call $respond (i32.const 0) (i32.const 3)))";
    plugins.attach(&store, "p", module(body), PluginOptions::new()).await.unwrap();
    assert_eq!(plugins.invoke(&store, "k", "").await.unwrap(), "own");
    assert!(matches!(stopped(plugins.invoke(&store, "k", "spoil").await), Stop::Trap { .. }));
    assert_eq!(plugins.invoke(&store, "k", "").await.unwrap(), "own");
}

/// What a module may do on its caller's thread is bounded, so the first poll cannot finish these.
#[tokio::test]
async fn much_work_without_a_loop_leaves_the_callers_thread_too() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new().time_limit(Duration::from_secs(600)));
    let busy = "(drop (call $respond (i32.const 0) (i32.const 65536)))".repeat(5000);
    let entry = r#"(func (export "invoke") (param i32 i32))"#;
    for text in [module(&busy), format!(r#"(module (memory (export "memory") 900) {entry})"#)] {
        plugins.attach(&store, "busy", text, PluginOptions::new()).await.unwrap();
        let mut run = pin!(plugins.invoke(&store, "k", ""));
        assert!(run.as_mut().now_or_never().is_none());
        run.await.unwrap();
    }

    // Zeros are a list of empty keys.
    let repeat = module("(drop (call $open (i32.const 4096) (i32.const 40000)))");
    plugins.attach(&store, "busy", repeat, PluginOptions::new()).await.unwrap();
    store.put("", "v").await.unwrap();
    let reads = store.stats().device_reads;
    plugins.invoke(&store, "", "").await.unwrap();
    assert_eq!(store.stats().device_reads, reads + 1);
}

#[tokio::test]
async fn loops_in_one_pool_leave_memory_for_another() {
    let site = Site::new();
    let options = Options::new().memory_limit(8 << 20).total_memory_limit(32 << 20);
    let (store, plugins) = site.open(options.time_limit(Duration::from_secs(3600)));
    let other = store.create_pool("other", PoolOptions::new()).await.unwrap();
    plugins.attach(&store, "loop", module("(loop (br 0))"), PluginOptions::new()).await.unwrap();
    plugins.attach(&other, "swap", module(SWAP), PluginOptions::new()).await.unwrap();
    let loops = futures_util::future::select_all(
        (0..300).map(|_| Box::pin(plugins.invoke(&store, "k", ""))),
    );
    tokio::select! {
        biased;
        (ended, ..) = loops => panic!("{ended:?}"),
        response = plugins.invoke_put(&other, "k", "v", "w") => assert_eq!(response.unwrap(), "v"),
    }
}

#[tokio::test]
async fn element_segments_and_responses_count_as_memory() {
    let site = Site::new();
    let long = plugin!(|context, _, _| context.respond(&vec![0; 3 << 20]).await);
    let (store, plugins) = site.open(Options::new().native("long", long).memory_limit(2 << 20));
    let with_elements = |count| {
        let segment = format!("(elem func {}) (func $deeper", "0 ".repeat(count));
        module("").replace("(func $deeper", &segment)
    };
    let attach = async |text| plugins.attach(&store, "p", text, PluginOptions::new()).await;
    fails(attach(with_elements(300_000)).await, "more than its 2097152 bytes");
    attach(with_elements(100_000)).await.unwrap();

    plugins.attach_native(&store, "long", PluginOptions::new()).await.unwrap();
    assert!(matches!(stopped(plugins.invoke(&store, "k", "").await), Stop::Memory { .. }));
}

#[tokio::test]
async fn responses_that_are_held_use_up_the_memory_but_make_no_module_invalid() {
    let site = Site::new();
    let long = plugin!(|context, _, _| context.respond(&vec![0; 1 << 20]).await);
    let options = Options::new().native("long", long).memory_limit(8 << 20);
    let (store, plugins) = site.open(options.total_memory_limit(24 << 20));
    plugins.attach_native(&store, "long", PluginOptions::new()).await.unwrap();
    let mut held = Vec::new();
    while let Ok(response) = plugins.invoke(&store, "k", "").await {
        held.push(response);
        assert!(held.len() < 24);
    }
    assert_eq!(held.len(), 17);

    let other = store.create_pool("other", PoolOptions::new()).await.unwrap();
    let large = module("").replace(r#""memory") 1"#, r#""memory") 100"#);
    plugins.attach(&other, "large", large, PluginOptions::new()).await.unwrap();
    let busy = plugins.invoke(&other, "k", "").await;
    assert!(matches!(busy, Err(Error::Overloaded { .. })), "{busy:?}");
    drop(held);
    plugins.invoke(&other, "k", "").await.unwrap();
    plugins.invoke(&store, "k", "").await.unwrap();
}

#[tokio::test]
async fn a_module_with_a_large_function_may_call_less_deep() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new());
    // It goes as deep as its request is long, and has a tail of so many bytes.
    for (tail_bytes, depth, fits) in [(0, 4000, true), (32_000, 2000, true), (32_000, 2200, false)]
    {
        let recursive = format!(
            "(func $down (param i32)
              (if (local.get 0) (then (call $down (i32.sub (local.get 0) (i32.const 1))))) {})
            (func $deeper",
            "nop ".repeat(tail_bytes)
        );
        let text = module("(call $down (local.get $request))").replace("(func $deeper", &recursive);
        plugins.attach(&store, "deep", text, PluginOptions::new()).await.unwrap();
        match plugins.invoke(&store, "k", vec![0; depth]).await {
            result if fits => drop(result.unwrap()),
            result => fails(result, "call stack exhausted"),
        }
    }
}

#[tokio::test]
async fn a_run_that_ends_after_its_time_does_not_commit() {
    let site = Site::new();
    let late = plugin!(|context, key, _| {
        context.put(key, b"late").await;
        std::thread::sleep(Duration::from_millis(150))
    });
    let options = Options::new().native("late", late).time_limit(Duration::from_millis(100));
    let (store, plugins) = site.open(options);
    plugins.attach_native(&store, "late", PluginOptions::new()).await.unwrap();
    assert!(matches!(stopped(plugins.invoke(&store, "k", "").await), Stop::Time { .. }));
    assert_eq!(value(&store, "k").await, None);
}

#[tokio::test]
async fn a_table_that_takes_several_slices_to_grow_counts_once() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new().time_limit(Duration::from_secs(600)));
    let body = "(if (i32.ne (table.grow $table (ref.null func) (i32.const 5000000)) (i32.const 1))
        (then unreachable))";
    plugins.attach(&store, "table", module(body), PluginOptions::new()).await.unwrap();
    plugins.invoke(&store, "k", "").await.unwrap();
}

#[tokio::test]
async fn the_requests_of_loops_have_a_limit_that_short_runs_do_not_share() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new().time_limit(Duration::from_secs(20)));
    let text = module("(if (local.get $key) (then (loop (br 0))))")
        .replace(r#""memory") 1"#, r#""memory") 17"#);
    plugins.attach(&store, "loop", text, PluginOptions::new()).await.unwrap();
    let request = vec![0; 1 << 20];
    let loops = (0..32).map(|_| Box::pin(plugins.invoke(&store, "k", &request)));
    let (first, _, others) = futures_util::future::select_all(loops).await;
    fails(first, "too many invocations are waiting");
    plugins.invoke(&store, "", &request).await.unwrap();
    assert!(futures_util::future::select_all(others).now_or_never().is_none());
}
