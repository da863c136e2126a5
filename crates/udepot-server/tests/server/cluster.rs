//! Replicated groups of real servers. `cargo xtask cluster` checks their histories under faults.

use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use udepot_client::{
    Batch, BlockingClient, Condition, Error, Expiry, PluginOptions, PoolOptions, PutOptions, Role,
};
use udepot_grpc::v1::store_client::StoreClient;
use xtask::client::Client;
use xtask::cluster::Group;
use xtask::server::{Server, Signal};

use crate::fixture::{
    Fixture, MIB, binary, converse, eventually, fails, metric, native, noise, page, refusal,
    scratch,
};
use crate::grpc;
use crate::plugins::APPEND;

pub(crate) fn group(flags: &[&str]) -> Result<Group> {
    Group::new(binary(), scratch(), 3, &[&["--size", "64M"], flags].concat())
}

pub(crate) fn others(leader: u64) -> [u64; 2] {
    [leader % 3 + 1, (leader + 1) % 3 + 1]
}

/// Runs `steps`, which gets the leader and a name for its keys. A busy host can cause an election, and
/// that may fail any request. So steps that end in an error run again if there was one, or if the error says
/// that the majority was lost for a moment.
fn between_elections<T>(
    group: &mut Group,
    steps: impl Fn(&mut Group, u64, &str) -> Result<T>,
) -> Result<T> {
    for name in ["a", "b", "c"] {
        let leader = group.heal()?;
        let term = group.status(leader)?.term;
        match steps(group, leader, name) {
            Err(error)
                if matches!(
                    error.downcast_ref(),
                    Some(Error::Unavailable { .. } | Error::Uncertain { .. })
                ) => {}
            Err(_) if group.heal().and_then(|leader| group.status(leader))?.term > term => {}
            outcome => return outcome,
        }
    }
    anyhow::bail!("the leader keeps changing")
}

fn put(group: &Group, key: &str, value: &[u8]) -> Result<()> {
    eventually("a write", || Ok(group.client().is_ok_and(|client| client.put(key, value).is_ok())))
}

/// Reads from the node's own store, once it has caught up.
fn get(group: &Group, node: u64, key: &str) -> Result<Option<Vec<u8>>> {
    let mut found = None;
    eventually("a read", || {
        match group.builder(node).connect_blocking().and_then(|client| client.get(key)) {
            Ok(value) => found = Some(value.map(|value| value.to_vec())),
            Err(error @ Error::Damaged { .. }) => return Err(error.into()),
            Err(_) => {}
        }
        Ok(found.is_some())
    })?;
    Ok(found.flatten())
}

#[test]
fn a_follower_serves_every_feature_as_one_server_does() -> Result<()> {
    between_elections(&mut group(&[])?, |group, leader, name| {
        let [first, second] = others(leader).map(|node| group.builder(node).connect_blocking());
        let writer = first?.create_pool(name, PoolOptions::new().ordered(true))?;
        let reader = second?.pool(name)?;

        let version = writer.put("k", "1")?;
        assert_eq!(reader.get("k")?.map(|value| value.version()), Some(version));
        let if_unchanged = || PutOptions::new().condition(Condition::Version(version));
        reader.put_with("k", "2", if_unchanged())?;
        match writer.put_with("k", "3", if_unchanged()) {
            Err(Error::ConditionFailed { .. }) => {}
            other => panic!("an old version has matched: {:?}", other?),
        }

        let (snapshot, large) = (reader.snapshot()?, noise(1, 5 * MIB));
        writer.put("large", &large)?;
        assert!(*reader.get("large")?.unwrap() == *large);
        let mut batch = Batch::new();
        batch.put("b", "10").delete("large");
        writer.apply(&batch)?;
        writer.transaction(|tx| tx.increment("b", 5).and(tx.increment("k", -5)))?;
        let pairs: Vec<_> = reader.range(..).collect::<Result<_, _>>()?;
        let pairs = pairs.iter().map(|(key, value)| (&key[..], &value[..]));
        assert!(pairs.eq([(&b"b"[..], &b"15"[..]), (b"k", b"-3")]));
        assert_eq!(*snapshot.get("k")?.unwrap(), *b"2");

        let briefly = PutOptions::new().expiry(Expiry::After(Duration::from_millis(200)));
        writer.put_with("brief", "v", briefly)?;
        eventually("the expiry", || Ok(reader.get("brief")?.is_none()))?;

        writer.attach_plugin("append", APPEND, PluginOptions::new())?;
        assert_eq!((writer.invoke("p", "a")?, reader.invoke("p", "b")?), ("a".into(), "ab".into()));
        group.builder(leader).connect_blocking()?.transfer_leader(Some(others(leader)[1]))?;
        assert_eq!(writer.invoke("p", "c")?, "abc");
        writer.clear()?;
        assert!(reader.keys("").next().transpose()?.is_none());
        Ok(())
    })
}

#[test]
fn a_follower_serves_ranges_as_soon_as_the_pool_is_ordered() -> Result<()> {
    between_elections(&mut group(&[])?, |group, leader, name| {
        let [follower, _] = others(leader);
        let pool =
            group.builder(leader).connect_blocking()?.create_pool(name, PoolOptions::new())?;
        pool.load((0..50_000).map(|number| (number.to_string(), "")))?;
        let reader = group.builder(follower).connect_blocking()?.pool(name)?;
        // The follower starts on its order only when the leader has finished.
        group.server(follower).signal(Signal::STOP)?;
        let ordered = pool.set_ordered(true);
        group.server(follower).signal(Signal::CONT)?;
        ordered?;
        assert_eq!(reader.range(..).next().context("the range is empty")??.0, b"0");
        Ok(())
    })
}

#[test]
fn stock_clients_and_monitors_use_any_node() -> Result<()> {
    between_elections(&mut group(&[])?, |group, leader, name| {
        let [first, second] = others(leader);
        let mut memcached = Client::connect(group.server(first).address())?;
        memcached.set(name, "1")?;
        memcached.send(format!("incr {name} 2\r\nappend {name} 0 0 1\r\n4\r\nget {name}\r\n"))?;
        for line in ["3", "STORED", &format!("VALUE {name} 0 2"), "34", "END"] {
            memcached.expect(line)?;
        }
        tokio::runtime::Runtime::new()?.block_on(async {
            let mut store = StoreClient::new(grpc::channel(group.server(second)).await?);
            anyhow::Ok(store.put(grpc::put("grpc", "v")).await?)
        })?;
        assert_eq!(memcached.get("grpc")?.unwrap(), b"v");

        let (status, text) = page(group.server(first), "/ready", "")?;
        let expected = format!("ready\nrole: follower\nleader: {leader}\nlag: ");
        anyhow::ensure!(status == 200 && text.starts_with(&expected), "{text}");
        let leads = metric(group.server(leader), r#"udepot_cluster_role{role="leader"}"#)?;
        anyhow::ensure!(leads == 1.0, "the leader's metrics deny it");
        assert_eq!(metric(group.server(second), "udepot_cluster_members")?, 3.0);
        Ok(())
    })
}

#[test]
fn a_client_follows_the_leader_and_a_minority_refuses() -> Result<()> {
    let mut group = group(&[])?;
    let leader = group.heal()?;
    let (client, mut sum) = (group.client()?, 0..=0);
    fails!(client.grow(128 << 20), InvalidArgument { .. });
    let mut count = |client: &BlockingClient| {
        eventually("an increment", || {
            sum = match client.increment("n", 1) {
                Ok(new) if sum.contains(&(new - 1)) => new..=new,
                Ok(new) => anyhow::bail!("the counter has gone from {sum:?} to {new}"),
                Err(Error::Uncertain { .. }) => *sum.start()..=sum.end() + 1,
                Err(_) => return Ok(false),
            };
            Ok(sum.start() == sum.end())
        })
    };
    count(&client)?;
    group.take(leader).kill()?;
    count(&client)?;

    let [lone, last] = others(leader);
    let seen = get(&group, lone, "n")?.unwrap();
    group.take(last).kill()?;
    eventually("the node to give up", || Ok(page(group.server(lone), "/ready", "")?.0 == 503))?;
    let mut memcached = Client::connect(group.server(lone).address())?;
    for request in ["get n\r\n", "set n 0 0 1\r\n0\r\n"] {
        memcached.send(request)?;
        let line = memcached.line()?;
        assert!(line.starts_with("SERVER_ERROR") && line.contains("majority"), "{line}");
    }
    let local = group.builder(lone).local_reads(true).connect_blocking()?;
    assert_eq!(*local.get("n")?.unwrap(), *seen);
    group.heal()?;
    count(&client)
}

#[test]
fn pipelined_writes_outlast_a_change_of_leader_and_its_stop() -> Result<()> {
    between_elections(&mut group(&[])?, |group, leader, name| {
        let [next, follower] = others(leader);
        let (address, is_over) = (group.builder(follower), &AtomicBool::new(false));
        let (written, runtime) = (&AtomicU64::new(0), tokio::runtime::Runtime::new()?);
        let client = runtime.block_on(address.connect())?;
        let write = async || {
            while !is_over.load(SeqCst) {
                client.increment(name, 1).await?;
                written.fetch_add(1, SeqCst);
            }
            anyhow::Ok(())
        };
        thread::scope(|scope| {
            let writer = scope.spawn(|| runtime.block_on(try_join_all((0..16).map(|_| write()))));
            let pass = || {
                let goal = written.load(SeqCst) + 100;
                eventually("writes", || Ok(written.load(SeqCst) > goal || writer.is_finished()))
            };
            let mut disturb = || {
                pass()?;
                group.builder(leader).connect_blocking()?.transfer_leader(Some(next))?;
                pass()?;
                group.take_running(next).close()?;
                pass()
            };
            let disturbed = disturb();
            is_over.store(true, SeqCst);
            writer.join().unwrap().and(disturbed)
        })?;
        assert_eq!(runtime.block_on(client.increment(name, 0))? as u64, written.load(SeqCst));
        Ok(())
    })
}

#[test]
fn a_follower_carries_more_uploads_than_one_client_may_have() -> Result<()> {
    between_elections(
        &mut Group::new(binary(), scratch(), 3, &["--size", "256M"])?,
        |group, leader, name| {
            let mut open = Vec::new();
            for _ in 0..2 {
                let client = group.builder(others(leader)[0]).connect_blocking()?;
                for _ in 0..20 {
                    let mut writer = client.writer(name, PutOptions::new())?;
                    writer.append(noise(9, MIB + 1))?;
                    open.push(writer);
                }
            }
            Ok(open.into_iter().try_for_each(|writer| writer.finish().map(drop))?)
        },
    )
}

#[test]
fn a_store_with_data_founds_a_group_and_is_then_only_a_member() -> Result<()> {
    let (mut group, large) = (group(&[])?, noise(2, 3 * MIB));
    let flags = ["--size", "64M", "--native", "127.0.0.1:0"];
    let single = Server::start(binary(), &group.data(2), &flags)?;
    let store = native(&single).connect_blocking()?;
    let version = store.create_pool("p", PoolOptions::new().ordered(true))?.put("k", "old")?;
    store.put("large", &large)?;
    single.close()?;

    between_elections(&mut group, |group, _, _| {
        for node in 1..=3 {
            let store = group.builder(node).connect_blocking()?;
            let (_, found) = store.pool("p")?.range(..).next().context("the pool is empty")??;
            assert_eq!((&*found, found.version()), (&b"old"[..], version));
            assert!(*store.get("large")?.unwrap() == *large);
        }
        Ok(())
    })?;
    group.take(2).close()?;
    let log = refusal(Server::spawn(binary(), &group.data(2), &flags)?, 1)?;
    assert!(log.contains("cluster"), "{log}");
    Ok(())
}

#[test]
fn a_node_with_no_store_or_an_old_copy_gets_the_leaders() -> Result<()> {
    let mut group = group(&[])?;
    let [node, _] = others(group.heal()?);
    put(&group, "k", b"old")?;
    group.take(node).close()?;
    let copy = fs::read(group.data(node))?;
    for (value, store) in [(b"new 1", Some(copy)), (b"new 2", None)] {
        group.start(node)?;
        group.heal()?;
        put(&group, "k", value)?;
        assert_eq!(get(&group, node, "k")?.unwrap(), value);
        group.take(node).kill()?;
        fs::remove_file(group.data(node))?;
        store.map(|bytes| fs::write(group.data(node), bytes)).transpose()?;
        group.start(node)?;
        group.server(node).await_line("loaded the leader's store")?;
        group.heal()?;
        assert_eq!(get(&group, node, "k")?.unwrap(), value);
    }
    Ok(())
}

#[test]
fn a_new_node_is_not_offered_entries_whose_space_was_reused() -> Result<()> {
    let (mut group, value) = (group(&[])?, noise(12, 300_000));
    group.heal()?;
    let client = group.client()?;
    for _ in 0..500 {
        eventually("a write", || Ok(client.put("k", &value).is_ok()))?;
    }
    let leader = group.heal()?;
    group.reserve(4)?;
    group.start(4)?;
    eventually("the addition", || Ok(client.add_member(4, &group.peer_address(4)).is_ok()))?;
    group.heal()?;
    let log = group.take(leader).close()?;
    assert!(!log.contains("node 4 needs writes"), "{log}");
    Ok(())
}

#[test]
fn a_store_that_does_not_lead_refuses_an_update_after_its_pools_deadline() -> Result<()> {
    let fixture = Fixture::new()?;
    let builder = || udepot_core::Store::builder(fixture.data()).capacity(32 << 20);
    let (store, deadline) = (builder().create()?.blocking(), Duration::from_millis(500));
    store.clear_at(Expiry::After(deadline))?;
    store.close()?;
    let store = builder().replica(udepot_core::replica::Resume::Whole).open()?.blocking();
    thread::sleep(deadline);
    let update = thread::spawn(move || store.touch("k", Expiry::Never));
    eventually("the refusal", || Ok(update.is_finished()))?;
    // On a slow host the clear has come before the closing.
    assert!(matches!(update.join().unwrap(), Err(udepot_core::Error::NotLeader) | Ok(false)));
    Ok(())
}

/// Puts new keys until the group has refused some as full, and returns how many it has stored.
fn fill(group: &Group, round: u32, value: &[u8], options: PutOptions) -> Result<usize> {
    let (client, mut stored) = (group.client()?, 0);
    for first in (0..).step_by(50) {
        let mut batch = Batch::new();
        (first..first + 50)
            .for_each(|key| _ = batch.put_with(format!("{round}/{key}"), value, options));
        match client.apply(&batch) {
            Ok(_) => stored += 50,
            Err(Error::Full { .. }) => break,
            Err(Error::Unavailable { .. } | Error::Uncertain { .. }) if first < 10_000 => {}
            Err(other) => return Err(other.into()),
        }
    }
    Ok(stored)
}

#[test]
fn followers_take_all_that_a_full_leader_takes() -> Result<()> {
    // The first fills the limit on keys, and the second the space.
    for value in [noise(7, 10), noise(8, 30_000)] {
        let mut group = group(&["--max-keys", "3000"])?;
        group.heal()?;
        let deadline =
            SystemTime::now() + Duration::from_secs(if value.len() > 10 { 6 } else { 2 });
        fill(&group, 0, &value, PutOptions::new().expiry(Expiry::At(deadline)))?;
        thread::sleep(deadline.duration_since(SystemTime::now()).unwrap_or_default());
        let (mut round, mut stored) = (0, 0);
        eventually("the room of the expired keys", || {
            round += 1;
            stored += fill(&group, round, &value, PutOptions::new())?;
            Ok(stored >= 1000)
        })?;
        // A node that has exited would not be started again here.
        group.heal()?;
    }
    Ok(())
}

/// Overwrites a part of the value in the node's file.
fn damage(group: &Group, node: u64, value: &[u8]) -> Result<()> {
    let place = fs::read(group.data(node))?.windows(16).position(|bytes| bytes == &value[500..516]);
    let file = fs::File::options().write(true).open(group.data(node))?;
    file.write_all_at(b"damage", place.context("the value is not in the file")? as u64)?;
    Ok(file.sync_all()?)
}

#[test]
fn a_damaged_large_value_does_not_keep_a_store_from_being_copied() -> Result<()> {
    let (mut group, large) = (group(&[])?, noise(6, 3 * MIB));
    let flags = ["--size", "64M", "--native", "127.0.0.1:0"];
    let single = Server::start(binary(), &group.data(1), &flags)?;
    native(&single).connect_blocking()?.load([("large", &large[..]), ("sound", b"v")])?;
    single.close()?;
    damage(&group, 1, &large)?;
    group.heal()?;
    assert_eq!(get(&group, 2, "sound")?.unwrap(), b"v");
    fails!(get(&group, 2, "large").map_err(|error| error.downcast().unwrap()), Damaged { .. });
    Ok(())
}

#[test]
fn a_damaged_value_is_replaced_by_a_peers() -> Result<()> {
    let (mut group, value) = (group(&[])?, noise(3, 1000));
    let [node, _] = others(group.heal()?);
    let (together, large) = (noise(10, 1000), noise(11, 5 * MIB));
    put(&group, "k", &value)?;
    put(&group, "together", &together)?;
    put(&group, "large", &large)?;
    // An entry that is far from the log's end is not sent again after a restart.
    put(&group, "filler", &noise(4, 3 * MIB))?;
    get(&group, node, "filler")?;
    group.take(node).close()?;
    for value in [&value[..], &together, &large[4 * MIB..]] {
        damage(&group, node, value)?;
    }

    group.heal()?;
    assert_eq!(get(&group, node, "k")?.unwrap(), value);
    assert!(get(&group, node, "large")?.unwrap() == large);
    // A snapshot keeps the damaged record, so only the next one has the repaired value.
    eventually("the repair", || {
        let values = group.builder(node).connect_blocking()?.get_many(&["k", "together"]);
        Ok(matches!(values.as_deref(), Ok([_, Ok(Some(found))]) if **found == *together))
    })?;
    group.server(node).await_line("a damaged value was replaced")?;
    group.take(node).close()?;
    group.heal()?;
    assert_eq!(get(&group, node, "k")?.unwrap(), value);
    assert!(!group.take(node).close()?.contains("damaged"), "the repair did not last");
    Ok(())
}

#[test]
fn peers_need_a_certificate_from_the_authority() -> Result<()> {
    let fixture = Fixture::new()?;
    let identity = |name| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        fixture.write(name, &(made.cert.pem() + &made.signing_key.serialize_pem()))
    };
    let (ours, theirs) = (identity("ours.pem")?, identity("theirs.pem")?);
    let mut group = group(&["--peer-ca", &ours])?;
    (1..=3).try_for_each(|node| group.start_with(node, &["--bootstrap", "--peer-cert", &ours]))?;
    between_elections(&mut group, |group, leader, name| {
        Ok(group.builder(others(leader)[0]).connect_blocking()?.put(name, "forwarded")?)
    })?;

    let [node, _] = others(group.heal()?);
    group.take(node).close()?;
    group.start_with(node, &["--peer-cert", &theirs])?;
    put(&group, "secret", b"v")?;
    let mut memcached = Client::connect(group.server(node).address())?;
    converse(&mut memcached, "mn|", "MN|");
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(1) {
        memcached.send("get secret\r\n")?;
        assert!(memcached.line()?.starts_with("SERVER_ERROR"));
    }
    let members = group.status(node)?.members;
    assert!(members.iter().all(|member| member.role != Role::Leader), "{members:?}");
    Ok(())
}

const TOKEN: &str = "0123456789abcdef0123456789abcdef";

fn tokens(right: &str) -> String {
    format!("[user]\ntoken = {TOKEN:?}\n{right} = [\"*\"]\n")
}

#[test]
fn a_follower_checks_the_rights_of_an_upload_at_each_step() -> Result<()> {
    let fixture = Fixture::new()?;
    let mut group = group(&[])?;
    let [node, _] = others(group.heal()?);
    group.take(node).close()?;
    let path = fixture.write("tokens", &tokens("write"))?;
    group.start_with(node, &["--tokens", &path, "--insecure"])?;
    let (builder, piece) = (group.builder(node).token(TOKEN), noise(5, 2 * MIB));
    eventually("the node", || Ok(page(group.server(node), "/ready", "")?.0 == 200))?;

    let (client, mut writer) = (builder.connect_blocking()?, None);
    eventually("an upload", || {
        Ok(writer.insert(client.writer("k", PutOptions::new())?).append(&piece).is_ok())
    })?;
    fixture.write("tokens", &tokens("read"))?;
    group.server(node).signal(Signal::HUP)?;
    eventually("the new rights", || {
        Ok(matches!(client.put("x", ""), Err(Error::Forbidden { .. })))
    })?;
    assert!(writer.unwrap().finish().is_err());
    assert_eq!(get(&group, node % 3 + 1, "k")?, None);
    Ok(())
}

#[test]
fn settings_that_no_member_can_have_are_refused() -> Result<()> {
    let fixture = Fixture::new()?;
    for (flags, cause) in [
        ("--bootstrap", "need --node"),
        ("--node 1", "needs --cluster"),
        ("--node 1 --cluster 127.0.0.1:1", "N=HOST:PORT"),
        ("--node 2 --cluster 1=127.0.0.1:1", "lacks this node"),
        ("--node 1 --cluster 1=127.0.0.1", "give HOST:PORT"),
        ("--node 1 --cluster 1=127.0.0.1:1,1=127.0.0.1:2", "one number to two nodes"),
        ("--node 1 --cluster 1=127.0.0.1:1,2=127.0.0.1:1", "to two nodes"),
        ("--node 1 --cluster 1=127.0.0.1:1 --durability buffer", "`sync`"),
        ("--node 1 --cluster 1=127.0.0.1:1 --peer-ca ca.pem", "both --peer-cert and --peer-ca"),
        ("--node 1 --cluster 1=127.0.0.1:1 --peer-listen 0.0.0.0:0", "--insecure"),
    ] {
        let code = if cause == "N=HOST:PORT" { 2 } else { 1 };
        let log = fixture.refusal(&flags.split(' ').collect::<Vec<_>>(), code)?;
        assert!(log.contains(cause), "{flags}: {log}");
        assert!(!fixture.data().exists(), "{flags}");
    }
    let tokens = fixture.write("tokens", &tokens("write"))?;
    let log = fixture.refusal(&["--node=1", "--cluster=1=127.0.0.1:1", "--tokens", &tokens], 1)?;
    assert!(log.contains("takes no tokens"), "{log}");
    Ok(())
}
