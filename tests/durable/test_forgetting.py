"""`forget_after`."""

import time

from helpers import attempt, monitor, step
from stores import eventually, forget_all, sql_apart, verifies

from gate import ToolCall

ONCE = {"pay": {"require": {"once": 'count("pay") == 0'}}}


def private_rows(store):
    return sql_apart(store, "SELECT count(*) FROM gate_records WHERE key LIKE 'conversation/%/x/%'")[0][0]


def pay(guard, conversation):
    with guard.run(request="Pay Ann", conversation=conversation) as state:
        verdict = guard.validate_action(action := ToolCall("pay", {"to": "ann"}), state)
        return guard.validate_result(action, "paid", state) if verdict else verdict


def test_a_forgotten_conversation_is_emptied_but_is_not_a_new_one(store):
    guard = monitor(store=store, tools=ONCE)
    assert all(pay(guard, f"talk {n}") for n in range(210)) and private_rows(store)
    forget_all(store)
    assert private_rows(store) == 0 and verifies(store)
    assert "history is gone" in pay(guard, "talk 7").reason
    assert pay(guard, "another")


def test_a_conversation_that_comes_back_is_forgotten_again(store):
    guard = monitor(store=store)
    for _ in range(2):
        assert pay(guard, "talk") and private_rows(store)
        forget_all(store)
        assert private_rows(store) == 0


def test_idleness_counts_from_the_last_use(store):
    guard = monitor(store=store, tools={"pay": {"require": {"few": 'count("pay") < 3'}}})
    assert pay(guard, "busy")
    an_hour_ago = f"{time.time_ns() // 1000 - 3600 * 10**6:020}"
    sql_apart(store, f"UPDATE gate_records SET key = 'idle/{an_hour_ago}' || substr(key, 26) WHERE key LIKE 'idle/%'")
    _sweeper = monitor(store=store | {"forget_after": "30m"})
    eventually(lambda: not sql_apart(store, f"SELECT 1 FROM gate_records WHERE key LIKE 'idle/{an_hour_ago}%'"))
    assert pay(guard, "busy")
    forget_all(store)
    assert private_rows(store) == 0


def test_an_open_run_goes_on_with_what_is_left_of_its_budget(store):
    guard = monitor(store=store, budget={"max_steps": 2})
    with guard.run(conversation="talk") as state:
        assert guard.validate_action(ToolCall("pay", {"n": 0}), state)
        forget_all(store)
        codes = [guard.validate_action(ToolCall("pay", {"n": n}), state).code for n in (1, 2)]
    assert codes == [None, "STEPS_EXHAUSTED"]


def test_what_was_blocked_stays_blocked_and_says_why(store):
    guard = monitor(
        store=store,
        tools={"vault": {"effect": "read", "label": "secret"}, "mail": {"effect": "send"}, **ONCE},
        workflow={"start": "open", "states": {"open": {"close": "closed"}, "closed": {}}},
    )
    with guard.run(conversation="talk") as state:
        assert step(guard, state, "vault", "hunter2-hunter2")
    forget_all(store)
    for tool in ("mail", "close", "pay"):
        verdict = attempt(guard, tool, {"text": "hunter2-hunter2"}, conversation="talk")
        assert verdict.decision == "block" and not verdict.ends_run and "history is gone" in verdict.reason
    limited = monitor(store=store, barriers={"one": {"tools": ["page"], "limit": 1, "per": "conversation"}})
    verdict = attempt(limited, "page", {}, conversation="talk")
    assert verdict.code == "BARRIER_ERROR" and "history is gone" in verdict.reason
