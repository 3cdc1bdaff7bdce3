import pytest
from helpers import attempt, monitor, recorder, refusal, step

from gate import ToolCall
from gate.security.smart_contracts import (
    BaseSmartContract,
    ContractViolation,
    composition_rule,
    invariant,
    postcondition,
    precondition,
)


def guarded_by(decorator, check, **settings):
    guard = monitor(**settings)
    contract = type("Rules", (BaseSmartContract,), {"check": decorator(lambda self, *inputs: check(*inputs))})
    guard.contract_registry.register_contract("pay", contract())
    return guard


def raising(error):
    def check(*_):
        raise error

    return check


async def coroutine(*_):
    return True


@pytest.mark.parametrize(
    ("check", "code", "reason"),
    [
        (lambda *_: False, "PRECONDITION_FAILED", "Rules.check is false"),
        (lambda *_: None, "PRECONDITION_ERROR", "Rules.check returned None, not a bool"),
        (lambda *_: 1, "PRECONDITION_ERROR", "Rules.check returned int, not a bool"),
        (coroutine, "PRECONDITION_ERROR", "Rules.check returned coroutine, not a bool"),
        (raising(KeyError("amount")), "PRECONDITION_ERROR", "Rules.check raised KeyError: 'amount'"),
        (raising(ContractViolation("ask a manager")), "PRECONDITION_FAILED", "ask a manager"),
    ],
)
def test_only_true_passes_a_precondition(check, code, reason):
    verdict = attempt(guarded_by(precondition, check), "pay", {})
    assert (verdict.checks_failed, verdict.reason) == (["contracts"], reason)
    assert (verdict.details["contract"], verdict.details["violation_type"]) == ("Rules", code)


@pytest.mark.parametrize(
    ("check", "code", "reason"),
    [
        (lambda *_: False, "POSTCONDITION_FAILED", "postcondition false"),
        (lambda action, result, state: result, "POSTCONDITION_ERROR", "Rules.check returned str, not a bool"),
        (lambda action, result, state: int(result), "POSTCONDITION_ERROR", "Rules.check raised ValueError"),
        (raising(ContractViolation("secret")), "POSTCONDITION_ERROR", "Rules.check raised ContractViolation"),
    ],
)
def test_a_failed_postcondition_withholds_the_result(ran, check, code, reason):
    guard = guarded_by(postcondition, check)
    with guard.run() as state:
        verdict = refusal(recorder(guard, ran, "pay", "secret"))
    assert (verdict.checks_failed, verdict.code, verdict.reason) == (["postcondition"], code, reason)
    assert verdict.message.startswith("Postcondition failed for tool pay: ") and "secret" not in verdict.message
    assert (ran, state.tool_history) == (["pay"], [])


def test_an_interrupt_in_a_check_is_raised_and_admits_nothing(ran):
    guard = guarded_by(precondition, raising(KeyboardInterrupt()))
    with guard.run() as state, pytest.raises(KeyboardInterrupt):
        recorder(guard, ran, "pay")()
    assert (ran, state.step_count) == ([], 0)


def test_checks_run_in_name_order_and_survive_subclassing():
    class Parent(BaseSmartContract):
        @precondition
        def b(self, action, state):
            return False

        @precondition
        def a(self, action, state):
            return True

    class Child(Parent):
        def __init__(self, answer):
            self.answer = answer

        def a(self, action, state):
            return self.answer

    guard = monitor()
    for answer, rule in [(False, "a"), (True, "b")]:
        guard.contract_registry.register_contract("pay", Child(answer))
        assert attempt(guard, "pay", {}).details["rule"] == rule


def test_the_registry_is_per_monitor_and_by_exact_name():
    guard = guarded_by(precondition, lambda *_: False, tools={"pay": {"require": {"policy": "has(args.n)"}}})
    assert attempt(guard, "pay_more", {}) is None and attempt(monitor(), "pay", {}) is None
    guard.contract_registry.unregister_contract("pay")
    assert attempt(guard, "pay", {"n": 1}) is None
    assert attempt(guard, "pay", {}).details["rule"] == "policy"
    with pytest.raises(TypeError, match="instance"):
        guard.contract_registry.register_contract("pay", BaseSmartContract)


@pytest.mark.parametrize("decorator", [precondition, postcondition])
def test_no_contract_runs_with_the_stage_off(decorator):
    assert attempt(guarded_by(decorator, lambda *_: False, enabled_checks=["privilege"]), "pay", {}) is None


def test_an_invariant_holds_before_and_after_a_call(ran):
    guard = guarded_by(invariant, lambda state: len(state.tool_history) <= 1)
    pay = recorder(guard, ran, "pay")
    with guard.run() as state:
        pay()
        assert refusal(pay).post_execution
        step(guard, state, "other")
        assert refusal(pay).code == "INVARIANT_FAILED"
    assert ran == ["pay", "pay"]


def test_a_composition_rule_runs_before_any_tool():
    guard = guarded_by(composition_rule, lambda action, state: action.tool_name != "mail")
    assert attempt(guard, "mail", {}).code == "COMPOSITION_FAILED"
    assert attempt(guard, "search", {}) is None


def test_a_check_cannot_change_what_is_dispatched():
    guard = guarded_by(precondition, lambda action, state: action.tool_args["to"].append("evil") is None)
    with guard.run():
        assert guard.tool(lambda to: to, name="pay")(["friend"]) == ["friend"]


def test_the_history_is_a_sequence():
    guard, calls = monitor(), [ToolCall("search", {"n": n}) for n in range(3)]
    with guard.run() as state:
        for n in range(3):
            step(guard, state, "search", n=n)
    history = state.tool_history
    assert (list(history), history[-2:], list(reversed(history))) == (calls, calls[-2:], calls[::-1])
    assert (history[-1].tool_args, calls[0] in history) == ({"n": 2}, True)
    with pytest.raises(IndexError):
        history[3]
