"""Snapshots and transactions."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ._errors import ConflictError, Error
from ._reader import Reader
from ._terms import NONE, Condition, Data, Key, Seconds, signed, terms

_T = TypeVar("_T")


class Snapshot(Reader):
    """Every pool as it was at one moment.

    The store keeps old values for it, so close it soon. If they take too much room, the store ends
    it, and its reads raise OvertakenError.
    """

    __slots__ = ()

    def pool(self, name: str) -> "Snapshot":
        """The same snapshot, for the pool of this name."""
        return Snapshot(self._handle.pool(name), name)

    def close(self) -> None:
        """Ends the snapshot, for all of its pools. On the result of `pool` it does nothing."""
        self._handle.close()

    def __enter__(self) -> "Snapshot":  # noqa: PYI034 (Python 3.10 has no Self)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Transaction(Reader):
    """A serializable transaction over any pools. Its reads see its own writes.

    Any call may raise ConflictError. Let that pass, so that `Pool.transaction` tries again.
    """

    __slots__ = ()

    def pool(self, name: str) -> "Transaction":
        """The same transaction, for the pool of this name."""
        return Transaction(self._handle.pool(name), name)

    def __setitem__(self, key: Key, value: Data) -> None:
        self._handle.put(key, value, NONE)

    def __delitem__(self, key: Key) -> None:
        if key not in self:
            raise KeyError(key)
        self.delete(key)

    def put(
        self,
        key: Key,
        value: Data,
        *,
        ttl: Seconds | None = None,
        flags: int = 0,
        only_if: Condition | None = None,
    ) -> None:
        """Has the commit store a value of up to 1 MiB. `only_if` is checked now."""
        self._handle.put(key, value, terms(only_if, ttl, flags))

    def delete(self, key: Key) -> None:
        """Has the commit delete a key, if it is present. It does not read the key."""
        self._handle.delete(key, NONE)

    def increment(self, key: Key, amount: int = 1) -> int:
        """As `Pool.increment`."""
        return self._handle.increment(key, signed("amount", amount))

    def _run(self, body: Callable[["Transaction"], _T]) -> _T:
        try:
            while True:
                try:
                    result = body(self)
                except Exception:
                    if not self._has_conflict():
                        raise
                else:
                    with suppress(ConflictError):
                        self._handle.commit()
                        return result
                self._handle.restart()
        finally:
            self._handle.close()

    def _has_conflict(self) -> bool:
        """Ends the try. An exception counts only if what led to it was true."""
        try:
            self._handle.rollback()
        except Error as error:
            return isinstance(error, ConflictError)
        return False
