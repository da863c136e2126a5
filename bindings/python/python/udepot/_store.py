"""Opening and connecting, and the store as a whole."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from . import _native
from ._pool import Pool, PoolInfo
from ._terms import Seconds, milliseconds, unsigned

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Size: TypeAlias = int | str
"""Bytes, or a text such as "64M"."""


@dataclass(frozen=True, slots=True)
class Usage:
    """How full a store is."""

    keys: int
    """In all pools. An expired one counts until it is swept."""
    used_bytes: int
    usable_bytes: int
    """How high `used_bytes` can go."""
    capacity_bytes: int


class Store(Pool):
    """An open store, or a connection to servers. As a mapping it is the default pool."""

    __slots__ = ()

    def pool(self, name: str) -> Pool:
        """The pool of this name, which must exist."""
        return Pool(self._handle.pool(name), name)

    def create_pool(self, name: str, *, quota: Size | None = None, ordered: bool = False) -> Pool:
        """Creates a key space, whose keys and values may take `quota` bytes.

        An ordered one also serves ranges.
        """
        quota = None if quota is None else _size("quota", quota)
        return Pool(self._handle.create_pool(name, quota, ordered), name)

    def pool_or_create(
        self, name: str, *, quota: Size | None = None, ordered: bool = False
    ) -> Pool:
        """The pool of this name, which is created if need be. The options are for a new pool."""
        quota = None if quota is None else _size("quota", quota)
        return Pool(self._handle.pool_or_create(name, quota, ordered), name)

    def drop_pool(self, name: str) -> None:
        """Removes a pool and its keys."""
        self._handle.drop_pool(name)

    def pools(self) -> list[PoolInfo]:
        """Every pool, by name. The default pool's is empty."""
        return [PoolInfo(*pool) for pool in self._handle.pools()]

    def usage(self) -> Usage:
        """How full the store is."""
        return Usage(*self._handle.usage())

    def flush(self) -> None:
        """Waits until every write that has been acknowledged survives power loss."""
        self._handle.flush()

    def grow(self, capacity: Size) -> None:
        """Makes the store this large."""
        self._handle.grow(_size("capacity", capacity))

    def close(self) -> None:
        """Makes all writes durable and releases the file, or disconnects.

        The store, its pools and their scans then raise ClosedError. It may be called again.
        """
        self._handle.close()

    def __enter__(self) -> "Store":  # noqa: PYI034 (Python 3.10 has no Self)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _size(name: str, size: Size) -> int:
    return _native.size(name, size) if isinstance(size, str) else unsigned(name, size)


def _settings(**options: Path | int | None) -> list[tuple[str, str]]:
    return [
        (name, os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value))
        for name, value in options.items()
        if value is not None
    ]


def open(
    path: Path,
    *,
    create: bool = True,
    read_only: bool = False,
    capacity: Size | None = None,
    max_capacity: Size | None = None,
    max_keys: int | None = None,
    devices: Iterable[Path] = (),
    add_devices: bool = False,
    format_device: bool = False,
    durability: Literal["sync", "write", "buffer"] | None = None,
    mode: Literal["store", "cache"] = "store",
    max_downtime: Seconds | None = None,
    memory_limit: Size | None = None,
    read_cache: Size | None = None,
    elastic_read_cache: bool = False,
    io: Literal[
        "auto", "uring", "io_uring", "aio", "blocking", "polled", "passthrough", "mapped"
    ] = "auto",
    threads: int | None = None,
    max_get_bytes: Size | None = None,
) -> Store:
    """Opens the store in a file or on a drive, or creates one of `capacity`, by default 1 GiB.

    A store that spans several has the others as `devices`. A new one joins an existing store only
    with `add_devices`. Unless `durability` says otherwise, a write survives power loss by the time
    it returns.

    A file keeps the `mode` that it was made with, and refuses the other. A cache that was closed
    for longer than `max_downtime` starts empty.
    """
    # Each of its letters would become a device for good.
    if isinstance(devices, str | bytes):
        raise TypeError("devices is a list of paths, not one")
    options = _settings(
        create=create,
        read_only=read_only,
        capacity=capacity,
        max_capacity=max_capacity,
        max_keys=max_keys,
        add_devices=add_devices,
        format_device=format_device,
        durability=durability,
        mode=mode,
        max_downtime_ms=milliseconds("max_downtime", max_downtime) or None,
        memory_limit=memory_limit,
        read_cache=read_cache,
        elastic_read_cache=elastic_read_cache,
        io=io,
        threads=threads,
        max_get_bytes=max_get_bytes,
    )
    options += [("device", os.fsdecode(device)) for device in devices]
    return Store(_native.open(os.fsdecode(path), options), os.fsdecode(path))


def connect(
    address: str | Iterable[str],
    *,
    token: str | bytes | None = None,
    timeout: Seconds = 10,
    wait_for_server: bool = True,
    hash_tag: str | None = None,
    tls_ca: Path | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    tls_server_name: str | None = None,
    max_get_bytes: Size | None = None,
) -> Store:
    """Connects to a server's native port, or spreads keys over several.

    An address is "HOST:PORT", "udepots://HOST:PORT" for TLS, or the path of a Unix socket.

    After a fork, the child's first call connects again. So a server such as gunicorn may connect
    before it starts its workers.
    """
    if not (timeout_ms := milliseconds("timeout", timeout)):
        raise TypeError("timeout is seconds or a timedelta, not None: every request has one")
    options = _settings(
        token=token,
        timeout_ms=timeout_ms,
        wait_for_server=wait_for_server,
        hash_tag=hash_tag,
        tls_ca=tls_ca,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_server_name=tls_server_name,
        max_get_bytes=max_get_bytes,
    )
    addresses = address if isinstance(address, str) else ",".join(address)
    return Store(_native.connect(addresses, options), addresses)
