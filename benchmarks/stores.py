"""The audit log and approvals, on SQLite and PostgreSQL."""

import logging
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.decisions import CALLS, POLICY, guard, refunds
from benchmarks.timing import Figure, medians, versus
from gate import GateConfig, GateMonitor, HumanApprovalQueue, ToolCall
from tests.services import postgres_server

RECORDS = 1_000_000


def calls(store: Any, conversation: str | None, count: int) -> float:
    with guard(conversation, store=store) as decide:
        return refunds(decide, count)


def audited(folder: Path) -> Iterator[Figure]:
    store = str(folder / "audited")
    # Closing a store's last connection empties its write-ahead log, which a running service does not do.
    with guard(store=store):
        samples = {
            "one run": lambda: calls(store, None, 5 * CALLS),
            "stored conversation": lambda: calls(store, os.urandom(8).hex(), 5 * CALLS),
        }
        times = medians({**samples, "edictum": lambda: refunds(peers.edictum_run(), 5 * CALLS)})
    for name, bound in (("one run", "<="), ("stored conversation", None)):
        ratio, detail = times[name] / times["edictum"], versus(times[name], times["edictum"])
        yield Figure(f"SQLite audit, {name} / edictum run", ratio, bound, 0.5, detail)


def streaming(folder: Path) -> Iterator[Figure]:
    store = str(folder / "large")
    for _ in range(100):
        calls(store, None, RECORDS // 200)
    for action in ("verify", "export"):
        start = time.perf_counter()
        # Through a small parent, since a child's peak memory starts at its parent's.
        script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True);"
        script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        command = [sys.executable, "-c", script, sys.executable, "-m", "gate", "audit", action, "--store", store]
        megabytes = int(subprocess.run(command, check=True, capture_output=True).stdout) / 1024
        yield Figure(f"{action} of a million records, MB", megabytes, "<=", 100, f"{time.perf_counter() - start:.1f} s")


def waking(name: str, store: dict[str, str]) -> Figure:
    rules = {"get_faq": {"escalate_if": {"always": "true"}}}
    monitor = GateMonitor(GateConfig.from_dict(POLICY | {"tools": rules, "store": store}))
    # A queue of its own shares nothing with the monitor but the store, like another process.
    approver, delays, answered = HumanApprovalQueue(store["location"], key=store["key"]), [], []

    def approve(request_id: str) -> None:
        answered.append(time.perf_counter())
        approver.approve(request_id, "bench")

    for n in range(30):
        with monitor.run() as state:
            verdict = monitor.validate_action(ToolCall("get_faq"), state)
            threading.Timer(0.05 + n / 1_000, approve, [verdict.request_id]).start()
            if not monitor.wait_for_approval(verdict):
                raise AssertionError("an approved call was refused")
            delays.append((time.perf_counter() - answered[-1]) * 1e3)
    return Figure(f"{name}: slowest wake-up, ms", max(delays), "<=", 100, f"median {statistics.median(delays):.0f}")


def throughput(store: dict[str, str], processes: int) -> Figure:
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        each = pool.starmap(calls, [(store, os.urandom(8).hex(), 4_000 // processes) for _ in range(processes)], 1)
    return Figure(f"PostgreSQL, {processes} at once: calls a second", processes / max(each))


def figures() -> Iterator[Figure]:
    logging.getLogger("gate").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from audited(folder)
        yield waking("SQLite", {"location": str(folder / "waking"), "key": str(folder / "key")})
        with postgres_server() as server:
            store = {"location": server.url(), "key": str(folder / "key")}
            yield waking("PostgreSQL", store)
            yield from (throughput(store, processes) for processes in (1, 8))
        yield from streaming(folder)
