"""A scan as an asynchronous iterator."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Generic, TypeVar

from .._errors import ClosedError, Error
from .._scan import Scan as BlockingScan
from ._threads import Threads

_T = TypeVar("_T", bytes, tuple[bytes, bytes])

_PAGE_ITEMS = 512
_PAGE_BYTES = 1 << 20


class Scan(Generic[_T]):
    """An asynchronous iterator, and a context manager that closes it.

    It opens at its first item. A store allows 256 scans at once and a connection 32, so close a
    scan that is kept and has not ended.
    """

    def __init__(self, start: Callable[[], BlockingScan[_T]], threads: Threads) -> None:
        self._start: Callable[[], BlockingScan[_T]] = start
        self._threads = threads
        self._scan: BlockingScan[_T] | None = None
        # Items wait here, so a cancelled step loses none. An error keeps its place among them.
        self._ready: deque[_T | Error] = deque()
        self._page_items = 1
        self._has_ended = False
        self._is_closed = False
        self._lock = threading.Lock()

    def _read_page(self) -> None:
        """Pages double, so a scan that stops early has read at most twice what it gave."""
        with self._lock:
            if self._is_closed:
                raise ClosedError("the scan is closed")
            if self._ready:
                return
            self._scan = self._scan or self._start()
            size, is_empty = 0, True
            try:
                for item in islice(self._scan, self._page_items):
                    is_empty = False
                    self._ready.append(item)
                    size += len(item) if isinstance(item, bytes) else len(item[0]) + len(item[1])
                    if size >= _PAGE_BYTES:
                        break
                self._has_ended = is_empty
            except Error as error:
                self._ready.append(error)
            self._page_items = min(2 * self._page_items, _PAGE_ITEMS)

    def _close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._ready.clear()
            if self._scan is not None:
                self._scan.close()

    async def close(self) -> None:
        """Gives up the scan's place. It then raises ClosedError."""
        await self._threads.write(self._close)

    def __aiter__(self) -> "Scan[_T]":
        return self

    async def __anext__(self) -> _T:
        # Other tasks may take a whole page before this one wakes.
        while not self._ready:
            await self._threads.read(self._read_page)
            if self._has_ended and not self._ready:
                raise StopAsyncIteration
        item = self._ready.popleft()
        if isinstance(item, Error):
            raise item
        return item

    async def __aenter__(self) -> "Scan[_T]":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
