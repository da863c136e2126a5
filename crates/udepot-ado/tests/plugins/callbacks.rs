//! Each call of a context.

use std::time::SystemTime;

use udepot_core::{Expiry, PoolOptions, PutOptions};

use super::*;

#[tokio::test]
async fn keys_are_created_written_resized_and_erased() {
    let site = Site::new();
    let (store, plugins) = site
        .with(plugin!(|context, _, _| {
            assert!(context.create(b"new", 4).await && !context.create(b"new", 9).await);
            context.write(b"new", 2, b"abcd").await;
            assert_eq!(context.read(b"new", 1, 3).await.unwrap(), b"\0ab");
            let mut buffer = [9; 4];
            assert_eq!(
                (context.read_into(b"new", 3, &mut buffer).await, buffer),
                (Some(3), *b"bcd\x09")
            );
            assert_eq!(context.read_into(b"absent", 0, &mut buffer).await, None);
            assert_eq!(context.read(b"new", 99, 3).await.unwrap(), b"");
            assert!(!context.create(b"edited", 1).await && context.resize(b"edited", 3).await);
            assert!(context.resize(b"edited", 5).await && !context.resize(b"absent", 5).await);
            context.put(b"replaced", b"fresh").await;
            assert!(context.erase(b"erased").await && !context.erase(b"erased").await);
            assert_eq!((context.len(b"erased").await, context.get(b"erased").await), (None, None));
            assert!(context.erase(b"reborn").await);
            context.write(b"reborn", 1, b"x").await;
            assert!(context.expire(b"new", Duration::from_secs(60)).await);
            assert!(context.expire(b"brief", Duration::ZERO).await);
            assert!(!context.expire(b"absent", Duration::ZERO).await);
            assert!(context.now().await.elapsed().unwrap() < Duration::from_secs(60));
        }))
        .await;
    let marked = PutOptions::new().flags(7).expiry(Expiry::After(Duration::from_secs(3600)));
    for key in ["edited", "replaced", "erased", "reborn", "brief"] {
        store.put_with(key, "012345", marked).await.unwrap();
    }
    plugins.invoke(&store, "", "").await.unwrap();

    let minutes =
        |at: SystemTime| at.duration_since(SystemTime::now()).unwrap().as_secs().div_ceil(600);
    for (key, expected) in [
        ("new", Some((&b"\0\0abcd"[..], 0, Some(1)))),
        ("edited", Some((b"012\0\0", 7, Some(6)))),
        ("replaced", Some((b"fresh", 0, None))),
        ("reborn", Some((b"\0x", 0, None))),
        ("erased", None),
        ("brief", None),
        ("absent", None),
    ] {
        let value = store.get(key).await.unwrap();
        let found =
            value.as_ref().map(|value| (&value[..], value.flags(), value.expiry().map(minutes)));
        assert_eq!(found, expected, "{key}");
    }
}

#[tokio::test]
async fn a_large_value_is_read_by_range_and_can_be_cut_or_erased() {
    let site = Site::new();
    let (store, plugins) = site
        .with(plugin!(|context, key, request| match request {
            b"read" => {
                assert_eq!(context.len(key).await, Some(5 << 20));
                let range = context.read(key, 3_000_000, 600_000).await.unwrap();
                context.respond(&range).await;
            }
            b"get" => _ = context.get(key).await,
            b"write" => context.write(key, 0, b"x").await,
            b"cut" => assert!(context.resize(key, 10).await),
            _ => assert!(context.erase(key).await),
        }))
        .await;
    let mut large = vec![0; 5 << 20];
    fastrand::Rng::with_seed(1).fill(&mut large);
    store.put("a", &large).await.unwrap();
    store.put("b", &large).await.unwrap();
    assert!(plugins.invoke(&store, "a", "read").await.unwrap() == large[3_000_000..3_600_000]);
    fails(plugins.invoke(&store, "a", "write").await, "would be 5242880, and the limit is 1048576");
    fails(plugins.invoke(&store, "a", "get").await, "and the limit is 4000000");
    plugins.invoke(&store, "a", "cut").await.unwrap();
    plugins.invoke(&store, "b", "erase").await.unwrap();
    assert_eq!(
        (value(&store, "a").await.unwrap(), value(&store, "b").await),
        (large[..10].to_vec(), None)
    );
    assert!(store.pool_info().unwrap().bytes < 1000);
}

#[tokio::test]
async fn a_plugin_iterates_over_its_own_pool_and_no_other() {
    let site = Site::new();
    let list = plugin!(|context, _, _| {
        assert_eq!(context.get(b"foreign").await, None);
        context.erase(b"a").await;
        context.put(b"b", b"again").await;
        context.put(b"d", b"").await;
        let mut keys = Vec::new();
        while let Some(key) = context.next_key().await {
            keys.push(key);
        }
        keys.sort();
        assert_eq!(context.find(b"", b"", 9).await, keys);
        let info = context.pool_info().await;
        let text = format!(
            "{} {} {:?} {}",
            info.name,
            info.keys,
            info.quota_bytes,
            keys.concat().escape_ascii()
        );
        context.respond(text.as_bytes()).await
    });
    let (store, plugins) = site.open(Options::new().native("list", list));
    let pool = store.create_pool("mine", PoolOptions::new().quota(9999)).await.unwrap();
    store.put("foreign", "").await.unwrap();
    for key in ["a", "b", "c"] {
        pool.put(key, "").await.unwrap();
    }
    plugins.attach_native(&pool, "list", PluginOptions::new().ordered_index(true)).await.unwrap();
    assert_eq!(plugins.invoke(&pool, "", "").await.unwrap(), "mine 3 Some(9999) bcd");
    assert_eq!(store.pool_info().unwrap().keys, 1);

    fails(plugins.invoke_put(&pool, "big", [0; 10_000], "").await, "quota");
    assert_eq!(value(&pool, "big").await, None);
}

#[tokio::test]
async fn a_run_that_passes_a_limit_or_panics_changes_nothing() {
    let site = Site::new();
    let greedy = plugin!(|context, _, request| {
        context.put(b"trace", b"").await;
        for n in 0u32.. {
            let key = n.to_le_bytes();
            match request {
                b"writes" => context.put(&key, &[0; 100_000]).await,
                b"keys" => _ = context.len(&key).await,
                b"values" => _ = context.len(&[n as u8]).await,
                b"jobs" => context.schedule(&key, b"", Duration::ZERO).await,
                b"key" => context.put(&[0; 65_537], b"").await,
                b"offset" => context.write(&key, u64::MAX, b"x").await,
                b"response" => context.respond(&vec![0; 4_000_001]).await,
                b"find" => _ = context.find(b"", b"", 1).await,
                b"wait" => std::future::pending().await,
                _ => panic!("of the {n}th kind"),
            }
        }
    });
    let options = Options::new().native("greedy", greedy).memory_limit(40 << 20);
    let store = site.builder().capacity(128 << 20).create().unwrap();
    let plugins =
        Plugins::open(&store, options.clone().time_limit(Duration::from_secs(60))).unwrap();
    plugins.attach_native(&store, "greedy", PluginOptions::new()).await.unwrap();
    for key in 0..42 {
        store.put([key], vec![0; 1 << 20]).await.unwrap();
    }
    for (request, cause) in [
        ("writes", "the bytes that it writes would be"),
        ("keys", "the keys that it holds would be 32769"),
        ("values", "more than its 41943040 bytes of memory"),
        ("jobs", "the jobs that it schedules would be 1025"),
        ("key", "the bytes of a key would be 65537"),
        ("offset", "the bytes of a value that it writes"),
        ("response", "the bytes of its response"),
        ("find", "has no order"),
        ("panic", "it failed: of the 0th kind"),
    ] {
        fails(plugins.invoke(&store, "", request).await, cause);
    }
    drop(plugins);
    let plugins = Plugins::open(&store, options.time_limit(Duration::from_millis(20))).unwrap();
    assert!(matches!(stopped(plugins.invoke(&store, "", "wait").await), Stop::Time { .. }));
    assert_eq!(store.stats().keys, 42);
}
