"""LangChain and LangGraph, which share their tools and their way of calling them."""

from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

from gate._monitor import GateMonitor
from gate.adapters.langchain.agent import SecureAgent
from gate.adapters.langchain.discovery import find_tools
from gate.adapters.langchain.interception import install, mark


def wrap(agent: Any, monitor: GateMonitor, tools: list[Any]) -> SecureAgent:
    if isinstance(agent, SecureAgent):
        agent, tools = agent.agent, [*agent._tools, *tools]
    if not isinstance(agent, Runnable):
        raise TypeError(f"expected a runnable agent, not {type(agent).__name__}; compile a StateGraph first")
    found = find_tools(agent, tools)
    for tool in tools:
        if not isinstance(tool, BaseTool) and not any(
            getattr(t, "name", None) == getattr(tool, "__name__", "") for t in found
        ):
            raise TypeError(f"tools= takes LangChain tools, not {type(tool).__name__}; use @tool or @monitor.tool")
    install()
    for tool in found:
        mark(tool, monitor)
    return SecureAgent(agent, monitor, found)
