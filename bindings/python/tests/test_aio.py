"""The asyncio API."""

import asyncio
import inspect
import itertools
import os
import signal

import pytest

import udepot
import udepot.aio


@pytest.fixture(params=["file", "server"])
def run(request, tmp_path, serve):
    async def main(body):
        if request.param == "file":
            opening = udepot.aio.open(tmp_path / "store", capacity="64M")
        else:
            opening = udepot.aio.connect(serve().address)
        async with await opening as store:
            await body(store)

    return lambda body: asyncio.run(main(body))


def parameters(method):
    return [(one.name, one.default) for one in inspect.signature(method).parameters.values()]


def test_every_call_has_a_twin_with_the_same_parameters():
    of_mappings = {"items", "keys", "popitem", "values"}
    for name in "Batch", "Pool", "Snapshot", "Store", "Transaction":
        for call, method in inspect.getmembers(getattr(udepot, name), inspect.isfunction):
            if not call.startswith("_") and call not in of_mappings:
                twin = getattr(getattr(udepot.aio, name), call)
                assert parameters(twin) == parameters(method), (name, call)


def test_keys_pools_and_batches(run):
    async def body(store):
        version = await store.put("k", b"v", ttl=60, flags=3)
        item = await store.get_item("k")
        assert (item.version, item.flags) == (version, 3) and await store.touch("k", None)
        with pytest.raises(udepot.ConditionFailedError):
            await store.put("k", b"w", only_if="absent")
        async with store.batch() as batch:
            batch["to"] = await store.setdefault("k", b"other")
            del batch["k"]
        with pytest.raises(ZeroDivisionError):
            async with store.batch() as batch:
                del batch["to"]
                raise ZeroDivisionError
        assert await store.get_many(["k", "to"]) == [None, b"v"]
        assert await store.pop("to") == b"v" and await store.get("to", 7) == 7
        with pytest.raises(KeyError):
            await store.pop("to")
        pool = await store.pool_or_create("p")
        sums = await asyncio.gather(*(pool.increment("n") for _ in range(200)))
        assert sorted(sums) == list(range(1, 201)) and not await store.contains("n")

    run(body)


def test_scans_ranges_and_snapshots(run):
    async def body(store):
        pool = await store.create_pool("p", ordered=True)
        entries = {b"%04d" % number: bytes(number) for number in range(2000)}
        await pool.update(entries)
        assert {key: value async for key, value in pool.scan()} == entries
        async with await store.snapshot() as then:
            await pool.delete("1999")
            newest = then.pool("p").range_keys(reverse=True, limit=2)
            assert [key async for key in newest] == [b"1999", b"1998"]
        async with pool.range("1000") as scan:
            assert await anext(scan) == (b"1000", bytes(1000))
        with pytest.raises(udepot.ClosedError):
            await anext(scan)
        with pytest.raises(udepot.NotOrderedError):
            await anext(store.range())

    run(body)


def test_more_conflicting_transactions_than_threads_all_commit(run):
    async def transfer(tx):
        await tx.increment("ann", -1)
        await tx.increment("bob", 1)

    async def failing(tx):
        await tx.put("ann", b"lost")
        raise ZeroDivisionError

    async def body(store):
        await asyncio.gather(*(store.transaction(transfer) for _ in range(150)))
        with pytest.raises(ZeroDivisionError):
            await store.transaction(failing)
        assert await store.get_many(["ann", "bob"]) == [b"-150", b"150"]

    run(body)


def test_tasks_that_share_a_scan_each_read_until_its_end(run):
    async def body(store):
        await store.update((str(n), b"") for n in range(100))
        async with store.scan_keys() as scan:
            assert len(set(await asyncio.gather(*(anext(scan) for _ in range(100))))) == 100
            assert await anext(scan, None) is None

    run(body)


def test_a_cancellation_stops_a_load(run):
    async def body(store):
        loop, left = asyncio.get_running_loop(), itertools.repeat(("k", b"v"), 10_000_000)

        def entries():
            loop.call_soon_threadsafe(load.cancel)
            for entry in left:  # noqa: UP028 (the test reads on in `left` afterwards)
                yield entry

        load = asyncio.create_task(store.update(entries()))
        await asyncio.wait([load])
        assert load.cancelled() and next(left, None) is not None

    run(body)


def test_the_loop_runs_on_and_a_cancelled_write_ends_before_its_task_does(serve):
    server = serve()

    async def main():
        store = await udepot.aio.connect(server.address, timeout=60)
        server.process.send_signal(signal.SIGSTOP)
        await asyncio.to_thread(os.waitpid, server.process.pid, os.WUNTRACED)
        read, write = asyncio.create_task(store.get("k")), asyncio.create_task(store.put("k", b"v"))
        await asyncio.sleep(0.5)
        read.cancel()
        write.cancel()
        await asyncio.wait([read])
        await asyncio.sleep(0.1)
        assert read.cancelled() and not write.done()
        server.process.send_signal(signal.SIGCONT)
        await asyncio.wait([write])
        assert write.cancelled() and await store.get("k") == b"v"

    asyncio.run(main())
