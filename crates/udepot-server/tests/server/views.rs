//! Snapshots, transactions and ranges, through the client and through gRPC.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::sync::mpsc;
use tonic::Code;
use udepot_client::{
    BlockingClient, Client, Error, Expiry, KeyRange, PoolOptions, PutOptions, Readable,
};
use udepot_grpc::v1::store_client::StoreClient;
use udepot_grpc::v1::view_request::{Call, Step};
use udepot_grpc::v1::view_response::Outcome;
use udepot_grpc::v1::{self, ViewRequest, ViewResponse};
use xtask::server::Server;

use crate::fixture::{
    After, Fixture, MIB, binary, eventually, fails, metric, native, native_address, noise,
};
use crate::grpc::{channel, get, put, refusal};

fn number(value: &[u8]) -> i64 {
    str::from_utf8(value).unwrap().parse().unwrap()
}

/// Code that is written once for every reader.
async fn total<R: Readable>(reader: &R) -> Result<i64, R::Error> {
    reader.range(..).try_fold(0, async |sum, (_, value)| Ok(sum + number(&value))).await
}

#[test]
fn a_snapshot_keeps_its_moment_in_every_read_and_pool() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let (store, large) = (native(&server).connect_blocking()?, noise(1, 5 * MIB));
    let pool = store.create_pool("p", PoolOptions::new().ordered(true))?;
    store.put("k", "old")?;
    pool.put("a", "old")?;
    pool.put("large", &large)?;
    let snapshot = store.snapshot()?;
    store.put("k", "new")?;
    pool.put("b", "new")?;
    pool.delete("large")?;
    store.create_pool("later", PoolOptions::new())?;

    assert_eq!(*snapshot.get("k")?.unwrap(), *b"old");
    let then = snapshot.pool("p")?;
    let pairs: Vec<_> = then.range(..).collect::<Result<_, _>>()?;
    assert!(
        pairs
            .iter()
            .map(|(key, value)| (&key[..], &value[..]))
            .eq([(&b"a"[..], &b"old"[..]), (b"large", &large)])
    );
    assert_eq!(
        (then.keys("").count(), then.reader("large")?.unwrap().len()),
        (2, large.len() as u64)
    );
    assert_eq!(snapshot.pool_names()?, ["".into(), "p".into()]);
    assert_eq!(
        snapshot.all_entries("").filter(|item| &*item.as_ref().unwrap().0 == "p").count(),
        2
    );
    fails!(snapshot.pool("later")?.get("k"), NoSuchPool { .. });
    fails!(snapshot.range(..).next().unwrap(), NotOrdered { .. });
    assert!(metric(&server, "udepot_snapshot_held_bytes")? > 0.0);
    drop((snapshot, then));
    eventually("the snapshot to end", || Ok(metric(&server, "udepot_snapshots")? == 0.0))
}

#[test]
fn a_range_spans_pages_and_servers_in_both_directions() -> Result<()> {
    let fixtures = [Fixture::new()?, Fixture::new()?];
    let servers = [
        fixtures[0].serve(&["--durability", "buffer"])?,
        fixtures[1].serve(&["--durability", "buffer"])?,
    ];
    let store = Client::sharded(servers.iter().map(native_address)).connect_blocking()?;
    let keys: Vec<_> = (0..300).map(|number| format!("k{number:03}").into_bytes()).collect();
    keys.iter().try_for_each(|key| store.put(key, key.repeat(3000)).map(drop))?;
    store.set_ordered(true)?;
    assert!(store.pool_info()?.is_ordered);
    let read = |range: KeyRange| -> Vec<_> {
        let pairs = store.range(range).map(Result::unwrap);
        pairs.map(|(key, value)| (*value == key.repeat(3000)).then_some(key).unwrap()).collect()
    };
    assert_eq!(read(KeyRange::all()), keys);
    assert_eq!(read(KeyRange::prefix("k").after("k009").limit(200)), keys[10..210]);
    assert!(
        read(KeyRange::all().reverse().after("k250").limit(230))
            .iter()
            .eq(keys[20..250].iter().rev())
    );
    fails!(store.snapshot(), InvalidArgument { .. });
    fails!(store.range_keys(vec![0; 5 * MIB]..).next().unwrap(), TooLarge { .. });
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn transfers_keep_the_total_in_every_way_of_reading_it() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--threads", "2", "--durability", "buffer"])?;
    let (store, reader) = (native(&server).connect().await?, native(&server).connect().await?);
    let accounts: Vec<_> = (0..8).map(|account| format!("account {account}")).collect();
    store.set_ordered(true).await?;
    for account in &accounts {
        store.put(account, "0").await?;
    }
    let transfer = |task: usize| {
        let (store, accounts) = (store.clone(), accounts.clone());
        tokio::spawn(async move {
            for turn in 0..12 {
                let (from, to) = (accounts[task % 8].clone(), accounts[(task + turn) % 8].clone());
                let body = async move |tx: udepot_client::Transaction<Client>| {
                    let balance = number(&tx.get(&from).await?.unwrap());
                    tx.put(&from, (balance - 5).to_string()).await?;
                    tx.increment(&to, 5).await?;
                    tx.pool("log")?.increment("transfers", 1).await
                };
                store.transaction(body).await.unwrap();
            }
        })
    };
    let (log, is_done) =
        (store.create_pool("log", PoolOptions::new()).await?, AtomicBool::new(false));
    let transfers = async {
        let done = try_join_all((0..64).map(transfer)).await;
        is_done.store(true, Relaxed);
        done
    };
    let audits = async {
        let mut grpc = StoreClient::new(channel(&server).await?);
        while !is_done.load(Relaxed) {
            let values = reader.get_many(&accounts).await?;
            assert_eq!(
                values.into_iter().map(|value| number(&value.unwrap().unwrap())).sum::<i64>(),
                0
            );
            assert_eq!((total(&reader).await?, total(&reader.snapshot().await?).await?), (0, 0));
            let keys = accounts.iter().map(|key| key.clone().into()).collect();
            let replies = grpc
                .get_many(v1::GetManyRequest { keys, ..Default::default() })
                .await?
                .into_inner();
            assert_eq!(
                replies.try_fold(0, async |sum, reply| Ok(sum + number(&reply.value))).await?,
                0
            );
        }
        anyhow::Ok(())
    };
    let (transfers, audits) = tokio::join!(transfers, audits);
    transfers?;
    audits?;
    assert_eq!(log.increment("transfers", 0).await?, 64 * 12);
    assert_eq!(store.transaction(async |tx| total(&tx).await).await?, 0);
    Ok(())
}

#[test]
fn a_backup_during_transfers_restores_to_the_same_total() -> Result<()> {
    const ACCOUNTS: u32 = 20_000;
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--threads", "2", "--durability", "write"])?;
    let (store, is_done) = (native(&server).connect_blocking()?, AtomicBool::new(false));
    // The padding spreads the accounts over many reads of a backup.
    let account = |number: u32| format!("{number:0>400}");
    for first in (0..ACCOUNTS).step_by(1000) {
        let mut batch = udepot_client::Batch::new();
        (first..first + 1000).for_each(|number| _ = batch.put(account(number), "100"));
        store.apply(&batch)?;
    }
    let transfer = |tx: udepot_client::Transaction<BlockingClient>| {
        tx.increment(account(fastrand::u32(..ACCOUNTS)), -7)?;
        tx.increment(account(fastrand::u32(..ACCOUNTS)), 7)
    };
    let backups = std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    store.transaction(transfer).unwrap();
                }
            });
        }
        let backup = |_| store.backup().collect::<Result<Vec<_>, _>>().map(|parts| parts.concat());
        let backups: Result<Vec<_>, _> = (0..5).map(backup).collect();
        is_done.store(true, Relaxed);
        backups
    })?;
    let mut changed = Vec::new();
    for (place, backup) in backups.iter().enumerate() {
        let copy = udepot_core::Store::builder(fixture.data().with_extension(place.to_string()));
        copy.clone().capacity(32 << 20).restore(&backup[..])?;
        let entries = copy.open()?.blocking().entries("");
        let balances: Vec<_> =
            entries.map(|entry| number(&entry.unwrap().value.unwrap())).collect();
        assert_eq!((balances.len(), balances.iter().sum::<i64>()), (20_000, 2_000_000));
        changed.push(balances.iter().filter(|&&balance| balance != 100).count());
    }
    assert!(changed[4] > changed[0], "no transfer ran beside the backups");
    Ok(())
}

#[test]
fn a_transaction_conflicts_with_a_phantom_and_writes_nothing_unless_it_commits() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let store = native(&server).connect_blocking()?;
    store.set_ordered(true)?;
    let tx = store.begin()?;
    tx.put("seat:1", "mine")?;
    assert_eq!(tx.range_keys(KeyRange::prefix("seat:")).count(), 1);
    store.put("seat:2", "theirs")?;
    fails!(tx.commit(), Conflict);
    tx.restart()?;
    tx.delete("seat:2")?;
    fails!(tx.put("k", vec![0; 2 * MIB]), TooLarge { .. });
    tx.commit()?;
    assert_eq!(store.keys("").count(), 0);

    let failed = store.transaction(|tx| tx.put("k", "v").and_then(|()| tx.increment("k", 1)));
    fails!(failed, InvalidArgument { .. });
    assert!(store.get("k")?.is_none());
    Ok(())
}

#[test]
fn views_are_limited_and_end_with_their_connection() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--threads", "1"])?;
    let store = native(&server).connect_blocking()?;
    let mut open: Vec<_> = (0..1024).map(|_| store.begin()).collect::<Result<_, _>>()?;
    fails!(store.snapshot(), Overloaded { .. });
    fails!(store.transaction(|tx| tx.get("k")), Overloaded { .. });
    let refusal = open.iter().find_map(|tx| tx.put("k", vec![0; MIB]).err());
    assert!(matches!(refusal, Some(Error::Overloaded { .. })), "{refusal:?}");
    open.clear();
    store.transaction(|tx| (0..70).try_for_each(|_| tx.put("k", vec![0; MIB])))?;

    // A client that sends only the opening of a snapshot, and disappears.
    let mut raw = xtask::client::Client::connect(server.address_of("native"))?;
    raw.send([&[0xd7, 1, 0x50, 0, 9][..], &[0; 20]].concat())?;
    eventually("the snapshot to open", || Ok(metric(&server, "udepot_snapshots")? == 1.0))?;
    drop(raw);
    eventually("the snapshot to end", || Ok(metric(&server, "udepot_snapshots")? == 0.0))
}

#[tokio::test]
async fn hundreds_of_transactions_on_one_connection_take_turns_at_one_key_and_one_range()
-> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--threads", "1", "--connection-memory", "16M"])?;
    let store = native(&server).connect().await?;
    store.set_ordered(true).await?;
    try_join_all((0..300).map(|_| store.transaction(async |tx| tx.increment("n", 1).await)))
        .await?;
    let append = async |tx: udepot_client::Transaction<Client>| {
        let count = tx.range_keys(KeyRange::prefix("seat")).try_collect::<Vec<_>>().await?.len();
        tx.put(format!("seat {count}"), "").await
    };
    try_join_all((0..150).map(|_| store.transaction(append))).await?;
    assert_eq!((store.increment("n", 0).await?, store.pool_info().await?.keys), (300, 151));
    Ok(())
}

#[tokio::test]
async fn transactions_that_wait_with_many_calls_leave_room_for_the_one_whose_turn_it_is()
-> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--threads", "1"])?;
    let store = native(&server).connect().await?;
    let holder = store.begin().await?;
    holder.get("hot").await?;
    store.put("hot", "0").await?;
    fails!(holder.commit().await, Conflict);
    holder.restart().await?;
    holder.increment("hot", 1).await?;

    // These make more calls than the connection's window takes, and all wait for the holder.
    let add = async |tx: udepot_client::Transaction<Client>| {
        try_join_all((0..20).map(|_| tx.increment("hot", 1))).await
    };
    let waiters = try_join_all((0..128).map(|_| store.transaction(add)));
    let commit = async {
        tokio::task::yield_now().await;
        holder.commit().await
    };
    tokio::try_join!(waiters, commit)?;
    assert_eq!(store.increment("hot", 0).await?, 1 + 128 * 20);
    Ok(())
}

#[tokio::test]
async fn a_transaction_writes_while_hundreds_of_its_reads_are_not_polled() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--threads", "1"])?;
    let store = native(&server).connect().await?;
    let tx = store.begin().await?;
    let count = async {
        let mut reads = stream::iter(0..900u16).map(|key| tx.get(key.to_be_bytes())).buffered(600);
        while reads.try_next().await?.is_some() {
            tx.increment("absent", 1).await?;
        }
        tx.commit().await
    };
    tokio::time::timeout(Duration::from_secs(30), count).await??;
    assert_eq!(store.increment("absent", 0).await?, 900);
    Ok(())
}

#[test]
fn a_transaction_that_is_left_with_an_open_scan_gives_up_its_memory() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--threads", "1"])?;
    let (idle, busy) = (native(&server).connect_blocking()?, native(&server).connect_blocking()?);
    // One step of a scan does not reach the end of these.
    (0..40u8).try_for_each(|key| idle.put(vec![key; 60_000], "").map(drop))?;
    let mut left = Vec::new();
    for _ in 0..32 {
        let tx = idle.begin()?;
        ["a", "b"].iter().try_for_each(|key| tx.put(key, vec![0; MIB - 4096]))?;
        let mut scan = tx.keys("");
        scan.next().unwrap()?;
        left.push((tx, scan));
    }
    let write = || busy.transaction(|tx| tx.put("k", vec![0; MIB]));
    eventually("the memory to be freed", || Ok(write().is_ok()))?;
    assert!(left.iter().any(|(tx, _)| matches!(tx.get("a"), Err(Error::Interrupted { .. }))));
    Ok(())
}

#[test]
fn one_pass_over_a_pool_in_pages_clusters_nothing() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--durability", "buffer"])?;
    let store = native(&server).connect_blocking()?;
    store.set_ordered(true)?;
    (0..1500).try_for_each(|key| store.put(noise(key, 16), [7; 8192]).map(drop))?;
    store.flush()?;
    let pass = || store.range(..).try_for_each(|item| item.map(drop));
    pass()?;
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(store.stats()?.number("clustered_bytes"), Some(0));
    eventually("further passes to cluster", || {
        pass()?;
        Ok(store.stats()?.number("clustered_bytes") > Some(0))
    })
}

#[tokio::test]
async fn get_many_does_not_straddle_an_expiry_when_a_failed_store_makes_no_snapshot() -> Result<()>
{
    let fixture = Fixture::new()?;
    let flags = [
        "--size",
        "64M",
        "--durability",
        "buffer",
        "--native",
        "127.0.0.1:0",
        "--grpc",
        "127.0.0.1:0",
    ];
    let server = Server::start(&After("trap '' XFSZ", binary()), &fixture.data(), &flags)?;
    let store = native(&server).connect().await?;
    let mut grpc = StoreClient::new(channel(&server).await?);
    let brief = PutOptions::new().expiry(Expiry::After(Duration::from_secs(5)));
    store.put_with("short", "v", brief).await?;
    store.put_with("long", vec![0; MIB], brief).await?;
    store.flush().await?;
    // The store would fail too early if it had yet to write its seal.
    let mut writes = None;
    while std::mem::replace(&mut writes, store.stats().await?.number("device_writes")) != writes {
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    let no_bytes = Rlimit { current: Some(0), maximum: Some(0) };
    prlimit(Pid::from_raw(server.id() as i32), Resource::Fsize, no_bytes)?;
    store.put("lost", "v").await?;
    assert!(store.flush().await.is_err() && store.snapshot().await.is_err());

    let ask = |keys: &[&'static str]| v1::GetManyRequest {
        keys: keys.iter().map(|&key| key.into()).collect(),
        ..Default::default()
    };
    let replies = grpc.get_many(ask(&["short", "absent"])).await?.into_inner();
    assert_eq!(replies.map_ok(|reply| reply.value).try_collect::<Vec<_>>().await?, ["v", ""]);
    // This call stalls until its replies are taken, which is after the expiry.
    let mut stalled = grpc.get_many(ask(&["long"; 64])).await?.into_inner();
    assert!(stalled.message().await?.unwrap().head.is_some());

    let mut outcomes = Vec::new();
    while store.get("long").await?.is_some() {
        let values = store.get_many(&["short"; 4000]).await?.into_iter();
        let present = values.filter_map(Result::unwrap).count();
        outcomes.push(present);
    }
    assert!(outcomes.contains(&4000));
    assert!(outcomes.iter().all(|present| [0, 4000].contains(present)), "{outcomes:?}");
    assert!(stalled.try_for_each(async |_| Ok(())).await.is_err());
    Ok(())
}

#[test]
fn a_view_gives_no_right_that_its_token_lacks() -> Result<()> {
    let fixture = Fixture::new()?;
    let tokens =
        "[root]\ntoken = 'root-secret'\nadmin = '*'\n[some]\ntoken = 'some-secret'\nread = ['p']\n";
    let server = fixture.serve(&["--tokens", &fixture.write("tokens", tokens)?])?;
    let log_in = |token: &str| -> Result<BlockingClient> {
        Ok(native(&server).token(token).connect_blocking()?)
    };
    let (root, some) = (log_in("root-secret")?, log_in("some-secret")?);
    root.put("secret", "v")?;
    root.create_pool("p", PoolOptions::new())?.put("k", "v")?;
    let (snapshot, tx) = (some.snapshot()?, some.begin()?);
    fails!(snapshot.get("secret"), Forbidden { .. });
    fails!(snapshot.range(..).next().unwrap(), Forbidden { .. });
    fails!(snapshot.keys("").next().unwrap(), Forbidden { .. });
    assert!(snapshot.all_entries("").map(|item| item.unwrap().1.key).eq([b"k"]));
    assert_eq!(snapshot.pool_names()?, ["p".into()]);
    fails!(tx.pool("p")?.put("k", "w"), Forbidden { .. });
    fails!(some.pool("p")?.increment("n", 1), Forbidden { .. });
    fails!(some.pool("p")?.set_ordered(true), Forbidden { .. });
    Ok(())
}

/// A gRPC call that holds a snapshot or a transaction.
struct View(mpsc::UnboundedSender<ViewRequest>, tonic::Streaming<ViewResponse>);

impl View {
    async fn open(
        store: &mut StoreClient<tonic::transport::Channel>,
        is_transaction: bool,
    ) -> Result<Self> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let requests = stream::poll_fn(move |context| receiver.poll_recv(context));
        let replies = if is_transaction {
            store.transact(requests).await?
        } else {
            store.snapshot(requests).await?
        };
        let mut view = Self(sender, replies.into_inner());
        assert_eq!(view.1.message().await?, Some(ViewResponse::default()));
        Ok(view)
    }

    async fn call(&mut self, call: Call) -> Result<Vec<Outcome>> {
        self.0.send(ViewRequest { call: Some(call) })?;
        let mut outcomes = Vec::new();
        loop {
            let ViewResponse { outcome, more } = self.1.message().await?.unwrap();
            outcomes.extend(outcome);
            if !more {
                return Ok(outcomes);
            }
        }
    }

    /// The code of the call's failure, or an empty one.
    async fn failure(&mut self, call: Call) -> Result<String> {
        let last = self.call(call).await?.pop();
        Ok(if let Some(Outcome::Failure(failure)) = last { failure.code } else { String::new() })
    }
}

#[tokio::test]
async fn grpc_has_ranges_snapshots_and_transactions() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let mut store = StoreClient::new(channel(&server).await?);
    let range = v1::RangeRequest {
        reverse: true,
        after: Some("d".into()),
        limit: Some(2),
        values: true,
        ..Default::default()
    };
    refusal(
        store.range(range.clone()).await?.into_inner().message().await,
        Code::FailedPrecondition,
        "not_ordered",
    );
    store.set_ordered(v1::SetOrderedRequest { ordered: true, ..Default::default() }).await?;
    for key in ["a", "b", "c", "d"] {
        store.put(put(key, vec![0; 600_000])).await?;
    }
    let pages: Vec<_> = store.range(range.clone()).await?.into_inner().try_collect().await?;
    assert!(pages.iter().flat_map(|page| &page.entries).map(|entry| &entry.key).eq(["c", "b"]));

    let (mut snapshot, mut tx) =
        (View::open(&mut store, false).await?, View::open(&mut store, true).await?);
    let increment = v1::IncrementRequest { key: "n".into(), amount: -4, ..Default::default() };
    assert_eq!(tx.failure(Call::Increment(increment.clone())).await?, "");
    assert_eq!(store.increment(increment.clone()).await?.into_inner().number, -4);
    assert_eq!(tx.failure(Call::Commit(Step {})).await?, "conflict");
    for call in [
        Call::Restart(Step {}),
        Call::Increment(increment),
        Call::Put(put("c", "new")),
        Call::Commit(Step {}),
    ] {
        assert_eq!(tx.failure(call).await?, "");
    }
    assert_eq!(store.get(get("n")).await?.into_inner().value, "-8");

    assert_eq!(snapshot.failure(Call::Get(get("n"))).await?, "absent");
    assert_eq!(snapshot.failure(Call::Put(put("n", ""))).await?, "invalid");
    assert_eq!(
        snapshot.call(Call::Range(range)).await?,
        Vec::from_iter(pages.into_iter().map(Outcome::Range))
    );
    for _ in 0..2 {
        let scanned = snapshot.call(Call::Scan(Default::default())).await?;
        let count = |outcome: &Outcome| {
            if let Outcome::Scan(part) = outcome { part.entries.len() } else { 99 }
        };
        assert_eq!(scanned.iter().map(count).sum::<usize>(), 4);
    }
    drop(snapshot);
    let waiting = move || {
        eventually("the snapshot to end", || Ok(metric(&server, "udepot_snapshots")? == 0.0))
    };
    tokio::task::spawn_blocking(waiting).await?
}
