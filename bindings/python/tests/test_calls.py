"""Each runs on a file and on a server."""

import pickle
import random
import time
from array import array
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import repeat

import pytest

import udepot


def test_it_behaves_as_a_dict_does(store):
    model, dice = {}, random.Random(1)
    for step in range(600):
        key, value = bytes(dice.randrange(8)), dice.randbytes(step % 3)
        call = dice.choice(["__getitem__", "__delitem__", "__contains__", "get", "pop"])
        call, arguments = dice.choice(
            [(call, [key]), (dice.choice(["__setitem__", "setdefault", "pop"]), [key, value])]
        )
        outcomes = []
        for mapping in store, model:
            try:
                outcomes.append(getattr(mapping, call)(*arguments))
            except KeyError as error:
                outcomes.append(error.args)
        assert outcomes[0] == outcomes[1], (call, key)
    for mapping in store, model:
        mapping.update({b"large": bytes(3 << 20), b"k": b"v"})
    assert store == model and len(store) == len(model) and store.keys() == model.keys()
    assert sorted(store.values()) == sorted(model.values()) and b"v" in store.values()
    assert store.popitem() in model.items() and len(store) == len(model) - 1
    store.clear()
    assert not store and list(store) == []


def test_any_bytes_like_object_will_do_and_nothing_else(store):
    store[bytearray(b"k")] = memoryview(array("B", b"-v-w"))[1::2]
    assert store[memoryview(b"k")] == b"vw"
    for wrong in "k", 3, None, [1]:
        with pytest.raises(TypeError, match=f"values are bytes, not {type(wrong).__name__}"):
            store[b"k"] = wrong
        with pytest.raises(TypeError):
            store.batch().put(b"k", wrong)
    for wrong in 3, None, [1]:
        with pytest.raises(TypeError):
            store.get(wrong)
        with pytest.raises(TypeError):
            store.batch().put(wrong, b"v")
    with pytest.raises(udepot.TooLargeError, match="65537"):
        store[bytes(65537)] = b"v"
    with pytest.raises(udepot.TooLargeError):
        store.get_many(repeat(b"k"))
    assert store.get_many(iter([b"other", b"k"])) == [None, b"vw"]


def test_a_str_key_is_its_utf8_everywhere(store):
    store.set_ordered()
    store["é"] = b"1"
    with store.batch() as batch:
        batch["éa"] = b"2"
    assert store.increment("é") == 2 and store.transaction(lambda tx: tx.increment("é")) == 3
    assert "é" in store and store["é".encode()] == b"3" and store.get_many(["éa"]) == [b"2"]
    assert list(store.range_keys("a", prefix="é", after="é")) == ["éa".encode()]
    assert len(list(store.scan("é"))) == 2 and store.pop("é") == b"3"


def test_update_takes_what_a_dict_does(store):
    class Keyed:
        keys = {"c": 0}.keys
        __getitem__ = staticmethod(str.encode)

    store.update({"a": b"0", b"large": bytes(3 << 20)}, a=b"a", entries=b"e")
    store.update([["b", b"0"], (b"b", bytearray(b"b"))])
    store.update(Keyed())
    store.update()
    assert store.get_many(["a", "b", "c", "entries"]) == [b"a", b"b", b"c", b"e"]
    copy = store.pool_or_create("copy")
    copy.update(store)
    assert store.pool_or_create("copy") == store


def test_update_writes_many_keys_at_a_time(tmp_path, serve):
    # Each commit uses up a version, so keys that share commits have versions that lie close.
    for store in udepot.open(tmp_path / "s", capacity="64M"), udepot.connect(serve().address):
        store.update((str(number), b"v") for number in range(60_000))
        assert len(store) == 60_000 and store.get_item("59999").version < 61_000


def test_a_failed_update_has_stored_its_first_entries(store):
    def broken():
        yield "first", b""
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        store.update(broken())
    with pytest.raises(udepot.TooLargeError, match="after storing 2 entries"):
        store.update([("a", b""), ("b", b""), (bytes(70_000), b""), ("c", b"")])
    assert set(store) == {b"first", b"a", b"b"}


def test_values_expire_and_keep_their_flags(store):
    before = time.time()
    version = store.put(b"k", b"v", ttl=timedelta(hours=1), flags=2**32 - 1)
    item = store.get_item(b"k")
    assert (item.value, item.version, item.flags) == (b"v", version, 2**32 - 1)
    assert before + 3599 < item.expiry < time.time() + 3601
    assert store.touch(b"k", None) and store.get_item(b"k").expiry is None
    assert store.touch(b"k", 1e300) and b"k" in store
    store.put(b"k", b"v", ttl=1e-6)
    time.sleep(0.05)
    assert b"k" not in store and not store.touch(b"k", 1)
    for wrong in {"ttl": 0}, {"ttl": -1}, {"ttl": float("nan")}, {"flags": -1}, {"only_if": "new"}:
        with pytest.raises(udepot.InvalidArgumentError, match=next(iter(wrong))):
            store.put(b"k", b"v", **wrong)


def test_a_failed_condition_tells_the_version(store):
    version = store.put(b"k", b"v", only_if="absent")
    for condition in "absent", version + 1:
        with pytest.raises(udepot.ConditionFailedError) as raised:
            store.put(b"k", b"w", only_if=condition)
        assert pickle.loads(pickle.dumps(raised.value)).current == version
    assert store.delete(b"k", only_if=version) and not store.delete(b"k")


def test_a_batch_is_all_or_nothing(store):
    store[b"from"] = b"10"
    with pytest.raises(ZeroDivisionError), store.batch() as batch:
        batch[b"to"] = b"10"
        raise ZeroDivisionError
    with pytest.raises(udepot.ConditionFailedError) as raised, store.batch() as batch:
        batch[b"to"] = b"10"
        batch.require(b"other", "present")
    assert (raised.value.position, raised.value.current) == (1, None)
    with pytest.raises(udepot.TooLargeError), store.batch() as batch:
        for key in b"a", b"b", b"c":
            batch[key] = bytes(1 << 20)
    assert store == {b"from": b"10"}

    with store.batch() as batch:
        batch[b"to"] = value = bytearray(b"10")
        value.clear()
        del batch[b"from"]
    assert store == {b"to": b"10"}
    with pytest.raises(udepot.ClosedError):
        batch[b"late"] = b""


def test_pools_are_apart(store):
    small = store.create_pool("small", quota=1000)
    small.update({b"a:1": b"v", b"b:1": b"w"})
    assert list(store.pool("small").scan(b"a:")) == [(b"a:1", b"v")] and not store
    assert [(p.name, p.keys, p.quota_bytes) for p in store.pools()][1] == ("small", 2, 1000)
    with pytest.raises(udepot.FullError):
        small[b"k"] = bytes(1000)
    with pytest.raises(udepot.PoolExistsError):
        store.create_pool("small")
    store.drop_pool("small")
    with pytest.raises(udepot.NoSuchPoolError):
        small.get(b"k")
    store.grow(128 << 20)
    assert store.usage().capacity_bytes == 128 << 20


def test_threads_never_pop_one_value_twice(store):
    keys = [bytes([number]) for number in range(100)]
    store.update(zip(keys, keys, strict=True))
    with ThreadPoolExecutor(4) as threads:
        popped = threads.map(lambda _: [store.pop(key, None) for key in keys], range(4))
        assert sorted(value for some in popped for value in some if value) == keys


def test_scans_that_are_let_go_do_not_count_against_the_limit(store):
    store.update({b"a": b"", b"b": b""})
    assert all(next(iter(store)) in (b"a", b"b") for _ in range(300))


def test_use_after_close_raises(store):
    store[b"k"] = b"v"
    pool, scan, batch = store.create_pool("p"), iter(store), store.batch()
    store.close()
    for call in (lambda: store[b"k"]), pool.clear, scan.__next__, batch.commit, store.flush:
        with pytest.raises(udepot.ClosedError):
            call()


def test_a_closed_scan_gives_up_its_place(store):
    store.update({b"a": b"", b"b": b""})
    kept = []
    for _ in range(300):
        with store.scan_keys() as scan:
            assert next(scan) in store
            kept.append(scan)
    with pytest.raises(udepot.ClosedError):
        next(kept[0])


def test_a_size_may_be_a_text(store):
    assert store.create_pool("sized", quota="1M").info().quota_bytes == 1 << 20
    store.grow("128 MiB")
    assert store.usage().capacity_bytes == 128 << 20
    with pytest.raises(udepot.InvalidArgumentError, match="capacity"):
        store.grow("much")
