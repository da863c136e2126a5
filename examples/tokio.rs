//! uDepot under Tokio: `cargo run -p udepot-examples --example tokio`.
#![forbid(unsafe_code)]

use std::error::Error;

use tokio::task::{JoinSet, LocalSet};
use udepot_core::Store;

async fn first_steps() -> Result<(), Box<dyn Error>> {
    let store = Store::builder("app.udepot").capacity(1 << 30).open_or_create()?;
    store.put("k", "v").await?; // also String, Vec<u8>, Bytes, &[u8]
    let value = store.get("k").await?; // an Option of something that derefs to [u8]
    store.delete("k").await?;
    store.close().await?;

    assert_eq!(value.as_deref(), Some(&b"v"[..]));
    Ok(())
}

/// `Store` and its futures are `Send`, so tasks on any thread can share it.
async fn send_handle(store: &Store) -> Result<(), Box<dyn Error>> {
    let mut tasks = JoinSet::new();
    for user in 0..100 {
        let store = store.clone();
        // Puts that are in flight together share a write and a flush.
        tasks.spawn(async move { store.put(format!("user/{user}"), format!("name {user}")).await });
    }
    for put in tasks.join_all().await {
        put?;
    }
    assert_eq!(store.get("user/7").await?.as_deref(), Some(&b"name 7"[..]));
    Ok(())
}

/// A local handle does its I/O on this thread, with no hop to a worker.
async fn local_handle(store: &Store) -> Result<(), Box<dyn Error>> {
    let (local, driver) = store.local_on_tokio()?;
    let driver = tokio::task::spawn_local(driver);

    for user in 0..100 {
        let name = local.get(format!("user/{user}")).await?;
        assert_eq!(name.as_deref(), Some(format!("name {user}").as_bytes()));
    }
    assert!(local.delete("user/7").await?);

    // The driver ends once the last clone of the handle is gone.
    drop(local);
    Ok(driver.await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    std::env::set_current_dir(&directory)?;
    first_steps().await?;

    let store = Store::builder("app.udepot").open()?;
    assert!(store.get("k").await?.is_none());
    send_handle(&store).await?;
    LocalSet::new().run_until(local_handle(&store)).await?;

    assert!(store.get("user/7").await?.is_none());
    let stats = store.stats();
    assert_eq!(stats.keys, 99);
    store.close().await?;
    println!("tokio: {} keys, on {}", stats.keys, stats.backend);
    Ok(())
}
