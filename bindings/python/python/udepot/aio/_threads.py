"""The threads that make a store's blocking calls for the event loop."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

MAX_THREADS = 64
"""So many calls of one store run at once, and further calls wait. Threads start as needed."""


class Threads:
    """Runs blocking calls. The threads end when this becomes garbage."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._calls = ThreadPoolExecutor(MAX_THREADS, "udepot-call")
        self._waits = ThreadPoolExecutor(MAX_THREADS, "udepot-wait")

    def _adopt(self) -> None:
        """A forked child has none of its parent's threads."""
        if self._process != os.getpid():
            self._start()

    async def read(self, call: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Makes a call that can be abandoned. A cancellation takes effect at once."""
        self._adopt()
        return await asyncio.wrap_future(self._calls.submit(call, *args, **kwargs))

    async def write(self, call: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Makes a call that changes something. A cancellation waits if the call has begun.

        Otherwise a cancelled write could take effect after the task's next write of its key.
        """
        self._adopt()
        return await _finish(self._calls.submit(call, *args, **kwargs))

    async def write_until(self, cancelled: threading.Event, call: Callable[[], None]) -> None:
        """As `write`, for a long call that ends early once a cancellation has set `cancelled`."""
        self._adopt()
        await _finish(self._calls.submit(call), cancelled)

    async def wait(self, call: Callable[[], None]) -> None:
        """As `write`, for a call that waits for other tasks, whose threads it must not take."""
        self._adopt()
        await _finish(self._waits.submit(call))


async def _finish(call: Future[_T], cancelled: threading.Event | None = None) -> _T:
    result = asyncio.wrap_future(call)
    try:
        await asyncio.wait([result])
    except asyncio.CancelledError:
        if cancelled is not None:
            cancelled.set()
        if not call.cancel():
            while not result.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([result])
            # This marks a failure as seen. The task learns only that it was cancelled.
            result.exception()
        raise
    return result.result()
