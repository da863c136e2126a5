//! Plugins over the network.

use anyhow::Result;
use futures_util::future::join_all;
use tonic::Code;
use udepot_client::{PluginOptions, PoolOptions};
use udepot_grpc::v1::store_client::StoreClient;
use udepot_grpc::v1::*;

use crate::fixture::{Fixture, converse, fails, metric, native};
use crate::grpc::channel;

pub(crate) const APPEND: &str = include_str!("../../../../plugins/append.wat");

#[test]
fn a_plugin_and_what_it_acknowledged_outlast_a_kill() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let client = native(&server).connect_blocking()?;
    let pool = client.create_pool("p", PoolOptions::new())?;
    fails!(pool.invoke("k", "a"), NoSuchPlugin { .. });
    fails!(pool.attach_plugin("bad", "(module)", PluginOptions::new()), InvalidArgument { .. });
    fails!(pool.attach_native_plugin("absent", PluginOptions::new()), NoSuchPlugin { .. });
    pool.attach_plugin("append", APPEND, PluginOptions::new().ordered_index(true))?;
    assert_eq!(
        (pool.invoke_put("k", "a", "b")?, pool.invoke("k", "c")?),
        ("ab".into(), "abc".into())
    );
    fails!(pool.invoke("k", vec![0; 1 << 20]), PluginStopped { .. });
    fails!(pool.invoke("k", vec![0; 2 << 20]), TooLarge { .. });
    fails!(client.invoke("k", "a"), NoSuchPlugin { .. });
    assert_eq!(metric(&server, r#"udepot_request_errors_total{code="plugin_stopped"}"#)?, 1.0);
    let listed = pool.plugins()?;
    assert!(matches!(&listed[..], [one] if one.name == "append" && one.options.has_ordered_index));
    server.kill()?;

    let server = fixture.serve(&[])?;
    let client = native(&server).connect_blocking()?;
    let pool = client.pool("p")?;
    assert_eq!((pool.plugins()?, pool.invoke("k", "d")?), (listed, "abcd".into()));
    pool.detach_plugin("append")?;
    fails!(pool.detach_plugin("append"), NoSuchPlugin { .. });
    fails!(pool.invoke("k", "e"), NoSuchPlugin { .. });

    // The worker remembers a handle for the pool that was dropped.
    client.drop_pool("p")?;
    client.create_pool("p", PoolOptions::new())?.attach_plugin(
        "append",
        APPEND,
        PluginOptions::new(),
    )?;
    assert_eq!(pool.invoke("k", "new")?, "new");
    server.close().map(drop)
}

#[tokio::test]
async fn invocations_of_one_key_through_two_workers_lose_nothing() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--threads", "2", "--plugin-time", "60s"])?;
    let clients = [native(&server).connect().await?, native(&server).connect().await?];
    clients[0].attach_plugin("append", APPEND, PluginOptions::new()).await?;
    let calls = (0..1000).map(|n| clients[n % 2].invoke("k", "x"));
    let mut lengths: Vec<_> =
        join_all(calls).await.into_iter().map(|one| one.unwrap().len()).collect();
    lengths.sort();
    assert!(lengths.into_iter().eq(1..=1000));
    Ok(())
}

#[tokio::test]
async fn loops_stall_nobody_on_their_worker_and_do_not_hold_up_a_stop() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--threads", "1", "--plugin-time", "1h"])?;
    let client = native(&server).connect().await?;
    client.attach_plugin("append", APPEND, PluginOptions::new()).await?;
    let others = async {
        assert_eq!(client.invoke_put("k", "a", "b").await?, "ab");
        converse(
            &mut xtask::client::Client::connect(server.address())?,
            "get k|",
            "VALUE k 0 2|ab|END|",
        );
        anyhow::Ok(())
    };
    tokio::select! {
        biased;
        ended = join_all((0..100).map(|_| client.invoke("k", ""))) => panic!("{ended:?}"),
        result = others => result?,
    }
    server.close().map(drop)
}

#[tokio::test]
async fn grpc_has_the_same_calls() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--plugin-time", "500ms"])?;
    let (mut store, pool) = (StoreClient::new(channel(&server).await?), String::new);
    let invoke = |request: &'static str| InvokeRequest {
        key: "k".into(),
        request: request.into(),
        pool: pool(),
    };
    let attach = |module: &'static str| AttachPluginRequest {
        name: "append".into(),
        module: module.into(),
        pool: pool(),
        ordered_index: true,
    };
    assert_eq!(store.invoke(invoke("a")).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(
        store.attach_plugin(attach("(module")).await.unwrap_err().code(),
        Code::InvalidArgument
    );
    store.attach_plugin(attach(APPEND)).await?;
    let put =
        InvokePutRequest { key: "k".into(), value: "a".into(), request: "b".into(), pool: pool() };
    assert_eq!(store.invoke_put(put).await?.into_inner().response, "ab");
    let stopped = store.invoke(invoke("")).await.unwrap_err();
    assert_eq!(
        (stopped.code(), stopped.message()),
        (Code::Aborted, r#"the plugin "append" was stopped: it ran for more than its 500ms"#)
    );
    assert_eq!(store.invoke(invoke("c")).await?.into_inner().response, "abc");
    let listed =
        store.list_plugins(ListPluginsRequest { pool: pool() }).await?.into_inner().plugins;
    assert_eq!(
        listed,
        [Plugin {
            name: "append".into(),
            module_bytes: wat::parse_str(APPEND).unwrap().len() as u64,
            ordered_index: true
        }]
    );
    store.detach_plugin(DetachPluginRequest { name: "append".into(), pool: pool() }).await?;
    assert_eq!(store.invoke(invoke("a")).await.unwrap_err().code(), Code::NotFound);
    Ok(())
}
