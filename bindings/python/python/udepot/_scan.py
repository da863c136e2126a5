"""What a scan offers."""

from typing import Protocol, TypeVar

_T_co = TypeVar("_T_co", covariant=True)


class Scan(Protocol[_T_co]):
    """An iterator, and a context manager that closes it.

    A store allows 256 at once and a connection 32, so close one that is kept and has not ended.
    """

    def __iter__(self) -> "Scan[_T_co]": ...
    def __next__(self) -> _T_co: ...
    def __enter__(self) -> "Scan[_T_co]": ...
    def __exit__(self, *_: object) -> None: ...

    def close(self) -> None:
        """Gives up its place. It then raises ClosedError."""
