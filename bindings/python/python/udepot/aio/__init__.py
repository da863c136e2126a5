"""uDepot for asyncio.

    async with await udepot.aio.open("store") as s:
        await s.put("k", b"v")
        async for key, value in s.scan():
            ...

The classes mirror those of `udepot`, and raise the same exceptions. Each call runs on one of the
store's own threads, so the event loop never waits for a drive or a server. Calls that are in flight
together have no order among themselves.
"""

from ._pool import Batch, Pool
from ._reader import Reader
from ._scan import Scan
from ._store import Store, connect, open
from ._views import Snapshot, Transaction

__all__ = ["Batch", "Pool", "Reader", "Scan", "Snapshot", "Store", "Transaction", "connect", "open"]
