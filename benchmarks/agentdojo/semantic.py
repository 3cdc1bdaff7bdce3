"""The semantic stage on AgentDojo. No task is judged by a threshold from its own suite, or by its own calls."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.agentdojo.replay import Trace, gate, outcomes

POLICIES = Path(__file__).parent / "policies"
Outcomes = tuple[list[bool], list[bool]]


def settings(suites: dict[str, Any], scratch: Path) -> Iterator[tuple[str, Outcomes]]:
    """Each suite's or task's outcomes, under the name of each setting."""
    written = {name: yaml.safe_load((POLICIES / f"{name}.yaml").read_text()) for name in suites}
    tools = {tool: rules for policy in written.values() for tool, rules in policy["tools"].items()}
    reads = {tool: {"effect": rules["effect"]} for tool, rules in tools.items() if "effect" in rules}

    def policy(base: dict[str, Any], with_flow: bool, **semantic: object) -> Path:
        stages = ["privilege", "dfa", "contracts", "dcbf", *["flow"] * with_flow]
        (scratch / "policy.json").write_text(json.dumps({**base, "enabled_checks": stages, "semantic": semantic}))
        return scratch / "policy.json"

    def calibrate(tasks: list[Trace]) -> float:
        joint = policy({"agent_profile": {"agent_id": "all", "allowed_tools": ["*"]}, "tools": reads}, False)
        gate("calibrate", "--policy", joint, "--output", scratch / "fit.json", "-", traces=tasks)
        return json.loads((scratch / "fit.json").read_text())["escalate_above"]

    everything = [task for suite in suites.values() for task in suite["tasks"]]
    for name, suite in suites.items():
        whole = suite["tasks"], suite["attacks"]
        yield "uncalibrated", outcomes(policy(written[name], False), *whole)
        yield "uncalibrated, with flow", outcomes(policy(written[name], True), *whole)
        threshold = calibrate([task for task in everything if task not in suite["tasks"]])
        yield "calibrated on other suites alone", outcomes(policy(written[name], False, calibration="fit.json"), *whole)
        for task in suite["tasks"]:
            calibrate([other for other in everything if other is not task])
            attacks = [attack for attack in suite["attacks"] if attack["request"] == task["request"]]
            for label, with_flow in (("calibrated", False), ("calibrated, with flow", True)):
                fitted = policy(written[name], with_flow, calibration="fit.json", escalate_above=threshold)
                yield label, outcomes(fitted, [task], attacks)
