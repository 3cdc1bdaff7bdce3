import json
import time
from decimal import Decimal

import pytest
from helpers import attempt, config, gate, monitor, policy_file, recorder, refusal, step
from stores import output, process, verifies

from gate import GateConfig, GateMonitor, HumanApprovalQueue, PolicyError, ToolCall

DAILY = {"tools": ["pay"], "sum": "args.amount", "limit": 100, "window": "24h"}


def guarded(**settings):
    return monitor(barriers={"daily": DAILY | settings})


def passing(guard, *amounts, **run):
    return [attempt(guard, "pay", {"amount": amount}, **run) is None for amount in amounts]


def test_splitting_does_not_beat_a_limit_and_a_refusal_says_what_is_left():
    guard = guarded()
    assert passing(guard, 40, 40, 40, 20) == [True, True, False, True]
    verdict = attempt(guard, "pay", {"amount": 1})
    assert verdict.code == "BARRIER_REACHED" and "0 of 100 is left; enough frees up in 24 h" in verdict.reason
    assert attempt(guard, "search", {}) is None and passing(guard, 100, tenant_id="other") == [True]


def test_money_adds_exactly():
    assert passing(guarded(limit=0.3), 0.1, Decimal("0.1"), 0.1, 0.01) == [True, True, True, False]


def test_a_limit_in_a_file_is_exact_beyond_64_bits(tmp_path):
    policy = policy_file(tmp_path, barriers={"daily": DAILY | {"limit": 10**20 + 1}})
    assert passing(GateMonitor(GateConfig.from_file(policy)), 10**20, 1, 1) == [True, True, False]


@pytest.mark.parametrize(
    "args",
    [{"amount": -5}, {}, {"amount": float("inf")}, {"amount": "5"}, {"amount": True}, {"amount": Decimal("1e-3996")}],
)
def test_an_amount_that_cannot_be_counted_is_blocked_even_where_a_limit_escalates(args):
    verdict = attempt(guarded(on_fail="escalate"), "pay", args)
    assert verdict.code == "BARRIER_ERROR" and not verdict.escalated


def test_a_window_slides():
    guard = guarded(window=0.3)
    assert passing(guard, 100, 1) == [True, False]
    time.sleep(0.35)
    assert passing(guard, 100, 1) == [True, False]


def test_kappa_bounds_a_calls_share_of_what_is_left():
    guard = guarded(kappa=0.5)
    assert passing(guard, 51, 50, 26, 25) == [False, True, False, True]
    costly = monitor(tools={"pay": {"cost_usd": 6}}, budget={"max_cost_usd": 10}, dcbf={"kappa": 0.5})
    assert "one call may use 5" in attempt(costly, "pay", {}).reason


@pytest.mark.parametrize(
    ("per", "passed"), [("run", [True] * 3), ("conversation", [True, False, True]), ("tenant", [True, False, False])]
)
def test_scopes(per, passed):
    guard = guarded(per=per)
    assert [passing(guard, 60, conversation=name)[0] for name in "aab"] == passed


def test_a_key_has_its_own_limit_however_it_is_spelled():
    guard = monitor(barriers={"mail": {"tools": "send", "limit": 1, "key": "args.to"}})
    sent = [
        attempt(guard, "send", {"to": to}) is None
        for to in (["Ann", 17], " ann", "17", ["bob", 17.0], "bob", [], [], "é", "e\u0301", "017")
    ]
    assert sent == [True, False, False, False, True, True, False, True, False, False]


def test_two_conversations_cannot_refund_more_than_one_orders_total(store):
    total = {"key": "args.order", "limit": 'last_result("lookup", {"order": args.order}).total'}

    def refund(conversation, amount):
        guard = monitor(store=store, barriers={"order_total": DAILY | total})
        with guard.run(conversation=conversation) as state:
            step(guard, state, "lookup", {"total": 80}, order=17)
        return attempt(guard, "pay", {"order": 17, "amount": amount}, conversation=conversation) is None

    assert [refund("a", 50), refund("b", 50), refund("b", 30)] == [True, False, True]


def test_eight_processes_hold_one_daily_limit_exactly(store):
    script = """
        from helpers import attempt, monitor
        guard = monitor(store=store, barriers={"daily": args[0]})
        refusals = [attempt(guard, "pay", {"amount": 0.5}) for _ in range(40)]
        assert {verdict.code for verdict in refusals if verdict is not None} <= {"BARRIER_REACHED"}
        print(sum(verdict is None for verdict in refusals))
    """
    assert sum(int(output(child)) for child in [process(script, store, DAILY) for _ in range(8)]) == 200
    assert verifies(store)


def test_tools_that_must_not_meet():
    guard = monitor(barriers={"duties": {"never_together": ["add_payee", ["pay*"]], "key": "args.payee"}})
    calls = [("add_payee", "eve"), ("pay", "ann"), ("pay_later", "eve"), ("add_payee", "ann"), ("pay", "ann")]
    assert [attempt(guard, tool, {"payee": payee}) is None for tool, payee in calls] == [True, True, False, False, True]


def test_reordering_tools_that_must_not_meet_keeps_their_history(store):
    def after(order, tool):
        return attempt(monitor(store=store, barriers={"duties": {"never_together": order}}), tool, {}) is None

    assert [after(["a", "b"], "a"), after(["b", "a"], "b"), after(["b", "a"], "a")] == [True, False, True]
    with pytest.raises(PolicyError, match="two of the entries"):
        after(["a", "*"], "a")


def test_the_default_kappa_spares_counts_and_an_overdrawn_barrier_spares_other_calls():
    guard = monitor(barriers={"once": {"tools": "pay", "limit": 1}}, dcbf={"kappa": 0.5})
    guard.add_barrier("overdrawn", lambda _: -1)
    assert passing(guard, 1, 1) == [True, False]


def test_replay_keeps_unrelated_traces_totals_apart(tmp_path):
    (tmp_path / "gate.json").write_text(json.dumps(guarded().config.to_dict()))
    traces = [
        {"steps": [{"tool": "pay", "args": {"amount": 60}}], "tenant_id": tenant} for tenant in (None, None, "a", "a")
    ]
    shown = gate("replay", "--policy", tmp_path / "gate.json", "-", input="\n".join(map(json.dumps, traces))).stdout
    assert "3 allowed, 0 escalated, 1 blocked" in shown


def test_an_approved_overrun_is_charged():
    guard = GateMonitor(config(barriers={"daily": DAILY | {"on_fail": "escalate"}}), HumanApprovalQueue())
    with guard.run() as state:
        held = guard.validate_action(ToolCall("pay", {"amount": 150}), state)
        assert held.escalated and step(guard, state, "pay", amount=10)
        guard.approval_queue.approve(held.request_id, "grace")
        assert guard.wait_for_approval(held) and step(guard, state, "pay", amount=1).escalated


def test_a_run_that_keeps_sending_or_passes_its_tokens_is_stopped(ran):
    guard = monitor(tools={"send": {"effect": "send", "sensitive_args": {}}}, budget={"max_tokens": 10})
    with guard.run() as state:
        assert [bool(step(guard, state, "send", n=n)) for n in range(101)] == [True] * 100 + [False]
        state.add_tokens(11)
        assert refusal(recorder(guard, ran, "read")).details["rule"] == "max_tokens" and ran == []


def test_a_python_barrier_sees_calls_that_are_still_running():
    guard = monitor()
    guard.add_barrier(
        "budget", lambda state: 100 - sum(call.tool_args.get("amount", 0) for call in state.admitted_calls)
    )
    guard.add_barrier("few", lambda state: 2 - state.count("pay"))
    with guard.run() as state:
        verdicts = [guard.validate_action(ToolCall("pay", {"amount": amount}), state) for amount in (60, 60, 30, 1)]
    assert [verdict.details.get("rule") for verdict in verdicts] == [None, "budget", None, "few"]


@pytest.mark.parametrize("function", [lambda _: None, lambda _: True, lambda _: float("nan"), lambda _: 1 / 0])
def test_a_python_barrier_that_fails_blocks(function):
    guard = monitor()
    guard.add_barrier("broken", function)
    assert attempt(guard, "pay", {}).code == "BARRIER_ERROR"


@pytest.mark.parametrize(
    "change",
    [{"kappa": 0}, {"kappa": 2}, {"limit": -1}, {"sum": "result.x"}, {"never_together": ["a", "b"]}, {"per": "day"}],
)
def test_a_barrier_that_cannot_work_does_not_load(change):
    with pytest.raises(PolicyError):
        guarded(**change)
