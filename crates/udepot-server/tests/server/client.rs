//! All of the store, through `udepot-client` and the native protocol.

use std::collections::BTreeSet;
use std::io::{Read, Seek, SeekFrom, Write};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use udepot_client::{
    Batch, Change, Condition, Expiry, MAX_KEY_BYTES, PoolOptions, PutOptions, Value,
};
use udepot_core::Store;
use xtask::client::Client;

use crate::fixture::{Fixture, MIB, converse, fails, native, noise};

#[test]
fn keys_have_conditions_expiry_and_batches_and_are_those_of_memcached() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let (client, mut memcached) =
        (native(&server).connect_blocking()?, Client::connect(server.address())?);
    let once = PutOptions::new().condition(Condition::Absent).flags(7).stale(true);
    let version = client.put_with("k", "abcdef", once)?;
    converse(
        &mut memcached,
        "gets k|set m 0 0 1|x|",
        &format!("VALUE k 7 6 {version}|abcdef|END|STORED|"),
    );
    let refused = client.put_with("k", "no", once);
    assert!(
        matches!(refused, Err(udepot_client::Error::ConditionFailed { current, .. }) if current == Some(version))
    );

    let at = SystemTime::UNIX_EPOCH + Duration::from_millis(4_000_000_000_123);
    assert!(client.touch("k", Expiry::At(at))? && !client.touch("none", Expiry::Never)?);
    let version = client.put_range("k", 2, "XY", Condition::Version(version))?;
    let value = client.get("k")?.unwrap();
    assert_eq!(
        (&*value, value.version(), value.flags(), value.expiry()),
        (&b"abXYef"[..], version, 7, Some(at))
    );
    assert!(value.is_stale() && !value.is_claimed());
    fails!(client.put_range("k", 5, "XY", Condition::Always), OutOfRange { .. });

    let mut batch = Batch::new();
    batch
        .put("a", "1")
        .require("m", Condition::Present)
        .delete_if("k", Condition::Version(version));
    assert!(matches!(client.apply(&batch)?[..], [Some(_), Some(_), None]));
    fails!(client.apply(&batch), ConditionFailed { current: None, position: 2, .. });
    client.put_with("gone", "v", PutOptions::new().expiry(Expiry::At(SystemTime::UNIX_EPOCH)))?;
    let values = client
        .get_many(&["a", "k", "gone", "m"])?
        .into_iter()
        .map(|one| one.unwrap().map(|value| value[0]));
    assert!(values.eq([Some(b'1'), None, None, Some(b'x')]));
    assert!(client.delete("a")? && !client.delete("a")?);

    for key in [vec![], vec![0xff; MAX_KEY_BYTES]] {
        client.put(&key, "")?;
        assert!(client.get(&key)?.unwrap().is_empty());
    }
    fails!(client.get(vec![0; MAX_KEY_BYTES + 1]), TooLarge { .. });
    client.flush()?;
    client.grow(256 << 20)?;
    let stats = client.stats()?;
    assert_eq!(
        (stats.number("capacity_bytes"), stats.text("durability")),
        (Some(256 << 20), Some("sync"))
    );
    Ok(())
}

#[test]
fn a_pool_is_found_by_its_name_whatever_was_dropped_before() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let client = native(&server).connect_blocking()?;
    fails!(client.pool("p")?.get("k"), NoSuchPool { .. });
    let pool = client.create_pool("p", PoolOptions::new().quota(1000))?;
    fails!(client.create_pool("p", PoolOptions::new()), PoolExists { .. });
    fails!(client.create_pool("\n", PoolOptions::new()), InvalidArgument { .. });
    fails!(pool.put("k", [0; 1000]), Full { is_quota: true, .. });
    pool.set_quota(None)?;
    pool.put("k", [0; 1000])?;
    pool.clear_at(Expiry::After(Duration::from_secs(600)))?;
    let info = pool.pool_info()?;
    assert!(
        (info.keys, info.quota_bytes, info.clear_at.is_some()) == (1, None, true)
            && client.get("k")?.is_none()
    );
    pool.clear()?;
    assert!(pool.get("k")?.is_none());

    client.drop_pool("p")?;
    client.create_pool("p", PoolOptions::new())?;
    pool.put("k", "new")?;
    client.drop_pool("p")?;
    fails!(pool.put("k", "v"), NoSuchPool { .. });
    Ok(())
}

#[test]
fn a_value_of_any_length_goes_whole_or_as_a_stream() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--connection-memory", "1M"])?;
    let client = native(&server).connect_blocking()?;
    for bytes in [0, 2048, 70_000, MIB, MIB + 1, 2 * MIB, 4_000_000, 4_000_001, 11 * MIB] {
        let value = noise(bytes, bytes);
        client.put("k", &value)?;
        assert!(*client.get("k")?.unwrap() == value, "{bytes}");
    }
    fails!(native(&server).max_get_bytes(5 << 20).connect_blocking()?.get("k"), TooLarge { .. });

    let (old, new) = (client.reader("k")?.unwrap(), noise(1, 3 * MIB + 5));
    let mut dropped = client.writer("k", PutOptions::new())?;
    dropped.write_all(&new)?;
    drop(dropped);
    assert_eq!(client.reader("k")?.unwrap().version(), old.version());
    let mut writer = client.writer("k", PutOptions::new().flags(3))?;
    new.chunks(100_001).try_for_each(|part| writer.append(part))?;
    let version = writer.finish()?;
    assert!(old.read_range(5..=9 << 20)? == noise(11 * MIB, 11 * MIB)[5..=9 << 20]);

    let (mut reader, mut rest) = (client.reader("k")?.unwrap(), Vec::new());
    assert_eq!(
        (reader.version(), reader.flags(), reader.read_range(9 << 20..)?.len()),
        (version, 3, 0)
    );
    reader.seek(SeekFrom::End(-(2 << 20)))?;
    reader.read_to_end(&mut rest)?;
    assert!(rest == new[MIB + 5..] && client.reader("none")?.is_none());

    let open: Vec<_> = (0..30).map(|_| client.reader("k")).collect::<Result<_, _>>()?;
    fails!(client.reader("k"), Overloaded { .. });
    drop(open);
    assert!(client.reader("k")?.is_some());
    Ok(())
}

#[tokio::test]
async fn calls_are_pipelined_past_the_window_and_scans_and_backups_are_whole() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--durability", "write"])?;
    let client = native(&server).connect().await?;
    let keys: BTreeSet<_> = (0..5000).map(|number| format!("k{number}").into_bytes()).collect();
    try_join_all(keys.iter().map(|key| client.put(key, key.repeat(50)))).await?;
    client.put("large", noise(0, 2 * MIB)).await?;
    assert!(client.keys("k").try_collect::<BTreeSet<_>>().await? == keys);
    let entries: Vec<_> = client.entries("").try_collect().await?;
    assert_eq!(entries.len(), 5001);
    for entry in entries {
        match entry.value {
            Some(value) => assert!(*value == entry.key.repeat(50)),
            None => assert_eq!((&*entry.key, entry.value_bytes), (&b"large"[..], 2 << 20)),
        }
    }

    let names: Vec<_> = (0..2100).map(|number| format!("{number:04}")).collect();
    try_join_all(names.iter().map(|name| client.create_pool(name, PoolOptions::new()))).await?;
    assert!(client.pools().await?.iter().skip(1).map(|pool| &pool.name).eq(&names));
    let backup = client.backup().try_collect::<Vec<_>>().await?.concat();
    assert_eq!(Store::builder(fixture.write("copy", "")?).restore(&backup[..])?.keys, 5001);

    let increment = |old: Option<&Value>| Change::put(vec![old.map_or(0, |old| old[0]) + 1]);
    let tasks = (0..20)
        .map(|_| client.clone())
        .map(|client| tokio::spawn(async move { client.update("count", increment).await }));
    try_join_all(tasks).await?.into_iter().try_for_each(|update| update.map(drop))?;
    assert_eq!(client.get("count").await?.unwrap()[0], 20);
    Ok(())
}

#[test]
fn a_unix_socket_serves_it_too_and_a_cache_drops_what_it_could_not_replace() -> Result<()> {
    let (fixture, directory) = (Fixture::new()?, tempfile::tempdir()?);
    let path = directory.path().join("socket").display().to_string();
    let _server = fixture.serve(&["--native", &path, "--mode", "cache"])?;
    let pool = udepot_client::BlockingClient::connect(path)?
        .create_pool("p", PoolOptions::new().quota(1000))?;
    for bytes in [2000, 2 * MIB] {
        pool.put("k", "old")?;
        fails!(pool.put("k", vec![0; bytes]), Full { .. });
        assert!(pool.get("k")?.is_none(), "{bytes}");
    }
    Ok(())
}
