"""Snapshots and transactions."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from .. import _views
from .._errors import ConflictError
from .._terms import Condition, Data, Key, Seconds
from ._reader import Reader

_T = TypeVar("_T")


class Snapshot(Reader[_views.Snapshot]):
    """Every pool as it was at one moment. The store keeps old values for it, so close it soon."""

    def pool(self, name: str) -> "Snapshot":
        """The same snapshot, for the pool of this name. It does no I/O."""
        return Snapshot(self._blocking.pool(name), self._threads)

    async def close(self) -> None:
        """Ends the snapshot, for all of its pools. On the result of `pool` it does nothing."""
        await self._threads.write(self._blocking.close)

    async def __aenter__(self) -> "Snapshot":  # noqa: PYI034 (Python 3.10 has no Self)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Transaction(Reader[_views.Transaction]):
    """A serializable transaction over any pools. Its reads see its own writes.

    Any call may raise ConflictError. Let that pass, so that `Pool.transaction` tries again.
    """

    def pool(self, name: str) -> "Transaction":
        """The same transaction, for the pool of this name. It does no I/O."""
        return Transaction(self._blocking.pool(name), self._threads)

    async def put(
        self,
        key: Key,
        value: Data,
        *,
        ttl: Seconds | None = None,
        flags: int = 0,
        only_if: Condition | None = None,
    ) -> None:
        """Has the commit store a value of up to 1 MiB. `only_if` is checked now."""
        put = self._blocking.put
        await self._threads.write(put, key, value, ttl=ttl, flags=flags, only_if=only_if)

    async def delete(self, key: Key) -> None:
        """Has the commit delete a key, if it is present. It does not read the key."""
        await self._threads.write(self._blocking.delete, key)

    async def increment(self, key: Key, amount: int = 1) -> int:
        """Has the commit add to a key's decimal number, and returns the sum."""
        return await self._threads.write(self._blocking.increment, key, amount)

    async def _run(self, body: Callable[["Transaction"], Awaitable[_T]]) -> _T:
        handle, write = self._blocking._handle, self._threads.write
        try:
            while True:
                try:
                    result = await body(self)
                except Exception:
                    if not await write(self._blocking._has_conflict):
                        raise
                else:
                    with suppress(ConflictError):
                        await write(handle.commit)
                        return result
                await self._threads.wait(handle.restart)
        finally:
            # Closing does no I/O.
            handle.close()
