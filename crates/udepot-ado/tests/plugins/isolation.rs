//! Invocations against each other, against plain writers, and against the cleaner.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::Barrier;
use udepot_core::{Batch, Change, Durability, Value};

use super::*;

const ACCOUNTS: u8 = 12;
const START: u64 = 1 << 20;

/// With a request it moves one from the key to that account. Without, it fails unless they add up.
fn bank() -> Function {
    plugin!(|context, from, to| if to.is_empty() {
        let mut total = 0;
        for account in 0..ACCOUNTS {
            total += number(context.get(&[account]).await);
        }
        if total != START * u64::from(ACCOUNTS) {
            return Err(format!("the total is {total}").into());
        }
    } else {
        for (account, step) in [(from, -1), (to, 1)] {
            let new = number(context.get(account).await).wrapping_add_signed(step);
            context.write(account, 0, &new.to_le_bytes()).await;
        }
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn transfers_are_neither_lost_nor_seen_in_part_while_the_log_turns_over() {
    for durability in [Durability::Sync, Durability::Buffer] {
        let site = Site::new();
        let store = site.builder().capacity(32 << 20).durability(durability).create().unwrap();
        let options = Options::new().native("bank", bank()).time_limit(Duration::from_secs(600));
        let plugins = Plugins::open(&store, options).unwrap();
        plugins.attach_native(&store, "bank", PluginOptions::new()).await.unwrap();
        // Some are too long to be kept in memory, so that runs wait for reads and interleave.
        let padded = |account: u8| {
            [&START.to_le_bytes()[..], &vec![0; usize::from(account) * 8000]].concat()
        };
        for account in 0..ACCOUNTS {
            store.put([account], padded(account)).await.unwrap();
        }
        let clerks = (0..8).map(|seed| {
            let (store, plugins, mut rng) =
                (store.clone(), plugins.clone(), fastrand::Rng::with_seed(seed));
            tokio::spawn(async move {
                let mut moved = [0i64; ACCOUNTS as usize];
                for turn in 0..150 {
                    let [from, to] = [(); 2].map(|()| rng.u8(..ACCOUNTS));
                    plugins.invoke(&store, [from], [to]).await.unwrap();
                    moved[usize::from(from)] -= 1;
                    moved[usize::from(to)] += 1;
                    let same = |old: Option<&Value>| Change::put(old.unwrap().to_vec());
                    match turn % 10 {
                        0 => drop(plugins.invoke(&store, "audit", "").await.unwrap()),
                        1 => _ = store.update([from], same).await.unwrap(),
                        _ => {}
                    }
                }
                moved
            })
        });
        let moves: Vec<_> = join_all(clerks).await.into_iter().map(Result::unwrap).collect();
        assert!(store.stats().put_bytes > 3 * store.stats().capacity_bytes);
        drop((store, plugins));
        Store::builder(site.path("store"))
            .check(|event| {
                if let udepot_core::Event::Found(finding) = event {
                    panic!("{finding:?}")
                }
            })
            .unwrap();
        let store = site.builder().open().unwrap();
        for account in 0..ACCOUNTS {
            let moved = moves.iter().map(|moved| moved[usize::from(account)]).sum();
            assert_eq!(number(value(&store, [account]).await), START.wrapping_add_signed(moved));
        }
    }
}

/// Reads `seen`, lets the test act if this is its first try, and then copies what it read.
#[derive(Clone)]
struct Pausing {
    tries: Arc<AtomicU32>,
    barrier: Arc<Barrier>,
}

impl Plugin for Pausing {
    async fn invoke(&self, context: &mut Context, _: &[u8], request: &[u8]) -> Result<(), Refusal> {
        let seen = context.get(b"seen").await.unwrap_or(b"absent".into());
        if request == b"release" {
            context.release(b"seen").await;
        }
        if self.tries.fetch_add(1, SeqCst) == 0 {
            self.barrier.wait().await;
            self.barrier.wait().await;
        }
        match request {
            b"refuse" => return Err(String::from_utf8(seen)?.into()),
            b"read" => {}
            _ => context.put(b"copy", &seen).await,
        }
        context.respond(&seen).await;
        Ok(())
    }
}

#[tokio::test]
async fn a_run_starts_over_exactly_if_a_key_that_it_read_has_changed() {
    let site = Site::new();
    let pausing = Pausing { tries: Arc::default(), barrier: Arc::new(Barrier::new(2)) };
    let (store, plugins) = site.with(pausing.clone()).await;
    for (before, request, meanwhile, tries, answer) in [
        (true, "copy", "put", 2, "new"),
        (true, "copy", "delete", 2, "absent"),
        (true, "copy", "batch", 2, "new"),
        (true, "copy", "range", 2, "Old"),
        (true, "copy", "clear", 2, "absent"),
        (false, "copy", "put", 2, "new"),
        (true, "read", "put", 2, "new"),
        (true, "refuse", "put", 2, r#"the plugin "test" refuses: new"#),
        (true, "release", "put", 1, "old"),
        (true, "copy", "other", 1, "old"),
        (true, "copy", "churn", 1, "old"),
        (true, "copy", "churn and put", 2, "new"),
    ] {
        store.clear().await.unwrap();
        if before {
            store.put("seen", "old").await.unwrap();
        }
        pausing.tries.store(0, SeqCst);
        let interfere = async {
            pausing.barrier.wait().await;
            // The cleaner moves the record, and its segment is written again.
            for _ in 0..if meanwhile.starts_with("churn") { 150 } else { 0 } {
                store.put("churn", vec![0; 1 << 20]).await.unwrap();
            }
            match meanwhile {
                "put" | "churn and put" => _ = store.put("seen", "new").await.unwrap(),
                "delete" => _ = store.delete("seen").await.unwrap(),
                "batch" => _ = store.apply(Batch::new().put("seen", "new")).await.unwrap(),
                "range" => _ = store.put_range("seen", 0, "O", Default::default()).await.unwrap(),
                "clear" => store.clear().await.unwrap(),
                _ => _ = store.put("copy", "blind").await.unwrap(),
            }
            pausing.barrier.wait().await;
        };
        let (result, _) = tokio::join!(plugins.invoke(&store, "k", request), interfere);
        let result =
            result.map_or_else(|error| error.to_string(), |bytes| bytes.escape_ascii().to_string());
        assert_eq!(
            (pausing.tries.load(SeqCst), &*result),
            (tries, answer),
            "{request}, {meanwhile}"
        );
        if matches!(request, "copy" | "release") {
            assert_eq!(value(&store, "copy").await.unwrap(), answer.as_bytes());
        }
    }
}

#[tokio::test]
async fn slow_runs_of_one_key_take_turns_and_start_over_once_at_most() {
    static TRIES: AtomicU32 = AtomicU32::new(0);
    let site = Site::new();
    let (store, plugins) = site
        .with(plugin!(|context, key, _| {
            let count = number(context.get(key).await);
            TRIES.fetch_add(1, SeqCst);
            tokio::time::sleep(Duration::from_millis(1)).await;
            context.put(key, &(count + 1).to_le_bytes()).await
        }))
        .await;
    join_all((0..50).map(|_| plugins.invoke(&store, "k", "")))
        .await
        .into_iter()
        .for_each(|one| drop(one.unwrap()));
    assert_eq!(number(value(&store, "k").await), 50);
    assert!((51..=101).contains(&TRIES.load(SeqCst)), "{TRIES:?}");
}

#[tokio::test]
async fn a_run_that_always_loses_gives_up() {
    struct Unlucky(Store);

    impl Plugin for Unlucky {
        async fn invoke(&self, context: &mut Context, key: &[u8], _: &[u8]) -> Result<(), Refusal> {
            context.write(key, 0, b"mine").await;
            Ok(self.0.put(key, "theirs").await.map(drop)?)
        }
    }

    let site = Site::new();
    let store = site.builder().durability(Durability::Buffer).create().unwrap();
    let options =
        Options::new().native("p", Unlucky(store.clone())).time_limit(Duration::from_secs(1));
    let plugins = Plugins::open(&store, options).unwrap();
    plugins.attach_native(&store, "p", PluginOptions::new()).await.unwrap();
    assert!(matches!(plugins.invoke(&store, "k", "").await, Err(Error::Conflict)));
    assert_eq!(value(&store, "k").await.unwrap(), b"theirs");
}

#[tokio::test]
async fn a_key_that_an_invocation_wrote_costs_the_next_no_read_on_either_handle() {
    let site = Site::new();
    let (store, plugins) = site.open(Options::new());
    plugins.attach(&store, "swap", module(SWAP), PluginOptions::new()).await.unwrap();
    let (local, driver) = store.local().unwrap();
    let work = async {
        plugins.invoke(&store, "k", "0").await.unwrap();
        let reads = store.stats().device_reads;
        assert_eq!(plugins.invoke(&local, "k", "1").await.unwrap(), "0");
        assert_eq!(plugins.invoke(&store, "k", "2").await.unwrap(), "1");
        assert_eq!(store.stats().device_reads, reads);
    };
    tokio::select! { () = work => {}, () = driver => unreachable!() }
}

#[tokio::test]
async fn a_run_that_hangs_on_a_stale_read_is_not_blamed() {
    struct Confused(Store);

    impl Plugin for Confused {
        async fn invoke(&self, context: &mut Context, key: &[u8], _: &[u8]) -> Result<(), Refusal> {
            context.get(key).await;
            self.0.put(key, "changed").now_or_never();
            std::future::pending().await
        }
    }

    let site = Site::new();
    let store = site.builder().create().unwrap();
    let options =
        Options::new().native("p", Confused(store.clone())).time_limit(Duration::from_secs(1));
    let plugins = Plugins::open(&store, options).unwrap();
    plugins.attach_native(&store, "p", PluginOptions::new()).await.unwrap();
    assert!(matches!(plugins.invoke(&store, "k", "").await, Err(Error::Conflict)));
}

#[tokio::test]
async fn a_layer_cannot_release_what_an_earlier_one_has_read() {
    let site = Site::new();
    let pausing = Pausing { tries: Arc::default(), barrier: Arc::new(Barrier::new(2)) };
    let first = plugin!(|context, _, _| {
        let seen = context.get(b"seen").await.unwrap();
        context.put(b"first's copy", &seen).await
    });
    let options = Options::new().native("first", first).native("second", pausing.clone());
    let (store, plugins) = site.open(options);
    for name in ["first", "second"] {
        plugins.attach_native(&store, name, PluginOptions::new()).await.unwrap();
    }
    store.put("seen", "old").await.unwrap();
    let interfere = async {
        pausing.barrier.wait().await;
        store.put("seen", "new").await.unwrap();
        pausing.barrier.wait().await;
    };
    tokio::join!(plugins.invoke(&store, "k", "release"), interfere).0.unwrap();
    assert_eq!(value(&store, "first's copy").await.unwrap(), b"new");
}

#[tokio::test]
async fn a_run_that_starts_over_lets_others_have_the_thread_first() {
    /// Loses to an invocation of its own, whose write stays in memory.
    struct Rival(Arc<OnceLock<(Store, Plugins)>>, Arc<AtomicU32>);

    impl Plugin for Rival {
        async fn invoke(&self, context: &mut Context, key: &[u8], _: &[u8]) -> Result<(), Refusal> {
            if key == b"reader" && self.1.fetch_add(1, SeqCst) < 5 {
                context.get(b"hot").await;
                let (store, plugins) = self.0.get().unwrap();
                plugins.invoke_put(store, "hot", "", "").now_or_never();
            }
            Ok(())
        }
    }

    let (site, handles, tries) = (Site::new(), Arc::default(), Arc::<AtomicU32>::default());
    let store = site.builder().durability(Durability::Buffer).create().unwrap();
    let options = Options::new().native("p", Rival(Arc::clone(&handles), tries.clone()));
    let plugins = Plugins::open(&store, options).unwrap();
    handles.set((store.clone(), plugins.clone())).unwrap();
    plugins.attach_native(&store, "p", PluginOptions::new()).await.unwrap();
    plugins.invoke_put(&store, "hot", "", "").await.unwrap();
    let mut reader = std::pin::pin!(plugins.invoke(&store, "reader", ""));
    assert!(reader.as_mut().now_or_never().is_none());
    assert_eq!(tries.load(SeqCst), 1);
    reader.await.unwrap();
    assert_eq!(tries.load(SeqCst), 6);
    store.close().await.unwrap();
}
