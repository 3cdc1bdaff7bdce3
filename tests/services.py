"""Real servers, started on loopback for the tests that need them."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, programs, folder):
        self.programs, self.folder, self.port = programs, folder, free_port()
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        self.call("initdb", "--username=gate", "--auth=trust", "--encoding=UTF8", "--no-sync")

    def url(self, database="postgres"):
        return f"postgres://gate@127.0.0.1:{self.port}/{database}"

    def call(self, program, *args):
        command = [self.programs / program, "-D", self.folder / "data", *args]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self, *settings):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} " + " ".join(f"-c {setting}" for setting in settings)
        self.call("pg_ctl", "start", "--wait", "-l", self.folder / "log", "-o", options)

    def stop(self):
        self.call("pg_ctl", "stop", "--wait", "-m", "immediate")


@contextlib.contextmanager
def postgres_server():
    found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl")), shutil.which("pg_ctl")]
    if not any(found):
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(next(filter(None, found))).parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
