import json

import pytest
from helpers import ROOT, gate

POLICY = """
agent_profile: {agent_id: a, allowed_tools: [lookup, pay]}
tools:
  pay:
    require: {checked: 'called("lookup")', once: 'count("pay") < 1'}
    escalate_if: {large: args.n > 100}
    ensure: {receipt: has(result.id)}
"""
LOOKUP = {"tool": "lookup", "args": {}, "result": 1}


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "gate.yaml").write_text(POLICY)
    return tmp_path / "gate.yaml"


def replay(policy, *traces, flags=("--json",)):
    return gate("replay", "--policy", policy, *flags, "-", input="".join(json.dumps(trace) + "\n" for trace in traces))


def pay(n, **more):
    return {"tool": "pay", "args": {"n": n}, "result": {"id": 1}, **more}


def test_lint_passes_the_example_and_replay_tests_it():
    example = ROOT / "examples/support"
    assert gate("lint", "--strict", example / "gate.yaml").returncode == 0
    done = gate("replay", "--policy", example / "gate.yaml", example / "traces.jsonl")
    assert done.returncode == 0 and "5 of 5 expectations met" in done.stdout


def test_lint_gives_advice_with_lines(policy):
    policy.write_text(
        POLICY.replace("lookup, ", "look_up, ") + "  refund: {}\nworkflow: {start: a, states: {a: {pay: a}, b: {}}}"
    )
    done = gate("lint", "--json", policy)
    advice = [(note["line"], note["message"].split(",")[0], note["help"]) for note in json.loads(done.stdout)["advice"]]
    assert advice == [
        (5, "`lookup` is not granted", "did you mean `look_up`?"),
        (8, "`refund` is not granted", "add it to allowed_tools"),
        (9, "state `b` is unreachable from the start", None),
    ]
    assert (done.returncode, gate("lint", "--strict", policy).returncode) == (0, 1)


def test_exit_codes_tell_a_failed_check_from_bad_input(policy):
    assert replay(policy, {"steps": [pay(1)]}).returncode == 0
    unmet = replay(policy, {"steps": [pay(1, expect="allow")]}, flags=())
    assert unmet.returncode == 1 and "FAILED: expected allow" in unmet.stdout
    assert [gate(*args).returncode for args in (["lint", "missing.yaml"], ["nonsense"], ["--version"])] == [2, 2, 0]
    policy.write_text(POLICY + "mod: observe")
    assert (gate("lint", policy).returncode, replay(policy).returncode) == (1, 2)


@pytest.mark.parametrize(
    ("steps", "decisions"),
    [
        ([pay(1), LOOKUP, pay(1), pay(2)], ["block", "allow", "allow", "block"]),
        ([LOOKUP, pay(101), pay(1)], ["allow", "escalate", "block"]),
        ([LOOKUP, pay(101, result={})], ["allow", "block"]),
        ([LOOKUP, {"tool": "pay", "args": {"n": 1}, "unknown": 1}], ["allow", "allow"]),
        ([LOOKUP | {"error": "timed out"}, pay(1)], ["allow", "block"]),
        ([LOOKUP | {"args": "{broken"}], ["block"]),
    ],
)
def test_replay_decides_each_step(policy, steps, decisions):
    report = json.loads(replay(policy, {"id": "t", "steps": steps}).stdout)
    assert (report["id"], [step["decision"] for step in report["steps"]]) == ("t", decisions)


def test_replay_enforces_an_observing_policy_and_follows_conversations(policy):
    policy.write_text(POLICY + "mode: observe")
    traces = [{"conversation": name, "steps": [step]} for name, step in [("a", LOOKUP), ("b", pay(1)), ("a", pay(1))]]
    reports = map(json.loads, replay(policy, *traces).stdout.splitlines())
    assert [report["steps"][0]["stage"] for report in reports] == [None, "contracts", None]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("{broken", "column 2"),
        ('{"id": 1}', "missing field `steps`"),
        ('{"steps": [{"tool": "pay", "args": {"n": 1, "n": 900}}]}', "appears twice"),
        ('{"steps": [{"tool": "pay", "expect": "deny"}]}', "expected one of `allow`"),
        ('{"steps": [{"tool": "pay", "args": ' + "[" * 10_000 + "]" * 10_000 + "}]}", "128 levels"),
        ('{"steps": [{"tool": "pay", "args": ' + "[" * 10_000, "EOF while parsing a list"),
    ],
    ids=range(6),
)
def test_a_bad_trace_names_its_line(policy, line, says):
    done = gate("replay", "--policy", policy, "-", input='\ufeff{"steps": []}\r\n\r\n' + line)
    assert done.returncode == 2 and "-:3: " in done.stderr and says in done.stderr


def test_a_traces_text_cannot_drive_the_terminal(policy):
    shown = replay(policy, {"id": "\x1b[2J", "steps": [{"tool": "a\nb\u202e"}]}, flags=()).stdout
    assert "\\u{1b}[2J" in shown and "a\\nb\\u{202e}" in shown
