"""uDepot: a durable key-value store, in this process or on servers.

    with udepot.open("store") as s:
        s["k"] = b"v"
        s.put(b"session", b"data", ttl=3600)
        with s.batch() as batch:
            batch[b"to"] = b"10"
            del batch[b"from"]

Calls release the GIL, so threads read and write side by side. `udepot.aio` has the same calls for
asyncio.
"""

from ._batch import Batch
from ._errors import (
    CannotOpenError,
    ClosedError,
    ConditionFailedError,
    ConflictError,
    DamagedError,
    DeviceError,
    Error,
    ForbiddenError,
    FullError,
    InternalError,
    InvalidArgumentError,
    LockedError,
    NoSuchPoolError,
    NoSuchStoreError,
    NotOrderedError,
    OverloadedError,
    OvertakenError,
    PoolExistsError,
    ReadOnlyError,
    TimedOutError,
    TooLargeError,
    UnauthenticatedError,
    UncertainError,
    UnreachableError,
)
from ._pool import Pool, PoolInfo
from ._reader import Item, Reader
from ._scan import Scan
from ._store import Store, Usage, connect, open
from ._views import Snapshot, Transaction

__all__ = [
    "Batch",
    "CannotOpenError",
    "ClosedError",
    "ConditionFailedError",
    "ConflictError",
    "DamagedError",
    "DeviceError",
    "Error",
    "ForbiddenError",
    "FullError",
    "InternalError",
    "InvalidArgumentError",
    "Item",
    "LockedError",
    "NoSuchPoolError",
    "NoSuchStoreError",
    "NotOrderedError",
    "OverloadedError",
    "OvertakenError",
    "Pool",
    "PoolExistsError",
    "PoolInfo",
    "ReadOnlyError",
    "Reader",
    "Scan",
    "Snapshot",
    "Store",
    "TimedOutError",
    "TooLargeError",
    "Transaction",
    "UnauthenticatedError",
    "UncertainError",
    "UnreachableError",
    "Usage",
    "connect",
    "open",
]
