"""A call through each interface, when one thing is ten times as large. A ratio is of time for each unit of work."""

import contextlib
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import httpx

from benchmarks.dimensions import LARGE, Size
from benchmarks.proxy import BARE_SERVER
from benchmarks.server import serving
from benchmarks.timing import NATIVE, Figure, medians, per_call, resident_mb, versus
from gate import GateConfig, GateMonitor, ToolCall

Call = Callable[[int], object]


@contextlib.contextmanager
def in_python(size: Size, folder: Path) -> Iterator[Call]:
    monitor, result = GateMonitor(GateConfig.from_file(folder / "gate.json")), size.result()
    with monitor.run(conversation="claude-code/own") as state:

        def call(n: int) -> None:
            action = ToolCall("read", size.args(n))
            assert monitor.validate_action(action, state) and monitor.validate_result(action, result, state)

        yield call


@contextlib.contextmanager
def by_proxy(size: Size, folder: Path) -> Iterator[Call]:
    policy = (folder / "gate.json").read_text().replace('"read"]', '"own.read"]').replace('"read": {', '"own.read": {')
    (folder / "proxy.json").write_text(policy)
    command = [NATIVE, "mcp", "--policy", folder / "proxy.json", "--name", "own", "--conversation", "claude-code/own"]
    with subprocess.Popen(
        [*command, "--", sys.executable, "-c", BARE_SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:

        def call(n: int) -> None:
            request = {
                "jsonrpc": "2.0",
                "id": n,
                "method": "tools/call",
                "params": {"name": "read", "arguments": size.args(n)},
            }
            child.stdin.write(json.dumps(request).encode() + b"\n")
            child.stdin.flush()
            assert b"isError" not in child.stdout.readline()[-300:]

        yield call


@contextlib.contextmanager
def by_hook(size: Size, folder: Path) -> Iterator[Call]:
    def call(n: int) -> None:
        fields = {
            "session_id": "own",
            "cwd": str(folder),
            "tool_name": "read",
            "tool_input": size.args(n),
            "tool_use_id": str(n),
        }
        for event in (
            {"hook_event_name": "PreToolUse"},
            {"hook_event_name": "PostToolUse", "tool_response": size.result()},
        ):
            command = [NATIVE, "hook", "claude-code", "--policy", folder / "gate.json"]
            assert subprocess.check_output(command, input=json.dumps(fields | event).encode()) == b""

    yield call


@contextlib.contextmanager
def by_http(size: Size, folder: Path) -> Iterator[Call]:
    with (
        serving(folder, "agent") as (url, token),
        httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}) as http,
    ):
        http.post("/v1/runs", json={"run_id": "r", "conversation": "claude-code/own"}).raise_for_status()
        outcome = json.dumps({"result": size.result()})

        def call(n: int) -> None:
            http.post("/v1/runs/r/calls", json={"call_id": str(n), "tool": "read", "args": size.args(n)})
            assert http.post(f"/v1/runs/r/calls/{n}/result", content=outcome).json()["decision"] == "allow"

        yield call


INTERFACES = {"Python": in_python, "proxy": by_proxy, "hook": by_hook, "HTTP": by_http}


def prepared(size: Size, folder: Path) -> Path:
    """A store that holds the size's history and conversations."""
    folder.mkdir()
    (folder / "gate.json").write_text(json.dumps(size.policy(store=".gate")))
    with in_python(size, folder) as call:
        per_call(call, size.history + 1)
    monitor = GateMonitor(GateConfig.from_file(folder / "gate.json"))
    for n in range(size.conversations):
        with monitor.run(conversation=str(n)) as state:
            monitor.validate_action(ToolCall("read", size.args(n)), state)
    return folder


def replayed(size: Size, folder: Path) -> Callable[[], float]:
    """Its history and its conversations are in the file, so its time is for each step, loading included."""
    steps = size.history or size.conversations or (3 if size.result_bytes > 10**5 else 3_000)
    with (folder / "traces.jsonl").open("w") as file:
        for n in range(steps):
            step = {"tool": "read", "args": size.args(n), "result": size.result()}
            print(json.dumps({"conversation": n if size.conversations else "own", "steps": [step]}), file=file)
    command = [NATIVE, "replay", "--json", "--policy", folder / "gate.json", folder / "traces.jsonl"]
    return lambda: per_call(lambda _: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), 1) / steps


def memory_growth() -> Figure:
    script = "from benchmarks.wide import many_conversations; print(*many_conversations())"
    early, late = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    return Figure(
        "memory after a million stored calls / 100,000", late / early, "<=", 1.2, f"{late:.0f} / {early:.0f} MB"
    )


def many_conversations() -> Iterator[float]:
    with tempfile.TemporaryDirectory() as folder:
        monitor = GateMonitor(GateConfig.from_dict(Size().policy(store=folder)))
        for number in range(1, 20_001):
            with monitor.run(conversation=str(number)) as state:
                per_call(lambda n: monitor.validate_action(ToolCall("read", Size().args(n)), state), 50)
            if number in (2_000, 20_000):
                yield resident_mb("RssAnon")


def figures() -> Iterator[Figure]:
    numbers = itertools.count(10**6)

    def sample(call: Call) -> float:
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < 0.02:
            call(next(numbers))
            calls += 1
        return (time.perf_counter() - start) / calls

    for label, (field, large, grows) in LARGE.items():
        sizes = {"large": replace(Size(), **{field: large}), "usual": replace(Size(), **{field: large // 10})}
        with tempfile.TemporaryDirectory() as scratch:
            folders = {name: prepared(size, Path(scratch, name)) for name, size in sizes.items()}
            for interface in [*INTERFACES, "replay"]:
                with contextlib.ExitStack() as stack:
                    samples = {}
                    for name, size in sizes.items():
                        call = interface in INTERFACES and stack.enter_context(
                            INTERFACES[interface](size, folders[name])
                        )
                        samples[name] = (lambda call=call: sample(call)) if call else replayed(size, folders[name])
                    times = medians(samples, rounds=5)
                ratio = times["large"] / times["usual"] / (10 if grows else 1)
                yield Figure(f"{label}: {interface}", ratio, detail=versus(times["large"], times["usual"]))
    yield memory_growth()
