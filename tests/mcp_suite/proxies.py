"""Ways to start the proxy, and to talk to it."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

from helpers import GATE, policy_file
from mcp import StdioServerParameters
from services import free_port, listening

HERE = Path(__file__).parent
STATELESS = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
ANY = {"type": "object"}


def office(folder):
    return [sys.executable, HERE / "office_server.py", folder / "ran"]


def side_effects(folder):
    return (folder / "ran").read_text().splitlines() if (folder / "ran").exists() else []


@contextlib.contextmanager
def office_url(folder):
    with listening([*office(folder), port := free_port()], port):
        yield f"http://127.0.0.1:{port}/mcp"


@contextlib.contextmanager
def proxied(policy, server, front, *options):
    """What a client connects to: a command or a URL. `server` is one of those too."""
    server = ["--upstream", server] if isinstance(server, str) else ["--", *server]
    command = [GATE, "mcp", "--policy", policy, *options]
    if front == "stdio":
        yield list(map(str, command + server))
        return
    with listening([*command, "--listen", port := free_port(), *server], port):
        yield f"http://127.0.0.1:{port}/mcp"


def target(address):
    """For the official Python client."""
    is_url = isinstance(address, str)
    return address if is_url else StdioServerParameters(command=address[0], args=address[1:], env=dict(os.environ))


def replying(**result):
    return json.dumps({"jsonrpc": "2.0", "id": "$ID", "result": result})


class Wire:
    """A client that writes its own lines, with the scripted server behind the proxy."""

    def __init__(self, folder, listed=None, *options, **policy):
        self.folder, self.ids = folder, itertools.count(1)
        if listed or not (folder / "tools.json").exists():
            self.list(listed or {"act": ANY})
        server = [sys.executable, HERE / "scripted_server.py", folder]
        command = [GATE, "mcp", "--policy", policy_file(folder, **policy), *options, "--", *server]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")

    def list(self, schemas, description="Acts"):
        tools = [{"name": name, "description": description, "inputSchema": schema} for name, schema in schemas.items()]
        (self.folder / "tools.json").write_text(json.dumps(tools))

    def write(self, line):
        print(line, file=self.process.stdin, flush=True)

    def read(self):
        return json.loads(self.process.stdout.readline())

    def start(self, method, **params):
        self.write(json.dumps({"jsonrpc": "2.0", "id": (id_ := next(self.ids)), "method": method, "params": params}))
        return id_

    def ask(self, method, **params):
        self.start(method, **params)
        return self.read()

    def call(self, name="act", /, **arguments):
        return self.ask("tools/call", name=name, arguments=arguments)["result"]

    def received(self, method="tools/call"):
        """What has reached the server, once it has caught up."""
        assert self.ask("ping")["result"] == {}
        messages = map(json.loads, (self.folder / "received").read_text().splitlines())
        return [message.get("params") for message in messages if message.get("method") == method]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()
