"""Real agents on a scripted model."""

import asyncio

from helpers import config
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from examples.scripted_model import ScriptedModel
from gate import wrap_agent

ASK = {"messages": [("user", "go")]}
SMALL = {"pay": {"require": {"small": "args.amount <= 100"}}}


def payer(ran, name="pay", asynchronous=False):
    def pay(amount: int, currency: str = "USD") -> str:
        ran.append(amount)
        return f"paid {amount}"

    async def apay(amount: int, currency: str = "USD") -> str:
        return pay(amount)

    return StructuredTool.from_function(pay, apay if asynchronous else None, name=name, description="Pays.")


def paying(*amounts):
    return [("pay", {"amount": amount}) for amount in amounts]


def prebuilt(tools, *turns, **options):
    return create_agent(ScriptedModel(script=lambda _: turns), tools, **options)


def handmade(tools, *turns, checkpointer=None, **options):
    model = ScriptedModel(script=lambda _: turns)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools, **options))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(checkpointer)


def one_node(node):
    return StateGraph(MessagesState).add_node("node", node).add_edge(START, "node").compile()


def secured(agent, **settings):
    return wrap_agent(agent, "langgraph", config(**{"tools": SMALL, **settings}))


def answers(reply):
    return [message for message in reply["messages"] if isinstance(message, ToolMessage)]


def collect(stream):
    async def gather():
        return [item async for item in stream]

    return asyncio.run(gather())
