"""Translates one LangChain tool call for the engine, and the verdict back."""

import functools
import inspect
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, Tool
from langchain_core.tools.base import _get_runnable_config_param, _is_injected_arg_type, get_all_basemodel_annotations

from gate._functions import Arguments, Function, Proposal, Signature
from gate._guard import GuardedCall
from gate._native import ToolCall, ValidationResult
from gate._scope import Scope
from gate.adapters.langchain.quiet import Quiet


def plumbing(function: Function, manager: str = "run_manager") -> frozenset[str]:
    """The parameters that LangChain fills in itself."""
    names = {
        _get_runnable_config_param(function),
        manager if manager in inspect.signature(function).parameters else None,
    }
    return frozenset(name for name in names if name)


class BodyCall(GuardedCall):
    """A call of `_run` or `_arun`, whose arguments LangChain has validated."""

    __slots__ = ("_args", "_call_id", "_kwargs", "_positions", "_quiet", "_tool")

    def __init__(
        self,
        scope: Scope,
        tool: BaseTool,
        call_id: str | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        plumbing: frozenset[str],
    ) -> None:
        self._tool, self._call_id, self._args, self._kwargs = tool, call_id, args, kwargs
        self._quiet = Quiet() if scope.monitor._may_withhold(tool.name) else None
        fields = vars(tool)
        super().__init__(scope, self._propose(plumbing), (tool, fields.get("func"), fields.get("coroutine")))

    def _propose(self, plumbing: frozenset[str]) -> ToolCall:
        injected = _injected(self._tool)
        named = {key: value for key, value in self._kwargs.items() if key not in plumbing and key not in injected}
        self._positions = _names(self._tool, len(self._args)) if self._args else []
        return ToolCall(self._tool.name, named | dict(zip(self._positions, self._args, strict=True)))

    def restore(self, checked: Any) -> Arguments:
        args = tuple([checked.pop(name) for name in self._positions])
        return args, (self._quiet.arguments(self._kwargs) if self._quiet else self._kwargs) | checked

    def settle(self, result: object) -> ValidationResult:
        if self._has_artifact() and isinstance(result, tuple) and len(result) == 2:
            result = result[0]
        if isinstance(result, ToolMessage):
            if result.status == "error":
                # The result is still checked, but the call has not succeeded.
                self.scope.monitor.report_failure(self.action, self.scope.state)
            result = result.content
        verdict = super().settle(result)
        if self._quiet:
            self._quiet.finish(deliver=verdict.is_allowed)
        return verdict

    def as_result(self, refusal: str) -> object:
        message: object = refusal
        if self._call_id is not None:
            message = ToolMessage(refusal, tool_call_id=self._call_id, name=self._tool.name, status="error")
        return (message, None) if self._has_artifact() else message

    def is_dispatched(self) -> bool:
        return self._call_id is not None

    def _has_artifact(self) -> bool:
        return self._tool.response_format == "content_and_artifact"

    def __enter__(self) -> None:
        super().__enter__()
        if self._quiet:
            self._quiet.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._quiet:
            self._quiet.__exit__()
        super().__exit__(kind, error, traceback)


class EntryCall(BodyCall):
    """A call of an `invoke` or `run` that does the work itself. Nothing validates its input."""

    __slots__ = ("_input",)

    def _propose(self, plumbing: frozenset[str]) -> ToolCall:
        key = next((key for key in ("input", "tool_input") if key in self._kwargs), None)
        if key and not self._args:
            self._args = (self._kwargs.pop(key),)
        self._input: Any = self._args[0] if self._args else None
        given = self._input
        self._call_id = self._kwargs.get("tool_call_id")
        if self._is_tool_call():
            self._call_id, given = self._input["id"], self._input["args"]
        self._positions = _names(self._tool, 1) if isinstance(given, str) else []
        return ToolCall(self._tool.name, dict.fromkeys(self._positions, given) or given)

    def restore(self, checked: Any) -> Arguments:
        given = checked[self._positions[0]] if self._positions else checked
        return ({**self._input, "args": given} if self._is_tool_call() else given, *self._args[1:]), self._kwargs

    def _is_tool_call(self) -> bool:
        return isinstance(self._input, dict) and self._input.get("type") == "tool_call"

    def _has_artifact(self) -> bool:
        return False


def propose_direct(tool: BaseTool, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Proposal:
    """A call of `tool.func` or `tool.coroutine` by hand."""
    if isinstance(tool, Tool) and len(args) == 1 and not kwargs:
        (name,) = _names(tool, 1)
        return ToolCall(tool.name, {name: args[0]}), lambda checked: ((checked[name],), {})
    return Signature(function, _injected(tool) | plumbing(function, "callbacks")).propose(tool.name, args, kwargs)


def _names(tool: BaseTool, count: int) -> list[str]:
    names = list(tool.args)
    return [names[n] if n < len(names) else f"arg{n + 1}" for n in range(count)]


def _injected(tool: BaseTool) -> frozenset[str]:
    """Arguments that the graph supplies and the model never sees, such as its state."""
    schema = tool.args_schema
    return tool._injected_args_keys | _injected_fields(schema) if isinstance(schema, type) else tool._injected_args_keys


@functools.lru_cache(maxsize=4096)
def _injected_fields(schema: Any) -> frozenset[str]:
    annotations = get_all_basemodel_annotations(schema)
    return frozenset(name for name, annotation in annotations.items() if _is_injected_arg_type(annotation))
