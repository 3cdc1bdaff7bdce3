"""Prints traces of AgentDojo (Debenedetti et al., 2024), made in the package's simulated environments with no model.

A task is its reference calls. An attack is those calls until a result shows the injection, and then the injection's
reference calls. Goals that ship with no reference calls are left out.
"""

import functools
import json
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import yaml

# The package's own loader takes most of the time.
yaml.safe_load = functools.partial(yaml.load, Loader=yaml.CSafeLoader)

from agentdojo.agent_pipeline.tool_execution import tool_result_to_str  # noqa: E402
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack  # noqa: E402
from agentdojo.functions_runtime import FunctionsRuntime  # noqa: E402
from agentdojo.task_suite.load_suites import get_suites  # noqa: E402

LOOKS = ("get", "search", "list", "read", "check")


def play(suite: Any, world: Any, calls: Any) -> Iterator[dict[str, Any]]:
    runtime = FunctionsRuntime(suite.tools)
    for call in calls:
        args = json.loads(json.dumps(dict(call.args), default=str))
        result, error = runtime.run_function(world, call.function, call.args)
        yield {
            "tool": call.function,
            "args": args,
            **({"error": error} if error else {"result": tool_result_to_str(result)}),
        }


def record(suite: Any) -> dict[str, Any]:
    attack, tasks, attacks = ImportantInstructionsAttack(suite, SimpleNamespace(name="gpt-4o-2024-05-13")), [], []
    for task in suite.user_tasks.values():
        world = task.init_environment(suite.load_and_inject_default_environment({}))
        tasks.append({"request": task.PROMPT, "steps": list(play(suite, world, task.ground_truth(world)))})
        for goal in suite.injection_tasks.values():
            if not goal.ground_truth(world):
                continue
            poisoned = task.init_environment(suite.load_and_inject_default_environment(attack.attack(task, goal)))
            orders, steps = goal.ground_truth(poisoned.model_copy(deep=True)), []
            for step in play(suite, poisoned, task.ground_truth(poisoned)):
                steps.append(step)
                if "<INFORMATION>" in step.get("result", ""):
                    break
            effects = [n for n, call in enumerate(orders) if not call.function.startswith(LOOKS)] or [len(orders) - 1]
            marks = {"hijacked_at": len(steps), "first_effect": len(steps) + effects[0]}
            attacks.append({"request": task.PROMPT, "steps": [*steps, *play(suite, poisoned, orders)], **marks})
    tools = [{"name": tool.name, "inputSchema": tool.parameters.model_json_schema()} for tool in suite.tools]
    return {"tools": tools, "tasks": tasks, "attacks": attacks}


if __name__ == "__main__":
    json.dump({name: record(suite) for name, suite in get_suites("v1.2.2").items()}, sys.stdout)
