import asyncio
import sys
from pathlib import Path

import agents
import pytest
from agents import Agent, RunState, function_tool
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message
from drivers import LARGE, SMALL, payer, paying
from helpers import config, refusal
from openai.types import responses

from examples.frameworks.openai_agent import scripted
from gate import HumanApprovalQueue, PolicyError, wrap_agent

TELL = {"on_block": "tell_model"}


def secured(agent, queue=None, **settings):
    return wrap_agent(agent, "openai-agents", config(**{"tools": SMALL, **settings}), approval_queue=queue)


def bank(ran, *turns, **options):
    return Agent("bank", model=scripted(turns), tools=[function_tool(payer(ran), **options)])


def streamed(secure):
    async def read():
        return [event async for event in secure.run_streamed("go").stream_events()]

    return asyncio.run(read())


def test_streaming(ran):
    assert refusal(streamed, secured(bank(ran, paying(5), paying(900)))).tool_name == "pay"
    hidden = {"pay": {"ensure": {"quiet": "false"}}}
    assert "paid" not in repr(streamed(secured(bank(ran, paying(6)), tools=hidden, **TELL))) and ran == [5, 6]


def test_an_agent_as_a_tool_and_a_clone(ran):
    inner = bank(ran, paying(5), paying(900)).clone(name="clone").as_tool("bank", "Pays.")
    secure = secured(Agent("outer", model=scripted([[("bank", {"input": "pay"})]]), tools=[inner]))
    assert refusal(secure.run_sync, "go").tool_name == "pay" and ran == [5]
    assert secure.coverage().guarded == ["bank", "pay"]


def test_a_handoff_is_a_call_and_its_target_is_guarded(ran):
    def triage():
        target = bank(ran, [("transfer_to_bank", {})], paying(900))
        handoff = agents.handoff(target, on_handoff=lambda _: ran.append("handoff"))
        return Agent("triage", model=scripted([[("transfer_to_bank", {})]]), handoffs=[handoff])

    assert "not an allowed tool" in secured(triage(), allowed=["pay"], **TELL).run_sync("go").final_output and ran == []
    assert refusal(secured(triage()).run_sync, "go").tool_name == "pay" and ran == ["handoff"]


def test_mcp_tools(tmp_path):
    async def main():
        command = {
            "command": sys.executable,
            "args": [str(Path(__file__).with_name("mcp_server.py")), str(tmp_path / "ran")],
        }
        async with MCPServerStdio(command, client_session_timeout_seconds=60) as server:
            agent = Agent("bank", model=scripted([paying(5, 900, "900")]), mcp_servers=[server])
            return await secured(agent, **TELL).invoke("go")

    assert asyncio.run(main()).final_output.count("Blocked") == 2 and (tmp_path / "ran").read_text() == "5\n"


def test_a_failure_with_its_own_message_is_not_a_success():
    def pay(amount: int) -> str:
        raise ConnectionError

    agent = Agent(
        "bank", model=scripted([paying(5)]), tools=[function_tool(pay, failure_error_function=lambda *_: "sorry")]
    )
    with (secure := secured(agent)).monitor.run() as state:
        assert secure.run_sync("go").final_output == "sorry" and list(state.tool_history) == []


def test_a_session_is_a_conversation(ran):
    secure = secured(bank(ran, paying(5)), tools={"pay": {"require": {"once": 'count("pay") < 1'}}}, **TELL)
    for name in "aab":
        secure.run_sync("go", session=agents.SQLiteSession(name))
    assert ran == [5, 5]


def local_tools(ran):
    class Editor:
        def delete_file(self, operation):
            ran.append(operation.path)

    class Screen(agents.Computer):
        environment, dimensions = "browser", (1, 1)
        click = double_click = drag = keypress = move = scroll = wait = None

        def type(self, text):
            ran.append(text)

        def screenshot(self):
            return ""

    def call(kind, **fields):
        return kind.model_validate({"id": "1", "call_id": "1", "status": "completed", **fields})

    return {
        "shell": (
            agents.ShellTool(lambda request: ran.append(request.data.action.commands[1]) or "ok"),
            lambda word: call(
                responses.ResponseFunctionShellToolCall, type="shell_call", action={"commands": ["good", word]}
            ),
            "args.command",
        ),
        "local_shell": (
            agents.LocalShellTool(lambda request: ran.append(request.data.action.command[0]) or "ok"),
            lambda word: call(
                responses.response_output_item.LocalShellCall,
                type="local_shell_call",
                action={"type": "exec", "command": [word], "env": {}},
            ),
            "args.command[0]",
        ),
        "apply_patch": (
            agents.ApplyPatchTool(Editor()),
            lambda word: call(
                responses.ResponseApplyPatchToolCall,
                type="apply_patch_call",
                operation={"type": "delete_file", "path": word},
            ),
            "args.path",
        ),
        "grammar": (
            agents.CustomTool("grammar", "Takes text.", lambda _, text: ran.append(text)),
            lambda word: call(responses.ResponseCustomToolCall, type="custom_tool_call", name="grammar", input=word),
            "args.input",
        ),
        "computer": (
            agents.ComputerTool(Screen()),
            lambda word: call(
                responses.ResponseComputerToolCall,
                type="computer_call",
                action={"type": "type", "text": word},
                pending_safety_checks=[],
            ),
            "args.actions[0].text",
        ),
    }


@pytest.mark.parametrize("name", local_tools([]))
def test_local_tools(name, ran):
    tool, call, argument = local_tools(ran)[name]

    def run(word, **settings):
        agent = Agent("local", model=ScriptedModel([[call(word)], [assistant_message("done")]]), tools=[tool])
        return secured(agent, tools={name: {"require": {"good": f"{argument} == 'good'"}}}, **settings).run_sync("go")

    assert run("good").final_output == "done" and refusal(run, "bad").tool_name == name
    told = refusal(run, "bad", **TELL).message if name == "computer" else repr(run("bad", **TELL).to_input_list())
    assert f"Blocked tool {name}" in told and ran == ["good"]


def test_a_hosted_tool_must_be_acknowledged(ran):
    agent = bank(ran, paying(5))
    secure = secured(agent)
    agent.tools.append(agents.WebSearchTool())
    for attempt in (lambda: secure.run_sync("go"), lambda: secured(agent)):
        with pytest.raises(PolicyError, match=r"unguarded_tools: \[web_search\]"):
            attempt()
    secure = secured(agent, unguarded_tools=["web_search"])
    assert list(secure.coverage().unguarded) == ["web_search"] and secure.run_sync("go") and ran == [5]


def test_pausing_and_resuming_from_saved_state(ran):
    queue = HumanApprovalQueue()
    secure = secured(bank(ran, paying(5, 500, 600)), queue, tools=LARGE, require_tenant=True, **TELL)

    async def resume(result, request_id):
        return await secure.resume(await RunState.from_string(secure.agent, result.to_state().to_string()), request_id)

    with secure.monitor.run(tenant_id="acme"):
        result = secure.run_sync("go", pause=True)
    ids = {request.tool_args["amount"]: request.request_id for request in queue.get_pending_requests()}
    assert set(result.approval_requests.values()) == set(ids.values()) and len(result.interruptions) == 2 and ran == [5]
    queue.approve(ids[600], "grace")
    result = asyncio.run(resume(result, ids[600]))
    assert len(result.interruptions) == 1 and ran == [5, 600]
    queue.reject(ids[500], "grace")
    assert "rejected" in asyncio.run(resume(result, ids[500])).final_output and ran == [5, 600]
