"""Writes that happen together."""

from types import TracebackType

from . import _native
from ._errors import ClosedError
from ._terms import Condition, Data, Seconds, Terms, terms

_PUT, _DELETE, _REQUIRE = range(3)


def _snapshot(data: Data) -> bytes:
    return data if isinstance(data, bytes) else bytes(memoryview(data))


class Batch:
    """Writes that are all made or none, even across a crash. `Pool.batch` makes one.

    A `with` block commits it at its end, unless it raises. Every condition is judged on the pool as
    it is before the batch. It may come to 2 MiB, with 80 bytes for each operation.
    """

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
        key: Data,
        value: Data,
        *,
        ttl: Seconds | None = None,
        flags: int = 0,
        only_if: Condition | None = None,
    ) -> None:
        """Adds a put, as `Pool.put`."""
        self._pending().append((_PUT, _snapshot(key), _snapshot(value), terms(only_if, ttl, flags)))

    def delete(self, key: Data, *, only_if: Condition | None = None) -> None:
        """Adds a delete. The key may be absent."""
        self._pending().append((_DELETE, _snapshot(key), b"", terms(only_if)))

    def require(self, key: Data, condition: Condition) -> None:
        """Adds a condition on a key that stays as it is."""
        self._pending().append((_REQUIRE, _snapshot(key), b"", terms(condition)))

    def commit(self) -> list[int | None]:
        """Ends the batch by applying it. Returns each operation's key's version afterwards."""
        operations, self._operations = self._pending(), None
        return [version or None for version in self._handle.apply(operations)]

    def __setitem__(self, key: Data, value: Data) -> None:
        self.put(key, value)

    def __delitem__(self, key: Data) -> None:
        self.delete(key)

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
