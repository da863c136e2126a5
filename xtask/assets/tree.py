"""Stores a tree of files in a server on loopback through pymemcache, or reads them back.

tree.py list LIST TREE    writes the files under 1 MiB to LIST, and prints their total size
tree.py store LIST PORT   stores each file
tree.py check LIST PORT   compares each stored value with its file
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from pymemcache.client.base import Client  # type: ignore[import-untyped]

LIMIT_BYTES = 1 << 20
BATCH_FILES = 100
PATIENCE_SECONDS = 60


def list_files(listing: Path, tree: Path) -> None:
    files = [
        path
        for path in sorted(tree.rglob("*"))
        if path.is_file() and not path.is_symlink() and path.stat().st_size < LIMIT_BYTES
    ]
    if not files:
        sys.exit(f"{tree} holds no file under 1 MiB")
    listing.write_text(json.dumps([str(path) for path in files]))
    print(sum(path.stat().st_size for path in files))


def batches(listing: Path) -> Iterator[dict[str, Path]]:
    """Keys are digests, since a path may be too long for a key or hold spaces."""
    paths: list[str] = json.loads(listing.read_text())
    for start in range(0, len(paths), BATCH_FILES):
        batch = paths[start : start + BATCH_FILES]
        yield {hashlib.sha256(os.fsencode(path)).hexdigest(): Path(path) for path in batch}


def store(listing: Path, client: Client) -> None:
    files = size = 0
    for batch in batches(listing):
        values = {key: path.read_bytes() for key, path in batch.items()}
        # Only an acknowledged write is promised to survive, and by default none is asked for.
        for key in client.set_many(values, noreply=False):
            sys.exit(f"{batch[key]} was not stored")
        files += len(values)
        size += sum(map(len, values.values()))
    print(f"pymemcache stored {files} files, {size} bytes")


def check(listing: Path, client: Client) -> None:
    files = size = 0
    for batch in batches(listing):
        values = client.get_many(list(batch))
        for key, path in batch.items():
            if values.get(key) != path.read_bytes():
                sys.exit(f"{path} {'differs' if key in values else 'is missing'}")
            files += 1
            size += len(values[key])
    print(f"pymemcache read back {files} files, {size} bytes, all the same")


def main() -> None:
    match sys.argv[1:]:
        case ["list", listing, tree]:
            list_files(Path(listing), Path(tree))
        case ["store" | "check" as action, listing, port]:
            client = Client(("127.0.0.1", int(port)), timeout=PATIENCE_SECONDS)
            (store if action == "store" else check)(Path(listing), client)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
