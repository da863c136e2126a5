"""As gets.c, through the Python package."""

import sys
import time

import udepot


def main(path: str, count: int, length: int, seconds: float) -> None:
    keys = [number.to_bytes(8, "big") for number in range(count)]
    with udepot.open(path, read_only=True, read_cache="64M") as store:
        for _ in range(2):
            start, gets = time.perf_counter(), 0
            while (taken := time.perf_counter() - start) < seconds:
                for key in keys:
                    if len(store[key]) != length:
                        sys.exit("a value is wrong")
                gets += count
    print(gets, taken)


main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
