"""The queue behaves alike in memory and on each store."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import attempt, config, recorder, refusal, step
from stores import LARGE, eventually

from gate import GateMonitor, HumanApprovalQueue, ToolCall

pytestmark = pytest.mark.parametrize("store", ["memory", "sqlite", "postgres"], indirect=True)


@pytest.fixture
def make(store):
    def make(tools=LARGE, **settings):
        guard = GateMonitor(
            config(tools=tools, **settings, **({"store": store} if store else {})), HumanApprovalQueue()
        )
        return guard, guard.approval_queue

    return make


@pytest.fixture
def background():
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit


def ask(guard, state, amount=500):
    verdict = guard.validate_action(ToolCall("pay", {"amount": amount}), state)
    assert verdict.escalated and verdict.request_id
    return verdict


def test_a_request_shows_what_the_approver_needs(make):
    guard, queue = make()
    with guard.run("Pay the rent", "chat", "acme", {"user": "ada"}) as state:
        step(guard, state, "balance", account="main")
        ask(guard, state)
    (request,) = queue.get_pending_requests()
    assert (request.tool_name, request.tool_args, request.rules) == ("pay", {"amount": 500}, ["large"])
    assert (request.request, request.conversation, request.tenant_id) == ("Pay the rent", "chat", "acme")
    assert request.recent_calls == [{"tool_name": "balance", "tool_args": {"account": "main"}}]
    assert (request.expires_at - request.created_at).total_seconds() == 300
    assert queue.get_pending_requests("globex") == []


def test_an_approval_runs_the_call_once_while_others_go_on(make, background, ran):
    guard, queue = make()
    pay = recorder(guard, ran, "pay")

    def twice():
        with guard.run():
            return pay(amount=500), refusal(pay, amount=500).code

    waiting = background(twice)
    (first,) = eventually(queue.get_pending_requests)
    assert attempt(guard, "pay", {"amount": 5}) is None and ran == []
    assert queue.approve(first.request_id, "grace", "checked")
    (second,) = eventually(queue.get_pending_requests)
    assert ran == ["pay"] and not queue.approve(first.request_id, "grace")
    queue.cancel(second.request_id)
    assert waiting.result() == ("ok", "APPROVAL_CANCELLED") and ran == ["pay"]
    used = queue.get_request(first.request_id)
    assert (used.status, used.approver_id, used.note) == ("used", "grace", "checked")


def test_an_approval_is_bound_to_its_tenant_conversation_and_arguments(make):
    guard, queue = make()
    with guard.run(conversation="chat", tenant_id="acme") as state:
        queue.approve(ask(guard, state).request_id, "grace")
        ask(guard, state, 501)
    for conversation, tenant in (("other", "acme"), ("chat", "globex")):
        with guard.run(conversation=conversation, tenant_id=tenant) as state:
            ask(guard, state)
    assert attempt(guard, "pay", {"amount": 500}, conversation="chat", tenant_id="acme") is None


def test_a_rejected_call_is_not_asked_again_in_its_run(make, ran):
    guard, queue = make()
    queue.subscribe(lambda request: queue.reject(request.request_id, "grace", "too much"))
    pay = recorder(guard, ran, "pay")
    with guard.run(conversation="chat"):
        first, second = refusal(pay, amount=500), refusal(pay, amount=500)
    assert first.code == second.code == "APPROVAL_REJECTED" and "too much" in first.message
    assert first.request_id == second.request_id and ran == []


def test_a_request_expires_when_its_rule_says(make):
    guard, queue = make({"pay": {"escalate_if": {"large": {"expr": "true", "expires": 0.05}}}})
    verdict = attempt(guard, "pay", {})
    assert verdict.code == "APPROVAL_EXPIRED" and not queue.approve(verdict.request_id, "late")


def test_a_full_queue_refuses_only_its_own_tenant(make):
    guard, _ = make(approvals={"max_pending": 1})
    with guard.run() as state:
        ask(guard, state)
    assert attempt(guard, "pay", {"amount": 600}).code == "APPROVAL_QUEUE_FULL"
    with guard.run(tenant_id="other") as state:
        ask(guard, state)


def test_an_approved_call_is_decided_again(make):
    guard, queue = make({"pay": {**LARGE["pay"], "require": {"open": '!called("freeze")'}}})
    with guard.run() as state:
        verdict = ask(guard, state)
        step(guard, state, "freeze")
        queue.approve(verdict.request_id, "grace")
        assert guard.wait_for_approval(verdict).code == "PRECONDITION_FAILED"


def test_an_approval_waives_only_the_rules_that_were_shown(make):
    guard, queue = make({"pay": {"escalate_if": {"large": "args.amount > 100", "alarm": 'called("alarm")'}}})
    with guard.run() as state:
        first = ask(guard, state)
        step(guard, state, "alarm")
        queue.approve(first.request_id, "grace")
        second = ask(guard, state)
        assert sorted(queue.get_request(second.request_id).rules) == ["alarm", "large"]
        queue.approve(second.request_id, "grace")
        assert guard.wait_for_approval(second).is_allowed


def test_racing_approvers_give_one_outcome(make, background):
    guard, queue = make()
    for _ in range(10):
        waiting = background(attempt, guard, "pay", {"amount": 500})
        (request,) = eventually(queue.get_pending_requests)
        start = threading.Barrier(4)

        def answer(decide, request=request, start=start):
            start.wait()
            return decide(request.request_id, "someone")

        won = [race.result() for race in [background(answer, decide) for decide in [queue.approve, queue.reject] * 2]]
        assert sum(won) == 1 and (waiting.result() is None) == (won[0] or won[2])


def test_async_waits_take_no_thread_each_and_a_cancelled_one_withdraws_its_request(make, ran):
    guard, queue = make()

    @guard.tool
    async def pay(amount):
        ran.append(amount)

    async def run(amount):
        async with guard.run():
            await pay(amount)

    async def main():
        threads = threading.active_count()
        tasks = [asyncio.create_task(run(101 + n)) for n in range(60)]
        while len(requests := queue.get_pending_requests()) < 60:
            await asyncio.sleep(0.01)
        assert threading.active_count() < threads + 40
        await asyncio.sleep(0.1)
        tasks[0].cancel()
        await asyncio.wait(tasks[:1])
        assert sum(queue.approve(request.request_id, "grace") for request in requests) == 59
        await asyncio.gather(*tasks[1:])

    asyncio.run(main())
    assert sorted(ran) == list(range(102, 161))


def test_a_callback_hears_its_tenants_requests_masked(make):
    guard, queue = make({"pay": {"escalate_if": {"always": "true"}}}, approvals={"expires": 0.2})
    heard = []
    queue.subscribe(heard.append, tenants=["acme"])
    for tenant in ("globex", "acme"):
        assert attempt(guard, "pay", {"password": "hunter2"}, tenant_id=tenant).code == "APPROVAL_EXPIRED"
    eventually(lambda: len(heard) == 2)
    assert [(request.tenant_id, request.status) for request in heard] == [("acme", "pending"), ("acme", "expired")]
    assert "hunter2" not in repr(heard)
