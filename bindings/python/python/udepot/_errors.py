"""An exception for each cause."""


class Error(Exception):
    """Any failure of a store.

    A write that fails has changed nothing, except after DeviceError, UncertainError and
    InternalError.
    """


class ConditionFailedError(Error):
    """The `only_if` of a write does not hold."""

    current: int | None = None
    """The key's version, if it is present."""
    position: int = 0
    """In a batch, how many operations come before the one that failed."""


class FullError(Error):
    """The store or the pool's quota has no room. Reads and deletes still work."""


class TooLargeError(Error, ValueError):
    """A key, a value, a batch or a list of keys is too long."""


class InvalidArgumentError(Error, ValueError):
    """An option or an argument is not allowed."""


class NoSuchPoolError(Error):
    """No pool has this name."""


class PoolExistsError(Error):
    """A pool has this name already."""


class OvertakenError(Error):
    """A long read, a scan or a snapshot was overtaken by writes. Another try may succeed."""


class ConflictError(Error):
    """Another write has changed what the transaction has read."""


class NotOrderedError(Error):
    """A range was asked of a pool that has no order."""


class OverloadedError(Error):
    """Too much is waiting or open, or no thread can start. Another try may succeed."""


class DamagedError(Error):
    """Stored bytes fail their checksum."""


class DeviceError(Error, OSError):
    """The operating system reported a failure of the file or drive."""


class ReadOnlyError(Error):
    """The store was opened read-only, its device failed earlier, or its file is gone."""


class ClosedError(Error, ValueError):
    """The store is closed. Or a file, a scan or a view was opened before a fork."""


class LockedError(Error):
    """The store is open already, in this process or another."""


class NoSuchStoreError(Error, FileNotFoundError):
    """There is nothing at the path."""


class CannotOpenError(Error):
    """The path holds something else, or a store that needs another mode or other options."""


class UnauthenticatedError(Error, PermissionError):
    """The token or TLS was refused."""


class ForbiddenError(Error, PermissionError):
    """The token lacks the right."""


class UnreachableError(Error, ConnectionError):
    """No uDepot server answers at the address."""


class TimedOutError(Error, TimeoutError):
    """The time-out passed, for a read or for a write that was never sent."""


class UncertainError(Error):
    """A write was sent, and it is not known whether the server has made it."""


class InternalError(Error):
    """A bug in uDepot."""


def make(kind: str, message: str, current: int, position: int) -> Error:
    """The exception that the native module raises."""
    # Python has an InterruptedError of its own.
    name = "OvertakenError" if kind == "Interrupted" else f"{kind}Error"
    error: Error = globals()[name](message)
    if isinstance(error, ConditionFailedError):
        error.current, error.position = current or None, position
    return error
