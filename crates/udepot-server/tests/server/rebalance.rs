//! Moving keys to a new list of servers, while clients use them.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use udepot_client::{
    Batch, BlockingClient, Builder, Change, Client, Expiry, KeyRange, PluginOptions, PoolOptions,
    Progress, PutOptions, Server, Stage,
};
use udepot_proto::placement::{Ring, Shard};
use xtask::cluster::Group;
use xtask::server::PATIENCE;

use crate::cluster::{group, others};
use crate::fixture::{MIB, eventually, fails, noise};
use crate::placement::{FLAGS, Node, list};
use crate::plugins::APPEND;

fn rebalance(
    from: &[&Node],
    to: &[&Node],
    report: impl FnMut(&Progress) -> ControlFlow<()>,
) -> udepot_client::Result<Progress> {
    list(from).rebalancer()?.rebalance(to.iter().map(|node| node.server()), report)
}

fn stop_at(stage: Stage, keys: u64) -> impl FnMut(&Progress) -> ControlFlow<()> {
    move |now| if (now.stage, now.keys) == (stage, keys) { Break(()) } else { Continue(()) }
}

/// Keys with a hash tag, which the list of `a` and `b` gives to `server`.
fn keys_of(server: &'static str) -> impl Iterator<Item = String> {
    let shards =
        ["a", "b"].map(|name| Shard { name: name.into(), weight: 1, address: String::new() });
    let ring = Ring::new(&shards, Some(*b"{}"));
    let keys = (0..).map(|number| format!("{{{number}}}"));
    keys.filter(move |key| shards[ring.place_of(key.as_bytes())].name == server)
}

fn text(client: &BlockingClient, key: &str) -> Result<Option<String>> {
    Ok(client.get(key)?.map(|value| String::from_utf8_lossy(&value).into()))
}

#[test]
fn a_rebalance_that_is_cut_short_leaves_every_key_usable_and_is_resumed() -> Result<()> {
    let (a, b) = (Node::start("a", FLAGS)?, Node::start("b", FLAGS)?);
    let [read, deleted, counted, large, patched, batched, labelled, unwritten, late] =
        <[_; 9]>::try_from(keys_of("b").take(9).collect::<Vec<_>>()).unwrap();
    let staying = keys_of("a").next().unwrap();
    let (client, idle, direct) =
        (list(&[&a]).connect_blocking()?, list(&[&a]).connect_blocking()?, a.direct()?);
    for key in [&read, &deleted, &counted, &batched, &staying] {
        client.put(key, "1")?;
    }
    let bulk = noise(1, 5 * MIB);
    client.put_with(&large, &bulk, PutOptions::new().flags(9))?;
    client.put(&patched, &bulk[..2 * MIB])?;
    let pool = client.create_pool("p", PoolOptions::new().ordered(true).quota(50 << 20))?;
    pool.attach_plugin("append", APPEND, PluginOptions::new())?;
    let hour = Expiry::After(Duration::from_secs(3600));
    pool.put_with(&labelled, "a", PutOptions::new().flags(7).stale(true).expiry(hour))?;
    let expiry = pool.get(&labelled)?.unwrap().expiry();
    let old_version = client.put_with(&read, "1", PutOptions::new().version((1 << 30).into()))?;
    pool.load(keys_of("b").skip(9).take(200).map(|key| (key, "v")))?;

    fails!(rebalance(&[&a], &[&a, &b], stop_at(Stage::Preparing, 0)), Interrupted { .. });
    fails!(client.clear(), Misplaced { .. });
    // These begin before their key is frozen, and would write to the old server afterwards.
    let (transaction, mut writer) = (direct.begin()?, direct.writer(&late, PutOptions::new())?);
    transaction.put(&late, "lost")?;
    writer.append(&bulk[..2 * MIB])?;

    fails!(rebalance(&[&a], &[&a, &b], stop_at(Stage::Copying, 0)), Interrupted { .. });
    fails!(transaction.commit(), Interrupted { .. });
    fails!(writer.finish(), Interrupted { .. });
    // No key has been copied. A client with no list gets errors, from both servers.
    fails!(direct.get(&read), Misplaced { is_arriving: false, .. });
    fails!(direct.put(&read, "lost"), Misplaced { .. });
    fails!(b.direct()?.get(&read), Misplaced { is_arriving: true, .. });
    fails!(client.keys("").next().unwrap(), Misplaced { .. });
    fails!(list(&[&a, &b]).rebalancer()?.forget(), InvalidArgument { .. });
    fails!(
        list(&[&a]).rebalancer()?.rebalance([a.server(), b.server().weight(2)], |_| Continue(())),
        Misplaced { .. }
    );
    let values = client.get_many(&[&read, &unwritten, &staying])?;
    assert!(matches!(values[..], [Ok(Some(_)), Ok(None), Ok(Some(_))]));
    assert!(*client.get(&large)?.unwrap() == *bulk && client.delete(&deleted)?);
    assert_eq!(client.increment(&counted, 1)?, 2);
    client.put_range(&patched, 0, "new", udepot_client::Condition::Always)?;
    client.apply(Batch::new().delete(&batched).put(format!("{batched}2"), "1"))?;

    fails!(rebalance(&[&a], &[&a, &b], stop_at(Stage::Copying, 60)), Interrupted { .. });
    let (a, b) = (a.restart(|_| Ok(()))?, b.restart(|_| Ok(()))?);
    let check = |client: &BlockingClient| {
        let keys = [&read, &deleted, &counted, &batched, &unwritten, &late, &staying];
        let values = keys.map(|key| text(client, key).unwrap().unwrap_or_default());
        assert_eq!(values, ["1", "", "2", "", "", "", "1"]);
        assert!(client.get(&patched)?.unwrap().starts_with(b"new"));
        let value = client.pool("p")?.get(&labelled)?.unwrap();
        assert_eq!((value.flags(), value.is_stale(), value.expiry()), (7, true, expiry));
        anyhow::Ok(())
    };
    check(&client)?;
    fails!(rebalance(&[&a], &[&a, &b], stop_at(Stage::Cleaning, 60)), Interrupted { .. });
    check(&list(&[&a, &b]).connect_blocking()?)?;
    for _ in 0..2 {
        assert_eq!(rebalance(&[&a], &[&a, &b], |_| Continue(()))?.copied_keys, 0);
    }

    // This client slept through the move, and its first call names no key.
    let pool = idle.pool("p")?;
    assert_eq!(pool.range_keys(KeyRange::all()).collect::<Result<Vec<_>, _>>()?.len(), 201);
    check(&idle)?;
    assert!(u64::from(idle.get(&read)?.unwrap().version()) > u64::from(old_version));
    let value = idle.get(&large)?.unwrap();
    assert!(*value == *bulk && value.flags() == 9);
    assert_eq!(pool.invoke(&labelled, "b")?, "ab");
    assert_eq!(b.direct()?.pool("p")?.pool_info()?.quota_bytes, Some(50 << 20));
    assert_eq!(a.direct()?.keys("").collect::<Result<Vec<_>, _>>()?, [staying.as_bytes()]);
    fails!(a.direct()?.get(&read), Misplaced { .. });
    let mut memcached = xtask::client::Client::connect(a.process.address())?;
    memcached.send(format!("get {read}\r\n"))?;
    assert!(memcached.line()?.starts_with("SERVER_ERROR"));
    Ok(())
}

/// Writes its own keys and a shared counter, and demands to read what it wrote. Returns its last round.
fn work(
    client: &BlockingClient,
    worker: usize,
    rounds: &AtomicU64,
    is_over: &AtomicBool,
) -> Result<u64> {
    let mut random = fastrand::Rng::with_seed(worker as u64);
    let key = |number| format!("{worker}:{number}");
    let mut model = vec![Some("0".to_owned()); KEYS];
    let mut round = 0;
    while !is_over.load(SeqCst) {
        round += 1;
        let (number, counter) = (random.usize(..KEYS), random.u8(..16));
        assert_eq!(text(client, &key(number))?, model[number], "{}", key(number));
        if random.bool() {
            assert_eq!(client.delete(key(number))?, model[number].take().is_some());
        } else {
            client.put(key(number), model[number].insert(round.to_string()))?;
        }
        if counter < 8 {
            client.increment(format!("counter {counter}"), 1)?;
        } else {
            client.update(format!("counter {counter}"), |old| {
                let old = old.map_or(0, |old| str::from_utf8(old).unwrap().parse().unwrap());
                Change::put((old + 1_u64).to_string())
            })?;
        }
        rounds.fetch_add(1, SeqCst);
    }
    for (number, value) in model.iter().enumerate() {
        assert_eq!(text(client, &key(number))?, *value);
    }
    Ok(round)
}

const KEYS: usize = 150;
const WORKERS: usize = 3;

#[test]
fn servers_join_and_leave_under_load_and_no_write_is_lost() -> Result<()> {
    let (a, b, c) = (Node::start("a", FLAGS)?, Node::start("b", FLAGS)?, Node::start("c", FLAGS)?);
    let (old, idle) = (list(&[&a, &b]), list(&[&a, &b]).wait_for_server(false).connect_blocking()?);
    let keys =
        (0..WORKERS).flat_map(|worker| (0..KEYS).map(move |number| format!("{worker}:{number}")));
    idle.load(keys.map(|key| (key, "0")))?;
    let (rounds, is_over) = (&AtomicU64::new(0), &AtomicBool::new(false));
    let total = thread::scope(|scope| {
        let start = |worker| {
            let builder = old.clone();
            scope.spawn(move || work(&builder.connect_blocking()?, worker, rounds, is_over))
        };
        let workers: Vec<_> = (0..WORKERS).map(start).collect();
        // The workers get some rounds in at every stage, however slow the host is.
        let pace = |now: &Progress| {
            let goal = rounds.load(SeqCst) + 10;
            let has_worked =
                || Ok(rounds.load(SeqCst) >= goal || workers.iter().any(|one| one.is_finished()));
            if now.keys.is_multiple_of(100) && eventually("the workers", has_worked).is_err() {
                Break(())
            } else {
                Continue(())
            }
        };
        let moved = rebalance(&[&a, &b], &[&a, &b, &c], pace)
            .and_then(|_| rebalance(&[&a, &b, &c], &[&b, &c], pace));
        is_over.store(true, SeqCst);
        let total =
            workers.into_iter().map(|worker| worker.join().unwrap()).sum::<Result<u64>>()?;
        anyhow::Ok(moved.map(|_| total)?)
    })?;
    assert_eq!(a.direct()?.pool_info()?.keys, 0);
    a.process.kill()?;
    // The client still has the first list, whose first server is gone.
    let counter = |number| {
        Ok(text(&idle, &format!("counter {number}"))?.map_or(0, |sum| sum.parse().unwrap()))
    };
    assert_eq!((0..16).map(counter).sum::<Result<u64>>()?, total);
    assert_eq!(idle.servers().into_iter().map(|(name, _)| name).collect::<Vec<_>>(), ["b", "c"]);
    Ok(())
}

#[test]
fn a_rebalance_that_could_lose_keys_does_not_begin() -> Result<()> {
    let (a, b) = (Node::start("a", FLAGS)?, Node::start("b", FLAGS)?);
    let (on_a, on_b) = (a.direct()?, b.direct()?);
    let refusal = |from: &[&Node], to: &[&Node], cause: &str| {
        let error = rebalance(from, to, |_| Continue(())).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    };
    on_b.put(keys_of("a").next().unwrap(), "stray")?;
    refusal(&[&a], &[&a, &b], "has keys");
    refusal(&[&a, &b], &[&a], "belongs to \"a\" by the old list");
    on_b.clear()?;
    on_a.clear_at(Expiry::After(Duration::from_secs(3600)))?;
    refusal(&[&a], &[&a, &b], "scheduled clear");
    on_a.clear_at(Expiry::Never)?;
    on_a.attach_plugin("append", APPEND, PluginOptions::new())?;
    on_a.put("plain", "v")?;
    refusal(&[&a], &[&a, &b], "has no hash tag");
    let twice = [a.server(), a.server().name("b")];
    fails!(
        Client::sharded([a.server()]).rebalancer()?.rebalance(twice, |_| Continue(())),
        InvalidArgument { .. }
    );
    assert!(
        list(&[&a, &b])
            .rebalancer()?
            .placements()
            .iter()
            .all(|(_, placed)| matches!(placed, Ok(None)))
    );
    Ok(())
}

/// Its background work writes the time to the key `{0}` every 10 ms, on the server that has the key.
const CLOCK: &str = r#"(module
  (import "udepot_v1" "length" (func $length (param i32 i32) (result i64)))
  (import "udepot_v1" "put" (func $put (param i32 i32 i32 i32) (result i64)))
  (import "udepot_v1" "now" (func $now (result i64)))
  (import "udepot_v1" "schedule" (func $schedule (param i32 i32 i32 i32 i64) (result i64)))
  (memory (export "memory") 1)
  (data (i32.const 0) "{0}")
  (func (export "invoke") (param i32 i32))
  (func (export "work") (param i32 i32)
    (br_if 0 (i64.lt_s (call $length (i32.const 0) (i32.const 3)) (i64.const 0)))
    (i64.store (i32.const 8) (call $now))
    (drop (call $put (i32.const 0) (i32.const 3) (i32.const 8) (i32.const 8)))
    (drop (call $schedule (i32.const 0) (i32.const 3) (i32.const 0) (i32.const 0) (i64.const 10)))))"#;

#[test]
fn background_jobs_wait_for_a_move_and_resume_on_the_new_server() -> Result<()> {
    let (a, b) = (Node::start("a", FLAGS)?, Node::start("b", FLAGS)?);
    let client = list(&[&a, &b]).connect_blocking()?;
    let (owner, other) = if client.server_of("{0}") == "a" { (&a, &b) } else { (&b, &a) };
    client.put("{0}", "")?;
    client.attach_plugin("clock", CLOCK, PluginOptions::new())?;
    let read = || anyhow::Ok(client.get("{0}")?.unwrap().to_vec());
    let tick = || read().and_then(|old| eventually("a job", || Ok(read()? != old)));
    tick()?;

    // The key goes to a server that has the plugin already, and then to one that gets it.
    let c = Node::start("c", FLAGS)?;
    for (from, to) in [(&[owner, other][..], other), (&[other], &c)] {
        fails!(rebalance(from, &[to], stop_at(Stage::Copying, 0)), Interrupted { .. });
        let frozen = read()?;
        thread::sleep(Duration::from_millis(300));
        assert_eq!(read()?, frozen);
        rebalance(from, &[to], |_| Continue(()))?;
        tick()?;
        assert_eq!(from[0].direct()?.pool_info()?.keys, 0);
    }
    Ok(())
}

/// The group as the server `b` of a list, with `first` as its first address.
fn group_as_b(group: &Group, first: u64) -> Server {
    let nodes = [first].into_iter().chain(others(first));
    Server::group(nodes.map(|node| group.native_address(node))).name("b")
}

fn sharded(servers: &[Server]) -> Builder {
    Client::sharded(servers.to_vec()).hash_tag(*b"{}").timeout(PATIENCE)
}

#[test]
fn keys_move_into_and_out_of_a_group_that_loses_its_leaders() -> Result<()> {
    let (a, mut group) = (Node::start("a", FLAGS)?, group(&[])?);
    group.heal()?;
    let (alone, both) = ([a.server()], [a.server(), group_as_b(&group, 1)]);
    let (client, keys) = (sharded(&alone).connect_blocking()?, keys_of("b").take(300));
    client.load(keys.map(|key| (key.clone(), key)))?;
    for (from, to) in [(&alone[..], &both[..]), (&both, &alone)] {
        let mut has_killed = false;
        let kill_leader = |now: &Progress| {
            if now.stage == Stage::Copying && now.copied_keys >= 50 && !has_killed {
                has_killed = true;
                let leader = group.heal().unwrap();
                group.take(leader).kill().unwrap();
            }
            Continue(())
        };
        sharded(from).rebalancer()?.rebalance(to.to_vec(), kill_leader)?;
        assert!(has_killed);
        for key in keys_of("b").take(300) {
            assert_eq!(text(&client, &key)?, Some(key));
        }
    }
    Ok(())
}

#[test]
fn a_member_that_misses_a_move_reports_no_key_as_absent() -> Result<()> {
    let (a, mut group) = (Node::start("a", FLAGS)?, group(&[])?);
    let [follower, other] = others(group.heal()?);
    let old = [a.server(), group_as_b(&group, follower)];
    let (local, key) = (sharded(&old).local_reads(true), keys_of("a").next().unwrap());
    let local = local.timeout(Duration::from_secs(2));
    sharded(&old).connect_blocking()?.put(&key, "v")?;
    let (local, own) = (local.connect_blocking()?, keys_of("b").next().unwrap());
    local.get(&own)?;

    group.isolate(Some(follower));
    sharded(&old).rebalancer()?.rebalance([old[1].clone()], |_| Continue(()))?;
    assert!(!matches!(local.get(&key), Ok(None)));
    group.heal()?;
    eventually("the moved key", || Ok(local.get(&key).is_ok_and(|found| found.is_some())))?;

    // A member that has lost its store takes a request before it has the placement back.
    sharded(&old[1..]).rebalancer()?.rebalance(old.clone(), |_| Continue(()))?;
    group.take(other).kill()?;
    std::fs::remove_file(group.data(other))?;
    group.isolate(Some(other));
    group.start(other)?;
    let direct = group.builder(other).wait_for_server(false).connect_blocking()?;
    assert!(direct.get_many(&[&key, &own]).into_iter().flatten().all(|found| found.is_err()));
    group.heal()?;
    eventually("a refusal", || match direct.get(&key) {
        Ok(found) => anyhow::bail!("a foreign key is served: {found:?}"),
        Err(error) => Ok(matches!(error, udepot_client::Error::Misplaced { .. })),
    })
}

#[test]
fn a_client_with_local_reads_goes_on_using_a_server_that_was_idle_during_a_move() -> Result<()> {
    let (a, b, c) = (Node::start("a", FLAGS)?, Node::start("b", FLAGS)?, Node::start("c", FLAGS)?);
    let client = list(&[&a, &b]).local_reads(true).connect_blocking()?;
    rebalance(&[&a, &b], &[&a, &b, &c], |_| Continue(()))?;
    keys_of("a").take(50).try_for_each(|key| client.put(key, "v").map(drop))?;
    assert_eq!(client.servers().len(), 3);
    Ok(client.flush()?)
}
