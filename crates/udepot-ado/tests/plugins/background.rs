//! Scheduled work.

use super::*;

/// An invocation schedules its request as a job. A job counts its runs under its key.
struct Worker;

impl Plugin for Worker {
    async fn invoke(
        &self,
        context: &mut Context,
        key: &[u8],
        request: &[u8],
    ) -> Result<(), Refusal> {
        let delay = Duration::from_millis(match request {
            b"late" => 3_600_000,
            b"soon" => 500,
            _ => 0,
        });
        context.schedule(key, request, delay).await;
        context.schedule(key, request, delay).await;
        if request == b"refuse" { Err("no".into()) } else { Ok(()) }
    }

    async fn work(&self, context: &mut Context, key: &[u8], request: &[u8]) -> Result<(), Refusal> {
        let runs = number(context.get(key).await) + 1;
        context.put(key, &runs.to_le_bytes()).await;
        match request {
            b"fail" => return Err("no".into()),
            b"hang" => std::future::pending().await,
            b"forever" => context.schedule(key, request, Duration::ZERO).await,
            _ => {}
        }
        Ok(())
    }
}

#[tokio::test]
async fn jobs_run_after_the_commit_and_a_bad_one_holds_up_no_other() {
    let site = Site::new();
    let options = Options::new().native("worker", Worker).work_time_limit(Duration::from_secs(1));
    let (store, plugins) = site.open(options.clone());
    plugins.attach_native(&store, "worker", PluginOptions::new()).await.unwrap();
    let runs = async |store: &Store, key: &str| number(value(store, key).await);
    for request in ["late", "refuse", "fail", "hang", "forever", "once"] {
        assert_eq!(plugins.invoke(&store, request, request).await.is_err(), request == "refuse");
    }
    eventually(async || runs(&store, "once").await > 0 && runs(&store, "forever").await > 20).await;
    for (key, count) in [("", 1), ("late", 0), ("refuse", 0), ("fail", 0), ("hang", 0), ("once", 1)]
    {
        assert_eq!(runs(&store, key).await, count, "{key}");
    }

    // Its writes are under way after the first poll.
    futures_util::FutureExt::now_or_never(plugins.invoke_put(&store, "dropped", [0; 8], ""));
    eventually(async || runs(&store, "dropped").await == 1).await;

    plugins.invoke(&store, "soon", "soon").await.unwrap();
    plugins.attach(&store, "other", module(""), PluginOptions::new()).await.unwrap();
    eventually(async || runs(&store, "soon").await == 1 && runs(&store, "").await == 2).await;

    // Dropping the handles releases the file, and each opening tells the plugin.
    drop((store, plugins));
    let (store, _plugins) = site.open(options);
    eventually(async || runs(&store, "").await == 3).await;
}

#[tokio::test]
async fn a_plugin_that_goes_takes_its_jobs_along() {
    let site = Site::new();
    let hoarder = plugin!(|context, key, _| for job in 0..1000u32 {
        let key = [key, &job.to_le_bytes()].concat();
        context.schedule(&key, &[0; 4000], Duration::from_secs(3600)).await;
    });
    let (store, plugins) = site.open(Options::new().native("hoarder", hoarder));
    plugins.attach(&store, "stays", module(""), PluginOptions::new()).await.unwrap();
    for first in [0u64, 100] {
        plugins.attach_native(&store, "hoarder", PluginOptions::new()).await.unwrap();
        for key in first..first + 7 {
            plugins.invoke(&store, key.to_le_bytes(), "").await.unwrap();
        }
        fails(plugins.invoke(&store, "more", "").await, "too much background work");
        plugins.detach(&store, "hoarder").await.unwrap();
    }
}
