"""Checks what the others left in a store, and leaves its own: relay.py PATH [WRITER...]"""

import sys

import udepot

with udepot.open(sys.argv[1]) as store:
    pool = store.pool("relais-é-📦")
    for writer in sys.argv[2:]:
        item = pool.get_item(writer.encode())
        assert item.value == b"\0\xff\n" and item.flags == 0x80000001 and item.expiry, writer
    pool.put(b"python", b"\0\xff\n", flags=0x80000001, ttl=86400)
