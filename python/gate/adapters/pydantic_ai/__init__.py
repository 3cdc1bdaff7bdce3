"""Pydantic AI."""

from typing import Any

from pydantic_ai import Agent, Tool
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.native_tools import AbstractNativeTool

from gate._monitor import GateMonitor
from gate.adapters._canary import Body, Path
from gate.adapters._discovery import instances, reachable
from gate.adapters._wrapped import cover
from gate.adapters.pydantic_ai.agent import SecureAgent
from gate.adapters.pydantic_ai.interception import hosted, install

__all__ = ["CANARIES", "install", "wrap"]


def wrap(agent: Any, monitor: GateMonitor, tools: list[Any]) -> SecureAgent:
    if not isinstance(agent, AbstractAgent):
        raise TypeError(f"expected a Pydantic AI agent, not {type(agent).__name__}")
    parts = reachable(agent, tools)
    found = instances(parts, Tool)
    functions = instances(parts, FunctionSchema)
    names = {id(tool.function_schema): tool.name for tool in found}
    inputs = {names.get(id(function), function.name): function.json_schema.copy for function in functions}
    marked = [*found, *functions]
    return SecureAgent(agent, monitor, cover(monitor, marked, inputs, hosted(instances(parts, AbstractNativeTool))))


async def _through_agent(body: Body, args: dict[str, Any]) -> None:
    def model(messages: list[ModelMessage], _: object) -> ModelResponse:
        return ModelResponse([ToolCallPart("canary", args) if len(messages) == 1 else TextPart("done")])

    agent = Agent(FunctionModel(model), tools=[Tool(body)], name="canary")
    agent.instrument = False
    await agent.run("check")


CANARIES: list[Path] = [_through_agent]
