"""CrewAI."""

from typing import Any

from crewai import BaseLLM
from crewai.tools import BaseTool, tool
from crewai.tools.structured_tool import CrewStructuredTool

from gate._monitor import GateMonitor
from gate.adapters._canary import Body, Path
from gate.adapters._discovery import instances, reachable
from gate.adapters._wrapped import cover
from gate.adapters.crewai.agent import SecureCrew
from gate.adapters.crewai.interception import install, name_of

__all__ = ["CANARIES", "install", "wrap"]


def wrap(agent: Any, monitor: GateMonitor, tools: list[Any]) -> SecureCrew:
    if not hasattr(agent, "kickoff"):
        raise TypeError(f"expected a Crew, an Agent or a Flow, not {type(agent).__name__}")
    parts = reachable(agent, tools)
    found = [*instances(parts, BaseTool), *instances(parts, CrewStructuredTool)]
    hosted = {name for model in instances(parts, BaseLLM) for name in getattr(model, "builtin_tools", None) or ()}
    inputs = {name_of(tool): getattr(tool.args_schema, "model_json_schema", dict) for tool in found}
    return SecureCrew(agent, monitor, cover(monitor, found, inputs, hosted))


def _native_mode(body: Body, args: dict[str, Any]) -> object:
    return tool(body).run(**args)


def _text_mode(body: Body, args: dict[str, Any]) -> object:
    return tool(body).to_structured_tool().invoke(args)


# A whole crew would print, and send telemetry, so these enter where its two executors do.
CANARIES: list[Path] = [_native_mode, _text_mode]
