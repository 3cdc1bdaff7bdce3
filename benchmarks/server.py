"""`gate serve`: audited decisions over 64 connections (it needs `wrk`), and the console over a long log."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx

from benchmarks.timing import NATIVE, Figure, medians, per_call, versus
from gate import GateConfig, GateMonitor, ToolCall

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from services import free_port, listening, postgres_server

RULES = {
    "require": {"in_range": "args.amount > 0 && args.amount <= 500"},
    "escalate_if": {"large": "args.amount > 400"},
}
PROFILE = {"agent_id": "bench", "allowed_tools": ["refund"], "resource_budget": {"max_steps": 10**9}}
LOAD = """
local n = 0
request = function()
  n = n + 1
  local body = '{"call_id":"%s-' .. n .. '","tool":"refund","args":{"order":"A' .. n .. '","amount":20}}'
  return wrk.format("POST", "/v1/runs/r" .. n %% 64 .. "/calls", {Authorization = "Bearer %s"}, body)
end
"""
PAGES = {
    "inbox": "/",
    "activity": "/activity?period=2",
    "log": "/log",
    "log, one rule": "/log?rule=in_range",
    "log, a rare word": "/log?q=A17",
    "one conversation": "/conversation?tenant=default&conversation=first",
}


@contextlib.contextmanager
def serving(folder: Path, role: str) -> Iterator[tuple[str, str]]:
    policy, port = ["--policy", folder / "gate.json"], free_port()
    token = subprocess.check_output([NATIVE, "tokens", "create", "bench", "--role", role, *policy], text=True).strip()
    with listening(
        [NATIVE, "serve", "--listen", port, *policy], port, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ):
        yield f"http://127.0.0.1:{port}", token


def new_policy(folder: Path, location: str = ".gate") -> Path:
    folder.mkdir()
    policy = {"agent_profile": PROFILE, "tools": {"refund": RULES}, "store": {"location": location, "key": "key"}}
    (folder / "gate.json").write_text(json.dumps(policy))
    return folder


def throughput(name: str, folder: Path, bound: str | None) -> Figure:
    def seconds_each(*arguments: object) -> float:
        report = subprocess.check_output(["wrk", "-t1", "-c64", "-d2s", *map(str, arguments)], text=True)
        assert "Non-2xx" not in report, report
        return 1 / float(re.search(r"Requests/sec: +(\S+)", report)[1])

    def deciding() -> float:
        (folder / "load.lua").write_text(LOAD % (time.time_ns(), token))
        return seconds_each("-s", folder / "load.lua", url)

    with serving(folder, "agent") as (url, token):
        for n in range(64):
            httpx.post(
                f"{url}/v1/runs", json={"run_id": f"r{n}"}, headers={"Authorization": f"Bearer {token}"}
            ).raise_for_status()
        times = medians({"calls": deciding, "health": lambda: seconds_each(f"{url}/healthz")}, rounds=3)
    detail = f"{1 / times['calls']:,.0f} / {1 / times['health']:,.0f} a second"
    return Figure(f"{name}: decisions / health checks", times["health"] / times["calls"], bound, 0.25, detail)


def fill(folder: Path, records: int) -> Path:
    """A tenth of the calls are refused, ten wait for a person, and the first conversation is the oldest."""
    monitor = GateMonitor(GateConfig.from_file(folder / "gate.json"))
    for start in range(0, records, 50):
        with monitor.run(request="Refund these orders", conversation=None if start else "first") as state:
            for n in range(start, start + 50):
                amount = 450 if n >= records - 10 else 900 if n % 10 == 0 else 20
                monitor.validate_action(ToolCall("refund", {"order": f"A{n}", "amount": amount}), state)
    return folder


def console(small: Path, large: Path) -> Iterator[Figure]:
    with contextlib.ExitStack() as stack:
        clients = {}
        for size, folder in (("large", large), ("small", small)):
            start, (url, token) = time.perf_counter(), stack.enter_context(serving(folder, "approver,auditor"))
            clients[size] = stack.enter_context(httpx.Client(base_url=url))
            clients[size].post("/signin", data={"token": token})
            while re.search("still reading|Checking the", clients[size].get("/activity").text):
                time.sleep(0.1)
            if size == "large":
                yield Figure("seconds to index and verify a million records", time.perf_counter() - start)
        for name, path in PAGES.items():
            fetch = {
                size: lambda _, client=client, path=path: client.get(path).raise_for_status()
                for size, client in clients.items()
            }
            times = medians({size: lambda get=get: per_call(get, 5) for size, get in fetch.items()})
            ratio, detail = times["large"] / times["small"], versus(times["large"], times["small"])
            yield Figure(f"{name}: a million records / a thousand", ratio, "<=", 2, detail)


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name, postgres_server() as postgres:
        folder = Path(name)
        yield throughput("SQLite", new_policy(folder / "sqlite"), ">=")
        yield throughput("PostgreSQL", new_policy(folder / "postgres", postgres.url()), None)
        yield from console(fill(new_policy(folder / "small"), 1_000), fill(new_policy(folder / "large"), 1_000_000))
