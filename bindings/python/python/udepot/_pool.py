"""A key space, as a mapping."""

from collections.abc import (
    Callable,
    ItemsView,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    ValuesView,
)
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Protocol, TypeAlias, TypeVar, overload, runtime_checkable

from ._batch import Batch
from ._errors import ConditionFailedError
from ._reader import Reader
from ._terms import NONE, Condition, Data, Key, Seconds, milliseconds, signed, terms
from ._views import Snapshot, Transaction

_T = TypeVar("_T")
_MISSING = object()
_K = TypeVar("_K")


@runtime_checkable
class _HasKeys(Protocol[_K]):
    """What `dict.update` takes for a mapping."""

    def keys(self) -> Iterable[_K]: ...
    def __getitem__(self, key: _K, /) -> Data: ...


Entries: TypeAlias = _HasKeys[str] | _HasKeys[bytes] | _HasKeys[Key] | Iterable[tuple[Key, Data]]
"""A mapping, or pairs of a key and a value."""


def _pairs(entries: Entries) -> Iterable[tuple[Key, Data]]:
    if isinstance(entries, Mapping):
        return entries.items()
    if isinstance(entries, _HasKeys):
        return ((key, entries[key]) for key in entries.keys())  # type: ignore[index]  # noqa: SIM118
    return ((key, value) for key, value in entries)


@dataclass(frozen=True, slots=True)
class PoolInfo:
    """A pool's state."""

    name: str
    keys: int
    """An expired one counts until it is swept."""
    used_bytes: int
    quota_bytes: int | None
    ordered: bool = False


class Pool(Reader, MutableMapping[bytes, bytes]):
    """A mapping of bytes to bytes, which any thread may use.

    A key may also be a str, which stands for its UTF-8. Keys always come back as bytes.

    Iteration is in no order, reads the whole pool, and may run beside writes: it gives the keys of
    one moment. `len` counts an expired key until it is swept.
    """

    __slots__ = ()

    def __setitem__(self, key: Key, value: Data) -> None:
        self._handle.put(key, value, NONE)

    def __delitem__(self, key: Key) -> None:
        if not self._handle.delete(key, NONE):
            raise KeyError(key)

    def __len__(self) -> int:
        return self.info().keys

    def put(
        self,
        key: Key,
        value: Data,
        *,
        ttl: Seconds | None = None,
        flags: int = 0,
        only_if: Condition | None = None,
    ) -> int:
        """Stores a value, and returns its version.

        It expires after `ttl`. `flags` are 32 bits that are kept with it. If `only_if` does not
        hold, this raises ConditionFailedError.
        """
        return self._handle.put(key, value, terms(only_if, ttl, flags))

    def update(self, entries: Entries = (), /, **named: Data) -> None:
        """Stores the entries of a mapping, or pairs from an iterable of any length.

        They are written in order and in large batches, so this is the way to load much data. It is
        not atomic. After a failure the first entries are stored. If the store has failed, the
        message says how many.
        """
        self._handle.load(chain(_pairs(entries), named.items()))

    def delete(self, key: Key, *, only_if: Condition | None = None) -> bool:
        """Deletes a key, and returns whether it was present."""
        return self._handle.delete(key, terms(only_if))

    def increment(self, key: Key, amount: int = 1) -> int:
        """Adds to a key's decimal number atomically, and returns the sum. Absent counts as 0."""
        return self._handle.increment(key, signed("amount", amount))

    def touch(self, key: Key, ttl: Seconds | None) -> bool:
        """Has a key stay for `ttl` from now, or for ever. Returns whether it was present."""
        return self._handle.touch(key, milliseconds("ttl", ttl))

    def setdefault(self, key: Key, default: Data) -> bytes:
        """The key's value, after storing `default` if there was none. It is atomic."""
        while (value := self._handle.get(key)) is None:
            with suppress(ConditionFailedError):
                self.put(key, default, only_if="absent")
                return bytes(default)
        return value

    @overload
    def pop(self, key: Key) -> bytes: ...
    @overload
    def pop(self, key: Key, default: bytes | _T) -> bytes | _T: ...
    def pop(self, key: Key, default: object = _MISSING) -> object:
        """Deletes a key, and returns the value that it had. It is atomic."""
        while (item := self.get_item(key)) is not None:
            with suppress(ConditionFailedError):
                self.delete(key, only_if=item.version)
                return item.value
        if default is _MISSING:
            raise KeyError(key)
        return default

    def popitem(self) -> tuple[bytes, bytes]:
        """Pops any one key. It is atomic, and starts a scan."""
        for key in self:
            if (value := self.pop(key, None)) is not None:
                return key, value
        raise KeyError("the pool is empty")

    def clear(self) -> None:
        """Removes every key, with one small write."""
        self._handle.clear()

    def batch(self) -> Batch:
        """Starts writes that are all made or none."""
        return Batch(self._handle)

    def snapshot(self) -> Snapshot:
        """Every pool as it is now, starting on this one. Use it in a `with` statement."""
        return Snapshot(self._handle.snapshot(), self._label)

    def transaction(self, body: Callable[[Transaction], _T]) -> _T:
        """Runs `body` in a transaction, commits its writes, and returns its result.

        After a conflict `body` runs again, up to 64 times in all, so it should do nothing that
        cannot be repeated. If it raises an exception, nothing is written.
        """
        return Transaction(self._handle.begin(), self._label)._run(body)

    def set_ordered(self, ordered: bool = True) -> None:
        """Gives the pool an order, for ranges, or removes it. The pool goes on serving."""
        self._handle.set_ordered(ordered)

    def items(self) -> ItemsView[bytes, bytes]:
        """A view that reads the pool once, and not key by key."""
        return _Items(self)

    def values(self) -> ValuesView[bytes]:
        """A view that reads the pool once, and not key by key."""
        return _Values(self)

    def info(self) -> PoolInfo:
        """The pool's state."""
        return PoolInfo(*self._handle.info())


class _Items(ItemsView[bytes, bytes]):
    _mapping: Pool

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        return self._mapping.scan()


class _Values(ValuesView[bytes]):
    _mapping: Pool

    def __iter__(self) -> Iterator[bytes]:
        return (value for _, value in self._mapping.scan())

    def __contains__(self, value: object) -> bool:
        return any(value == other for other in self)
