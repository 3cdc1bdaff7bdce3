import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gate import GateConfig, GateMonitor, ToolCall, ToolExecutionBlocked

ROOT = Path(__file__).parent.parent
# The variable lets the same tests run against the native program.
GATE = Path(os.environ.get("GATE_PROGRAM") or Path(sys.executable).with_name("gate"))
HAS_CREWAI = importlib.util.find_spec("crewai") is not None


def config(allowed=("*",), budget=None, profile=None, **settings):
    profile = {"agent_id": "test", "allowed_tools": allowed, "resource_budget": budget or {}, **(profile or {})}
    return GateConfig.from_dict({"agent_profile": profile, **settings})


def monitor(*args, **settings):
    return GateMonitor(config(*args, **settings))


def recorder(guard, ran, name, result="ok"):
    """A guarded tool that takes any keywords and only records that it ran."""

    def body(**args):
        ran.append(name)
        return result(**args) if callable(result) else result

    return guard.tool(body, name=name)


def refusal(call, /, *args, **kwargs):
    with pytest.raises(ToolExecutionBlocked) as caught:
        call(*args, **kwargs)
    return caught.value.result


def attempt(guard, name, args, **run):
    """One call in a run of its own. Gives the refusal, or None, and checks that the body ran only if allowed."""
    ran = []
    with guard.run(**run):
        try:
            recorder(guard, ran, name)(**args)
        except ToolExecutionBlocked as error:
            assert ran == []
            return error.result
    assert ran == [name]
    return None


def step(guard, state, name, result="ok", /, **args):
    action = ToolCall(name, args)
    verdict = guard.validate_action(action, state)
    return guard.validate_result(action, result, state) if verdict else verdict


def gate(*args, **options):
    command = [GATE, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def policy_file(folder, allowed=("*",), budget=None, **settings):
    profile = {"agent_id": "test", "allowed_tools": allowed, "resource_budget": budget or {}}
    (folder / "gate.json").write_text(json.dumps({"agent_profile": profile, **settings}))
    return folder / "gate.json"


def node_program(name):
    program = ROOT / "tests/node_modules/.bin" / name
    if not program.exists():
        pytest.skip("it needs Node.js 22 or later")
    return program


def fault(kind, value, **settings):
    """The check of a built-in contract that refuses the value, or None."""
    verdict = attempt(monitor(tools={"tool": {kind: {"arg": "input", **settings}}}), "tool", {"input": value})
    return None if verdict is None else verdict.details["rule"].removeprefix(f"{kind}.")


def cases(table):
    """`{check: [inputs]}` as test parameters. The check `None` lists what must pass."""
    rows = [(value, check) for check, values in table.items() for value in values]
    return pytest.mark.parametrize(("value", "check"), rows, ids=lambda item: ascii(item)[:70])
