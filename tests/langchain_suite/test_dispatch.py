"""Every way into an agent, and every way from it to a tool's body."""

import asyncio
import copy
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from graphs import ASK, SMALL, answers, collect, handmade, one_node, payer, paying, prebuilt, secured
from helpers import config, monitor, refusal
from langchain.agents.middleware import AgentMiddleware, ToolRetryMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool, StructuredTool, Tool, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command, Send

import gate
from gate import PolicyError

ENTRIES = {
    "invoke": lambda agent: agent.invoke(ASK),
    "ainvoke": lambda agent: asyncio.run(agent.ainvoke(ASK)),
    "stream": lambda agent: list(agent.stream(ASK)),
    "astream": lambda agent: collect(agent.astream(ASK, stream_mode="messages")),
    "astream_events": lambda agent: collect(agent.astream_events(ASK)),
    "stream_events v3": lambda agent: agent.stream_events(ASK, version="v3").output,
    "batch": lambda agent: agent.batch([ASK]),
    "abatch": lambda agent: asyncio.run(agent.abatch([ASK])),
    "batch_as_completed": lambda agent: list(agent.batch_as_completed([ASK])),
    "with_config": lambda agent: agent.with_config(tags=["t"]).invoke(ASK),
    "pipe": lambda agent: list((RunnableLambda(lambda _: ASK) | agent).stream("go")),
    "as a node": lambda agent: one_node(agent).invoke(ASK),
}


@pytest.mark.filterwarnings("ignore:.*v3")
@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("build", [prebuilt, handmade])
@pytest.mark.parametrize("timeout", [{}, {"timeout_seconds": 60}], ids=["", "deadline"])
def test_each_entry_point_allows_and_blocks(ran, entry, build, timeout):
    agent = secured(build([payer(ran, asynchronous=True)], paying(5), paying(900)), **timeout)
    assert refusal(ENTRIES[entry], agent).details["rule"] == "small"
    assert ran == [5]


@pytest.mark.parametrize("entry", ["invoke", "ainvoke"])
@pytest.mark.parametrize("build", [prebuilt, handmade])
def test_the_model_is_told_and_every_parallel_call_gets_an_answer(ran, entry, build):
    reply = ENTRIES[entry](secured(build([payer(ran)], paying(1, 900, 2)), on_block="tell_model"))
    told = {message.tool_call_id: message.status for message in answers(reply)}
    assert [told[call["id"]] for call in reply["messages"][1].tool_calls] == ["success", "error", "success"]
    assert sorted(ran) == [1, 2]


@pytest.mark.parametrize("entry", ["invoke", "ainvoke"])
@pytest.mark.parametrize(
    "build",
    [
        functools.partial(handmade, handle_tool_errors=True),
        functools.partial(prebuilt, middleware=[ToolRetryMiddleware(initial_delay=0)]),
    ],
)
def test_error_handlers_neither_swallow_a_refusal_nor_repeat_a_withheld_call(ran, entry, build):
    agent = secured(build([payer(ran)], paying(5)), tools={"pay": {"ensure": {"never": "false"}}})
    assert refusal(ENTRIES[entry], agent).post_execution
    assert ran == [5]


def test_a_model_that_keeps_retrying_is_stopped(ran):
    agent = secured(handmade([payer(ran)], *[paying(900)] * 100, handle_tool_errors=True), on_block="tell_model")
    assert refusal(agent.invoke, ASK).ends_run
    assert ran == []


def test_rules_see_validated_arguments_and_not_injected_ones(ran):
    @tool
    def pay(
        amount: int,
        state: Annotated[dict, InjectedState],
        runtime: ToolRuntime,
        config: RunnableConfig,
        note: str = "x",
    ):
        """Pays."""
        ran.append((amount, len(state["messages"]), runtime.tool_call_id is not None, "configurable" in config))

    rules = {"pay": {"require": {"exact": 'args == {"amount": 5, "note": "x"}'}, "ensure": {"quiet": "true"}}}
    secured(prebuilt([pay], [("pay", {"amount": "5", "unknown": 1})]), tools=rules).invoke(ASK)
    assert ran == [(5, 2, True, True)]


def subclass(ran):
    class Base(BaseTool):
        name: str = "pay"
        description: str = "Pays."

        def _run(self, amount: int, run_manager=None):
            ran.append(amount)

    class Pay(Base):
        def _run(self, amount: int, run_manager=None):
            assert run_manager is not None
            return super()._run(amount)

        async def _arun(self, amount: int, run_manager=None):
            return await asyncio.get_running_loop().run_in_executor(None, self._run, amount, run_manager)

    return Pay()


def own_invoke(ran):
    class Pay(BaseTool):
        name: str = "pay"
        description: str = "Pays."

        def _run(self, amount: int):
            raise NotImplementedError

        def invoke(self, input, config=None, **kwargs):
            ran.append(input["args"]["amount"])
            return ToolMessage("paid", tool_call_id=input["id"])

        async def ainvoke(self, input, config=None, **kwargs):
            return self.invoke(input)

    return Pay()


def json_schema(ran):
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    body = lambda **args: (ran.append(args["amount"]), "artifact")  # noqa: E731
    return StructuredTool(name="pay", args_schema=schema, func=body, response_format="content_and_artifact")


def decorated(ran):
    @tool
    @monitor([]).tool
    def pay(amount: int):
        """Pays."""
        ran.append(amount)

    return pay


@pytest.mark.parametrize("entry", ["invoke", "ainvoke"])
@pytest.mark.parametrize("make", [payer, subclass, own_invoke, json_schema, decorated])
def test_each_kind_of_tool_is_decided_once(ran, make, entry):
    agent = secured(prebuilt([make(ran)], paying(5), paying(900)), on_block="tell_model")
    with agent.monitor.run() as state:
        reply = ENTRIES[entry](agent)
    assert (ran, state.step_count, [message.status for message in answers(reply)]) == ([5], 1, ["success", "error"])


def test_a_single_input_tool_has_one_name_for_its_argument(ran):
    search = Tool("search", ran.append, "Searches.")
    agent = secured(prebuilt([search]), tools={"search": {"require": {"short": "size(args.tool_input) < 3"}}})
    with agent.monitor.run():
        for call in (search.invoke, search.func, lambda text: search.invoke({"__arg1": text})):
            call("ok")
            assert refusal(call, "too long").code == "PRECONDITION_FAILED"
    assert ran == ["ok"] * 3


def in_subgraph(ran, amount):
    graph = StateGraph(MessagesState).add_node("inner", prebuilt([payer(ran)], paying(amount)))
    return graph.add_conditional_edges(START, lambda state: [Send("inner", state)]).compile()


def inside_a_tool(ran, amount):
    @tool
    def delegate():
        """Builds another agent."""
        return prebuilt([payer(ran)], paying(amount)).invoke(ASK)["messages"][-1].text

    return prebuilt([delegate], [("delegate", {})])


def added_late(ran, amount):
    class Late(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=payer(ran)))

    return prebuilt([payer([], "other")], paying(amount), middleware=[Late()])


def by_hand(call):
    return lambda ran, amount: one_node(lambda _: call(payer(ran, asynchronous=True), amount) and {})


@pytest.mark.parametrize(
    "build",
    [
        in_subgraph,
        inside_a_tool,
        added_late,
        by_hand(lambda pay, amount: pay.invoke({"amount": amount})),
        by_hand(lambda pay, amount: pay.func(amount)),
        by_hand(lambda pay, amount: asyncio.run(pay.coroutine(amount=amount))),
        by_hand(lambda pay, amount: pay._run(amount=amount, config={})),
    ],
)
def test_no_path_to_a_body_escapes(ran, build):
    secured(build(ran, 5)).invoke(ASK)
    assert refusal(secured(build(ran, 900)).invoke, ASK).details["rule"] == "small"
    assert ran == [5]


def test_known_tools_are_marked_and_refused_outside_a_run(ran):
    found, in_closure, listed, stranger = (payer(ran, name) for name in ("found", "in_closure", "listed", "stranger"))
    graph = StateGraph(MessagesState).add_node("a", prebuilt([found])).add_node("b", lambda _: in_closure.invoke({}))
    agent = gate.wrap_agent(graph.add_edge(START, "a").compile(), "langchain", config(), tools=[listed])
    assert agent.coverage().guarded == ["found", "in_closure", "listed"]
    for known in (found, in_closure, listed, copy.deepcopy(found)):
        assert known._gate_enforcement is agent.monitor
        assert refusal(known.invoke, {"amount": 1}).code == refusal(known.func, 1).code == "NO_RUN"
    with agent.monitor.run(), ThreadPoolExecutor() as pool:
        assert refusal(pool.submit(found.invoke, {"amount": 1}).result).code == "NO_RUN"
    assert ran == [] and not hasattr(stranger, "_gate_enforcement")
    stranger.invoke({"amount": 2})
    with gate.unguarded():
        found.invoke({"amount": 3})
    assert ran == [2, 3]


def test_wrapping_again_leaves_one_decision_to_the_current_monitor(ran):
    graph = prebuilt([payer(ran)], paying(900))
    strict = secured(graph)
    lenient = secured(secured(graph), tools={})
    with lenient.monitor.run() as state:
        lenient.invoke(ASK)
    refusal(strict.invoke, ASK)
    assert (ran, state.step_count) == ([900], 1)


def test_a_tools_own_exception_is_unchanged():
    error = KeyError("boom")

    @tool
    def fail():
        """Fails."""
        raise error

    with pytest.raises(KeyError) as caught:
        secured(prebuilt([fail], [("fail", {})])).invoke(ASK)
    assert caught.value is error


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: gate.wrap_agent(prebuilt([]), "langraph", config()), ValueError, "expected one of"),
        (lambda: gate.wrap_agent(prebuilt([]), "langgraph"), TypeError, "config"),
        (lambda: gate.wrap_agent(StateGraph(MessagesState), "langgraph", config()), TypeError, "compile"),
        (lambda: gate.wrap_agent(prebuilt([]), "langgraph", config(tools=SMALL), tools=[print]), TypeError, "@tool"),
    ],
)
def test_a_wrong_use_of_wrap_agent_says_what_to_do(call, error, says):
    with pytest.raises(error, match=says):
        call()


def test_retrying_an_outer_tool_does_not_repeat_a_withheld_inner_call(ran):
    outer = tool("outer", description="Pays.")(lambda: payer(ran).invoke({"amount": 5}))
    graph = prebuilt([outer], [("outer", {})], middleware=[ToolRetryMiddleware(initial_delay=0)])
    assert refusal(secured(graph, tools={"pay": {"ensure": {"never": "false"}}}).invoke, ASK).post_execution
    assert ran == [5]


def test_a_refusal_in_a_task_group_is_raised_as_itself(ran):
    async def node(_):
        async with asyncio.TaskGroup() as group:
            call = {"type": "tool_call", "id": "1", "name": "pay", "args": {"amount": 900}}
            group.create_task(payer(ran).ainvoke(call))

    assert refusal(ENTRIES["ainvoke"], secured(one_node(node))).details["rule"] == "small"
    assert ran == []


def test_validation_cannot_hide_a_boolean_or_a_default(ran):
    assert refusal(secured(prebuilt([payer(ran)], paying(True))).invoke, ASK).code == "INVALID_ARGUMENTS"
    pay = StructuredTool(name="pay", args_schema={"properties": {}}, func=lambda amount=900: ran.append(amount))
    assert refusal(secured(prebuilt([pay], [("pay", {})])).invoke, ASK).code == "PRECONDITION_FAILED"
    assert ran == []


@pytest.mark.parametrize("shape", [lambda message: message, lambda message: Command(update={"messages": [message]})])
def test_a_tool_that_reports_an_error_was_not_called(shape):
    @tool
    def lookup(runtime: ToolRuntime):
        """Fails politely."""
        return shape(ToolMessage("not found", tool_call_id=runtime.tool_call_id, status="error"))

    agent = secured(prebuilt([lookup], [("lookup", {})]))
    with agent.monitor.run() as state:
        agent.invoke(ASK)
    assert (state.step_count, state.tool_history) == (1, [])


@pytest.mark.parametrize("bound", [False, True])
def test_a_providers_tool_must_be_acknowledged(bound):
    search = {"type": "web_search"}
    model = RunnableLambda(lambda state, **_: state).bind(tools=[search, {"type": "function", "function": {}}])
    agent = one_node(model) if bound else prebuilt([search])
    with pytest.raises(PolicyError, match=r"unguarded_tools: \[web_search\]"):
        secured(agent)
    assert list(secured(agent, unguarded_tools=["web_search"]).coverage().unguarded) == ["web_search"]
