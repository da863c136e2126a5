//! uDepot under tokio-uring:
//! `cargo run -p udepot-examples --features tokio-uring --example tokio_uring`.
#![forbid(unsafe_code)]

use std::error::Error;

use udepot_core::{Condition, PutOptions, Store};

fn main() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("app.udepot");
    // Opening blocks, so it comes before the runtime.
    let store = Store::builder(path).capacity(64 << 20).open_or_create()?;

    tokio_uring::start(async {
        // The `Send` handle works on any executor.
        let draft = store.put("page", "draft").await?;

        // tokio-uring runs on a current-thread Tokio runtime, which can host a local handle. That
        // does its I/O on this thread, with no hop to a worker.
        let (local, driver) = store.local_on_tokio()?;
        let driver = tokio_uring::spawn(driver);

        // A put that names a version succeeds only while that version is current.
        let if_draft = || PutOptions::new().condition(Condition::Version(draft));
        let published = local.put_with("page", "published", if_draft()).await?;
        let late = local.put_with("page", "too late", if_draft()).await;
        assert!(matches!(late, Err(udepot_core::Error::ConditionFailed { .. })));
        assert_eq!(local.get("page").await?.map(|page| page.version()), Some(published));

        // The driver ends once the last clone of the handle is gone.
        drop(local);
        driver.await?;

        assert_eq!(store.get("page").await?.as_deref(), Some(&b"published"[..]));
        println!("tokio-uring: one of two edits won, on {}", store.stats().backend);
        Ok(store.close().await?)
    })
}
