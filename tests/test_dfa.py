import asyncio
import contextvars
import signal
import time

import pytest
from helpers import monitor, recorder, refusal, step

from gate import ToolCall, ToolExecutionBlocked

WORKFLOW = {
    "start": "triage",
    "states": {"triage": {"look*": "checked"}, "checked": {"look*": "checked", "refund": "triage"}},
}


def test_a_run_moves_through_its_phases():
    guard = monitor(["search"])
    with guard.run() as state:
        phases = [state.current_phase]
        for move in (
            lambda: guard.validate_action(ToolCall("delete"), state),
            lambda: guard.validate_action(ToolCall("search"), state),
            lambda: guard.validate_result(ToolCall("search"), "hit", state),
        ):
            move()
            phases.append(state.current_phase)
    assert [*phases, state.current_phase] == ["IDLE", "PLANNING", "ACTING", "OBSERVING", "ANSWERING"]
    assert (state.step_count, state.tool_history) == (1, [ToolCall("search")])


def test_a_raised_refusal_rejects_the_run(ran):
    guard = monitor([])
    with pytest.raises(ToolExecutionBlocked), guard.run() as state:
        recorder(guard, ran, "delete")()
    assert (state.current_phase, ran) == ("REJECTED", [])


def test_the_step_budget_counts_failed_calls_and_restarts_with_each_run(ran):
    guard = monitor(budget={"max_steps": 2})
    divide = recorder(guard, ran, "divide", lambda by: 1 / by)
    for _ in range(2):
        with guard.run(conversation="c") as state:
            divide(by=1)
            with pytest.raises(ZeroDivisionError):
                divide(by=0)
            assert [refusal(divide, by=2).code for _ in range(2)] == ["STEPS_EXHAUSTED"] * 2
            assert state.current_phase == "EXHAUSTED"
    assert len(ran) == 4


@pytest.mark.parametrize(
    ("calls", "allowed"),
    [
        ([("a", 0)] * 9, 5),
        ([("a", 0), ("b", 0)] * 9, 11),
        ([("poll", n) for n in range(20)], 20),
        ([call for n in range(10) for call in ((f"edit{n}", 0), ("test", 0))], 20),
    ],
    ids=["same call", "two in turn", "changing result", "progress between"],
)
def test_only_repetition_without_progress_is_a_loop(calls, allowed):
    guard = monitor()
    with guard.run() as state:
        codes = [step(guard, state, name, result).code for name, result in calls]
    assert codes[:allowed] == [None] * allowed
    assert codes[allowed : allowed + 1] in ([], ["LOOP_DETECTED"])
    assert (len(codes) == allowed) == ("LOOP_DETECTED" not in codes)


def test_nesting_is_bounded(ran):
    guard = monitor(budget={"max_loops_per_phase": 3})
    recurse = recorder(guard, ran, "recurse", lambda n: recurse(n=n + 1))
    with guard.run():
        assert refusal(recurse, n=0).code == "NESTED_TOO_DEEP"
    assert len(ran) == 3


def test_refusals_in_a_row_end_the_run_even_when_the_model_is_told(ran):
    guard = monitor(["search"], budget={"max_refusals": 3}, on_block="tell_model")
    delete, search = recorder(guard, ran, "delete"), recorder(guard, ran, "search")
    with guard.run() as state:
        for tool in (delete, delete, search, delete, delete):
            tool()
        assert refusal(delete).ends_run
        assert refusal(search).code == "TOO_MANY_REFUSALS"
    assert (ran, state.current_phase) == (["search"], "REJECTED")


def test_the_workflow_holds_across_a_conversations_runs():
    guard = monitor(workflow=WORKFLOW)
    with guard.run(conversation="c") as state:
        assert "allowed there: look*" in step(guard, state, "refund").reason
        assert step(guard, state, "unconstrained")
        assert step(guard, state, "lookup")
    with guard.run(conversation="c") as state:
        assert step(guard, state, "refund")
        assert step(guard, state, "refund").code == "OUT_OF_ORDER"


def test_a_transition_is_claimed_at_admission_and_completed_on_success():
    guard, lookup, refund = monitor(workflow=WORKFLOW), ToolCall("lookup"), ToolCall("refund")
    with guard.run() as state:
        assert guard.validate_action(lookup, state) and guard.validate_action(lookup, state)
        assert not guard.validate_action(refund, state)
        guard.validate_result(lookup, "order", state)
        assert guard.validate_action(refund, state)
        assert not guard.validate_action(refund, state)
        guard.report_failure(refund, state)
        assert guard.validate_action(refund, state)


@pytest.mark.parametrize("checks", [["privilege", "dfa"], []])
def test_a_call_after_the_runs_end_is_refused(ran, checks):
    guard = monitor(enabled_checks=checks, on_block="tell_model")
    with guard.run():
        straggler = contextvars.copy_context()
    assert refusal(straggler.run, recorder(guard, ran, "late")).code == "RUN_ENDED"
    assert ran == []


def test_a_call_after_the_deadline_raises_timeout_error(ran):
    guard = monitor(timeout_seconds=0.01, on_block="tell_model")
    with pytest.raises(TimeoutError), guard.run() as state:
        time.sleep(0.02)
        recorder(guard, ran, "late")()
    assert (ran, state.current_phase) == ([], "EXHAUSTED")


def test_the_deadline_cancels_an_async_run_without_a_signal_handler(ran):
    guard, handler = monitor(timeout_seconds=0.3), signal.getsignal(signal.SIGALRM)

    @guard.tool
    async def hang():
        assert signal.getsignal(signal.SIGALRM) is handler
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            ran.append("cancelled")
            raise

    async def main():
        with pytest.raises(TimeoutError, match="timeout_seconds"):
            async with guard.run() as state:
                await hang()
        return state.current_phase

    assert (asyncio.run(main()), ran) == ("EXHAUSTED", ["cancelled"])
