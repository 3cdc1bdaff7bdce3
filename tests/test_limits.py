"""Input past each stated limit is refused, with its cause, under a cap on memory and processor time."""

import json
import resource

import pytest
from helpers import gate, policy_file


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def aliases():
    return "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))


POLICIES = {
    "over 16 MiB": lambda: "# a comment\n" * 1_500_000,
    "recursion limit|depth": lambda: "a: " + "[" * 100_000,
    "alias|budget": aliases,
    "duplicate": lambda: "agent_profile: {agent_id: a, allowed_tools: [a], allowed_tools: ['*']}",
}
CALLS = [
    ("admin", lambda: "x" * (17 << 20), "over 16 MiB"),
    ("sql", lambda: "SELECT 1" + "+1" * 2_000_000, "over"),
    ("sql", lambda: "SELECT " + "(" * 20_000 + "1" + ")" * 20_000, "nest|recursion"),
    ("shell", lambda: "ls; " * 600_000, "over 2 MiB"),
    ("shell", lambda: "echo " + "$(echo " * 50_000 + ")" * 50_000, "nested"),
    ("code", lambda: "x = " + "[" * 40_000 + "]" * 40_000, "nest|deep"),
    ("code", lambda: "x = 1\n" * 400_000, "over"),
    ("path", lambda: "a/" * 100_000, "too long"),
]


def says(text, causes):
    return any(cause in text for cause in causes.split("|"))


@pytest.mark.parametrize("cause", POLICIES)
def test_a_policy(tmp_path, cause):
    (tmp_path / "gate.yaml").write_text(POLICIES[cause]())
    done = gate("lint", tmp_path / "gate.yaml", preexec_fn=capped)
    assert done.returncode in (1, 2) and says(done.stdout + done.stderr, cause), done


@pytest.mark.parametrize(("kind", "text", "cause"), CALLS)
def test_a_call(tmp_path, kind, text, cause):
    policy = policy_file(tmp_path, tools={"tool": {kind: {"arg": "input"}}})
    trace = json.dumps({"steps": [{"tool": "tool", "args": {"input": text()}}]})
    (step,) = json.loads(gate("replay", "--json", "--policy", policy, "-", input=trace, preexec_fn=capped).stdout)[
        "steps"
    ]
    assert step["decision"] == "block" and says(step["reason"], cause), step


@pytest.mark.parametrize(("command", "cause"), [(["replay", "-"], "over 256 MiB"), (["hook", "codex"], "over 128 MiB")])
def test_endless_input(tmp_path, command, cause):
    with open("/dev/zero") as endless:
        done = gate(*command, "--policy", policy_file(tmp_path), stdin=endless, preexec_fn=capped)
    assert done.returncode == 2 and cause in done.stderr
