"""Opening and connecting, and the store as a whole."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec

from .. import _store
from .._pool import PoolInfo
from .._store import Size, Usage
from ._pool import Pool
from ._threads import Threads

_P = ParamSpec("_P")


class Store(Pool):
    """An open store, or a connection to servers. As a pool it is the default one."""

    _blocking: _store.Store

    async def pool(self, name: str) -> Pool:
        """The pool of this name, which must exist."""
        return Pool(await self._threads.read(self._blocking.pool, name), self._threads)

    async def create_pool(
        self, name: str, *, quota: Size | None = None, ordered: bool = False
    ) -> Pool:
        """Creates a key space, which may take `quota` bytes. An ordered one also serves ranges."""
        create = self._blocking.create_pool
        pool = await self._threads.write(create, name, quota=quota, ordered=ordered)
        return Pool(pool, self._threads)

    async def pool_or_create(
        self, name: str, *, quota: Size | None = None, ordered: bool = False
    ) -> Pool:
        """The pool of this name, which is created if need be. The options are for a new pool."""
        find = self._blocking.pool_or_create
        pool = await self._threads.write(find, name, quota=quota, ordered=ordered)
        return Pool(pool, self._threads)

    async def drop_pool(self, name: str) -> None:
        """Removes a pool and its keys."""
        await self._threads.write(self._blocking.drop_pool, name)

    async def pools(self) -> list[PoolInfo]:
        """Every pool, by name. The default pool's is empty."""
        return await self._threads.read(self._blocking.pools)

    async def usage(self) -> Usage:
        """How full the store is."""
        return await self._threads.read(self._blocking.usage)

    async def flush(self) -> None:
        """Waits until every write that has been acknowledged survives power loss."""
        await self._threads.read(self._blocking.flush)

    async def grow(self, capacity: Size) -> None:
        """Makes the store this large."""
        await self._threads.write(self._blocking.grow, capacity)

    async def close(self) -> None:
        """Makes all writes durable and releases the file, or disconnects."""
        await self._threads.write(self._blocking.close)

    async def __aenter__(self) -> "Store":  # noqa: PYI034 (Python 3.10 has no Self)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _awaited(start: Callable[_P, _store.Store]) -> Callable[_P, Coroutine[Any, Any, Store]]:
    """Makes a coroutine function with the parameters and the documentation of `start`."""

    @wraps(start, assigned=("__name__", "__qualname__", "__doc__"))
    async def started(*args: _P.args, **kwargs: _P.kwargs) -> Store:
        threads = Threads()
        return Store(await threads.write(start, *args, **kwargs), threads)

    return started


open = _awaited(_store.open)
connect = _awaited(_store.connect)
