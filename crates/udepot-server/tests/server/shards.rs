//! One client over several servers.

use anyhow::Result;
use udepot_client::{Batch, BlockingTypedPool, Client, PoolOptions, Server};
use udepot_server::TemporaryServer;

use crate::fixture::{Fixture, fails, native, native_address};

#[test]
fn each_key_has_one_server_and_a_lost_server_costs_only_its_own() -> Result<()> {
    let fixtures = [Fixture::new()?, Fixture::new()?, Fixture::new()?];
    let mut servers: Vec<_> =
        fixtures.iter().map(|fixture| fixture.serve(&["--threads", "1"])).collect::<Result<_>>()?;
    let members = servers
        .iter()
        .zip(["a", "b", "c"])
        .map(|(server, name)| Server::new(native_address(server)).name(name));
    let builder = Client::sharded(members).hash_tag(*b"{}").wait_for_server(false);
    // As after a creation that failed half way.
    native(&servers[1]).connect_blocking()?.create_pool("p", PoolOptions::new())?;
    let pool = builder.clone().connect_blocking()?.create_pool("p", PoolOptions::new())?;
    let keys: Vec<_> = (0..60).map(|number| format!("k{number}")).collect();
    keys.iter().try_for_each(|key| pool.put(key, key).map(drop))?;
    for (name, alone) in pool.servers() {
        let own: Vec<_> = alone.keys("").collect::<Result<_, _>>()?;
        assert!(!own.is_empty() && own.iter().all(|key| pool.server_of(key) == name));
    }
    assert_eq!((pool.keys("").count(), pool.pool_info()?.keys, pool.pools()?.len()), (60, 60, 2));

    let batch = |suffix| {
        keys.iter()
            .fold(Batch::new(), |mut batch, key| batch.put(format!("{key}{suffix}"), "").clone())
    };
    fails!(pool.apply(&batch("")), InvalidArgument { .. });
    pool.apply(&batch("{tag}"))?;
    fails!(pool.backup().next().unwrap(), InvalidArgument { .. });

    servers.remove(0).kill()?;
    let pool = builder.connect_blocking()?.pool("p")?;
    for (key, value) in keys.iter().zip(pool.get_many(&keys)?) {
        match pool.server_of(key) {
            "a" => fails!(value, Unreachable { .. }),
            _ => assert_eq!(*value?.unwrap(), *key.as_bytes()),
        }
    }
    fails!(pool.keys("").collect::<Result<Vec<_>, _>>(), Unreachable { .. });
    fails!(
        Client::sharded(["127.0.0.1:1", "127.0.0.1:1"]).connect_blocking(),
        InvalidArgument { .. }
    );
    Ok(())
}

#[test]
fn a_load_and_a_missing_pool_reach_every_server() -> Result<()> {
    let servers = [TemporaryServer::start()?, TemporaryServer::start()?];
    let client =
        Client::sharded(servers.iter().map(TemporaryServer::address)).connect_blocking()?;
    client.servers()[0].1.create_pool("p", PoolOptions::new())?;
    let pool = client.pool_or_create("p", PoolOptions::new())?;
    let small = (0..20_000_u32).map(|number| (number.to_be_bytes(), b"7".to_vec()));
    assert_eq!(pool.load(small.chain([([0; 4], vec![b'1'; 2 << 20])]))?, 20_001);
    for (_, alone) in pool.servers() {
        assert!((5_000..15_000).contains(&alone.pool_info()?.keys));
    }
    assert_eq!((pool.pool_info()?.keys, pool.get([0; 4])?.unwrap().len()), (20_000, 2 << 20));
    let numbers = BlockingTypedPool::<u32, u8, _>::new(pool).json();
    assert_eq!(numbers.update(&19_999, |old| old.map(|old| old + 1))?, Some(8));
    fails!(numbers.get(&0), Encoding { .. });
    Ok(())
}
