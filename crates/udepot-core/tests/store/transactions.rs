use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use udepot_core::{
    BlockingStore, Condition, Error, Expiry, KeyRange, MAX_TRANSACTION_ATTEMPTS,
    MAX_TRANSACTION_KEYS, PoolOptions, PutOptions, Readable, Shortage, Transaction,
};

use crate::{LEVELS, Site, read};

fn ordered(store: &BlockingStore, keys: &[&str]) -> BlockingStore {
    let pool = store.create_pool("ordered", PoolOptions::new().ordered(true)).unwrap();
    keys.iter().for_each(|key| _ = pool.put(key, "stored").unwrap());
    pool
}

fn listed(transaction: &Transaction<BlockingStore>, range: impl Into<KeyRange>) -> String {
    transaction.range_keys(range).map(|key| String::from_utf8(key.unwrap()).unwrap()).collect()
}

#[test]
fn a_transaction_sees_its_own_writes_and_commits_across_pools() {
    for durability in LEVELS {
        let site = Site::new();
        let store = site.open_with(durability);
        let pool = ordered(&store, &["a", "c", "e", "g"]);
        let body = |tx: Transaction<BlockingStore>| {
            tx.put_with("k", "5", PutOptions::new().flags(7))?;
            assert_eq!((tx.increment("k", 1)?, tx.get("k")?.unwrap().flags()), (6, 7));
            let again = tx.put_with("k", "", PutOptions::new().condition(Condition::Absent));
            assert!(matches!(again, Err(Error::ConditionFailed { .. })));
            let tx = tx.pool("ordered")?;
            ["b", "e", "z"].iter().try_for_each(|key| tx.put(key, "own"))?;
            ["a", "c", "d"].iter().try_for_each(|key| tx.delete(key))?;
            assert_eq!(
                [
                    listed(&tx, ..),
                    listed(&tx, KeyRange::all().limit(3)),
                    listed(&tx, KeyRange::from(.."z").reverse())
                ],
                ["begz", "beg", "geb"]
            );
            assert_eq!(&*tx.range("e"..).next().unwrap()?.1, b"own");
            assert_eq!(tx.keys("").count(), 4);
            assert!(read(&store, "k").is_none() && read(&pool, "a").is_some());
            Ok::<_, Error>("done")
        };
        assert_eq!(store.transaction(body).unwrap(), "done");
        store.flush().unwrap();
        let copy = site.copy();
        let copy = copy.open();
        assert_eq!(read(&copy, "k").unwrap(), b"6");
        assert_eq!(listed(&copy.pool("ordered").unwrap().begin(), ..), "begz");
    }
}

#[test]
fn an_error_or_a_refusal_writes_nothing() {
    let site = Site::new();
    let store = site.open();
    let failed = store.transaction(|tx| {
        tx.put("k", "v")?;
        Err::<(), _>(std::io::Error::other("changed its mind"))
    });
    assert_eq!(failed.unwrap_err().to_string(), "changed its mind");

    store.create_pool("small", PoolOptions::new().quota(100)).unwrap();
    let refused =
        store.transaction(|tx| tx.put("k", "v").and(tx.pool("small")?.put("k", [0; 200])));
    assert!(matches!(refused, Err(Error::Full { cause: Shortage::Quota, .. })));

    let tx = store.begin();
    (0..MAX_TRANSACTION_KEYS).for_each(|key| assert!(tx.get(key.to_be_bytes()).unwrap().is_none()));
    assert!(matches!(tx.put("k", "v"), Err(Error::TooMany { .. })));
    tx.put(0usize.to_be_bytes(), vec![0; 1 << 20]).unwrap();
    assert!(matches!(tx.put(1usize.to_be_bytes(), vec![0; 1 << 20]), Err(Error::TooLarge { .. })));
    tx.commit().unwrap();
    assert!(matches!(tx.get("k"), Err(Error::InvalidArgument { .. })));
    assert_eq!(store.stats().keys, 1);
}

#[test]
fn each_change_to_what_was_read_is_a_conflict_and_no_other() {
    type Case = (fn(&Transaction<BlockingStore>), fn(&BlockingStore), bool);
    let cases: [Case; 10] = [
        (|tx| _ = tx.get("b").unwrap(), |pool| _ = pool.put("b", "").unwrap(), true),
        (|tx| _ = tx.get("c").unwrap(), |pool| _ = pool.put("c", "").unwrap(), true),
        (|tx| _ = listed(tx, "a".."e"), |pool| _ = pool.put("c", "").unwrap(), true),
        (|tx| _ = listed(tx, "a".."e"), |pool| _ = pool.delete("d").unwrap(), true),
        (|tx| _ = listed(tx, "x"..), |pool| pool.clear().unwrap(), true),
        (|tx| _ = tx.keys("c").count(), |pool| _ = pool.put("cc", "").unwrap(), true),
        (
            |tx| _ = listed(tx, KeyRange::all().reverse().limit(1)),
            |pool| _ = pool.put("g", "").unwrap(),
            true,
        ),
        (|tx| _ = listed(tx, "a".."e"), |pool| _ = pool.put("e", "").unwrap(), false),
        (
            |tx| _ = listed(tx, KeyRange::all().limit(1)),
            |pool| _ = pool.put("c", "").unwrap(),
            false,
        ),
        (|tx| tx.delete("b").unwrap(), |pool| _ = pool.put("b", "").unwrap(), false),
    ];
    let site = Site::new();
    let store = site.open();
    for (number, (look, interfere, conflicts)) in cases.into_iter().enumerate() {
        let pool = ordered(&store, &["b", "d", "f"]);
        let tx = pool.begin();
        look(&tx);
        tx.put("result", "").unwrap();
        interfere(&pool);
        assert_eq!(matches!(tx.get("other"), Err(Error::Conflict)), conflicts, "case {number}");
        assert_eq!(matches!(tx.commit(), Err(Error::Conflict)), conflicts, "case {number}");
        assert_eq!(read(&pool, "result").is_none(), conflicts, "case {number}");
        store.drop_pool("ordered").unwrap();
    }
}

#[test]
fn a_transaction_that_always_conflicts_gives_up() {
    let site = Site::new();
    let (store, mut tries) = (site.open_with(udepot_core::Durability::Buffer), 0);
    let result = store.transaction(|tx| {
        tries += 1;
        tx.increment("k", 1).and(store.put("k", "0"))
    });
    assert!(matches!(result, Err(Error::Conflict)));
    assert_eq!(tries, MAX_TRANSACTION_ATTEMPTS);
}

#[test]
fn an_increment_keeps_the_expiry_and_refuses_what_is_no_number() {
    let site = Site::new();
    let (store, hour) = (site.open(), Expiry::After(Duration::from_secs(3600)));
    store.put_with("k", "-3", PutOptions::new().expiry(hour)).unwrap();
    assert_eq!(store.increment("k", 1).unwrap(), -2);
    assert!(store.get("k").unwrap().unwrap().expiry().is_some());
    assert!(matches!(store.increment("k", i64::MIN), Err(Error::InvalidArgument { .. })));
    for value in [&b"1.5"[..], b"", b" 1", &[b'1'; 2 << 20]] {
        store.put("k", value).unwrap();
        assert!(matches!(store.increment("k", 1), Err(Error::InvalidArgument { .. })));
        assert!(read(&store, "k").unwrap() == value);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn tasks_on_a_hot_key_or_a_hot_range_all_get_through_with_few_tries() {
    let site = Site::new();
    let store = site.builder().create().unwrap();
    let feed = store.create_pool("feed", PoolOptions::new().ordered(true)).await.unwrap();
    let tasks = (0..64).map(|task| {
        let (store, feed) = (store.clone(), feed.clone());
        tokio::spawn(async move {
            let key = String::from("hot");
            for _ in 0..20 {
                let append = store.transaction(async |tx| {
                    let old = tx.get(&key).await?;
                    tokio::task::yield_now().await;
                    tx.put(&key, [old.as_deref().unwrap_or_default(), &[task]].concat()).await
                });
                append.await.unwrap();
            }
            let post = feed.transaction(async |tx| {
                let last = tx.range_keys(KeyRange::all().reverse().limit(1)).try_next().await?;
                tx.put([last.map_or(0, |last| last[0] + 1)], [task]).await
            });
            post.await.unwrap();
            store.increment("done", 1).await.unwrap()
        })
    });
    let done = futures_util::future::try_join_all(tasks.collect::<Vec<_>>()).await.unwrap();
    assert_eq!(done.into_iter().max(), Some(64));
    assert_eq!(store.get("hot").await.unwrap().unwrap().len(), 1280);
    assert_eq!(feed.range_keys(..).count().await, 64);
    assert!(store.stats().conflicts < 1344, "{:?}", store.stats());
}

async fn total(reader: &impl Readable) -> usize {
    let pool = reader.pool("ordered").unwrap();
    let ranged: Vec<_> = pool.range(..).try_collect().await.unwrap();
    let many = pool.get_many(&["a", "x"]).await.unwrap();
    assert!(matches!(many[..], [Ok(Some(_)), Ok(None)]) && pool.get("b").await.unwrap().is_some());
    assert_eq!([pool.keys("").count().await, pool.range_keys("a"..).count().await], [2, 2]);
    ranged.iter().map(|(_, value)| value.len()).sum()
}

#[tokio::test]
async fn one_function_reads_through_every_kind_of_reader() {
    let site = Site::new();
    let store = site.builder().create().unwrap();
    let blocking = store.blocking();
    ordered(&blocking, &["a", "b"]);
    let totals = [
        total(&store).await,
        total(&store.snapshot().await.unwrap()).await,
        total(&store.begin()).await,
        total(&blocking).await,
        total(&blocking.snapshot().unwrap()).await,
        total(&blocking.begin()).await,
    ];
    assert_eq!(totals, [12; 6]);
    let (local, driver) = store.local().unwrap();
    let work = async move {
        [
            total(&local).await,
            total(&local.snapshot().await.unwrap()).await,
            total(&local.begin()).await,
        ]
    };
    assert_eq!(futures_lite::future::zip(work, driver).await.0, [12; 3]);
}

#[test]
fn calls_of_one_transaction_that_overlap_see_each_other() {
    let site = Site::new();
    let store = site.builder().capacity(32 << 20).create().unwrap();
    futures_lite::future::block_on(async {
        store.put("n", "10").await.unwrap();
        store.put("k", "v").await.unwrap();
        let tx = store.begin();
        futures_util::future::try_join(tx.increment("n", 1), tx.increment("n", 1)).await.unwrap();
        let present = udepot_core::PutOptions::new().condition(udepot_core::Condition::Present);
        let (put, delete) =
            futures_util::future::join(tx.put_with("k", "w", present), tx.delete("k")).await;
        delete.unwrap();
        tx.commit().await.unwrap();
        assert_eq!(*store.get("n").await.unwrap().unwrap(), *b"12");
        // Whether the put came first or was refused, the key is gone.
        assert!(store.get("k").await.unwrap().is_none(), "{put:?}");
    });
}
