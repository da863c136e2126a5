"""A key space, as a mapping."""

from collections.abc import ItemsView, Iterable, Iterator, MutableMapping, ValuesView
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar, overload

from . import _native
from ._batch import Batch
from ._errors import ConditionFailedError, TooLargeError
from ._scan import Scan
from ._terms import NONE, Condition, Data, Seconds, milliseconds, terms

_T = TypeVar("_T")
_MAX_KEYS_PER_CALL = 65_536
_MISSING = object()


@dataclass(frozen=True, slots=True)
class Item:
    """A value, and what it was stored with."""

    value: bytes
    version: int
    """Names the write that stored it, for `only_if`."""
    flags: int
    expiry: float | None
    """When it expires, as `time.time()` counts."""


@dataclass(frozen=True, slots=True)
class PoolInfo:
    """A pool's state."""

    name: str
    keys: int
    """An expired one counts until it is swept."""
    used_bytes: int
    quota_bytes: int | None


class Pool(MutableMapping[bytes, bytes]):
    """A mapping of bytes to bytes, which any thread may use.

    Iteration is in no order, reads the whole pool, and may run beside writes: a key that is present
    all along appears exactly once. `len` counts an expired key until it is swept.
    """

    __slots__ = ("__weakref__", "_handle", "_label")

    def __init__(self, handle: _native.Handle, label: str) -> None:
        self._handle, self._label = handle, label

    def __repr__(self) -> str:
        return f"<udepot.{type(self).__name__} {self._label!r}>"

    def __getitem__(self, key: Data) -> bytes:
        value = self._handle.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: Data, value: Data) -> None:
        self._handle.put(key, value, NONE)

    def __delitem__(self, key: Data) -> None:
        if not self._handle.delete(key, NONE):
            raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        return self._handle.contains(key)

    def __iter__(self) -> Iterator[bytes]:
        return self.scan_keys()

    def __len__(self) -> int:
        return self.info().keys

    @overload
    def get(self, key: Data, default: None = None) -> bytes | None: ...
    @overload
    def get(self, key: Data, default: bytes | _T) -> bytes | _T: ...
    def get(self, key: Data, default: object = None) -> object:
        """The key's value, or `default`."""
        value = self._handle.get(key)
        return default if value is None else value

    def get_item(self, key: Data) -> Item | None:
        """The key's value with its version, flags and expiry, if it is present."""
        found = self._handle.item(key)
        if found is None:
            return None
        value, version, flags, expiry_ms = found
        return Item(value, version, flags, expiry_ms / 1000 or None)

    def get_many(self, keys: Iterable[Data]) -> list[bytes | None]:
        """The values of up to 65,536 keys, in order. They are read side by side."""
        listed = list(islice(keys, _MAX_KEYS_PER_CALL + 1))
        if len(listed) > _MAX_KEYS_PER_CALL:
            raise TooLargeError(f"the call has more than {_MAX_KEYS_PER_CALL} keys: split it")
        return self._handle.get_many(listed)

    def put(
        self,
        key: Data,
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

    def delete(self, key: Data, *, only_if: Condition | None = None) -> bool:
        """Deletes a key, and returns whether it was present."""
        return self._handle.delete(key, terms(only_if))

    def touch(self, key: Data, ttl: Seconds | None) -> bool:
        """Has a key stay for `ttl` from now, or for ever. Returns whether it was present."""
        return self._handle.touch(key, milliseconds("ttl", ttl))

    def setdefault(self, key: Data, default: Data) -> bytes:
        """The key's value, after storing `default` if there was none. It is atomic."""
        while (value := self._handle.get(key)) is None:
            with suppress(ConditionFailedError):
                self.put(key, default, only_if="absent")
                return bytes(default)
        return value

    @overload
    def pop(self, key: Data) -> bytes: ...
    @overload
    def pop(self, key: Data, default: bytes | _T) -> bytes | _T: ...
    def pop(self, key: Data, default: object = _MISSING) -> object:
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

    def scan(self, prefix: Data = b"") -> Scan[tuple[bytes, bytes]]:
        """The keys that start with `prefix`, and their values."""
        return self._handle.scan(prefix, True)

    def scan_keys(self, prefix: Data = b"") -> Scan[bytes]:
        """The keys that start with `prefix`."""
        return self._handle.scan(prefix, False)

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
