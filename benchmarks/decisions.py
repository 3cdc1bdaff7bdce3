"""An allowed refund from Python, beside the peers."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import peers
from benchmarks.timing import Figure, medians, per_call, versus
from gate import GateConfig, GateMonitor, ToolCall

POLICY: dict[str, Any] = {
    "agent_profile": {"agent_id": "bench", "allowed_tools": peers.TOOLS, "resource_budget": {"max_steps": 1_000_000}},
    "tools": {
        "issue_refund": {
            "require": {
                "amount_in_range": "args.amount > 0 && args.amount <= 500",
                "order_was_checked": 'called("lookup_order", {"order_id": args.order_id})',
            }
        },
        "send_email": {"email": {"domains": ["example.com"]}},
    },
}
CALLS = 200
"""A short history for each sample, which is where dogwood-py is fastest."""


@contextlib.contextmanager
def guard(conversation: str | None = "bench", **settings: Any) -> Iterator[peers.Decide]:
    """The whole round trip: building the call, deciding it, and checking and recording its result."""
    monitor = GateMonitor(GateConfig.from_dict(POLICY | settings))
    with monitor.run(conversation=conversation) as state:

        def decide(tool: str, args: dict[str, Any]) -> bool:
            action = ToolCall(tool, args)
            return (
                monitor.validate_action(action, state).is_allowed
                and monitor.validate_result(action, {"receipt_id": "r-1"}, state).is_allowed
            )

        yield decide


def refunds(decide: peers.Decide, calls: int, earlier: int = 0) -> float:
    def refund(n: int) -> None:
        if not decide("issue_refund", {"order_id": "17", "amount": n % 500 + 1}):
            raise AssertionError("a valid refund was refused")

    decide("lookup_order", {"order_id": "17"})
    for n in range(earlier):
        refund(n + calls)
    return per_call(refund, calls)


def own_refunds(calls: int, earlier: int = 0) -> float:
    with guard() as decide:
        return refunds(decide, calls, earlier)


def import_time(package: str) -> float:
    script = f"import time; start = time.perf_counter(); import {package}; print(time.perf_counter() - start)"
    return float(subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout)


def figures() -> Iterator[Figure]:
    factories: dict[str, tuple[Callable[[], peers.Decide], float]] = {
        "cedarpy": (peers.cedar, 5),
        "dogwood-py": (peers.dogwood, 8),
        "edictum evaluate": (peers.edictum_evaluate, 0),
        "edictum run": (peers.edictum_run, 0),
    }
    with guard() as decide:
        peers.verify(decide, history=True)
    for name, (factory, _) in factories.items():
        peers.verify(factory(), history=name != "edictum evaluate")

    samples = {name: lambda factory=factory: refunds(factory(), CALLS) for name, (factory, _) in factories.items()}
    times = medians({"gate": lambda: own_refunds(CALLS), **samples}, rounds=41)
    for name, (_, target) in factories.items():
        ratio, detail = times[name] / times["gate"], versus(times[name], times["gate"])
        yield Figure(f"{name} / GATE", ratio, ">=" if target else None, target, detail)

    times = medians({"early": lambda: own_refunds(20, earlier=9), "late": lambda: own_refunds(20, earlier=9_999)}, 101)
    detail = versus(times["late"], times["early"])
    yield Figure("10,000th call of a conversation / 10th", times["late"] / times["early"], "<=", 1.2, detail)

    times = medians({name: lambda name=name: import_time(name) for name in ("gate", "edictum")}, rounds=11)
    detail = versus(times["gate"], times["edictum"])
    yield Figure("import gate / import edictum", times["gate"] / times["edictum"], "<=", 0.25, detail)
