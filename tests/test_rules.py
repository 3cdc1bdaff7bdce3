"""The policy's CEL rules."""

import traceback
from decimal import Decimal

import pytest
from helpers import attempt, monitor, recorder, refusal, step

from gate import ToolCall, ToolExecutionBlocked


def requiring(expr, **settings):
    return monitor(tools={"pay": {"require": {"rule": expr}}}, **settings)


@pytest.mark.parametrize(
    ("expr", "x", "holds"),
    [
        ("args.x <= 500", 500.0, True),
        ("args.x <= 500", 500.0000001, False),
        ("args.x <= 500", Decimal("500.00000000000000000001"), False),
        ("args.x <= 500", 10**40, False),
        ("args.x + 0.2 == 0.3", 0.1, True),
        ("args.x * 2 == 39.98", Decimal("19.99"), True),
        ("args.x / 2 == 3.5 && args.x % 2 == 1 && -args.x < 0", 7, True),
        ("args.x == 9007199254740992.0", 9007199254740993, False),
        ("args.x == null || args.x > 0", None, True),
        ("has(args.y) ? args.y > 0 : true", 1, True),
        ('args.x in ["a", 1] && !("y" in args)', "a", True),
        ('args.x.matches("^[a-z]+$")', "abc\n", False),
        ('args.x.lowerAscii().split("@")[1] == "b.c" && size(args.x) == 5', "A@B.C", True),
        ('args.x.startsWith("é") && args.x.contains("t") && args.x.endsWith("é")', "été", True),
        ("args.x.all(n, n > 0) && args.x.exists(n, n == 2) && args.x.exists_one(n, n > 2)", [1, 2, 3], True),
        ("args.x.filter(i, i.on).map(i, i.n).sum() == 0.3", [{"on": True, "n": 0.1}] * 3 + [{"on": False}], True),
        ('args.x.all(k, args.x[k] > 0) && args.x == {"b": 2, "a": 1.0}', {"a": 1, "b": 2}, True),
        ('timestamp(args.x) - timestamp("2027-01-01T00:00:00Z") <= duration("24h")', "2027-01-02T00:00:01Z", False),
        ('json(args.x).n == 1 && double("0.1") == 0.1 && int("7") == 7 && string(2.5) == "2.5"', '{"n": 1}', True),
        ("type(args.x) == string", 1, False),
    ],
)
def test_an_expression_holds_or_fails(expr, x, holds):
    assert getattr(attempt(requiring(expr), "pay", {"x": x}), "code", None) == (
        None if holds else "PRECONDITION_FAILED"
    )


@pytest.mark.parametrize("key", ["require", "escalate_if"])
@pytest.mark.parametrize(
    ("expr", "args", "cause"),
    [
        ("args.x <= 500", {"x": "900"}, "`<=` does not work on args.x (text) and a number"),
        ("args.x != 900", {"x": "900"}, "args.x (text)"),
        ("args.x in [900]", {"x": "900"}, "args.x (text)"),
        ("args.x > 0", {"x": True}, "args.x (a boolean)"),
        ("args.x > 0", {"x": None}, "args.x (null)"),
        ("args.x > 0", {"x": float("inf")}, "args.x (infinity)"),
        ("args.x > 0", {"x": object()}, "an object of type object"),
        ("args.x > 0 || true", {}, "args.x is missing"),
        ("args.x.y > 0", {"x": []}, "args.x is a list, not a map"),
        ("args.x", {"x": 1}, "args.x is a number, not a boolean"),
        ("1 / args.x > 0", {"x": 0}, "`/` does not work"),
        ("args.x[5] > 0", {"x": [1]}, "is missing"),
        ("context.user == 1", {}, "context.user is missing"),
        ('last_result("lookup").ok', {}, "call lookup first"),
        ("args.x.all(a, !(-1 in args.x))", {"x": list(range(5000))}, "visits more than"),
    ],
)
def test_a_rule_that_cannot_be_evaluated_blocks_with_its_cause(key, expr, args, cause):
    verdict = attempt(monitor(tools={"pay": {key: {"rule": expr}}}), "pay", args)
    assert (verdict.decision, verdict.code, verdict.checks_failed) == ("block", "PRECONDITION_ERROR", ["contracts"])
    assert cause in verdict.reason


def test_every_matching_entry_applies_in_written_order():
    tools = {"p*": {"require": {"z": "args.n > 0", "a": "args.n > 1"}}, "pay": {"require": {"m": "args.n > 2"}}}
    verdicts = [attempt(monitor(tools=tools), "pay", {"n": n}) for n in range(4)]
    assert [verdict is None or verdict.details["rule"] for verdict in verdicts] == ["z", "a", "m", True]


def test_a_refusal_says_what_would_be_allowed():
    verdict = attempt(requiring('called("lookup", {"order_id": args.order_id})'), "pay", {"order_id": 1})
    assert (
        verdict.message
        == "Blocked tool pay: call lookup for this order_id first [contracts PRECONDITION_FAILED, rule rule]"
    )
    assert attempt(requiring({"expr": "false", "message": "ask a manager"}), "pay", {}).reason == "ask a manager"


def test_only_a_delivered_result_counts_as_called():
    tools = {
        "lookup": {"ensure": {"found": "result != null"}},
        "pay": {"require": {"r": 'called("lookup", {"id": args.id})'}},
    }
    guard = monitor(tools=tools)
    with guard.run() as state:
        running, failed = ToolCall("lookup", {"id": 1}), ToolCall("lookup", {"id": 2})
        assert guard.validate_action(running, state) and guard.validate_action(failed, state)
        guard.report_failure(failed, state)
        assert not step(guard, state, "lookup", None, id=3)
        guard.validate_result(ToolCall("lookup", {"id": 4}), "never admitted", state)
        assert step(guard, state, "lookup", id=5.0, other="ignored")
        assert [n for n in range(1, 6) if step(guard, state, "pay", id=n)] == [5]
        assert state.count("lookup") == 4


def test_last_result_is_the_latest_as_it_was_delivered():
    guard = requiring('last_result("lookup", {"id": args.id}).owner == context.user && last_result("lookup").n == 3')
    with guard.run(context={"user": "me"}) as state:
        theirs = {"owner": "them", "n": 3}
        step(guard, state, "lookup", {"owner": "me"}, id=1)
        step(guard, state, "lookup", {"owner": "me"}, id=2)
        step(guard, state, "lookup", theirs, id=2)
        theirs["owner"] = "me"
        assert step(guard, state, "pay", id=1)
        assert not step(guard, state, "pay", id=2)


def test_an_escalation_with_no_queue_is_refused_and_reserves_nothing(ran):
    guard = monitor(tools={"pay": {"escalate_if": {"large": "args.n > 100", "odd": "args.n % 2 == 1"}}})
    with guard.run() as state:
        verdict = refusal(recorder(guard, ran, "pay"), n=101)
        assert (verdict.escalated, verdict.is_allowed, verdict.details["rules"]) == (True, False, ["large", "odd"])
        assert (ran, state.step_count) == ([], 0)


def test_the_first_block_wins_and_beats_an_escalation():
    tools = {"*": {"escalate_if": {"always": "true"}}, "pay": {"require": {"never": "false"}}}
    verdict = attempt(monitor(tools=tools), "pay", {})
    assert (verdict.decision, verdict.checks_passed) == ("block", ["privilege", "dfa"])
    backwards = ["contracts", "dfa", "privilege"]
    assert attempt(monitor([], {"max_steps": 0}, tools=tools, enabled_checks=backwards), "pay", {}).checks_failed == [
        "privilege"
    ]
    assert attempt(monitor([], tools=tools, enabled_checks=["dfa"]), "pay", {}) is None


@pytest.mark.parametrize(
    "expr",
    ["result.text == 'x'", "result.text > 1", "int(result.text) > 1", "args[result.text]", "json(result.text).a"],
)
def test_a_withheld_result_is_nowhere_in_the_exception(ran, expr):
    guard = monitor(tools={"read": {"ensure": {"rule": expr}}})
    read = recorder(guard, ran, "read", lambda: {"text": "".join(reversed("terces"))})
    with pytest.raises(ToolExecutionBlocked) as caught, guard.run():
        read()
    error = caught.value
    assert (ran, error.post_execution, error.result.checks_failed) == (["read"], True, ["postcondition"])
    report = traceback.TracebackException.from_exception(error, capture_locals=True).format()
    assert "secret" not in "".join([*report, str(error.result.details)])


def test_observe_mode_reports_but_never_refuses(ran, caplog):
    guard = monitor(["pay"], {"max_steps": 1}, mode="observe", tools={"pay": {"ensure": {"never": "false"}}})
    with guard.run() as state:
        assert recorder(guard, ran, "pay", "receipt")() == "receipt"
        verdict = guard.validate_action(ToolCall("delete"), state)
        recorder(guard, ran, "pay")(n=float("nan"))
    recorder(guard, ran, "outside")()
    assert (verdict.is_allowed, verdict.observed, verdict.details["if_enforced"]) == (True, True, "block")
    assert ran == ["pay", "pay", "outside"]
    assert "TOOL_NOT_ALLOWED" in caplog.text and "POSTCONDITION_FAILED" in caplog.text
