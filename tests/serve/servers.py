"""A running `gate serve`, and its clients."""

import contextlib
import json
import re
import subprocess

import httpx
from helpers import GATE, gate, policy_file
from services import free_port, listening
from stores import LARGE


class Server:
    def __init__(self, policy, url, process, log):
        self.policy, self.url, self.process, self.log = policy, url, process, log

    def token(self, name, role, *options):
        return gate(
            "tokens", "create", name, "--role", role, *options, "--policy", self.policy, check=True
        ).stdout.strip()

    def client(self, token=None):
        return httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {token}"} if token else {}, timeout=20
        )

    def agent(self, name="bot", *options):
        return Agent(self.client(self.token(name, "agent", *options)))

    def signed_in(self, name, role="approver,auditor", *options):
        """A client with the person's session. Its `secret` goes in forms."""
        client = self.client()
        page = client.post("/signin", data={"token": self.token(name, role, *options)}, follow_redirects=True)
        client.secret = re.search('name="secret" value="(.*?)"', page.text)[1]
        return client

    def events(self):
        return [json.loads(line)["event"] for line in self.log.read_text().splitlines()]


class Agent:
    def __init__(self, http):
        self.http = http

    def open(self, **fields):
        self.run = "/v1/runs/" + self.http.post("/v1/runs", json=fields).raise_for_status().json()["run_id"]
        return self

    def call(self, call_id, tool="pay", /, **args):
        return (
            self.http.post(f"{self.run}/calls", json={"call_id": call_id, "tool": tool, "args": args})
            .raise_for_status()
            .json()
        )

    def report(self, call_id, **outcome):
        return self.http.post(f"{self.run}/calls/{call_id}/result", json=outcome)

    def wait(self, request_id, seconds=0):
        return self.http.get(f"{self.run}/approvals/{request_id}", params={"wait": seconds}).json()["status"]


@contextlib.contextmanager
def serving(folder, *options, env=None, policy=None, **settings):
    port, policy = free_port(), policy or policy_file(folder, **{"store": ".gate", "tools": LARGE, **settings})
    command, log = [GATE, "serve", "--policy", policy, "--listen", port, *options], folder / f"{port}.log"
    with (
        log.open("w") as errors,
        listening(command, port, stdout=subprocess.PIPE, stderr=errors, text=True, env=env) as process,
    ):
        yield Server(policy, f"http://127.0.0.1:{port}", process, log)
