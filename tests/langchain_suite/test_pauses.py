"""Escalations in a graph with a checkpointer."""

import asyncio

import pytest
from agents import ASK, answers, handmade, payer, paying, prebuilt
from helpers import config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from stores import LARGE, command, output, process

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


def test_with_no_checkpointer_the_call_waits(ran):
    queue = HumanApprovalQueue()
    queue.subscribe(lambda request: queue.approve(request.request_id, "grace"))
    secure = wrap_agent(prebuilt([payer(ran)], paying(500)), "langgraph", config(tools=LARGE), approval_queue=queue)
    assert answers(secure.invoke(ASK))[0].text == "paid 500" and ran == [500]


def test_a_new_process_resumes_with_the_tenant_context_and_budget(store, tmp_path):
    script = """
        from agents import *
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
