"""Python's grpcio, against servers on loopback: grpc_calls.py OPEN_ADDRESS TLS_ADDRESS CHAIN_PEM"""

import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
from grpc_health.v1 import health_pb2, health_pb2_grpc  # type: ignore[import-untyped]
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (  # type: ignore[import-untyped]
    ProtoReflectionDescriptorDatabase,
)

v1, services = grpc.protos_and_services("udepot/v1/store.proto")
MIB = 1 << 20
OPTIONS = [("grpc.enable_http_proxy", 0)]


def fails(status: str, call: Callable[[], object]) -> dict[str, str]:
    """Gives the trailers."""
    try:
        call()
    except grpc.RpcError as error:
        assert error.code().name == status, error
        return dict(error.trailing_metadata())
    raise AssertionError(f"the call succeeded, and should have been {status}")


def keys(store: Any) -> None:
    version = store.Put(v1.PutRequest(key=b"a", value=b"one", options={"flags": 7})).version
    got = store.Get(v1.GetRequest(key=b"a"))
    assert (got.value, got.head.version, got.head.flags) == (b"one", version, 7)
    if_absent = v1.PutRequest(key=b"a", options={"condition": {"present": False}})
    assert fails("FAILED_PRECONDITION", lambda: store.Put(if_absent))["udepot-version"] == str(version)
    store.PutRange(v1.PutRangeRequest(key=b"a", offset=1, data=b"NE", condition={"version": version}))
    fails("OUT_OF_RANGE", lambda: store.PutRange(v1.PutRangeRequest(key=b"a", offset=9, data=b"x")))
    many = store.GetMany(v1.GetManyRequest(keys=[b"none", b"a"]))
    assert [(one.HasField("head"), one.value) for one in many] == [(False, b""), (True, b"oNE")]

    batch = [{"key": b"b", "put": b"two"}, {"key": b"a", "delete": True}]
    spoiled = v1.ApplyRequest(operations=[*batch, {"key": b"c", "options": {"condition": {"present": True}}}])
    assert fails("FAILED_PRECONDITION", lambda: store.Apply(spoiled))["udepot-position"] == "2"
    assert [version > 0 for version in store.Apply(v1.ApplyRequest(operations=batch)).versions] == [True, False]
    assert store.Touch(v1.TouchRequest(key=b"b", expiry={"after_ms": 3_600_000})).found
    assert store.Get(v1.GetRequest(key=b"b")).head.expires_ms > time.time() * 1000
    assert [store.Delete(v1.DeleteRequest(key=b"b")).found for _ in range(2)] == [True, False]
    assert fails("NOT_FOUND", lambda: store.Get(v1.GetRequest(key=b"b")))["udepot-code"] == "absent"
    fails("INVALID_ARGUMENT", lambda: store.Put(v1.PutRequest(key=bytes(MIB))))
    fails("RESOURCE_EXHAUSTED", lambda: store.Put(v1.PutRequest(key=b"a", value=bytes(5 * MIB))))


def pools(store: Any) -> None:
    store.CreatePool(v1.CreatePoolRequest(pool="p"))
    fails("ALREADY_EXISTS", lambda: store.CreatePool(v1.CreatePoolRequest(pool="p")))
    items = {b"key%d" % number: b"%d" % number * 100 for number in range(3000)}
    puts = [store.Put.future(v1.PutRequest(pool="p", key=key, value=value)) for key, value in items.items()]
    assert len({put.result().version for put in puts}) == len(items)
    pages = store.Scan(v1.ScanRequest(pool="p", values=True))
    assert {entry.key: entry.value for page in pages for entry in page.entries} == items
    assert [pool.name for page in store.ListPools(v1.ListPoolsRequest()) for pool in page.pools] == ["", "p"]
    assert b"key2999" in b"".join(part.data for part in store.Backup(v1.BackupRequest()))

    store.SetQuota(v1.SetQuotaRequest(pool="p", quota_bytes=1))
    assert fails("RESOURCE_EXHAUSTED", lambda: store.Put(v1.PutRequest(pool="p", key=b"k")))["udepot-code"] == "quota"
    store.ClearAt(v1.ClearAtRequest(pool="p", deadline={"after_ms": 3_600_000}))
    assert store.GetPool(v1.GetPoolRequest(pool="p")).pool.clear_at_ms > 0
    store.Clear(v1.ClearRequest(pool="p"))
    assert store.GetPool(v1.GetPoolRequest(pool="p")).pool.keys == 0
    store.DropPool(v1.DropPoolRequest(pool="p"))
    assert fails("NOT_FOUND", lambda: store.Get(v1.GetRequest(pool="p")))["udepot-code"] == "no_such_pool"
    store.Flush(v1.FlushRequest())
    store.Grow(v1.GrowRequest(capacity_bytes=320 * MIB))
    assert store.Stats(v1.StatsRequest()).numbers["capacity_bytes"] > 256 * MIB


def large_values(store: Any) -> None:
    value = random.Random(1).randbytes(40 * MIB + 1)
    parts = [v1.WriteRequest(data=value[at : at + MIB]) for at in range(0, len(value), MIB)]
    assert store.Write(iter([v1.WriteRequest(key=b"big"), *parts, v1.WriteRequest(finish=True)])).length == len(value)

    release = threading.Event()

    def stalled() -> Iterator[Any]:
        yield v1.WriteRequest(key=b"big", data=b"never stored")
        release.wait()

    fails("DEADLINE_EXCEEDED", lambda: store.Write(stalled(), timeout=0.2))
    release.set()
    assert b"".join(part.data for part in store.Read(v1.ReadRequest(key=b"big"))) == value
    some = store.Read(v1.ReadRequest(key=b"big", offset=MIB - 1, length=MIB))
    assert b"".join(part.data for part in some) == value[MIB - 1 : 2 * MIB - 1]
    store.Put(v1.PutRequest(key=b"longest", value=value[:4_000_000]))
    assert store.Get(v1.GetRequest(key=b"longest")).value == value[:4_000_000]


def standard_services(channel: Any) -> None:
    health = health_pb2_grpc.HealthStub(channel)
    asked = health_pb2.HealthCheckRequest(service="udepot.v1.Store")
    assert health.Check(asked).status == next(health.Watch(asked)).status == health_pb2.HealthCheckResponse.SERVING
    assert "udepot.v1.Store" in ProtoReflectionDescriptorDatabase(channel).get_services()


def plugins(store: Any) -> None:
    module = (Path(__file__).parents[2] / "plugins/append.wat").read_bytes()
    store.AttachPlugin(v1.AttachPluginRequest(name="append", module=module))
    assert [plugin.name for plugin in store.ListPlugins(v1.ListPluginsRequest()).plugins] == ["append"]
    assert store.InvokePut(v1.InvokePutRequest(key=b"p", value=b"a", request=b"b")).response == b"ab"
    assert store.Invoke(v1.InvokeRequest(key=b"p", request=b"c")).response == b"abc"
    store.DetachPlugin(v1.DetachPluginRequest(name="append"))
    assert fails("NOT_FOUND", lambda: store.Invoke(v1.InvokeRequest()))["udepot-code"] == "no_such_plugin"


def tokens(store: Any) -> None:
    reader, writer = ([("authorization", f"Bearer a-token-that-may-{right}")] for right in ["read", "write"])
    put = v1.PutRequest(key=b"t", value=b"v")
    fails("UNAUTHENTICATED", lambda: store.Put(put))
    fails("PERMISSION_DENIED", lambda: store.Put(put, metadata=reader))
    store.Put(put, metadata=writer)
    assert store.Get(v1.GetRequest(key=b"t"), metadata=reader).value == b"v"
    fails("PERMISSION_DENIED", lambda: list(store.Backup(v1.BackupRequest(), metadata=reader)))


def main(open_address: str, tls_address: str, chain: str) -> None:
    with grpc.insecure_channel(open_address, OPTIONS) as channel:
        for check in [keys, pools, large_values, plugins]:
            check(services.StoreStub(channel))
        standard_services(channel)
    credentials = grpc.ssl_channel_credentials(Path(chain).read_bytes())
    name = ("grpc.ssl_target_name_override", "localhost")
    with grpc.secure_channel(tls_address, credentials, [*OPTIONS, name]) as channel:
        tokens(services.StoreStub(channel))
        standard_services(channel)
    print(f"grpcio {grpc.__version__} has called every method")


if __name__ == "__main__":
    main(*sys.argv[1:])
