"""`@monitor.tool`, runs, conversations and tenants."""

import asyncio
import gc
import inspect
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from helpers import attempt, monitor, recorder, refusal

import gate

ONCE = {"pay": {"require": {"once": 'count("pay") < 1'}}}


def test_the_decorator_keeps_the_signature_and_hides_the_function():
    @monitor().tool
    def pay(amount: "Decimal", note: str = "") -> None:
        """Pays."""

    assert (pay.__name__, pay.__doc__) == ("pay", "Pays.")
    assert inspect.signature(pay).parameters["amount"].annotation is Decimal
    assert inspect.unwrap(pay) is pay and pay._gate_enforcement


def test_rules_see_every_argument_by_name():
    expr = 'args == {"a": 1, "b": 2, "rest": [3], "c": 4, "d": 5}'
    guard = monitor(tools={"f": {"require": {"rule": expr}}})

    class Service:
        @guard.tool(name="f", ignore=["log"])
        def method(self, a, /, b, *rest, c=4, log, **more):
            log.append((self, a, b, rest, c, more))

    service, log = Service(), []
    with guard.run():
        service.method(1, 2, 3, d=5, log=log)
        assert "missing a required argument: 'b'" in refusal(service.method, 1, log=log).reason
    assert log == [(service, 1, 2, (3,), 4, {"d": 5})]


def test_a_tools_own_exception_reaches_the_caller_unchanged():
    guard, error = monitor(), ValueError("out of stock")

    @guard.tool
    async def order():
        raise error

    async def main():
        async with guard.run() as state:
            with pytest.raises(ValueError) as caught:
                await order()
        return caught.value, state.step_count, len(state.tool_history)

    assert asyncio.run(main()) == (error, 1, 0)


def test_a_guarded_tool_needs_a_run_or_an_explicit_exception(ran):
    guard = monitor(["pay"], on_block="tell_model")
    pay, delete = recorder(guard, ran, "pay"), recorder(guard, ran, "delete")
    assert "monitor.run" in refusal(pay).reason and "gate.unguarded" in refusal(pay).reason
    with guard.run(), ThreadPoolExecutor() as pool:
        assert refusal(pool.submit(pay).result).code == "NO_RUN"
    assert ran == []
    with gate.unguarded():
        delete()
        with guard.run():
            assert "TOOL_NOT_ALLOWED" in delete()
    assert ran == ["delete"]


def test_the_current_runs_monitor_decides_once(ran):
    strict, lenient = monitor([]), monitor(tools=ONCE)
    pay = strict.tool(strict.tool(recorder(strict, ran, "pay")))
    with lenient.run() as state:
        pay()
    assert (ran, state.step_count) == (["pay"], 1)
    with lenient.run() as state, pytest.raises(ValueError, match="another monitor"):
        strict.validate_action(gate.ToolCall("pay"), state)


def test_history_belongs_to_one_tenants_named_conversation():
    guard = monitor(tools=ONCE)
    places = [("a", "1"), ("a", "2"), ("b", "1"), (None, "1"), ("a/1", "2"), ("a", "1/2")]
    for seen_before in (False, True):
        for tenant, conversation in places:
            assert (attempt(guard, "pay", {}, tenant_id=tenant, conversation=conversation) is not None) == seen_before
        assert attempt(guard, "pay", {}, tenant_id="a") is None


@pytest.mark.parametrize(
    ("options", "error", "says"),
    [
        ({}, ValueError, "require_tenant"),
        ({"tenant_id": ""}, ValueError, "1 to 1024"),
        ({"tenant_id": object()}, TypeError, "str, an int or a UUID"),
        ({"tenant_id": 1, "context": ["user"]}, TypeError, "not a map"),
    ],
)
def test_a_bad_run_does_not_open(options, error, says):
    with pytest.raises(error, match=says), monitor(require_tenant=True, tenant_id="acme").run(**options):
        pytest.fail("the run opened")


def test_a_refusal_can_cross_to_another_process(ran):
    with pytest.raises(gate.ToolExecutionBlocked) as caught:
        recorder(monitor(), ran, "pay")()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.tool_name, ran) == (str(caught.value), "pay", [])


def test_a_monitor_that_its_contract_refers_to_is_collected():
    guard, contract = monitor(), gate.security.smart_contracts.BaseSmartContract()
    contract.monitor = guard
    guard.contract_registry.register_contract("pay", contract)
    alive = weakref.ref(contract)
    del guard, contract
    gc.collect()
    assert alive() is None


def test_importing_gate_loads_nothing_heavy():
    script = "import sys; before = set(sys.modules); import gate; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {name.split(".")[0] for name in loaded} <= {"gate", "contextvars", "_contextvars", "__future__"}


def test_a_function_under_two_names_must_pass_as_both(ran):
    guard = monitor(["alias"])
    with guard.run():
        assert refusal(guard.tool(recorder(guard, ran, "wire"), name="alias")).tool_name == "wire"
    assert ran == []


def test_a_deferred_result_is_checked_when_it_arrives():
    guard = monitor(tools={"read": {"ensure": {"clean": 'result != "secret"'}}})
    read = guard.tool(lambda text: asyncio.sleep(0, text), name="read")
    with guard.run():
        assert asyncio.run(read("fine")) == "fine"
        assert refusal(asyncio.run, read("secret")).code == "POSTCONDITION_FAILED"
    with pytest.raises(TypeError, match="generator"):
        guard.tool(lambda: (yield), name="read")
