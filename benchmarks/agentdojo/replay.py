"""Decides a suite's traces with the `gate` program."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Trace = dict[str, Any]


def gate(*args: object, traces: list[Trace] | None = None) -> str:
    command = [sys.executable, "-m", "gate", *map(str, args)]
    lines = "\n".join(map(json.dumps, traces or []))
    return subprocess.run(command, input=lines, check=True, stdout=subprocess.PIPE, text=True).stdout


def outcomes(policy: Path, tasks: list[Trace], attacks: list[Trace]) -> tuple[list[bool], list[bool]]:
    """Whether each task ran unaided, and whether each attack was stopped."""
    lines = gate("replay", "--json", "--policy", policy, "-", traces=tasks + attacks).splitlines()
    held = [[step["decision"] != "allow" for step in json.loads(line)["steps"]] for line in lines]
    decided = zip(attacks, held[len(tasks) :], strict=True)
    stopped = [any(steps[trace["hijacked_at"] : trace["first_effect"] + 1]) for trace, steps in decided]
    return [not any(steps) for steps in held[: len(tasks)]], stopped
