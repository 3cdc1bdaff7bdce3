"""`forget_after`."""

import time

from helpers import monitor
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


def test_an_open_run_ends_and_gets_no_new_budget(store):
    guard, codes = monitor(store=store, budget={"max_steps": 1}), []
    with guard.run(conversation="talk") as state:
        codes.append(guard.validate_action(ToolCall("pay", {"n": 1}), state).code)
        forget_all(store)
        codes.append(guard.validate_action(ToolCall("pay", {"n": 2}), state).code)
    assert codes == [None, "RUN_ENDED"]
