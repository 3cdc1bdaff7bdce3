import asyncio
import contextlib
import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import monitor, recorder, step

from gate import ToolExecutionBlocked
from gate.security.smart_contracts import BaseSmartContract, postcondition, precondition


class Slow(BaseSmartContract):
    """Lets every other thread in between a decision and its commit."""

    @precondition
    def yields(self, action, state):
        time.sleep(0.001)
        return True


class AtMostTen(BaseSmartContract):
    @precondition
    def under_limit(self, action, state):
        admitted = state.count("pay")
        time.sleep(0.001)
        return admitted < 10


BUDGETS = {
    "steps": ({"budget": {"max_steps": 10}}, Slow),
    "cost": ({"budget": {"max_cost_usd": 1}, "tools": {"pay": {"cost_usd": 0.1}}}, Slow),
    "rule": ({"tools": {"pay": {"require": {"ten": 'count("pay") < 10'}}}}, Slow),
    "python": ({}, AtMostTen),
}


@pytest.fixture(params=BUDGETS)
def limited(request):
    settings, contract = BUDGETS[request.param]
    guard = monitor(**settings)
    guard.contract_registry.register_contract("pay", contract())
    return guard


def race(call, threads=64):
    start = threading.Barrier(threads)

    def racer(n):
        start.wait()
        with contextlib.suppress(ToolExecutionBlocked):
            call(n=n)

    with ThreadPoolExecutor(threads) as pool:
        for future in [pool.submit(contextvars.copy_context().run, racer, n) for n in range(threads)]:
            future.result()


def test_64_threads_share_a_budget_of_10(limited, ran):
    with limited.run():
        race(recorder(limited, ran, "pay"))
    assert len(ran) == 10


def test_64_tasks_share_a_budget_of_10(limited, ran):
    @limited.tool
    async def pay(n):
        await asyncio.sleep(0.001)
        ran.append(n)

    async def main():
        async with limited.run():
            return await asyncio.gather(*map(pay, range(64)), return_exceptions=True)

    assert asyncio.run(main()).count(None) == len(ran) == 10


def test_contention_alone_refuses_nothing_and_repeats_no_stateless_check(ran):
    checked = []

    class Counting(BaseSmartContract):
        @precondition
        def counts(self, action, state):
            checked.append(time.sleep(0.001))
            return True

    guard = monitor()
    guard.contract_registry.register_contract("pay", Counting())
    with guard.run():
        race(recorder(guard, ran, "pay"))
    assert len(ran) == len(checked) == 64


@pytest.mark.parametrize("on_thread", [False, True])
def test_a_check_may_call_back_into_the_monitor(ran, on_thread):
    guard = monitor()

    def look_up(state):
        if on_thread:
            with ThreadPoolExecutor() as pool:
                return pool.submit(step, guard, state, "lookup").result().is_allowed
        return step(guard, state, "lookup").is_allowed and len(state.tool_history) > 0

    class CallsBack(BaseSmartContract):
        @precondition
        def before(self, action, state):
            return look_up(state)

        @postcondition
        def after(self, action, result, state):
            return look_up(state)

    guard.contract_registry.register_contract("pay", CallsBack())
    with guard.run() as state:
        recorder(guard, ran, "pay")()
    assert (ran, [call.tool_name for call in state.tool_history]) == (["pay"], ["lookup", "lookup", "pay"])
