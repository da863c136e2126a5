import os
import subprocess

import pytest

import udepot


class Server:
    """The binary that UDEPOT_TEST_SERVER names, on a Unix socket."""

    def __init__(self, directory, *flags):
        self.address = str(directory / "socket")
        self.command = [os.environ["UDEPOT_TEST_SERVER"], "--data", directory / "served"]
        self.command += ["--size", "64M", "--memcache", "off", "--native", self.address, *flags]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, stderr=subprocess.PIPE, text=True)
        assert any(" serving" in line for line in self.process.stderr)

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def serve(tmp_path_factory):
    servers = []

    def start(*flags):
        servers.append(Server(tmp_path_factory.mktemp("server"), *flags))
        return servers[-1]

    yield start
    for server in servers:
        if server.process.returncode is None:
            server.kill()


@pytest.fixture(params=["file", "server"])
def store(request, tmp_path, serve):
    if request.param == "file":
        opened = udepot.open(tmp_path / "store", capacity="64M")
    else:
        opened = udepot.connect(serve().address)
    with opened:
        yield opened
