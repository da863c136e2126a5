//! `find`, against a model.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use tokio::sync::Barrier;
use udepot_core::{Batch, Durability, Expiry, Mode, PutOptions};

use super::*;

/// The key is the prefix. It responds with all that it finds, a few at a time.
fn finder() -> Function {
    plugin!(|context, prefix, _| {
        let (mut all, mut start) = (Vec::new(), Vec::new());
        while let keys @ [.., last] = &context.find(prefix, &start, 7).await[..] {
            all.extend(keys.join(&b' '));
            all.push(b' ');
            start = [last, &[0][..]].concat();
        }
        context.respond(&all).await
    })
}

async fn find(plugins: &Plugins, store: &Store, prefix: &str) -> Vec<String> {
    let found = plugins.invoke(store, prefix, "").await.unwrap();
    str::from_utf8(&found).unwrap().split_whitespace().map(String::from).collect()
}

#[tokio::test]
async fn it_follows_every_kind_of_write_also_while_it_is_built() {
    let (site, mut rng, mut model) = (Site::new(), fastrand::Rng::with_seed(3), BTreeSet::new());
    drop(site.with(finder()).await);
    for _opening in 0..6 {
        let store = site.builder().durability(Durability::Buffer).open().unwrap();
        let plugins = Plugins::open(&store, Options::new().native("test", finder())).unwrap();
        for step in 1..=3000 {
            let key = format!("{:o}", rng.u32(..2000));
            let stays = match rng.u32(..10) {
                0..3 => store.put(&key, vec![0; rng.usize(..9000)]).await.map(|_| true),
                3 => store.apply(Batch::new().put(&key, "")).await.map(|_| true),
                4 => store.touch(&key, Expiry::After(Duration::from_secs(999))).await,
                5 => store.touch(&key, Expiry::After(Duration::ZERO)).await.map(|_| false),
                6 => store
                    .put_with(&key, "", PutOptions::new().expiry(Expiry::After(Duration::ZERO)))
                    .await
                    .map(|_| false),
                _ => store.delete(&key).await.map(|_| false),
            };
            _ = if stays.unwrap() { model.insert(key) } else { model.remove(&key) };
            if step % 1000 == 0 {
                for prefix in ["", "1", "27", "8"] {
                    let expected: Vec<_> =
                        model.iter().filter(|key| key.starts_with(prefix)).cloned().collect();
                    assert_eq!(find(&plugins, &store, prefix).await, expected);
                }
            }
        }
    }
    let (store, plugins) = site.open(Options::new().native("test", finder()));
    assert_eq!(find(&plugins, &store, "").await.len(), model.len());
    store.clear().await.unwrap();
    assert!(find(&plugins, &store, "").await.is_empty());
    store.put("large", vec![0; 3 << 20]).await.unwrap();
    assert_eq!(find(&plugins, &store, "").await, ["large"]);
}

#[tokio::test]
async fn it_forgets_what_a_cache_evicts() {
    let site = Site::new();
    let store = site.builder().mode(Mode::Cache).create().unwrap();
    let plugins = Plugins::open(&store, Options::new().native("test", finder())).unwrap();
    plugins.attach_native(&store, "test", PluginOptions::new().ordered_index(true)).await.unwrap();
    for key in 0..300 {
        store.put(format!("{key:03}"), vec![1; 500_000]).await.unwrap();
    }
    eventually(async || find(&plugins, &store, "").await.len() as u64 == store.stats().keys).await;
    assert!(store.stats().keys < 150);
}

#[tokio::test]
async fn a_plugin_that_searches_makes_its_pool_ordered() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new().native("test", finder()));
    store.put("k", "").await.unwrap();
    assert!(!store.pool_info().unwrap().is_ordered);
    plugins.attach_native(&store, "test", PluginOptions::new().ordered_index(true)).await.unwrap();
    assert_eq!(find(&plugins, &store, "").await, ["k"]);
    assert!(store.pool_info().unwrap().is_ordered);
}

#[tokio::test]
async fn a_run_that_outlasts_its_plugin_has_an_index_that_still_follows() {
    static GATE: LazyLock<Barrier> = LazyLock::new(|| Barrier::new(2));
    let site = Site::new();
    let (store, plugins) = site
        .with(plugin!(|context, _, request| {
            if request == b"wait" {
                GATE.wait().await;
                GATE.wait().await;
            }
            let keys = context.find(b"", b"", 9).await;
            context.respond(&keys.concat()).await
        }))
        .await;
    let replace = async {
        GATE.wait().await;
        plugins.detach(&store, "test").await.unwrap();
        let ordered = PluginOptions::new().ordered_index(true);
        plugins.attach_native(&store, "test", ordered).await.unwrap();
        assert!(find(&plugins, &store, "").await.is_empty());
        store.put("k", "").await.unwrap();
        GATE.wait().await;
    };
    assert_eq!(tokio::join!(plugins.invoke(&store, "", "wait"), replace).0.unwrap(), "k");
    assert_eq!(find(&plugins, &store, "").await, ["k"]);
}

/// Stores keys that are expired at once, beside one that keeps their segment.
async fn store_expiring(store: &Store, keys: std::ops::Range<u32>, expiry: Expiry) {
    let (mut batch, brief) = (Batch::new(), PutOptions::new().expiry(expiry));
    for key in keys {
        batch.put_with(format!("{key:06}"), "", brief);
    }
    let lasting = PutOptions::new().expiry(Expiry::After(Duration::from_secs(9999)));
    store.apply(batch.put_with("lasting", "", lasting)).await.unwrap();
}

#[tokio::test]
async fn a_search_passes_expired_keys() {
    let site = Site::new();
    let (store, plugins) = site.with(finder()).await;
    assert!(find(&plugins, &store, "").await.is_empty());
    for round in 0..20 {
        store_expiring(&store, round * 500..(round + 1) * 500, Expiry::After(Duration::ZERO)).await;
    }
    assert_eq!(find(&plugins, &store, "").await, ["lasting"]);
}
