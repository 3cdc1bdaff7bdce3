"""The OpenAI Agents SDK."""

from typing import Any

from agents import Agent, RunConfig, Runner, function_tool
from agents.exceptions import UserError
from agents.testing import ScriptedModel, assistant_message, function_call

from gate._errors import ToolExecutionBlocked
from gate._monitor import GateMonitor
from gate.adapters._canary import Body, Path
from gate.adapters._discovery import instances, reachable
from gate.adapters._wrapped import cover
from gate.adapters.openai_agents import functions, others
from gate.adapters.openai_agents.agent import SecureAgent


def install() -> None:
    functions.install()
    others.install()


def wrap(agent: Any, monitor: GateMonitor, tools: list[Any]) -> SecureAgent:
    if not isinstance(agent, Agent):
        raise TypeError(f"expected an agents.Agent, not {type(agent).__name__}")
    agents = instances(reachable(agent), Agent)
    found = [*tools, *(tool for agent in agents for tool in agent.tools)]
    local = [tool for tool in found if others.is_local(tool)]
    inputs = {others.name_of(tool): getattr(tool, "params_json_schema", {}).copy for tool in local}
    inputs |= {others.handoff_name(target): dict for agent in agents for target in agent.handoffs}
    return SecureAgent(agent, monitor, cover(monitor, local, inputs, others.hosted(found)))


async def _through_runner(body: Body, args: dict[str, Any]) -> None:
    model = ScriptedModel([[function_call("canary", args, call_id="canary")], [assistant_message("done")]])
    try:
        await Runner.run(
            Agent("canary", model=model, tools=[function_tool(body)]),
            "check",
            run_config=RunConfig(tracing_disabled=True),
        )
    except UserError as error:
        if not isinstance(error.__cause__, ToolExecutionBlocked):
            raise


CANARIES: list[Path] = [_through_runner]
