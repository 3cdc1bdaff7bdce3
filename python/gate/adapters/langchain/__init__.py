"""LangChain and LangGraph, which share their tools and their way of calling them."""

from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any

from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.tools import BaseTool, tool
from langchain_core.utils.function_calling import convert_to_openai_function
from langsmith import tracing_context

from gate._monitor import GateMonitor
from gate.adapters._canary import Body, Path
from gate.adapters._discovery import instances, reachable
from gate.adapters._wrapped import cover
from gate.adapters.langchain.agent import SecureAgent
from gate.adapters.langchain.interception import install

__all__ = ["CANARIES", "install", "wrap"]


def wrap(agent: Any, monitor: GateMonitor, tools: list[Any]) -> SecureAgent:
    if not isinstance(agent, Runnable):
        raise TypeError(f"expected a runnable agent, not {type(agent).__name__}; compile a StateGraph first")
    parts = reachable(agent, tools)
    found: list[BaseTool] = instances(parts, BaseTool)
    names = {tool.name for tool in found}
    for given in tools:
        if not isinstance(given, BaseTool) and getattr(given, "__name__", "") not in names:
            raise TypeError(f"tools= takes LangChain tools, not {type(given).__name__}; use @tool or @monitor.tool")
    inputs = {tool.name: partial(_input_schema, tool) for tool in found}
    return SecureAgent(agent, monitor, cover(monitor, found, inputs, set(_hosted(parts)) - names))


def _input_schema(tool: BaseTool) -> Any:
    return convert_to_openai_function(tool).get("parameters", {})


def _hosted(parts: list[Any]) -> Iterator[str]:
    """A provider's tool is a dict, bound to a model or given to `create_agent`, that is no function's schema."""
    offered = [binding.kwargs.get("tools") for binding in instances(parts, RunnableBinding)]
    for function in instances(parts, FunctionType):
        if "default_tools" in (names := function.__code__.co_freevars) and function.__closure__:
            offered.append(function.__closure__[names.index("default_tools")].cell_contents)
    schema_keys = {"function", "function_declarations", "input_schema", "parameters", "properties", "toolSpec"}
    for spec in (spec for specs in offered for spec in specs or () if isinstance(spec, dict)):
        if spec and not schema_keys & spec.keys() and spec.get("type") not in ("custom", "function"):
            yield str(spec.get("name") or spec.get("type") or next(iter(spec)))


def _sync(body: Body, args: dict[str, Any]) -> None:
    with tracing_context(enabled=False):
        tool(body).invoke(args)


async def _async(body: Body, args: dict[str, Any]) -> None:
    with tracing_context(enabled=False):
        await tool(body).ainvoke(args)


CANARIES: list[Path] = [_sync, _async]
