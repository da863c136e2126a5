"""A key space, and batches of writes to one."""

import threading
from collections.abc import Awaitable, Callable
from itertools import chain, takewhile
from typing import TypeVar, overload

from .. import _batch, _pool, _views
from .._pool import _MISSING, Entries, PoolInfo, _pairs
from .._terms import Condition, Data, Key, Seconds
from ._reader import Reader
from ._threads import Threads
from ._views import Snapshot, Transaction

_T = TypeVar("_T")


class Batch(_batch.Writes):
    """Writes that are all made or none. An `async with` block commits them, unless it raises."""

    __slots__ = ("_threads",)

    def __init__(self, pool: _pool.Pool, threads: Threads) -> None:
        super().__init__(pool._handle)
        self._threads = threads

    async def commit(self) -> list[int | None]:
        """Ends the batch by applying it. Returns each operation's key's version afterwards."""
        return await self._threads.write(self._apply)

    async def __aenter__(self) -> "Batch":  # noqa: PYI034 (Python 3.10 has no Self)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and self._operations is not None:
            await self.commit()
        self._operations = None


class Pool(Reader[_pool.Pool]):
    """A key space. A key is a str or bytes, and a value is bytes."""

    async def put(
        self,
        key: Key,
        value: Data,
        *,
        ttl: Seconds | None = None,
        flags: int = 0,
        only_if: Condition | None = None,
    ) -> int:
        """Stores a value, and returns its version. The options are those of `udepot.Pool.put`."""
        put = self._blocking.put
        return await self._threads.write(put, key, value, ttl=ttl, flags=flags, only_if=only_if)

    async def update(self, entries: Entries = (), /, **named: Data) -> None:
        """Stores the entries of a mapping, or pairs from an iterable, in large batches.

        The iterable is read on another thread. The load is not atomic. A cancellation stops the
        reading, and the entries that were read by then are stored.
        """
        cancelled = threading.Event()
        pairs = takewhile(lambda _: not cancelled.is_set(), chain(_pairs(entries), named.items()))
        await self._threads.write_until(cancelled, lambda: self._blocking.update(pairs))

    async def delete(self, key: Key, *, only_if: Condition | None = None) -> bool:
        """Deletes a key, and returns whether it was present."""
        return await self._threads.write(self._blocking.delete, key, only_if=only_if)

    async def increment(self, key: Key, amount: int = 1) -> int:
        """Adds to a key's decimal number atomically, and returns the sum. Absent counts as 0."""
        return await self._threads.write(self._blocking.increment, key, amount)

    async def touch(self, key: Key, ttl: Seconds | None) -> bool:
        """Has a key stay for `ttl` from now, or for ever. Returns whether it was present."""
        return await self._threads.write(self._blocking.touch, key, ttl)

    async def setdefault(self, key: Key, default: Data) -> bytes:
        """The key's value, after storing `default` if there was none. It is atomic."""
        return await self._threads.write(self._blocking.setdefault, key, default)

    @overload
    async def pop(self, key: Key) -> bytes: ...
    @overload
    async def pop(self, key: Key, default: bytes | _T) -> bytes | _T: ...
    async def pop(self, key: Key, default: object = _MISSING) -> object:
        """Deletes a key, and returns the value that it had. It is atomic."""
        return await self._threads.write(lambda: self._blocking.pop(key, default))

    async def clear(self) -> None:
        """Removes every key, with one small write."""
        await self._threads.write(self._blocking.clear)

    def batch(self) -> Batch:
        """Starts writes that are all made or none."""
        return Batch(self._blocking, self._threads)

    async def snapshot(self) -> Snapshot:
        """Every pool as it is now, starting on this one. Use it in an `async with` statement."""
        return Snapshot(await self._threads.read(self._blocking.snapshot), self._threads)

    async def transaction(self, body: Callable[[Transaction], Awaitable[_T]]) -> _T:
        """Awaits `body` in a transaction, commits its writes, and returns its result.

        After a conflict `body` runs again, up to 64 times in all, so it should do nothing that
        cannot be repeated. If it raises an exception, nothing is written.
        """
        handle = await self._threads.read(self._blocking._handle.begin)
        blocking = _views.Transaction(handle, self._blocking._label)
        return await Transaction(blocking, self._threads)._run(body)

    async def set_ordered(self, ordered: bool = True) -> None:
        """Gives the pool an order, for ranges, or removes it. The pool goes on serving."""
        await self._threads.write(self._blocking.set_ordered, ordered)

    async def info(self) -> PoolInfo:
        """The pool's state."""
        return await self._threads.read(self._blocking.info)
