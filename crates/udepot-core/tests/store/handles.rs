use futures_lite::future::{block_on, poll_once, zip};
use futures_util::future::join_all;
use udepot_core::{Backend, Change, Error, Expiry, Store};

use crate::{LEVELS, Site, bytes, read};

#[tokio::test(flavor = "multi_thread")]
async fn the_send_handle_takes_any_bytes_from_any_task() {
    let site = Site::new();
    let store: Store = site.builder().threads(2).pin_workers(true).create().unwrap();
    let tasks = (0..50u8).map(|i| {
        let store = store.clone();
        tokio::spawn(async move {
            let key = format!("key {i}");
            store.put(&key, "v").await?;
            store.put(key.clone(), vec![i]).await?;
            store.put(key.as_bytes(), bytes::Bytes::from(vec![i, i])).await?;
            store.update(&key, |old| Change::put([&old.unwrap()[..], &[i]].concat())).await?;
            store.touch(&key, Expiry::Never).await?;
            store.flush().await?;
            assert_eq!(store.get(&key).await?.as_deref(), Some(&[i; 3][..]));
            assert_eq!(store.get_many(&[&key]).await?.remove(0)?.as_deref(), Some(&[i; 3][..]));
            store.delete(key).await
        })
    });
    assert!(join_all(tasks).await.into_iter().all(|deleted| deleted.unwrap().unwrap()));
    let other = store.clone();
    tokio::spawn(async move { store.close().await }).await.unwrap().unwrap();
    assert!(matches!(other.get("k").await, Err(Error::Closed)));
    assert!(matches!(other.get_many(&["k"]).await, Err(Error::Closed)));
    assert!(matches!(other.put("k", "v").await, Err(Error::Closed)));
    other.close().await.unwrap();
    // Closing released the file, although a handle is left.
    assert_eq!(site.open().stats().keys, 0);
}

#[test]
fn local_handles_work_on_every_back_end() {
    for backend in [None, Some(Backend::Aio), Some(Backend::Blocking)] {
        let site = Site::new();
        let store =
            backend.map_or(site.builder(), |backend| site.builder().io(backend)).create().unwrap();
        let work = async |local: udepot_core::LocalStore, seed: u64| {
            let one = async |i: u64| {
                local.put(i.to_le_bytes(), bytes(seed + i, 3000)).await.unwrap();
                assert_eq!(
                    *local.get(i.to_le_bytes()).await.unwrap().unwrap(),
                    bytes(seed + i, 3000)
                );
            };
            join_all((0..700).map(one)).await;
        };
        let (local, driver) = store.local().unwrap();
        block_on(zip(work(local, 0), driver));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        runtime.block_on(async {
            let (local, driver) = store.local_on_tokio().unwrap();
            zip(work(local, 1), driver).await
        });
        assert!(backend.is_none_or(|backend| store.stats().backend == backend));
    }
}

#[test]
fn writes_that_arrive_together_share_commits_and_keep_their_order() {
    let site = Site::new();
    let store = site.builder().create().unwrap();
    let (local, driver) = store.local().unwrap();
    let work = async move {
        // Unlike `join_all`, this polls them first in a known order.
        let mut puts: Vec<_> =
            (0..500u32).map(|i| Box::pin(local.put("hot", i.to_le_bytes()))).collect();
        for put in &mut puts {
            poll_once(put).await.transpose().unwrap();
        }
        drop(puts);
        local.put("other", "v").await.unwrap();
        assert_eq!(*local.get("hot").await.unwrap().unwrap(), 499u32.to_le_bytes());
    };
    block_on(zip(work, driver));
    assert_eq!(store.stats().puts, 501);
    assert!(store.stats().commits < 100, "{:?}", store.stats());
}

#[test]
fn dropping_the_last_handle_keeps_the_data_and_releases_the_file() {
    for level in LEVELS {
        let site = Site::new();
        let store = site.builder().durability(level).create().unwrap();
        let (local, mut driver) = store.local().unwrap();
        store.blocking().put("acknowledged", "v").unwrap();
        drop(store);
        // The local handle is the last, and goes with a write in flight on its own thread.
        block_on(poll_once(local.put("abandoned", "v")));
        block_on(poll_once(&mut driver));
        drop(local);
        std::fs::File::open(&site.path).unwrap().try_lock().unwrap();
        block_on(driver);
        let store = site.open();
        assert!(read(&store, "acknowledged").is_some() && read(&store, "abandoned").is_some());
    }
}

#[test]
fn a_local_handle_without_its_driver_fails_and_holds_nobody_up() {
    let site = Site::new();
    let store = site.builder().create().unwrap();
    let (local, mut driver) = store.local().unwrap();
    let mut put = Box::pin(local.put("k", "v"));
    let early = block_on(zip(poll_once(&mut put), poll_once(&mut driver))).0;
    drop(driver);
    early.unwrap_or_else(|| block_on(put)).unwrap();
    assert!(matches!(block_on(local.get("k")), Err(Error::DriverStopped)));
    assert_eq!(read(&store.blocking(), "k").unwrap(), b"v");
}

#[test]
fn writes_that_are_parked_hold_nobody_up() {
    let site = Site::new();
    let store = site.builder().create().unwrap();
    let value = vec![1; 1 << 20];
    let mut parked: Vec<_> = (0..64).map(|_| Box::pin(store.put("k", &value))).collect();
    parked.iter_mut().for_each(|put| drop(block_on(poll_once(put))));
    store.blocking().put("k", "last").unwrap();
    assert_eq!(read(&store.blocking(), "k").unwrap(), b"last");
}

#[test]
fn writes_beyond_the_queue_are_refused() {
    let site = Site::new();
    let store = site.builder().create().unwrap();
    // Unless this driver is polled, the queue moves only when maintenance steps in at a tick.
    let (local, _driver) = store.local().unwrap();
    let value = vec![1; 1 << 20];
    let refusal = (0..20_000).find_map(|_| block_on(poll_once(local.put("k", &value)))?.err());
    assert!(matches!(refusal, Some(Error::Overloaded { .. })));
}

#[test]
fn a_local_handle_whose_calls_have_returned_need_not_be_driven() {
    for level in LEVELS {
        for count in 1..12u8 {
            let site = Site::new();
            let store = site.builder().durability(level).create().unwrap();
            let (local, mut driver) = store.local().unwrap();
            let work = async {
                for key in 0..count {
                    local.put([key % 3], vec![key; 1 << 20]).await.unwrap();
                }
            };
            block_on(futures_lite::future::or(work, &mut driver));
            block_on(store.close()).unwrap();
        }
    }
}
