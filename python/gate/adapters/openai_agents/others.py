"""Guards what is not a function tool: handoffs, and local shell, patch, computer and custom tools."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, NoReturn

from agents import (
    AgentBase,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    Handoff,
    LocalShellTool,
    ShellTool,
    ToolSearchTool,
)
from agents.run_internal import tool_actions, turn_resolution

from gate._errors import Abort, blocked
from gate._guard import GuardedCall, refuse_outside_run
from gate._native import ToolCall, ValidationResult
from gate._scope import Scope, current
from gate.adapters._wrapped import offer_hosted, owner


class _Refused(Exception):
    """The SDK gives the model its text, as a failed call's output."""


class _Call(GuardedCall):
    __slots__ = ()

    def as_result(self, refusal: str) -> NoReturn:
        raise _Refused(refusal)

    def is_dispatched(self) -> bool:
        return True

    def settle(self, result: object) -> ValidationResult:
        if getattr(result, "status", None) == "failed":
            self.scope.monitor.report_failure(self.action, self.scope.state)
        return super().settle(result.name if isinstance(result, AgentBase) else result)


class _ComputerCall(_Call):
    __slots__ = ()

    def _refuse(self, verdict: ValidationResult) -> NoReturn:
        # Its answer can only be a screenshot, so there is no way to tell the model.
        raise Abort(blocked(verdict)) if self.scope.in_agent else blocked(verdict)


def is_local(tool: Any) -> bool:
    if isinstance(tool, ShellTool):
        return tool.executor is not None
    return isinstance(tool, FunctionTool | ApplyPatchTool | ComputerTool | CustomTool | LocalShellTool)


def name_of(tool: Any) -> str:
    return str(getattr(tool, "qualified_name", None) or getattr(tool, "trace_name", tool.name))


def handoff_name(target: Any) -> str:
    return str(target.tool_name if isinstance(target, Handoff) else Handoff.default_tool_name(target))


def hosted(tools: Iterable[Any]) -> list[str]:
    return [tool.name for tool in tools if not is_local(tool) and not isinstance(tool, ToolSearchTool)]


def install() -> None:
    _guard_action(tool_actions.ShellAction, "shell_tool", "executor", _shell)
    _guard_action(tool_actions.LocalShellAction, "local_shell_tool", "executor", _local_shell)
    _guard_action(tool_actions.ApplyPatchAction, "apply_patch_tool", "editor", _editor)
    _guard_action(tool_actions.CustomToolAction, "custom_tool", "on_invoke_tool", _custom)
    act, hand_off, list_tools = (
        tool_actions.ComputerAction._execute_action_and_capture,
        turn_resolution.execute_handoffs,
        AgentBase.get_all_tools,
    )
    use_computer = tool_actions.ComputerAction.execute

    async def marked_computer(*, action: Any, **options: Any) -> Any:
        if current.get() is None:
            refuse_outside_run(owner(action.computer_tool), "computer")
        return await use_computer(action=action, **options)

    async def guarded_act(computer: Any, call: Any) -> Any:
        actions = [
            tool_actions.ComputerAction._serialize_action_payload(action)
            for action in tool_actions.ComputerAction._iter_actions(call)
        ]
        return await _decided("computer", {"actions": actions}, lambda _: act(computer, call), _ComputerCall)

    async def guarded_hand_off(*, run_handoffs: list[Any], **options: Any) -> Any:
        if current.get() is not None:
            first = dataclasses.replace(run_handoffs[0], handoff=_handoff(run_handoffs[0].handoff))
            run_handoffs = [first, *run_handoffs[1:]]
        return await hand_off(run_handoffs=run_handoffs, **options)

    async def checked_tools(agent: Any, *args: Any, **kwargs: Any) -> Any:
        tools = await list_tools(agent, *args, **kwargs)
        offer_hosted(hosted(tools))
        return tools

    type.__setattr__(tool_actions.ComputerAction, "execute", staticmethod(marked_computer))
    type.__setattr__(tool_actions.ComputerAction, "_execute_action_and_capture", staticmethod(guarded_act))
    type.__setattr__(AgentBase, "get_all_tools", checked_tools)
    vars(turn_resolution)["execute_handoffs"] = guarded_hand_off


def _guard_action(action: Any, tool_field: str, body_field: str, guarded: Callable[[str, Any], Any]) -> None:
    """The action runs on a copy of its tool, whose body is guarded."""
    execute = action.execute

    async def guarded_execute(*, call: Any, **options: Any) -> Any:
        tool = getattr(call, tool_field)
        if current.get() is None:
            refuse_outside_run(owner(tool), tool.name)
        else:
            call, tool = copy.copy(call), copy.copy(tool)
            setattr(tool, body_field, guarded(tool.name, getattr(tool, body_field)))
            setattr(call, tool_field, tool)
        return await execute(call=call, **options)

    action.execute = staticmethod(guarded_execute)


async def _decided(
    name: str, args: dict[str, Any], body: Callable[[Any], Any], kind: type[_Call] = _Call, scope: Scope | None = None
) -> Any:
    """`body` gets the checked arguments."""

    async def run(checked: Any) -> Any:
        result = body(checked)
        return await result if inspect.isawaitable(result) else result

    if (scope := scope or current.get()) is None:
        return await run(args)
    return await kind(scope, ToolCall(name, args), ()).arun(run, lambda checked: ((checked or args,), {}))


def _shell(name: str, executor: Any) -> Any:
    """Each command is a call of its own, since joined lines can parse differently. All are admitted before any runs."""

    def admit(request: Any, commands: list[str], scope: Scope | None) -> Any:
        if not commands:
            return executor(request)
        return _decided(name, {"command": commands[0]}, lambda _: admit(request, commands[1:], scope), scope=scope)

    return lambda request: admit(request, request.data.action.commands or [""], current.get())


def _local_shell(name: str, executor: Any) -> Any:
    async def guarded(request: Any) -> Any:
        try:
            return await _decided(name, request.data.action.model_dump(exclude={"type"}), lambda _: executor(request))
        except _Refused as refusal:
            return str(refusal)

    return guarded


def _editor(name: str, editor: Any) -> Any:
    def guarded(operation: Any) -> Any:
        paths = [operation.path, *filter(None, [operation.move_to])]
        args = {
            "type": operation.type,
            "path": operation.path,
            "move_to": operation.move_to,
            "paths": paths,
            "diff": operation.diff,
        }
        return _decided(name, args, lambda _: getattr(editor, operation.type)(operation))

    return SimpleNamespace(create_file=guarded, update_file=guarded, delete_file=guarded)


def _custom(name: str, invoke: Any) -> Any:
    return lambda context, text: _decided(name, {"input": text}, lambda checked: invoke(context, checked["input"]))


def _handoff(handoff: Any) -> Any:
    def invoke(context: Any, arguments: str) -> Any:
        return _decided(
            handoff.tool_name, {"input": arguments}, lambda _: handoff.on_invoke_handoff(context, arguments)
        )

    def explain(context: Any, error: Exception) -> Any:
        if isinstance(error, _Refused):
            return str(error)
        if handoff.failure_error_function is None:
            raise error
        return handoff.failure_error_function(context, error)

    guarded = copy.copy(handoff)
    guarded.on_invoke_handoff, guarded.failure_error_function = invoke, explain
    return guarded
