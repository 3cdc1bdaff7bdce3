"""One hook process of the native program under the starter policy, after 1,000 calls, against starting Python."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import NATIVE, Figure, medians, versus

CALLS = {
    "Bash": lambda n: {"command": f"cargo test parser::case_{n} 2>&1 | tail -20 > /tmp/test.log"},
    "Edit": lambda n: {"file_path": "src/parser.rs", "old_string": f"let limit = {n};", "new_string": "let limit = 9;"},
}


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as home:
        project, numbers = Path(home, "project"), itertools.count()
        project.mkdir()
        (project / "gate.yaml").write_bytes(subprocess.check_output([NATIVE, "init", "--coding"]))

        def timed(command: list[object], text: str = "") -> float:
            start = time.perf_counter()
            assert subprocess.check_output(command, input=text.encode(), env={**os.environ, "HOME": home}) == b""
            return time.perf_counter() - start

        def call(tool: str) -> list[float]:
            fields = {
                "session_id": "bench",
                "cwd": str(project),
                "tool_name": tool,
                "tool_use_id": str(n := next(numbers)),
            }
            events = [
                {"hook_event_name": "PreToolUse"},
                {"hook_event_name": "PostToolUse", "tool_response": "ok\n" * 99},
            ]
            command = [NATIVE, "hook", "claude-code", "--policy", project / "gate.yaml"]
            return [timed(command, json.dumps({**fields, **event, "tool_input": CALLS[tool](n)})) for event in events]

        for tool in [*CALLS] * 500:
            call(tool)
        venv.create(Path(home, "empty"))
        samples = {
            "python": lambda: timed([os.path.realpath(sys.executable), "-c", "pass"]),
            "empty": lambda: timed([Path(home, "empty/bin/python"), "-c", "pass"]),
            "before a command": lambda: call("Bash")[0],
            "before an edit": lambda: call("Edit")[0],
            "after a command": lambda: call("Bash")[1],
        }
        times = medians(samples, rounds=101)
        python, empty = times.pop("python"), times.pop("empty")
        for name, taken in times.items():
            yield Figure(f"{name} / python -c pass", taken / python, "<=", 0.5, versus(taken, python))
        # Installed packages' start-up hooks can slow Python down, which flatters us.
        slowest = max(times.values())
        yield Figure("the slowest / Python in an empty environment", slowest / empty, detail=versus(slowest, empty))
