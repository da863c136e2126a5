"""Snapshots, transactions and ranges. Each runs on a file and on a server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import udepot


def test_a_range_has_bounds_a_direction_and_a_cursor(store):
    with pytest.raises(udepot.NotOrderedError):
        list(store.range())
    feed = store.create_pool("feed", ordered=True)
    for key in (b"b:2", b"a", b"b:3", b"c", b"b:1"):
        feed[key] = key.upper()
    assert feed.info().ordered
    assert list(feed.range(b"b:3", b"c")) == [(b"b:3", b"B:3")]
    assert list(feed.range_keys(prefix=b"b:", reverse=True, limit=2)) == [b"b:3", b"b:2"]
    assert list(feed.range_keys(prefix=b"b:", reverse=True, after=b"b:2")) == [b"b:1"]


def test_a_snapshot_keeps_its_moment_until_it_is_closed(store):
    pool = store.create_pool("p")
    store[b"k"] = pool[b"k"] = b"old"
    with store.snapshot() as snapshot:
        store[b"k"] = pool[b"new"] = b"new"
        then = snapshot.pool("p")
        assert (snapshot[b"k"], list(then.scan()), b"new" in then) == (
            b"old",
            [(b"k", b"old")],
            False,
        )
    with pytest.raises(udepot.ClosedError):
        then.get(b"k")


def test_transactions_on_one_key_all_commit(store):
    log = store.create_pool("log")

    def step(tx):
        tx[b"n"] = b"%d" % (int(tx.get(b"n", b"0")) + 1)
        return tx.pool("log").increment(b"steps")

    with ThreadPoolExecutor(8) as threads:
        steps = sorted(threads.map(lambda _: store.transaction(step), range(80)))
    assert (steps, store[b"n"], log.increment(b"steps", -1)) == (list(range(1, 81)), b"80", 79)


def test_an_exception_writes_nothing_and_counts_only_if_its_reads_held(store):
    tries = []

    def body(tx):
        tries.append(tx.get(b"k"))
        tx[b"other"] = b"v"
        store.setdefault(b"k", b"theirs")
        raise LookupError

    with pytest.raises(LookupError):
        store.transaction(body)
    assert (tries, b"other" in store) == ([None, b"theirs"], False)
