"""Real servers, started on loopback for the tests that need them."""

import contextlib
import glob
import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

import httpx
import psycopg
import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def listening(command, port, **options):
    """Runs a server of our own until the block ends."""
    with subprocess.Popen(list(map(str, command)), **options) as server:
        try:
            while True:
                assert server.poll() is None, "the server did not start"
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.01)
            yield server
        finally:
            server.terminate()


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

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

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


@contextlib.contextmanager
def _web_server(command, url, folder):
    server = subprocess.Popen(
        command, env=os.environ | {"HOME": str(folder)}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        while server.poll() is None:
            with contextlib.suppress(httpx.TransportError):
                if httpx.get(url).is_success:
                    break
            time.sleep(0.05)
        yield server
    finally:
        server.kill()
        server.wait()


@contextlib.contextmanager
def vault_server(folder, environment):
    """Gives the process. The transit engine has the keys `gate` and `other`."""
    if not (program := shutil.which("vault")):
        pytest.skip("Vault is not installed")
    address = f"127.0.0.1:{free_port()}"
    command = [
        program,
        "server",
        "-dev",
        f"-dev-listen-address={address}",
        "-dev-root-token-id=test",
        "-dev-no-store-token",
    ]
    with _web_server(command, f"http://{address}/v1/sys/health", folder) as server:
        with httpx.Client(base_url=f"http://{address}/v1", headers={"X-Vault-Token": "test"}) as client:
            while not client.post("/sys/mounts/transit", json={"type": "transit"}).is_success:
                time.sleep(0.05)
            for name in ("gate", "other"):
                client.post(f"/transit/keys/{name}").raise_for_status()
        environment.setenv("VAULT_ADDR", f"http://{address}")
        environment.setenv("VAULT_TOKEN", "test")
        yield server


@contextlib.contextmanager
def kms_server(folder, environment):
    """Gives the process and the ids of two keys."""
    import boto3

    url = f"http://127.0.0.1:{(port := free_port())}"
    settings = {
        "AWS_ENDPOINT_URL": url,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
    }
    for name, value in settings.items():
        environment.setenv(name, value)
    with _web_server(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], f"{url}/moto-api/", folder
    ) as server:
        client = boto3.client("kms", "us-east-1")
        yield server, [client.create_key()["KeyMetadata"]["KeyId"] for _ in range(2)]


@contextlib.contextmanager
def receiver(*replies):
    """Gives a URL, and the (headers, text, JSON) of each post to it. It answers with `replies`, and then with 200."""
    posts, replies = [], list(replies)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            text = self.rfile.read(int(self.headers["Content-Length"])).decode()
            posts.append((dict(self.headers), text, json.loads(text)))
            self.send_response(replies.pop(0) if replies else 200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/hook", posts
        finally:
            server.shutdown()
