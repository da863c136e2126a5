"""Python's clients, against servers on loopback: libraries.py OPEN_PORT SASL_PORT TEXT_LOGIN_PORT"""

import sys

import bmemcached  # type: ignore[import-untyped]
from meta_memcache import (  # type: ignore[attr-defined]
    CacheClient,
    Key,
    LeasePolicy,
    ServerAddress,
    StalePolicy,
    connection_pool_factory_builder,
)
from pymemcache import serde  # type: ignore[import-untyped]
from pymemcache.client.base import Client  # type: ignore[import-untyped]

HOST = "127.0.0.1"


def pymemcache(port: int, login: bytes | None = None) -> None:
    client = Client((HOST, port), serde=serde.pickle_serde, timeout=60)
    assert login is None or client.set("login", login, noreply=False)
    client.set_many({"a": {"x": 1}, "n": 5, "s": b"b"})
    assert client.get_many(["a", "n", "none"]) == {"a": {"x": 1}, "n": 5}
    assert (client.incr("n", 3), client.decr("n", 9), client.incr("none", 1)) == (8, 0, None)
    client.append("s", b"c")
    client.prepend("s", b"a")
    value, token = client.gets("s")
    assert value == b"abc"
    assert [client.cas("s", b"new", token) for _ in range(2)] == [True, False]
    assert client.touch("s", -1, noreply=False) and client.get("s") is None
    assert client.stats()[b"curr_items"] >= 2 and client.version() == b"1.6.18"
    assert client.flush_all(noreply=False) and client.get("a") is None


def meta_memcache(port: int) -> None:
    address = ServerAddress(host=HOST, port=port)
    pools = connection_pool_factory_builder(connection_timeout=60, recv_timeout=60)
    client = CacheClient.cache_client_from_servers([address], pools)
    unusual = Key("a key with spaces, \u00e9")
    assert client.set("a", [1, 2], ttl=60) and client.set(unusual, "x" * 100_000, ttl=60)
    assert client.multi_get(["a", unusual, "none"]) == {Key("a"): [1, 2], unusual: "x" * 100_000, Key("none"): None}
    _, token = client.get_cas("a")
    assert [client.set("a", 3, ttl=60, cas_token=token) for _ in range(2)] == [True, False]
    assert [client.delta_initialize_and_get("n", 5, 10, 60) for _ in range(2)] == [10, 15]
    assert client.delete("a", stale_policy=StalePolicy(mark_stale_on_deletion_ttl=60))
    assert [client.get("a") for _ in range(2)] == [None, 3], "one client refills, and others get the stale value"
    assert client.get_or_lease("leased", LeasePolicy()) is None
    assert client.set("leased", "v", ttl=60) and client.touch("leased", 600) and client.get("leased") == "v"
    assert client.delete("leased") and not client.delete("leased")


def binary_memcached(port: int, *login: str) -> None:
    client = bmemcached.Client([f"{HOST}:{port}"], *login, socket_timeout=60)
    assert client.flush_all() and client.set_multi({"a": [1], "b": "x" * 100_000}) == []
    assert client.get_multi(["a", "b", "none"]) == {"a": [1], "b": "x" * 100_000}
    assert not client.add("a", 2) and client.replace("a", 2) and client.incr("a", 5) == 7
    _, token = client.gets("a")
    assert [client.cas("a", 1, token) for _ in range(2)] == [True, False]
    assert client.delete_multi(["a", "b"]) and client.get("a") is None
    assert all("pid" in stats for stats in client.stats().values())


def main() -> None:
    plain, sasl, text_login = map(int, sys.argv[1:])
    pymemcache(plain)
    pymemcache(text_login, b"user secret")
    meta_memcache(plain)
    binary_memcached(plain)
    binary_memcached(sasl, "user", "secret")
    print("pymemcache, meta-memcache and python-binary-memcached work")


if __name__ == "__main__":
    main()
