"""Large inputs and the other interfaces."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.decisions import POLICY, guard, own_refunds
from benchmarks.timing import Figure, medians, per_call, versus
from gate import GateConfig, GateMonitor


def rows(count: int) -> list[dict[str, object]]:
    return [
        {"id": n, "name": f"customer number {n} of many", "total": n * 1.25, "tags": ["a", "b"]} for n in range(count)
    ]


def large_arguments(count: int) -> Figure:
    args = {"rows": rows(count)}
    text = json.dumps(args)

    def decided() -> float:
        with guard() as decide:
            return per_call(lambda _: decide("create_ticket", args), 1)

    times = medians({"gate": decided, "json": lambda: per_call(lambda _: json.loads(text), 1)}, rounds=7)
    name = f"{len(text) / 1e6:.2g} MB of arguments / json.loads of them"
    return Figure(name, times["gate"] / times["json"], detail=versus(times["gate"], times["json"]))


def decorated() -> float:
    monitor = GateMonitor(GateConfig.from_dict(POLICY))
    lookup_order = monitor.tool(lambda order_id: None, name="lookup_order")
    issue_refund = monitor.tool(lambda order_id, amount: {"receipt_id": "r-1"}, name="issue_refund")
    with monitor.run():
        lookup_order("17")
        return per_call(lambda n: issue_refund("17", n + 1), 200)


def replayed(traces: int) -> float:
    steps = [{"tool": "lookup_order", "args": {"order_id": "17"}, "result": {"total": 20}}]
    steps += [{"tool": "issue_refund", "args": {"order_id": "17", "amount": n}, "result": "ok"} for n in range(1, 10)]
    with tempfile.TemporaryDirectory() as folder:
        policy, file = Path(folder, "gate.json"), Path(folder, "traces.jsonl")
        policy.write_text(json.dumps(POLICY))
        file.write_text((json.dumps({"steps": steps}) + "\n") * traces)
        command = [sys.executable, "-m", "gate", "replay", "--json", "--policy", policy, file]
        return (
            per_call(lambda _: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), 1) / traces / len(steps)
        )


def figures() -> Iterator[Figure]:
    yield large_arguments(1_000)
    yield large_arguments(100_000)
    times = medians({"decorated": decorated, "stepwise": lambda: own_refunds(200)})
    detail = versus(times["decorated"], times["stepwise"])
    yield Figure("@monitor.tool / step by step", times["decorated"] / times["stepwise"], detail=detail)
    yield Figure("gate replay, µs a step over 500,000", replayed(50_000) * 1e6)
