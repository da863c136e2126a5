"""uDepot: a durable key-value store, in this process or on servers.

    with udepot.open("store") as s:
        s[b"k"] = b"v"
        s.put(b"session", b"data", ttl=3600)
        with s.batch() as batch:
            batch[b"to"] = b"10"
            del batch[b"from"]

Calls release the GIL, so threads read and write side by side.
"""

from ._batch import Batch
from ._errors import (
    CannotOpenError,
    ClosedError,
    ConditionFailedError,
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
from ._pool import Item, Pool, PoolInfo
from ._scan import Scan
from ._store import Store, Usage, connect, open

__all__ = [
    "Batch",
    "CannotOpenError",
    "ClosedError",
    "ConditionFailedError",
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
    "OverloadedError",
    "OvertakenError",
    "Pool",
    "PoolExistsError",
    "PoolInfo",
    "ReadOnlyError",
    "Scan",
    "Store",
    "TimedOutError",
    "TooLargeError",
    "UnauthenticatedError",
    "UncertainError",
    "UnreachableError",
    "Usage",
    "connect",
    "open",
]
