"""Conditions and times, as the numbers that the native module takes."""

import math
from datetime import timedelta
from typing import Literal, TypeAlias

from ._errors import InvalidArgumentError

Data: TypeAlias = bytes | bytearray | memoryview
Key: TypeAlias = str | Data
"""A str stands for its UTF-8."""
Condition: TypeAlias = Literal["absent", "present"] | int
"""That a key is absent, is present, or has this version."""
Seconds: TypeAlias = float | timedelta
Terms: TypeAlias = tuple[int, int, int, int]

NONE: Terms = (0, 0, 0, 0)


def unsigned(name: str, number: int, bits: int = 64) -> int:
    if isinstance(number, bool) or not isinstance(number, int):
        raise TypeError(f"{name} is an int, not {type(number).__name__}")
    if not 0 <= number < 1 << bits:
        raise InvalidArgumentError(f"{name} is {number}, and must be from 0 to 2**{bits} - 1")
    return number


def signed(name: str, number: int) -> int:
    if isinstance(number, bool) or not isinstance(number, int):
        raise TypeError(f"{name} is an int, not {type(number).__name__}")
    if not -(1 << 63) <= number < 1 << 63:
        raise InvalidArgumentError(f"{name} is {number}, which does not fit 64 bits")
    return number


def milliseconds(name: str, time: Seconds | None) -> int:
    """Rounded up. Zero stands for None."""
    if time is None:
        return 0
    seconds = time.total_seconds() if isinstance(time, timedelta) else time
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"{name} is seconds or a timedelta, not {type(time).__name__}")
    if not 0 < seconds < math.inf:
        raise InvalidArgumentError(f"{name} is {time!r}, and must be above zero and finite")
    return math.ceil(min(seconds * 1000, 1 << 63))


def terms(only_if: Condition | None, ttl: Seconds | None = None, flags: int = 0) -> Terms:
    if only_if is None:
        condition, version = 0, 0
    elif not isinstance(only_if, str):
        condition, version = 3, unsigned("a version", only_if)
    elif only_if in ("absent", "present"):
        condition, version = 1 if only_if == "absent" else 2, 0
    else:
        raise InvalidArgumentError(f'only_if is {only_if!r}: give "absent", "present" or a version')
    return condition, version, milliseconds("ttl", ttl), unsigned("flags", flags, 32)
