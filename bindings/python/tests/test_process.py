"""Opening, connecting, and living in a Python process."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback

import pytest

import udepot
import udepot.aio


def run(script, *arguments):
    command = [sys.executable, "-c", f"import os, signal, sys, udepot\n{script}", *arguments]
    return subprocess.run(command, timeout=60, check=False).returncode


def test_opening_fails_by_cause(tmp_path):
    path = tmp_path / os.fsdecode(b"\xff")
    with pytest.raises(FileNotFoundError):
        udepot.open(path, create=False)
    with pytest.raises(udepot.InvalidArgumentError, match="sync, write, buffer"):
        udepot.open(path, durability="fsync")
    with pytest.raises(TypeError):
        udepot.open(path, devices="other")
    with udepot.open(bytes(path), capacity=32 << 20), pytest.raises(udepot.LockedError):
        udepot.open(path)
    with udepot.open(path, read_only=True) as store, pytest.raises(udepot.ReadOnlyError):
        store[b"k"] = b"v"
    (tmp_path / "text").write_text("precious")
    with pytest.raises(udepot.CannotOpenError):
        udepot.open(tmp_path / "text")


def test_modes_and_devices_change_only_on_request(tmp_path):
    path, devices = tmp_path / "c", [tmp_path / "d"]
    with udepot.open(path, capacity="32M", mode="cache") as cache:
        cache[b"k"] = b"v"
    with pytest.raises(udepot.CannotOpenError, match="udepot convert"):
        udepot.open(path)
    with pytest.raises(udepot.CannotOpenError, match="add_devices"):
        udepot.open(path, mode="cache", devices=devices)
    with udepot.open(path, mode="cache", devices=devices, add_devices=True) as cache:
        assert b"k" in cache
    time.sleep(0.05)
    with udepot.open(path, mode="cache", devices=devices, max_downtime=0.01) as cache:
        assert b"k" not in cache


def test_a_thread_that_the_system_refuses_fails_the_opening(tmp_path):
    # Each thread in turn is the first that is refused. Root is exempt from the limit.
    script = """
import resource
os.chdir(sys.argv[1])
if os.getuid() == 0:
    import tempfile
    os.setuid(65534)
    directory = tempfile.TemporaryDirectory()
    os.chdir(directory.name)
most = resource.getrlimit(resource.RLIMIT_NPROC)[1]
for limit in range(1, 100_000):
    resource.setrlimit(resource.RLIMIT_NPROC, (limit, most))
    try: s = udepot.open('s', capacity='32M')
    except udepot.OverloadedError: continue
    s[b'k'] = b'v'
    s.close()
    sys.exit(7 if limit > 1 else 1)
"""
    assert run(script, tmp_path) == 7


def test_a_panic_is_an_ordinary_exception(tmp_path):
    # A module with debug assertions panics at this option.
    with pytest.raises(udepot.InternalError, match="bug"):
        udepot._native.open(str(tmp_path / "s"), [("panic", "")])


def test_a_write_outlives_a_kill(tmp_path):
    script = "s = udepot.open(sys.argv[1], capacity='32M'); s[b'k'] = b'v'; os.kill(os.getpid(), 9)"
    assert run(script, tmp_path / "s") == -9
    assert udepot.open(tmp_path / "s") == {b"k": b"v"}


def test_a_process_may_end_while_threads_use_its_store(tmp_path):
    script = """
import threading
s = udepot.open(sys.argv[1], capacity='32M')
def work():
    while True: s[b'k'] = s.get(b'k', b'v')
for _ in range(4): threading.Thread(target=work, daemon=True).start()
while b'k' not in s: pass
"""
    assert run(script, tmp_path / "s") == 0


def test_signals_fail_no_call(tmp_path):
    script = """
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
with udepot.open(sys.argv[1], capacity='32M') as s:
    for number in range(500):
        s[b'k'] = b'%d' % number
        assert s[b'k'] == b'%d' % number
signal.setitimer(signal.ITIMER_REAL, 0)
"""
    assert run(script, tmp_path / "s") == 0


def in_child(check):
    if (child := os.fork()) == 0:
        try:
            check()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_cannot_use_or_harm_a_file(tmp_path):
    store = udepot.open(tmp_path / "s", capacity="32M")
    store[b"k"] = b"v"
    scans = [iter(store)]

    def child():
        with pytest.raises(udepot.ClosedError, match="fork"):
            store[b"k"] = b"child"
        store.close()
        del scans[0], store._handle

    in_child(child)
    assert store.put(b"k", b"parent") and list(scans[0]) == [b"k"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_connects_again(serve):
    store = udepot.connect(serve().address)
    pool, scan, snapshot = store.create_pool("p"), iter(store), store.snapshot()

    def child():
        pool.transaction(lambda tx: tx.increment("n"))
        in_child(lambda: pool.increment("n"))
        assert list(pool.items()) == [(b"n", b"2")]
        for inherited in scan.__next__, lambda: snapshot.get("k"):
            with pytest.raises(udepot.ClosedError, match="fork"):
                inherited()
        store.close()
        stays_closed()

    def stays_closed():
        with pytest.raises(udepot.ClosedError):
            pool.get("n")

    in_child(child)
    assert pool["n"] == b"2" and list(scan) == []
    store.close()
    in_child(stays_closed)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_asyncio_client_works_in_a_forked_child(serve):
    store = asyncio.run(udepot.aio.connect(serve().address))
    in_child(lambda: asyncio.run(asyncio.wait_for(store.get("n"), 30)))
    assert asyncio.run(store.increment("n")) == 1


def test_the_gil_is_released_while_a_call_waits(tmp_path):
    # This server is a Python thread, which could not hang up while the caller held the GIL.
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "socket"))
        listener.listen()
        thread = threading.Thread(target=lambda: listener.accept()[0].close())
        thread.start()
        with pytest.raises(udepot.UnreachableError):
            udepot.connect(str(tmp_path / "socket"), timeout=30, wait_for_server=False)
        thread.join()


def test_a_lost_server_fails_by_cause_and_is_found_again(serve):
    server = serve()
    reader, writer, patient = (udepot.connect(server.address, timeout=wait) for wait in (2, 2, 60))
    patient[b"k"] = b"v"
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)
    with pytest.raises(TimeoutError):
        reader.get(b"k")
    with pytest.raises(udepot.UncertainError):
        writer[b"other"] = b"v"
    server.kill()
    with pytest.raises(udepot.UnreachableError):
        udepot.connect(server.address, wait_for_server=False)
    server.start()
    assert patient[b"k"] == b"v"


def test_a_broken_connection_raises_no_sigpipe(serve):
    # As in a C program. The server goes while a large value is on its way.
    script = """
import threading
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
s = udepot.connect(sys.argv[1], timeout=2)
os.kill(int(sys.argv[2]), signal.SIGSTOP)
threading.Timer(0.3, os.kill, [int(sys.argv[2]), signal.SIGKILL]).start()
try: s[b'k'] = bytes(1 << 20)
except udepot.UncertainError: sys.exit(7)
"""
    server = serve()
    assert run(script, server.address, str(server.process.pid)) == 7


def test_closing_disconnects_though_a_scan_is_kept(serve):
    script = """
import time
s = udepot.connect(sys.argv[1])
s.update({b'a': b'', b'b': b''})
scan = iter(s)
next(scan)
s.close()
while len(os.listdir('/proc/self/task')) > 1: time.sleep(0.01)
"""
    assert run(script, serve().address) == 0


def test_tokens_are_checked(serve, tmp_path):
    (tmp_path / "tokens").write_text('[reader]\ntoken = "a-token-that-may-read"\nread = ["*"]\n')
    server = serve("--tokens", tmp_path / "tokens")
    with pytest.raises(udepot.UnauthenticatedError):
        udepot.connect(server.address, token="a-token-that-is-wrong")
    store = udepot.connect(server.address, token=b"a-token-that-may-read\r\n")
    assert store.get(b"k") is None
    with pytest.raises(udepot.ForbiddenError):
        store[b"k"] = b"v"


def test_keys_are_spread_over_servers(serve):
    addresses = [serve().address, serve().address]
    keys = {b"%d" % number: b"" for number in range(100)}
    udepot.connect(addresses).update(keys)
    shares = [set(udepot.connect(address)) for address in addresses]
    assert all(shares) and shares[0] ^ shares[1] == set(keys)
    assert udepot.connect(reversed(addresses)).usage().keys == 100
