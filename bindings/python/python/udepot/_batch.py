"""Writes that happen together."""

from types import TracebackType

from . import _native
from ._errors import ClosedError
from ._terms import Condition, Data, Key, Seconds, Terms, terms

_PUT, _DELETE, _REQUIRE = range(3)


def _snapshot(data: Data) -> bytes:
    return data if isinstance(data, bytes) else bytes(memoryview(data))


def _key(key: Key) -> bytes:
    return key.encode() if isinstance(key, str) else _snapshot(key)


class Writes:
    """The operations of a batch, while they are gathered."""

    __slots__ = ("_handle", "_operations")

    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle
        self._operations: list[tuple[int, bytes, bytes, Terms]] | None = []

    def _pending(self) -> list[tuple[int, bytes, bytes, Terms]]:
        if self._operations is None:
            raise ClosedError("the batch has ended: make another")
        return self._operations

    def put(
        self,
        key: Key,
        value: Data,
        *,
        ttl: Seconds | None = None,
        flags: int = 0,
        only_if: Condition | None = None,
    ) -> None:
        """Adds a put, as `Pool.put`."""
        self._pending().append((_PUT, _key(key), _snapshot(value), terms(only_if, ttl, flags)))

    def delete(self, key: Key, *, only_if: Condition | None = None) -> None:
        """Adds a delete. The key may be absent."""
        self._pending().append((_DELETE, _key(key), b"", terms(only_if)))

    def require(self, key: Key, condition: Condition) -> None:
        """Adds a condition on a key that stays as it is."""
        self._pending().append((_REQUIRE, _key(key), b"", terms(condition)))

    def __setitem__(self, key: Key, value: Data) -> None:
        self.put(key, value)

    def __delitem__(self, key: Key) -> None:
        self.delete(key)

    def _apply(self) -> list[int | None]:
        operations, self._operations = self._pending(), None
        return [version or None for version in self._handle.apply(operations)]


class Batch(Writes):
    """Writes that are all made or none, even across a crash. `Pool.batch` makes one.

    A `with` block commits it at its end, unless it raises. Every condition is judged on the pool as
    it is before the batch. It may come to 2 MiB, with 80 bytes for each operation.
    """

    __slots__ = ()

    def commit(self) -> list[int | None]:
        """Ends the batch by applying it. Returns each operation's key's version afterwards."""
        return self._apply()

    def __enter__(self) -> "Batch":  # noqa: PYI034 (Python 3.10 has no Self)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None and self._operations is not None:
            self.commit()
        self._operations = None
