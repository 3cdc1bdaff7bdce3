"""Translates one LangChain tool call for the engine, and the verdict back."""

import functools
import inspect
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools import BaseTool, Tool
from langchain_core.tools.base import (
    _format_output,
    _get_runnable_config_param,
    _is_injected_arg_type,
    get_all_basemodel_annotations,
)

from gate._functions import Function, Proposal, Signature
from gate._guard import Arguments, GuardedCall
from gate._native import ToolCall, ValidationResult
from gate._scope import Scope
from gate.adapters._arguments import validated_call


def plumbing(function: Function, manager: str = "run_manager") -> frozenset[str]:
    """The parameters that LangChain fills in itself."""
    names = {
        _get_runnable_config_param(function),
        manager if manager in inspect.signature(function).parameters else None,
    }
    return frozenset(name for name in names if name)


_method_plumbing = functools.lru_cache(maxsize=4096)(plumbing)


class BodyCall(GuardedCall):
    """A call of `_run` or `_arun`, whose arguments LangChain has validated."""

    __slots__ = ("_args", "_call_id", "_kwargs", "_positions", "_tool")

    def __init__(
        self,
        scope: Scope,
        tool: BaseTool,
        method: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        call_id: str | None = None,
        raw: object = None,
    ) -> None:
        self._tool, self._call_id, self._args, self._kwargs = tool, call_id, args, kwargs
        fields = vars(tool)
        super().__init__(scope, self._propose(method, raw), (tool, fields.get("func"), fields.get("coroutine")))

    def _propose(self, method: Function, raw: object) -> ToolCall:
        tool, hidden, injected = self._tool, _method_plumbing(method), _injected(self._tool)
        self._positions = _names(tool, len(self._args)) if self._args else []
        named = self._kwargs | dict(zip(self._positions, self._args, strict=True))
        if self._args or not isinstance(tool.args_schema, type):
            named = _defaults(tool, method, len(self._args)) | named
        named = {key: value for key, value in named.items() if key not in hidden and key not in injected}
        return validated_call(tool.name, named, raw if isinstance(raw, dict) else None)

    def restore(self, checked: Any) -> Arguments:
        if checked is None:
            return self._args, self._kwargs
        return tuple([checked.pop(name) for name in self._positions]), self._kwargs | checked

    def settle(self, result: object) -> ValidationResult:
        if self._has_artifact() and isinstance(result, tuple) and len(result) == 2:
            result = result[0]
        if (last := _last_message(result)) is not None and last.status == "error":
            # The result is still checked, but the call has not succeeded.
            self.scope.monitor.report_failure(self.action, self.scope.state)
        return super().settle(result.content if isinstance(result, ToolMessage) else result)

    def as_result(self, refusal: str) -> object:
        message: object = refusal
        if self._call_id is not None:
            message = ToolMessage(refusal, tool_call_id=self._call_id, name=self._tool.name, status="error")
        return (message, None) if self._has_artifact() else message

    def with_notice(self, result: Any, notice: str) -> object:
        if self._call_id is None and not self._has_artifact():
            return super().with_notice(result, notice)
        content, artifact = result if self._has_artifact() else (result, None)
        message = _format_output(content, artifact, self._call_id or "", self._tool.name, "success")
        if (last := _last_message(message)) is not None:
            is_text = isinstance(last.content, str)
            last.content = f"{last.content}\n{notice}" if is_text else [*last.content, {"type": "text", "text": notice}]
        content = message if self._call_id else getattr(message, "content", message)
        return (content, artifact) if self._has_artifact() else content

    @property
    def slot(self) -> str:
        return self._call_id or ""

    def is_dispatched(self) -> bool:
        return self._call_id is not None

    def _has_artifact(self) -> bool:
        return self._tool.response_format == "content_and_artifact"


class EntryCall(BodyCall):
    """A call of an `invoke` or `run` that does the work itself. Nothing validates its input."""

    __slots__ = ("_input",)
    _input: Any

    def _propose(self, method: Function, raw: object) -> ToolCall:
        key = next((key for key in ("input", "tool_input") if key in self._kwargs), None)
        if key and not self._args:
            self._args = (self._kwargs.pop(key),)
        self._input = next(iter(self._args), None)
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


def _last_message(result: object) -> ToolMessage | None:
    """The tool's own message, alone or in a `Command`."""
    update = getattr(result, "update", None) if isinstance(result, ToolOutputMixin) else None
    messages = update.get("messages") if isinstance(update, dict) else None
    last = messages[-1] if isinstance(messages, list) and messages else result
    return last if isinstance(last, ToolMessage) else None


def _defaults(tool: BaseTool, method: Function, positional: int) -> dict[str, Any]:
    """Where no model validates the input, nothing has filled in the body's defaults."""
    body = vars(tool).get("func") or vars(tool).get("coroutine")
    parameters = list(inspect.signature(body or method).parameters.values())[positional + (body is None) :]
    hidden = plumbing(body, "callbacks") if body else ()
    by_keyword = (p for p in parameters if p.kind is not p.POSITIONAL_ONLY and p.name not in hidden)
    return {p.name: p.default for p in by_keyword if p.default is not p.empty}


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
