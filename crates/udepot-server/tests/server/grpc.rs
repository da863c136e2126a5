//! `udepot.v1.Store`, through tonic's client. `cargo xtask grpc` tries other clients.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use udepot_grpc::v1::store_client::StoreClient;
use udepot_grpc::v1::*;
use xtask::server::{Server, Signal};

use crate::fixture::{Fixture, MIB, metric, native, noise};

fn endpoint(server: &Server) -> Result<Endpoint> {
    Ok(Endpoint::from_shared(format!("http://{}", server.address_of("grpc")))?)
}

pub(crate) async fn channel(server: &Server) -> Result<Channel> {
    Ok(endpoint(server)?.connect().await?)
}

pub(crate) async fn health(server: &Server) -> Result<ServingStatus> {
    Ok(HealthClient::new(channel(server).await?)
        .check(HealthCheckRequest::default())
        .await?
        .get_ref()
        .status())
}

pub(crate) fn get(key: &'static str) -> GetRequest {
    GetRequest { key: key.into(), ..Default::default() }
}

pub(crate) fn put(key: &'static str, value: impl Into<Bytes>) -> PutRequest {
    PutRequest { key: key.into(), value: value.into(), ..Default::default() }
}

#[track_caller]
pub(crate) fn refusal<T>(result: Result<T, Status>, code: Code, name: &str) -> Status {
    let status = result.err().expect("it succeeded");
    let found = status.metadata().get("udepot-code").map_or("", |name| name.to_str().unwrap());
    assert_eq!((status.code(), found), (code, name), "{status:?}");
    status
}

#[tokio::test]
async fn calls_give_the_stores_results_and_standard_statuses() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let mut store = StoreClient::new(channel(&server).await?);
    refusal(store.get(get("k")).await, Code::NotFound, "absent");
    let absent = Some(Condition { kind: Some(condition::Kind::Present(false)) });
    let expiry = Some(Expiry { kind: Some(expiry::Kind::AtMs(4_000_000_000_000)) });
    let once = PutRequest {
        options: Some(PutOptions { condition: absent, expiry, flags: 7, ..Default::default() }),
        ..put("k", "abc")
    };
    let version = store.put(once.clone()).await?.get_ref().version;
    let status = refusal(store.put(once).await, Code::FailedPrecondition, "condition_failed");
    assert_eq!(status.metadata().get("udepot-version").unwrap(), &version.to_string());
    let head =
        Head { length: 3, version, expires_ms: 4_000_000_000_000, flags: 7, ..Default::default() };
    assert_eq!(
        store.get(get("k")).await?.into_inner(),
        GetResponse { value: "abc".into(), head: Some(head) }
    );

    let range = |offset| PutRangeRequest {
        key: "k".into(),
        offset,
        data: "X".into(),
        ..Default::default()
    };
    store.put_range(range(1)).await?;
    refusal(store.put_range(range(3)).await, Code::OutOfRange, "out_of_range");
    assert!(
        store.touch(TouchRequest { key: "k".into(), ..Default::default() }).await?.get_ref().found
    );
    let value = native(&server).connect().await?.get("k").await?.unwrap();
    assert_eq!((&*value, value.expiry()), (&b"aXc"[..], None));

    let operation = |key: &'static str, action| Operation {
        key: key.into(),
        action: Some(action),
        options: None,
    };
    let operations = vec![
        operation("a", operation::Action::Put("".into())),
        operation("k", operation::Action::Delete(true)),
    ];
    assert!(matches!(
        store.apply(ApplyRequest { operations, ..Default::default() }).await?.get_ref().versions[..],
        [(1..), 0]
    ));
    let delete = DeleteRequest { key: "a".into(), ..Default::default() };
    assert!(
        store.delete(delete.clone()).await?.get_ref().found
            && !store.delete(delete).await?.get_ref().found
    );

    let (pool, pooled) =
        (|| "p".to_owned(), PutRequest { pool: "p".into(), ..put("k", vec![0; 1000]) });
    refusal(store.put(pooled.clone()).await, Code::NotFound, "no_such_pool");
    let create = CreatePoolRequest { pool: pool(), quota_bytes: Some(10), ordered: false };
    store.create_pool(create.clone()).await?;
    refusal(store.create_pool(create).await, Code::AlreadyExists, "pool_exists");
    refusal(store.put(pooled.clone()).await, Code::ResourceExhausted, "quota");
    store.set_quota(SetQuotaRequest { pool: pool(), quota_bytes: None }).await?;
    store.put(pooled).await?;
    store.clear_at(ClearAtRequest { pool: pool(), deadline: expiry }).await?;
    let pools =
        store.list_pools(ListPoolsRequest {}).await?.into_inner().message().await?.unwrap().pools;
    assert_eq!((pools.len(), pools[1].keys, pools[1].clear_at_ms), (2, 1, 4_000_000_000_000));
    store.clear(ClearRequest { pool: pool() }).await?;
    assert_eq!(
        store.get_pool(GetPoolRequest { pool: pool() }).await?.into_inner().pool.unwrap().keys,
        0
    );
    store.drop_pool(DropPoolRequest { pool: pool() }).await?;
    refusal(
        store.get(GetRequest { pool: "p".repeat(256), ..get("k") }).await,
        Code::InvalidArgument,
        "invalid",
    );

    store.flush(FlushRequest {}).await?;
    store.grow(GrowRequest { capacity_bytes: 256 << 20 }).await?;
    assert_eq!(store.stats(StatsRequest {}).await?.get_ref().numbers["capacity_bytes"], 256 << 20);
    refusal(store.put(put("k", vec![0; 5 * MIB])).await, Code::ResourceExhausted, "too_large");
    let swollen =
        ApplyRequest { operations: vec![Operation::default(); 200_000], ..Default::default() };
    assert!(
        refusal(store.apply(swollen).await, Code::InvalidArgument, "too_large")
            .message()
            .contains("65536")
    );
    Ok(())
}

#[tokio::test]
async fn streams_carry_large_values_scans_and_backups_in_little_memory() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--connection-memory", "1M"])?;
    let (mut store, value) =
        (StoreClient::new(channel(&server).await?), Bytes::from(noise(0, 9 * MIB)));
    let parts = |finish| {
        let parts = value
            .chunks(700_000)
            .map(|part| WriteRequest { data: value.slice_ref(part), ..Default::default() });
        let (first, last) = (
            WriteRequest { key: "large".into(), ..Default::default() },
            WriteRequest { finish, ..Default::default() },
        );
        stream::iter([first].into_iter().chain(parts).chain([last]).collect::<Vec<_>>())
    };
    refusal(store.write(parts(false)).await, Code::InvalidArgument, "invalid");
    let read =
        ReadRequest { key: "large".into(), offset: 5, length: Some(8 << 20), ..Default::default() };
    refusal(store.read(read.clone()).await, Code::NotFound, "absent");
    let written = store.write(parts(true)).await?.into_inner();
    refusal(store.get(get("large")).await, Code::InvalidArgument, "too_large");
    let replies: Vec<_> = store.read(read).await?.into_inner().try_collect().await?;
    assert_eq!(
        replies[0].head.map(|head| (head.version, head.length)),
        Some((written.version, 9 << 20))
    );
    assert!(replies.iter().flat_map(|reply| &reply.data).eq(&value[5..][..8 * MIB]));

    store.put(put("medium", value.slice(..4_000_000))).await?;
    store.put(put("small", "")).await?;
    let keys =
        ["medium", "none", "large", "small"].repeat(3).into_iter().map(Bytes::from).collect();
    let many: Vec<_> = store
        .get_many(GetManyRequest { keys, ..Default::default() })
        .await?
        .into_inner()
        .try_collect()
        .await?;
    let outline =
        many.iter().map(|one| (one.value.len(), one.head.is_some(), one.failure.is_some()));
    assert!(outline.eq(
        [(4_000_000, true, false), (0, false, false), (0, false, true), (0, true, false)].repeat(3)
    ));

    let scan = store.scan(ScanRequest { values: true, ..Default::default() }).await?.into_inner();
    let entries = scan.try_collect::<Vec<_>>().await?.into_iter().flat_map(|reply| reply.entries);
    let mut entries: Vec<_> =
        entries.map(|entry| (entry.head.unwrap().length, entry.value.is_some())).collect();
    entries.sort();
    assert_eq!(entries, [(0, true), (4_000_000, false), (9 << 20, false)]);
    let backup: Vec<_> = store
        .backup(BackupRequest {})
        .await?
        .into_inner()
        .map_ok(|reply| reply.data)
        .try_collect()
        .await?;
    assert_eq!(
        udepot_core::Store::builder(fixture.write("copy", "")?).restore(&backup.concat()[..])?.keys,
        3
    );
    Ok(())
}

#[tokio::test]
async fn a_deadline_ends_a_call_and_health_follows_the_server() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let mut health = HealthClient::new(channel(&server).await?);
    let unknown = HealthCheckRequest { service: "other".into() };
    assert_eq!(health.check(unknown).await.unwrap_err().code(), Code::NotFound);

    // tonic's client keeps the time only until the reply's headers.
    let mut brief = Request::new(HealthCheckRequest::default());
    brief.set_timeout(Duration::from_secs(1));
    let ended = health.watch(brief).await?.into_inner().try_collect::<Vec<_>>().await;
    assert_eq!(ended.unwrap_err().code(), Code::DeadlineExceeded);

    let mut watch = health.watch(HealthCheckRequest::default()).await?.into_inner();
    assert_eq!(watch.message().await?.unwrap().status(), ServingStatus::Serving);
    server.signal(Signal::TERM)?;
    assert_eq!(watch.message().await?.unwrap().status(), ServingStatus::NotServing);
    let exit = tokio::task::spawn_blocking(|| server.wait()).await??;
    assert!(exit.status.success() && !exit.log.contains("did not finish"), "{}", exit.log);
    Ok(())
}

#[tokio::test]
async fn a_client_that_stops_reading_holds_up_nobody() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--connection-memory", "8M", "--threads", "1"])?;
    let mut store = StoreClient::new(channel(&server).await?);
    store.put(put("k", noise(0, MIB))).await?;
    let mut deaf =
        StoreClient::new(endpoint(&server)?.initial_stream_window_size(1024).connect().await?);
    let mut unread = Vec::new();
    for _ in 0..20 {
        unread.push(
            deaf.get_many(GetManyRequest { keys: vec!["k".into(); 100], ..Default::default() })
                .await,
        );
    }
    assert_eq!(store.get(get("k")).await?.get_ref().value.len(), MIB);
    assert!(metric(&server, "udepot_slow_disconnections_total")? >= 1.0);
    Ok(())
}

#[tokio::test]
async fn a_client_is_not_disconnected_because_its_own_calls_wait() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--connection-memory", "4M", "--threads", "1"])?;
    let mut store =
        StoreClient::new(endpoint(&server)?.initial_stream_window_size(65_535).connect().await?);
    store.put(put("k", noise(0, MIB))).await?;
    let mut calls = Vec::new();
    for _ in 0..6 {
        calls.push(
            store.get_many(GetManyRequest { keys: vec!["k".into()], ..Default::default() }).await?,
        );
    }
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let replies = calls.iter_mut().map(|call| call.get_mut().message());
    for reply in futures_util::future::try_join_all(replies).await? {
        assert_eq!(reply.unwrap().value.len(), MIB);
    }
    Ok(())
}

/// A `Put` with these messages, whose stream never ends.
async fn endless_put(channel: Channel, messages: Vec<PutRequest>) -> Result<PutResponse, Status> {
    let mut client = tonic::client::Grpc::new(channel);
    client.ready().await.unwrap();
    let request =
        Request::new(futures_util::StreamExt::chain(stream::iter(messages), stream::pending()));
    let path = "/udepot.v1.Store/Put".parse().unwrap();
    Ok(client
        .client_streaming(request, path, tonic_prost::ProstCodec::default())
        .await?
        .into_inner())
}

#[tokio::test]
async fn a_call_that_never_ends_its_request_holds_neither_memory_nor_its_connection() -> Result<()>
{
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--connection-memory", "8M", "--threads", "1"])?;
    let twice = endless_put(channel(&server).await?, vec![put("k", "1"), put("k", "2")]).await;
    assert_eq!(twice.unwrap_err().code(), Code::InvalidArgument);
    let silent =
        tokio::spawn(endless_put(channel(&server).await?, vec![put("k", noise(0, 3 * MIB))]));
    let mut store = StoreClient::new(channel(&server).await?);
    while !silent.is_finished() {
        store.put(put("other", noise(0, MIB))).await?;
    }
    assert!(silent.await?.is_err() && metric(&server, "udepot_slow_disconnections_total")? == 1.0);
    drop(server);

    let server = fixture.serve(&["--idle-timeout", "200ms"])?;
    assert!(endless_put(channel(&server).await?, Vec::new()).await.is_err());
    Ok(())
}
