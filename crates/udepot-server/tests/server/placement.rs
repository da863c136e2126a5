//! The stores' record of their list of servers, which keeps a client from a false "absent".

use anyhow::Result;
use udepot_client::{BlockingClient, Builder, Client, PoolOptions, Server};

use crate::fixture::{Fixture, converse, fails, native, native_address, same_address};

pub(crate) const FLAGS: &[&str] = &["--threads", "2", "--durability", "write"];

/// A named server, which keeps its address when it is started again.
pub(crate) struct Node {
    name: &'static str,
    pub(crate) process: xtask::server::Server,
    fixture: Fixture,
}

impl Node {
    pub(crate) fn start(name: &'static str, flags: &[&str]) -> Result<Self> {
        let fixture = Fixture::new()?;
        Ok(Self { name, process: fixture.serve(flags)?, fixture })
    }

    /// Kills the server, runs `meanwhile` on its directory, and starts it again.
    pub(crate) fn restart(
        self,
        meanwhile: impl FnOnce(&mut Fixture) -> Result<()>,
    ) -> Result<Self> {
        let Self { name, process, mut fixture } = self;
        let (flag, address) = same_address(&process);
        process.kill()?;
        meanwhile(&mut fixture)?;
        Ok(Self { name, process: fixture.serve(&[FLAGS, &[flag, &address]].concat())?, fixture })
    }

    pub(crate) fn server(&self) -> Server {
        Server::new(native_address(&self.process)).name(self.name)
    }

    /// A client that knows of no list.
    pub(crate) fn direct(&self) -> Result<BlockingClient> {
        Ok(native(&self.process).connect_blocking()?)
    }
}

pub(crate) fn list(nodes: &[&Node]) -> Builder {
    Client::sharded(nodes.iter().map(|node| node.server()))
        .hash_tag(*b"{}")
        .timeout(xtask::server::PATIENCE)
}

pub(crate) fn key_of(client: &BlockingClient, server: &str) -> String {
    (0..).map(|number| format!("k{number}")).find(|key| client.server_of(key) == server).unwrap()
}

#[test]
fn a_wrong_list_or_a_replaced_store_gives_an_error() -> Result<()> {
    let (a, b, c) = (Node::start("a", FLAGS)?, Node::start("b", FLAGS)?, Node::start("c", FLAGS)?);
    let client = list(&[&a, &b]).connect_blocking()?;
    let (on_a, on_b) = (key_of(&client, "a"), key_of(&client, "b"));
    client.create_pool("p", PoolOptions::new())?;

    // The record is out of every client's reach.
    let direct = a.direct()?;
    converse(&mut xtask::client::Client::connect(a.process.address())?, "flush_all|", "OK|");
    fails!(direct.drop_pool("udepot.placement"), Forbidden { .. });
    fails!(direct.pool("udepot.placement")?.put("placement", ""), Forbidden { .. });
    fails!(direct.create_pool("udepot.adopted", PoolOptions::new()), Forbidden { .. });
    assert_eq!((direct.pools()?.len(), direct.snapshot()?.all_entries("").count()), (2, 0));

    assert_eq!(direct.stats()?.number("keys"), Some(0));

    client.put(&on_a, "v")?;
    client.put(&on_b, "v")?;
    fails!(list(&[&a, &b, &c]).connect_blocking(), Misplaced { .. });
    fails!(list(&[&a]).connect_blocking(), Misplaced { .. });
    fails!(list(&[&a, &b]).hash_tag(*b"[]").connect_blocking(), Misplaced { .. });
    for wrong in [[a.server().weight(2), b.server()], [a.server().name("b"), b.server().name("a")]]
    {
        fails!(Client::sharded(wrong).hash_tag(*b"{}").connect_blocking(), Misplaced { .. });
    }

    let b = b.restart(|fixture| Fixture::new().map(|empty| *fixture = empty))?;
    for client in [&client, &list(&[&b, &a]).connect_blocking()?] {
        fails!(client.get(&on_b), Misplaced { .. });
        fails!(client.get_many(&[&on_b, &on_b])?.remove(0), Misplaced { .. });
        fails!(client.keys("").collect::<Result<Vec<_>, _>>(), Misplaced { .. });
        assert!(client.get(&on_a)?.is_some());
    }
    // With the only witness down, an empty store is not trusted either.
    let down = Server::new("127.0.0.1:1").name("a");
    fails!(
        Client::sharded([down, b.server()]).hash_tag(*b"{}").connect_blocking()?.get(&on_b),
        Misplaced { .. }
    );

    list(&[&a, &b]).rebalancer()?.accept("b")?;
    assert!(client.pool("p")?.get(&on_b)?.is_none());

    // The store of another set of servers, which has the same name there.
    list(&[&b]).rebalancer()?.forget()?;
    list(&[&b, &c]).connect_blocking()?;
    fails!(list(&[&a, &b]).connect_blocking(), Misplaced { .. });
    let _b = b.restart(|_| Ok(()))?;
    fails!(client.get(&on_b), Misplaced { .. });
    Ok(())
}

#[test]
fn caches_and_clients_without_the_right_record_nothing() -> Result<()> {
    let cache = ["--threads", "1", "--mode", "cache"];
    let (a, b) = (Node::start("a", &cache)?, Node::start("b", &cache)?);
    list(&[&a]).connect_blocking()?.put("k", "v")?;
    list(&[&a, &b]).connect_blocking()?.put("k", "v")?;
    let go_on = |_: &_| std::ops::ControlFlow::Continue(());
    fails!(
        list(&[&a]).rebalancer()?.rebalance([a.server(), b.server()], go_on),
        InvalidArgument { .. }
    );

    let fixture = Fixture::new()?;
    let tokens = fixture.write("tokens", "[writer]\ntoken = 'writer-secret'\nwrite = ['*']\n")?;
    let guarded = Node::start("c", &["--threads", "1", "--tokens", &tokens])?;
    let builder = list(&[&guarded]).token("writer-secret");
    builder.clone().connect_blocking()?.put("k", "v")?;
    let rebalancer = builder.rebalancer()?;
    assert!(matches!(rebalancer.placements()[..], [(_, Ok(None))]));
    fails!(rebalancer.forget(), Forbidden { .. });
    Ok(())
}
