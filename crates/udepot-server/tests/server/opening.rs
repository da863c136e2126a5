//! Starting on a file that is missing or of the wrong kind, and losing the one that is served.

use std::fs;
use std::process::Command;

use anyhow::Result;
use udepot_core::Store;
use xtask::client::Client;
use xtask::server::{Server, Signal};

use crate::fixture::{Fixture, binary, eventually, fails, native, page, refusal, stat};

#[test]
fn no_create_refuses_a_missing_or_empty_file() -> Result<()> {
    let fixture = Fixture::new()?;
    assert!(fixture.refusal(&["--no-create"], 1)?.contains("test.udepot"));
    assert!(fixture.start_memcached(&["-o", "no_create"]).is_err() && !fixture.data().exists());
    fs::write(fixture.data(), "")?;
    fixture.refusal(&["--no-create"], 1)?;
    assert_eq!(fixture.data().metadata()?.len(), 0);
    fixture.start(&[])?.1.set("k", "v")?;
    assert!(fixture.start(&["--no-create"])?.1.get("k")?.is_some());
    Ok(())
}

#[test]
fn the_shipped_unit_creates_its_store_only_once() -> Result<()> {
    let fixture = Fixture::new()?;
    let settings = fixture.write("udepot.toml", "size = '32M'\nmemcache = '127.0.0.1:0'")?;
    let unit = include_str!("../../../../examples/deploy/udepot.service")
        .replace("/usr/local/bin/udepot-server", binary().to_str().unwrap())
        .replace("/etc/udepot/", settings.trim_end_matches("udepot.toml"));
    let commands = unit.lines().filter(|line| line.starts_with("ExecStart"));
    let commands = commands.map(|line| line.split_once('=').unwrap().1.trim_start_matches('+'));
    let mut script: Vec<_> = commands.map(String::from).collect();
    script.last_mut().unwrap().insert_str(0, "exec ");
    let start = || {
        let mut command = Command::new("sh");
        command.arg("-ec").arg(script.join("\n")).env("UDEPOT_DATA", fixture.data());
        Server::launch(command)
    };
    for was_set in [false, true] {
        let server = start()?.listening()?;
        let mut client = Client::connect(server.address())?;
        assert_eq!(client.get("k")?.is_some(), was_set);
        client.set("k", "v")?;
    }
    fs::remove_file(fixture.data())?;
    refusal(start()?, 1)?;
    assert!(!fixture.data().exists());
    Ok(())
}

#[test]
fn the_log_says_when_a_store_is_created_and_where() -> Result<()> {
    let (store, cache) = (Fixture::new()?, Fixture::new()?);
    for is_new in [true, false] {
        for (server, _) in [store.start(&[])?, cache.start_memcached(&[])?] {
            let log = server.close()?;
            let says_so =
                |line: &str| line.contains("created a new") && line.contains("/test.udepot");
            assert_eq!(log.lines().any(says_so), is_new, "{log}");
        }
    }
    Ok(())
}

#[test]
fn a_file_of_the_other_mode_is_refused_with_no_byte_changed() -> Result<()> {
    let (store, cache) = (Fixture::new()?, Fixture::new()?);
    for (server, mut client) in [store.start(&[])?, cache.start_memcached(&[])?] {
        client.set("k", "v")?;
        server.kill()?;
    }
    let images = [fs::read(store.data())?, fs::read(cache.data())?];
    for (started, way_out) in [
        (store.start_memcached(&[]), "--mode cache"),
        (store.start(&["--mode", "cache"]), "--mode cache"),
        (cache.start_memcached(&["-M"]), "--mode store"),
        (cache.start(&[]), "--mode store"),
    ] {
        let log = started.err().expect("it is refused").to_string();
        assert!(log.contains("udepot convert") && log.contains(way_out), "{log}");
    }
    assert!(images == [fs::read(store.data())?, fs::read(cache.data())?]);
    Ok(())
}

#[test]
fn a_mistyped_second_path_does_not_join_the_store() -> Result<()> {
    let fixture = Fixture::new()?;
    fixture.start(&[])?.1.set("k", "v")?;
    let (image, typo) = (fs::read(fixture.data())?, fixture.data().with_file_name("typo"));
    let log = fixture.refusal(&["--data", typo.to_str().unwrap()], 1)?;
    assert!(log.contains("typo") && log.contains("udepot grow"), "{log}");
    assert!(!typo.exists() && image == fs::read(fixture.data())?);
    assert!(fixture.start(&[])?.1.get("k")?.is_some());
    Ok(())
}

#[test]
fn a_cache_that_has_lost_one_of_its_files_starts_empty() -> Result<()> {
    let fixture = Fixture::new()?;
    let paths = [fixture.data(), fixture.data().with_file_name("second")];
    let flag = format!("-oext_path={}:64M", paths[1].display());
    for lost in [None, Some(&paths[1]), Some(&paths[0])] {
        lost.map(fs::remove_file).transpose()?;
        let (server, mut client) = fixture.start_memcached(&[&flag])?;
        assert_eq!(
            [stat(&mut client, "curr_items")?, stat(&mut client, "udepot_capacity_bytes")?],
            [0, 128 << 20]
        );
        client.set("k", "v")?;
        server.close()?;
    }
    assert!(fixture.start_memcached(&[&flag])?.1.get("k")?.is_some());
    Ok(())
}

#[test]
fn a_store_whose_file_is_removed_refuses_writes_and_can_still_be_saved() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let client = native(&server).connect_blocking()?;
    client.put("k", "v")?;
    fs::remove_file(fixture.data())?;
    eventually("a 503", || Ok(page(&server, "/ready", "")?.0 == 503))?;
    fails!(client.put("k", "lost"), ReadOnly { .. });
    assert_eq!(&client.get("k")?.unwrap()[..], b"v");
    let backup = client.backup().collect::<Result<Vec<_>, _>>()?.concat();
    assert_eq!(Store::builder(fixture.write("copy", "")?).restore(&backup[..])?.keys, 1);
    let exit = server.stop(Signal::TERM)?;
    let (before, _) = exit.log.split_once("a request failed").unwrap();
    assert!(exit.status.code() == Some(1) && before.contains("removed"), "{}", exit.log);
    Ok(())
}

#[test]
fn a_cache_whose_file_is_removed_refuses_writes_and_serves_its_other_keys() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut client) = fixture.start_memcached(&[])?;
    ["changed", "kept"].into_iter().try_for_each(|key| client.set(key, "old"))?;
    fs::remove_file(fixture.data())?;
    eventually("read-only", || Ok(stat(&mut client, "udepot_writable")? == 0))?;
    assert!(client.set("changed", "new").unwrap_err().to_string().contains("read-only"));
    assert!(client.get("changed")?.is_none() && client.get("kept")?.is_some());
    assert_eq!(server.stop(Signal::TERM)?.status.code(), Some(1));
    Ok(())
}
