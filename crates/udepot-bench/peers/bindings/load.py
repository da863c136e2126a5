"""Compares `update` with a loop of assignments, in new stores in the directory that is given."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import udepot

Entries = Iterable[tuple[str, bytes]]

ROUNDS = 5
VALUE = bytes(100)


def assign(store: udepot.Store, entries: Entries) -> None:
    for key, value in entries:
        store[key] = value


def rate(directory: str, load: Callable[[udepot.Store, Entries], None], count: int) -> float:
    with (
        tempfile.TemporaryDirectory(dir=directory) as scratch,
        udepot.open(Path(scratch, "store"), capacity="1G") as store,
    ):
        start = time.perf_counter()
        load(store, ((f"user:{number:011}", VALUE) for number in range(count)))
        taken = time.perf_counter() - start
        if len(store) != count:
            sys.exit("keys are missing")
    return count / taken


def main(directory: str) -> None:
    rounds = [
        (rate(directory, udepot.Store.update, 1_000_000), rate(directory, assign, 1_000))
        for _ in range(ROUNDS)
    ]
    for name, rates in zip(["update", "assignments"], zip(*rounds, strict=True), strict=True):
        print(
            f"{name}: {statistics.median(rates):.0f} keys/s ({min(rates):.0f} to {max(rates):.0f})"
        )


main(sys.argv[1])
