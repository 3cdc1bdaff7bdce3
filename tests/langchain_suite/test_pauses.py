"""Escalations in a graph with a checkpointer."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from graphs import ASK, answers, handmade, payer, paying, prebuilt
from helpers import config
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from stores import LARGE, command, eventually, output, process

from gate import HumanApprovalQueue, wrap_agent

THREAD = {"configurable": {"thread_id": "t"}}
WAKE = Command(resume=True)


@pytest.fixture(params=[prebuilt, handmade])
def build(request, ran):
    def build(*turns, **settings):
        agent = request.param([payer(ran)], *turns, checkpointer=InMemorySaver())
        policy = config(**{"tools": LARGE, "on_block": "tell_model", **settings})
        return wrap_agent(agent, "langgraph", policy, approval_queue=HumanApprovalQueue())

    return build


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda secure, input: secure.invoke(input, THREAD)
    return lambda secure, input: asyncio.run(secure.ainvoke(input, THREAD))


def test_each_answer_reaches_only_its_own_call_and_nothing_runs_twice(build, invoke, ran):
    secure = build(paying(5, 500, 600))
    queue = secure.approval_queue
    assert invoke(secure, ASK)["__interrupt__"][0].value["type"] == "gate_approval"
    assert "__interrupt__" in invoke(secure, WAKE) and ran == [5]
    ids = {request.tool_args["amount"]: request.request_id for request in queue.get_pending_requests()}
    queue.approve(ids[600], "grace")
    assert "__interrupt__" in invoke(secure, WAKE) and ran == [5, 600]
    queue.reject(ids[500], "grace")
    reply = invoke(secure, None)
    assert [message.status for message in answers(reply)] == ["success", "error", "success"]
    assert ran == [5, 600] and queue.get_pending_requests() == []


def test_equal_calls_need_an_approval_each(build, invoke, ran):
    secure = build(paying(500, 500))
    invoke(secure, ASK)
    first, _ = secure.approval_queue.get_pending_requests()
    secure.approval_queue.approve(first.request_id, "grace")
    assert "__interrupt__" in invoke(secure, WAKE) and "__interrupt__" in invoke(secure, WAKE) and ran == [500]


def test_a_new_message_cancels_the_request_and_answers_the_call(build, invoke, ran):
    secure = build(paying(500))
    first = invoke(secure, ASK)["__interrupt__"][0].value["request_id"]
    reply = invoke(secure, {"messages": [("user", "never mind")]})
    assert not secure.approval_queue.approve(first, "grace") and ran == []
    assert [message.type for message in reply["messages"][:4]] == ["human", "ai", "tool", "human"]


def test_a_new_message_tells_the_model_which_calls_ran(build, invoke):
    secure = build(paying(5, 500))
    invoke(secure, ASK)
    told = answers(invoke(secure, {"messages": [("user", "never mind")]}))[:2]
    assert [(message.status, message.text == "paid 5") for message in told] == [("success", True), ("error", False)]


def pausing(*tools):
    graph = handmade(list(tools), [*paying(500), ("mail", {})], paying(600), checkpointer=InMemorySaver())
    return wrap_agent(graph, "langgraph", config(tools=LARGE), approval_queue=HumanApprovalQueue())


def test_resumes_cannot_overtake_the_pause_or_each_other(ran):
    @tool
    def mail() -> str:
        """Takes its time."""
        ran.append("mail")
        time.sleep(0.3)
        return "sent"

    secure = pausing(payer(ran), mail)
    with ThreadPoolExecutor(3) as pool:
        pool.submit(secure.invoke, ASK, THREAD)
        (request,) = eventually(secure.approval_queue.get_pending_requests)
        secure.approval_queue.approve(request.request_id, "grace")
        assert all(pool.map(lambda _: secure.invoke(None, THREAD), range(2)))
    assert ran == ["mail", 500]
    assert [request.tool_args["amount"] for request in secure.approval_queue.get_pending_requests()] == [600]


def test_a_resume_that_fails_can_be_retried_as_the_same_run(ran):
    @tool
    def mail() -> str:
        """Mails."""
        ran.append("mail")
        return "sent"

    @tool
    def pay(amount: int) -> str:
        """Fails the first time."""
        ran.append(amount)
        if ran.count(amount) == 1:
            raise ConnectionError
        return "paid"

    secure = pausing(pay, mail)
    queue = secure.approval_queue
    with secure.monitor.run(tenant_id="acme"):
        queue.approve(secure.invoke(ASK, THREAD)["__interrupt__"][0].value["request_id"], "grace")
    with pytest.raises(ConnectionError):
        secure.invoke(None, THREAD)
    queue.approve(secure.invoke(None, THREAD)["__interrupt__"][0].value["request_id"], "grace")
    secure.invoke(None, THREAD)
    secure.update_state(THREAD, {}, as_node="model")
    secure.invoke(None, THREAD)
    assert ran == ["mail", 500, 500] and {request.tenant_id for request in queue.get_pending_requests()} == {"acme"}


def test_with_no_checkpointer_the_call_waits(ran):
    queue = HumanApprovalQueue()
    queue.subscribe(lambda request: queue.approve(request.request_id, "grace"))
    secure = wrap_agent(prebuilt([payer(ran)], paying(500)), "langgraph", config(tools=LARGE), approval_queue=queue)
    assert answers(secure.invoke(ASK))[0].text == "paid 500" and ran == [500]


def test_a_new_process_resumes_with_the_tenant_context_and_budget(store, tmp_path):
    script = """
        from graphs import *
        from langgraph.checkpoint.sqlite import SqliteSaver
        rules = {"escalate_if": {"large": "args.amount > 100"}, "require": {"who": "context.user == 'ada'"}}
        ran, thread = [], {"configurable": {"thread_id": "t"}}
        with SqliteSaver.from_conn_string(args[0]) as saver:
            graph = handmade([payer(ran)], paying(5, 500), paying(6), checkpointer=saver)
            secure = secured(graph, tools={"pay": rules}, store=store, budget={"max_steps": 2}, require_tenant=True)
            if args[1] == "ask":
                with secure.monitor.run(tenant_id="acme", context={"user": "ada"}):
                    print(secure.invoke(ASK, thread)["__interrupt__"][0].value["request_id"])
            else:
                try:
                    secure.invoke(None, thread)
                except Exception as refusal:
                    print(refusal.result.code)
        print(*ran)
    """
    request_id, ran = output(process(script, store, str(tmp_path / "graph.db"), "ask")).split()
    assert ran == "5" and command(store, "approvals", "approve", request_id).returncode == 0
    assert output(process(script, store, str(tmp_path / "graph.db"), "resume")).split() == ["STEPS_EXHAUSTED", "500"]
