"""Each framework behind one interface: an agent from plain functions and a script, and its reply as text."""

import asyncio

from helpers import HAS_CREWAI

from gate import wrap_agent


class Driver:
    def wrap(self, tools, turns, config, **options):
        return wrap_agent(self.agent([self.tool(tool) for tool in tools], turns), self.name, config, **options)

    def ask(self, agent, request="go"):
        return self.reply(self.invoke(agent, request))

    def aask(self, agent, request="go"):
        return self.reply(asyncio.run(self.ainvoke(agent, request)))


class LangGraph(Driver):
    name = "langgraph"

    def tool(self, function):
        from langchain_core.tools import tool

        return tool(function)

    def agent(self, tools, turns):
        from graphs import handmade

        return handmade(tools, *turns)

    def invoke(self, agent, request):
        return agent.invoke({"messages": [("user", request)]})

    def ainvoke(self, agent, request):
        return agent.ainvoke({"messages": [("user", request)]})

    def reply(self, output):
        return "\n".join(message.text for message in output["messages"] if message.type == "tool")

    def add(self, agent, tool):
        agent.nodes["tools"].bound.tools_by_name[tool.name] = tool

    def call(self, tool, args):
        return tool.invoke(args)


class LangChain(LangGraph):
    name = "langchain"

    def agent(self, tools, turns):
        from graphs import prebuilt

        return prebuilt(tools, *turns)


class OpenAIAgents(Driver):
    name = "openai-agents"

    def tool(self, function):
        from agents import function_tool

        return function_tool(function)

    def agent(self, tools, turns):
        from agents import Agent

        from examples.frameworks.openai_agent import scripted

        return Agent("test", model=scripted(turns), tools=tools)

    def invoke(self, agent, request):
        from agents import Agent, Runner

        return Runner.run_sync(agent, request) if isinstance(agent, Agent) else agent.run_sync(request)

    def ainvoke(self, agent, request):
        return agent.invoke(request)

    def reply(self, output):
        return output.final_output

    def add(self, agent, tool):
        agent.tools.append(tool)

    def call(self, tool, args):
        import json

        from agents.tool_context import ToolContext

        context = ToolContext(None, tool_name=tool.name, tool_call_id="direct", tool_arguments=json.dumps(args))
        return asyncio.run(tool.on_invoke_tool(context, json.dumps(args)))


class PydanticAI(Driver):
    name = "pydantic-ai"

    def tool(self, function):
        from pydantic_ai import Tool

        return Tool(function)

    def agent(self, tools, turns):
        from pydantic_ai import Agent

        from examples.frameworks.pydantic_agent import scripted

        return Agent(scripted(turns), tools=tools)

    def invoke(self, agent, request):
        return asyncio.run(agent.run(request)) if type(agent).__name__ == "Agent" else agent.invoke(request)

    def ainvoke(self, agent, request):
        return agent.run(request)

    def reply(self, output):
        return output.output

    def add(self, agent, tool):
        agent._function_toolset.add_tool(tool)

    def call(self, tool, args):
        return asyncio.run(tool.function_schema.call(args, None))


class CrewAI(Driver):
    name = "crewai"

    def __init__(self, native):
        import examples.frameworks.crew as example

        self.example, self.native = example, native

    def tool(self, function):
        return self.example.tool(function)

    def agent(self, tools, turns, task=None, **options):
        worker = self.example.worker(tools, turns, self.native)
        task = self.example.Task(description="{request}", expected_output="Text", agent=worker, **task or {})
        return self.example.Crew(agents=[worker], tasks=[task], **options)

    def invoke(self, agent, request):
        # A crew holds its tasks' state, so CrewAI itself needs a copy for each concurrent run.
        return agent.copy().kickoff({"request": request})

    def ainvoke(self, agent, request):
        return agent.akickoff({"request": request})

    def reply(self, output):
        return output.raw

    def add(self, agent, tool):
        agent.agents[0].tools.append(tool)
        agent.tasks[0].tools = agent.agents[0].tools

    def call(self, tool, args):
        return tool.run(**args)


DRIVERS = (
    {"crewai-native": CrewAI(True), "crewai-text": CrewAI(False)}
    if HAS_CREWAI
    else {kind.name: kind() for kind in (LangGraph, LangChain, OpenAIAgents, PydanticAI)}
)
SMALL = {"pay": {"require": {"small": "args.amount <= 100"}}}
LARGE = {"pay": {"escalate_if": {"large": "args.amount > 100"}}}


def payer(ran):
    def pay(amount: int, currency: str = "USD") -> str:
        """Pays."""
        ran.append(amount)
        return f"paid {amount}"

    return pay


def paying(*amounts):
    return [("pay", {"amount": amount}) for amount in amounts]
