//! Cache mode, through the real binaries.

use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use udepot_core::{Mode, PoolOptions, Store};
use xtask::client::{Client, set_request, storage_request};
use xtask::server::Server;

use crate::fixture::{
    After, Fixture, MIB, binary, converse, memcached_binary, metric, native, noise, packet, stat,
};

#[test]
fn no_set_is_refused_and_after_a_kill_a_get_gives_the_latest_value_or_none() -> Result<()> {
    let (fixture, mut random) = (Fixture::new()?, fastrand::Rng::with_seed(1));
    let mut latest = vec![None; 6000];
    for life in 0..4 {
        let (server, mut client) = fixture.start(&["--mode", "cache"])?;
        let mut hits = 0;
        for (key, seed) in latest.iter().enumerate() {
            if let Some(value) = client.get(&key.to_string())? {
                assert!(
                    Some(value) == seed.map(|seed| noise(seed, 20_000)),
                    "key {key} is not the latest"
                );
                hits += 1;
            }
        }
        assert!(life == 0 || hits > 1500, "{hits} hits");
        let mut requests = Vec::new();
        for _ in 0..5000 {
            let (key, seed) = (random.usize(..latest.len()), random.usize(..));
            latest[key] = Some(seed);
            requests.extend(set_request(&key.to_string(), 0, &noise(seed, 20_000)));
        }
        client.exchange(&requests, |client| (0..5000).try_for_each(|_| client.expect("STORED")))?;
        assert!(stat(&mut client, "evictions")? > 0);
        assert_eq!(client.stats()?["udepot_durability"], "write");
        server.kill()?;
    }
    Ok(())
}

#[test]
fn a_set_that_is_too_large_drops_the_old_value_and_other_commands_leave_it() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut client) = fixture.start(&["--mode", "cache", "--max-item-size", "1K"])?;
    let long = [b'x'; 1025];
    let meta = [b"ms k 1025\r\n", &long[..], b"\r\n"].concat();
    let text = |verb| storage_request(verb, "k", 0, 0, &long);
    for (request, is_kept) in
        [(text("replace"), true), (text("append"), true), (text("set"), false), (meta, false)]
    {
        client.set("k", "old")?;
        client.send(request)?;
        client.expect("SERVER_ERROR object too large for cache")?;
        assert_eq!(client.get("k")?.is_some(), is_kept);
    }
    let binary = Client::connect(server.address())?;
    for (opcode, is_kept) in [(0x03, true), (0x01, false)] {
        client.set("k", "old")?;
        assert_eq!(packet(&binary, opcode, [&[0; 8], b"k", &long])?.0, 3);
        assert_eq!(client.get("k")?.is_some(), is_kept);
    }
    Ok(())
}

#[test]
fn a_set_that_would_fill_the_cache_drops_the_old_value() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, mut client) = fixture.start(&["--mode", "cache", "--max-item-size", "40M"])?;
    client.set("k", "old")?;
    client.send(set_request("k", 0, &vec![0; 40 * MIB]))?;
    converse(&mut client, "get k|", "SERVER_ERROR object too large for cache|END|");
    Ok(())
}

#[test]
fn a_read_only_cache_misses_on_the_keys_whose_writes_it_refuses() -> Result<()> {
    let fixture = Fixture::new()?;
    let flags = ["--size", "64M", "--mode", "cache", "--native", "127.0.0.1:0"];
    let server = Server::start(&After("trap '' XFSZ", binary()), &fixture.data(), &flags)?;
    let (mut client, native) =
        (Client::connect(server.address())?, native(&server).connect_blocking()?);
    let keys = ["first", "set", "deleted", "counted", "put", "removed"];
    keys.iter().chain(&["spared"]).try_for_each(|key| client.set(key, "1"))?;
    let no_bytes = Rlimit { current: Some(0), maximum: Some(0) };
    prlimit(Pid::from_raw(server.id() as i32), Resource::Fsize, no_bytes)?;
    let mut refuse = |request: &str| {
        client.send(request.replace('|', "\r\n")).unwrap();
        assert!(client.line().unwrap().starts_with("SERVER_ERROR"), "{request}");
    };
    ["set first 0 0 1|2|", "set set 0 0 1|2|", "delete deleted|", "incr counted 1|"]
        .into_iter()
        .for_each(&mut refuse);
    assert!(native.put("put", "2").is_err() && native.delete("removed").is_err());
    let mut other = Client::connect(server.address())?;
    for key in keys {
        converse(&mut other, &format!("get {key}|mg {key} v|"), "END|EN|");
        assert!(native.get(key)?.is_none() && native.reader(key)?.is_none(), "{key}");
    }
    assert!(other.get("spared")?.is_some() && native.entries("").count() == 1);
    refuse("flush_all|");
    assert!(other.get("spared")?.is_none());
    Ok(())
}

#[test]
fn tokens_rise_across_restarts_and_fit_the_32_bits_that_some_clients_keep() -> Result<()> {
    let (fixture, mut tokens) = (Fixture::new()?, Vec::new());
    for life in 0..4 {
        let (server, mut client) = fixture.start(&["--mode", "cache"])?;
        client.send("ms k 0 c\r\n\r\n")?;
        tokens.push(client.line()?.replace("HD c", "").parse::<u32>()?);
        if life == 0 { server.close() } else { server.kill() }?;
    }
    assert!(tokens[1] < 100 && tokens.is_sorted_by(|one, next| one < next), "{tokens:?}");
    Ok(())
}

#[test]
fn eviction_is_not_taken_for_downtime() -> Result<()> {
    let (fixture, flags) = (Fixture::new()?, ["--mode", "cache", "--max-downtime", "1h"]);
    let (server, mut client) = fixture.start(&flags)?;
    (0..300).try_for_each(|key| client.set(&key.to_string(), noise(key, MIB / 2)))?;
    server.kill()?;
    assert!(fixture.start(&flags)?.1.get("299")? == Some(noise(299, MIB / 2)));
    Ok(())
}

#[test]
fn items_over_a_megabyte_keep_their_order_and_can_be_touched_and_appended_to() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, mut client) = fixture.start_memcached(&["-I 5m"])?;
    let value = noise(1, 5 * MIB - 1);
    client.send(
        [set_request("k", 0, &value), set_request("k", 0, b"later"), set_request("big", 0, &value)]
            .concat(),
    )?;
    converse(&mut client, "get k|", "STORED|STORED|STORED|VALUE k 0 5|later|END|");
    let replies = "TOUCHED|STORED|SERVER_ERROR object too large for cache|";
    converse(&mut client, "touch big 99|append big 0 0 1|x|append big 0 0 1|y|", replies);
    assert!(client.get("big")? == Some([&value[..], b"x"].concat()));
    Ok(())
}

#[test]
fn a_cache_that_was_down_too_long_starts_empty() -> Result<()> {
    let fixture = Fixture::new()?;
    let is_warm = |limit: &[&str]| -> Result<bool> {
        let (server, mut client) = fixture.start(&[&["--mode", "cache"], limit].concat())?;
        let is_warm = client.get("k")?.is_some();
        client.set("k", "v")?;
        server.kill()?;
        std::thread::sleep(Duration::from_millis(150));
        Ok(is_warm)
    };
    let [long, short, off] = ["1h", "100ms", "off"].map(|limit| ["--max-downtime", limit]);
    let lives: Result<Vec<_>> =
        [&[][..], &long, &short, &off, &short].into_iter().map(is_warm).collect();
    assert_eq!(lives?, [false, true, false, true, false]);
    assert!(Fixture::new()?.refusal(&short, 1)?.contains("only a cache"));
    Ok(())
}

#[test]
fn a_cache_may_be_down_for_ten_minutes_unless_the_limit_is_turned_off() -> Result<()> {
    let (cache, store) = (Fixture::new()?, Fixture::new()?);
    let limit = |(_server, mut client): (Server, Client)| {
        client.send("stats settings\r\nquit\r\n")?;
        let settings = String::from_utf8(client.rest()?)?;
        let line = settings.lines().find_map(|line| line.strip_prefix("STAT udepot_max_downtime "));
        anyhow::Ok(line.unwrap().parse::<u32>()?)
    };
    assert_eq!(limit(cache.start_memcached(&[])?)?, 600);
    assert_eq!(limit(cache.start_memcached(&["-o", "max_downtime=0"])?)?, 0);
    assert_eq!(limit(cache.start(&["--mode", "cache"])?)?, 600);
    assert_eq!(limit(cache.start(&["--mode", "cache", "--max-downtime", "off"])?)?, 0);
    assert_eq!(limit(store.start_memcached(&["-M"])?)?, 0);
    Ok(())
}

#[test]
fn the_pool_that_noted_downtime_is_dropped() -> Result<()> {
    let fixture = Fixture::new()?;
    let store = Store::builder(fixture.data()).capacity(64 << 20).mode(Mode::Cache).create()?;
    for name in ["udepot.downtime", "mine"] {
        store.blocking().create_pool(name, PoolOptions::new())?;
    }
    drop(store);
    let server = fixture.serve(&["--mode", "cache"])?;
    let pools = native(&server).connect_blocking()?.pools()?;
    assert_eq!(pools.iter().map(|pool| &*pool.name).collect::<Vec<_>>(), ["", "mine"]);
    assert_eq!(metric(&server, "udepot_evicted_for_memory_keys_total")?, 0.0);
    Ok(())
}

#[test]
fn memory_evicts_only_under_a_low_limit_and_then_the_log_and_a_statistic_say_so() -> Result<()> {
    let fixture = Fixture::new()?;
    // Sets new keys, as a share of what the least memory holds, and gives the statistics.
    let mut keys = 0..;
    let mut least = None;
    let mut run = |flags: &[&str], percent: u64| {
        let server = Server::start_memcached(memcached_binary(), &fixture.data(), "256M", flags)?;
        let mut client = Client::connect(server.address())?;
        let least = *least.get_or_insert(stat(&mut client, "udepot_max_keys")?);
        let keys = keys.by_ref().take((least * percent / 100) as usize);
        let sets = keys.map(|key: u64| format!("set {key} 0 0 0 noreply\r\n\r\n"));
        client.send(sets.collect::<String>())?;
        let percent_held = stat(&mut client, "curr_items")? * 100 / least;
        let has_evicted = stat(&mut client, "udepot_evicted_for_memory")? > 0;
        let log = server.close()?;
        let says_so = log.lines().any(|line| line.contains("evicts") && line.contains("(-m"));
        assert_eq!(says_so, has_evicted, "{log}");
        anyhow::Ok((percent_held, has_evicted))
    };
    assert!(matches!(run(&["-m", "32"], 101)?, (80..=100, true)));
    assert!(matches!(run(&[], 25)?, (105.., false)));
    assert!(matches!(run(&["-m", "32"], 0)?, (80..=100, true)));
    Ok(())
}
