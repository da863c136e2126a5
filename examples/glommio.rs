//! uDepot under glommio: `cargo run -p udepot-examples --features glommio --example glommio`.
#![forbid(unsafe_code)]

use std::error::Error;
use std::time::Duration;

use glommio::{Latency, LocalExecutorBuilder, Shares};
use udepot_core::Store;

fn main() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("app.udepot");
    // Opening blocks, so it comes before the executor.
    let store = Store::builder(path).capacity(64 << 20).open_or_create()?;

    // glommio locks 10 MiB for its own file I/O by default, above the usual limit of 8 MiB. The
    // store uses none of it.
    let executor = LocalExecutorBuilder::default().io_memory(1 << 20).make()?;
    executor.run(async {
        // A busy executor looks for wake-ups from other threads, and so for the store's
        // completions, only every 100 ms, unless the busy queue's latency matters.
        let latency = Latency::Matters(Duration::from_micros(100));
        let queue = glommio::executor().create_task_queue(Shares::default(), latency, "app");
        glommio::spawn_local_into(application(store), queue)?.await
    })
}

/// Tasks that this spawns join its queue.
async fn application(store: Store) -> Result<(), Box<dyn Error>> {
    // The `Send` handle works on any executor.
    store.put("greeting", "hello").await?;

    // A local handle submits its I/O from this thread, with no hop to a worker.
    let (local, driver) = store.local()?;
    let driver = glommio::spawn_local(driver);
    assert_eq!(local.get("greeting").await?.as_deref(), Some(&b"hello"[..]));

    // Puts that are in flight together share a write and a flush.
    let put = |user| {
        let local = local.clone();
        let (key, name) = (format!("user/{user}"), format!("name {user}"));
        glommio::spawn_local(async move { local.put(key, name).await })
    };
    for task in (0..100).map(put).collect::<Vec<_>>() {
        task.await?;
    }

    // The driver ends once the last clone of the handle is gone.
    drop(local);
    driver.await;

    assert_eq!(store.get("user/7").await?.as_deref(), Some(&b"name 7"[..]));
    let stats = store.stats();
    assert_eq!(stats.keys, 101);
    println!("glommio: {} keys, on {}", stats.keys, stats.backend);
    Ok(store.close().await?)
}
