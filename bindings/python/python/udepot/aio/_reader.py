"""Reading one pool: as it is, in a snapshot or in a transaction."""

from collections.abc import Iterable
from functools import partial
from typing import Generic, TypeVar, overload

from .._reader import Item
from .._reader import Reader as BlockingReader
from .._terms import Key
from ._scan import Scan
from ._threads import Threads

_R_co = TypeVar("_R_co", bound=BlockingReader, covariant=True)
_T = TypeVar("_T")


class Reader(Generic[_R_co]):
    """The reads that pools, snapshots and transactions share."""

    def __init__(self, blocking: _R_co, threads: Threads) -> None:
        self._blocking, self._threads = blocking, threads

    def __repr__(self) -> str:
        return repr(self._blocking).replace("udepot.", "udepot.aio.", 1)

    @overload
    async def get(self, key: Key, default: None = None) -> bytes | None: ...
    @overload
    async def get(self, key: Key, default: bytes | _T) -> bytes | _T: ...
    async def get(self, key: Key, default: object = None) -> object:
        """The key's value, or `default`."""
        return await self._threads.read(lambda: self._blocking.get(key, default))

    async def get_item(self, key: Key) -> Item | None:
        """The key's value with its version, flags and expiry, if it is present."""
        return await self._threads.read(self._blocking.get_item, key)

    async def get_many(self, keys: Iterable[Key]) -> list[bytes | None]:
        """The values of up to 65,536 keys, in order. They are read as of one moment."""
        return await self._threads.read(self._blocking.get_many, keys)

    async def contains(self, key: Key) -> bool:
        """Whether the key is present."""
        return await self._threads.read(self._blocking.__contains__, key)

    def scan(self, prefix: Key = b"") -> Scan[tuple[bytes, bytes]]:
        """The keys that start with `prefix`, in no order, and their values."""
        return Scan(partial(self._blocking.scan, prefix), self._threads)

    def scan_keys(self, prefix: Key = b"") -> Scan[bytes]:
        """The keys that start with `prefix`, in no order."""
        return Scan(partial(self._blocking.scan_keys, prefix), self._threads)

    def range(
        self,
        start: Key = b"",
        end: Key | None = None,
        *,
        prefix: Key = b"",
        after: Key | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Scan[tuple[bytes, bytes]]:
        """The keys of an ordered pool from `start` to just before `end`, in order, with values."""
        read = partial(self._blocking.range, start, end, prefix=prefix, after=after)
        return Scan(partial(read, reverse=reverse, limit=limit), self._threads)

    def range_keys(
        self,
        start: Key = b"",
        end: Key | None = None,
        *,
        prefix: Key = b"",
        after: Key | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Scan[bytes]:
        """The keys of an ordered pool from `start` to just before `end`, in order."""
        read = partial(self._blocking.range_keys, start, end, prefix=prefix, after=after)
        return Scan(partial(read, reverse=reverse, limit=limit), self._threads)
