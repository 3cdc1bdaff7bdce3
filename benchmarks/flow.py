"""The flow stage, as results and known values grow."""

import json
import time
from collections.abc import Iterator

from benchmarks.timing import Figure, medians, per_call, versus
from gate import AgentProfile, GateConfig, GateMonitor, ResourceBudget, ToolCall

TOOLS = {
    "contacts": {"effect": "read", "trusted_output": {"email": "email"}},
    "mail": {"effect": "send", "sensitive_args": {"to": "email"}},
}
MANY_SENDS = {"max_sends": 1_000_000}
PROFILE = AgentProfile("bench", list(TOOLS), resource_budget=ResourceBudget(max_steps=1_000_000))


def contacts(count: int) -> list[dict[str, object]]:
    return [
        {"id": n, "name": f"Person {n}", "email": f"person{n}@example.com", "note": "Met at the fair"}
        for n in range(count)
    ]


def taking_in(monitor: GateMonitor, result: object) -> float:
    with monitor.run() as state:
        monitor.validate_action(action := ToolCall("contacts"), state)
        start = time.perf_counter()
        monitor.validate_result(action, result, state)
        return time.perf_counter() - start


def deciding(monitor: GateMonitor, result: object) -> float:
    with monitor.run() as state:

        def call(action: ToolCall, result: object) -> None:
            if not (monitor.validate_action(action, state) and monitor.validate_result(action, result, state)):
                raise AssertionError("a value with provenance was refused")

        call(ToolCall("contacts"), result)
        return per_call(
            lambda n: call(ToolCall("mail", {"to": f"person{n % 10}@example.com", "body": f"Note {n}"}), None), 2_000
        )


def figures() -> Iterator[Figure]:
    monitor = GateMonitor(GateConfig(PROFILE, tools=TOOLS, dcbf=MANY_SENDS))
    small, large = contacts(1_100), contacts(105_000)
    text, short = json.dumps(large), json.dumps(small)
    samples = {"text": text, "objects": large, "short": short}
    times = medians(
        {"loads": lambda: per_call(lambda _: json.loads(text), 1)}
        | {name: lambda result=result: taking_in(monitor, result) for name, result in samples.items()},
        9,
    )
    for form in ("text", "objects"):
        yield Figure(
            f"taking in 10 MB as {form} / json.loads",
            times[form] / times["loads"],
            "<=",
            3,
            versus(times[form], times["loads"]),
        )
    growth = (times["text"] / len(text)) / (times["short"] / len(short))
    yield Figure("time a byte at 10 MB / at 100 KB", growth, "<=", 2, versus(times["text"], times["short"]))

    def listing(count: int) -> GateMonitor:
        return GateMonitor(
            GateConfig(
                PROFILE, tools=TOOLS, dcbf=MANY_SENDS, flow={"known": {"email": [c["email"] for c in contacts(count)]}}
            )
        )

    cases = {
        "in the policy": [(listing(count), None) for count in (100_000, 10)],
        "from results": [(monitor, contacts(count)) for count in (100_000, 10)],
    }
    for source, (many, few) in cases.items():
        times = medians({"many": lambda many=many: deciding(*many), "few": lambda few=few: deciding(*few)}, 9)
        yield Figure(
            f"100,000 values {source} / 10",
            times["many"] / times["few"],
            "<=",
            1.5,
            versus(times["many"], times["few"]),
        )
