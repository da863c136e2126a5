"""Reading one pool: as it is, in a snapshot or in a transaction."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar, overload

from . import _native
from ._errors import TooLargeError
from ._scan import Scan
from ._terms import Key, unsigned

_T = TypeVar("_T")
_MAX_KEYS_PER_CALL = 65_536


@dataclass(frozen=True, slots=True)
class Item:
    """A value, and what it was stored with."""

    value: bytes
    version: int
    """Names the write that stored it, for `only_if`."""
    flags: int
    expiry: float | None
    """When it expires, as `time.time()` counts."""


class Reader:
    """The reads that pools, snapshots and transactions share."""

    __slots__ = ("__weakref__", "_handle", "_label")

    def __init__(self, handle: _native.Handle, label: str) -> None:
        self._handle, self._label = handle, label

    def __repr__(self) -> str:
        return f"<udepot.{type(self).__name__} {self._label!r}>"

    def __getitem__(self, key: Key) -> bytes:
        value = self._handle.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __contains__(self, key: object) -> bool:
        return self._handle.contains(key)

    def __iter__(self) -> Iterator[bytes]:
        return self.scan_keys()

    @overload
    def get(self, key: Key, default: None = None) -> bytes | None: ...
    @overload
    def get(self, key: Key, default: bytes | _T) -> bytes | _T: ...
    def get(self, key: Key, default: object = None) -> object:
        """The key's value, or `default`."""
        value = self._handle.get(key)
        return default if value is None else value

    def get_item(self, key: Key) -> Item | None:
        """The key's value with its version, flags and expiry, if it is present."""
        found = self._handle.item(key)
        if found is None:
            return None
        value, version, flags, expiry_ms = found
        return Item(value, version, flags, expiry_ms / 1000 or None)

    def get_many(self, keys: Iterable[Key]) -> list[bytes | None]:
        """The values of up to 65,536 keys, in order. They are read as of one moment."""
        listed = list(islice(keys, _MAX_KEYS_PER_CALL + 1))
        if len(listed) > _MAX_KEYS_PER_CALL:
            raise TooLargeError(f"the call has more than {_MAX_KEYS_PER_CALL} keys: split it")
        return self._handle.get_many(listed)

    def scan(self, prefix: Key = b"") -> Scan[tuple[bytes, bytes]]:
        """The keys that start with `prefix`, and their values."""
        return self._handle.scan(prefix, True)

    def scan_keys(self, prefix: Key = b"") -> Scan[bytes]:
        """The keys that start with `prefix`."""
        return self._handle.scan(prefix, False)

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
        """The keys of an ordered pool from `start` to just before `end`, in order, with values.

        All are of one moment. `after` resumes behind the last key that an earlier call gave.
        """
        limit = None if limit is None else unsigned("limit", limit)
        return self._handle.range((prefix, start, end, after, reverse, limit), True)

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
        """As `range`, without reading any value."""
        limit = None if limit is None else unsigned("limit", limit)
        return self._handle.range((prefix, start, end, after, reverse, limit), False)
