"""Guards every CrewAI tool's body, once for the process.

CrewAI's hooks fail open and see raw arguments, and each way of calling a tool enters it by another attribute. So a tool
hands out its `_run`, `_arun` and `func` guarded, whoever asks.
"""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from crewai import BaseLLM, Crew, Task
from crewai.agents.cache.cache_handler import CacheHandler
from crewai.tools import BaseTool
from crewai.tools.base_tool import Tool
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.string_utils import sanitize_tool_name

from gate._errors import Abort
from gate._functions import Function, Proposal, Signature, guard
from gate._guard import GuardedCall
from gate._native import ToolCall, ValidationResult
from gate._scope import current
from gate.adapters._arguments import coerced_boolean
from gate.adapters._discovery import arm_subclasses, delegates
from gate.adapters._tokens import count
from gate.adapters._wrapped import owner

_BODIES = frozenset({"_run", "_arun", "func"})
_GUARDED = _BODIES | {"run", "arun"}
# What the cache held for the call that is about to be made: the tool's name and its result.
_cached: ContextVar[list[tuple[str, Any]]] = ContextVar("gate_cached")
# The arguments as they were before the latest validation.
_raw: ContextVar[object] = ContextVar("gate_raw", default=None)
_sanitized = functools.lru_cache(maxsize=4096)(sanitize_tool_name)


def install() -> None:
    for kind, validator in ((BaseTool, "_validate_kwargs"), (CrewStructuredTool, "_parse_args")):
        type.__setattr__(kind, validator, _noting_raw(getattr(kind, validator)))
    for kind in (Tool, CrewStructuredTool):
        type.__setattr__(kind, "func", _Body("func"))
    arm_subclasses(BaseTool, _arm)
    _decide_cache_hits()
    _carry_refusals()
    _count_tokens()


def name_of(tool: Any) -> str:
    """The name that the model sees."""
    return str(_sanitized(tool.name))


def _arm(kind: type) -> None:
    """`Tool` and the base's own methods only lead on to a body."""
    for name in ("_run", "_arun", "run", "arun"):
        method = inspect.getattr_static(kind, name)
        is_stock = method in (inspect.getattr_static(BaseTool, name), inspect.getattr_static(Tool, name))
        if (
            not is_stock
            and not isinstance(method, _Body)
            and (name in _BODIES or not delegates(method, _GUARDED, ("BaseTool", "Tool")))
        ):
            type.__setattr__(kind, name, _Body(name, method))


class _Body:
    """Stands in for a method, or for the `func` field."""

    def __init__(self, name: str, method: Any = None) -> None:
        self._name, self._method = name, method

    def __get__(self, tool: Any, kind: object = None) -> Any:
        fields = {} if tool is None else vars(tool)
        if self._name not in fields and self._method is None:
            # Pydantic would take anything found on the class for the field's default.
            raise AttributeError(self._name)
        body = fields[self._name] if self._name in fields else self._method.__get__(tool, kind)
        if tool is None or body is None:
            return body
        original = getattr(tool, "_original_tool", None) or tool if isinstance(tool, CrewStructuredTool) else tool
        if current.get() is None and (owner(tool) or owner(original)) is None:
            return body
        propose = functools.partial(_propose, tool, body)
        guarded = guard(body, name_of(tool), lambda: owner(tool) or owner(original), propose, original, _Call)
        vars(guarded)["__wrapped__"] = body
        return guarded

    def __set__(self, tool: Any, body: object) -> None:
        vars(tool)[self._name] = body


def _noting_raw(validate: Function) -> Function:
    def noting(tool: Any, raw: Any) -> Any:
        validated = validate(tool, raw)
        _raw.set((raw, validated))
        return validated

    return noting


def _propose(tool: Any, body: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Proposal:
    name, noted = name_of(tool), _raw.get()
    if not isinstance(noted, tuple) or args or noted[1] != kwargs:
        return Signature(body, ()).propose(name, args, kwargs)
    _raw.set(None)
    return coerced_boolean(name, kwargs, noted[0]) or ToolCall(name, kwargs), lambda checked: ((), checked or kwargs)


class _Call(GuardedCall):
    __slots__ = ()

    def _dispatch(self, body: Callable[..., Any], arguments: Any) -> Any:
        cached = _cached.get([])
        if cached and (hit := cached.pop())[0] == self.action.tool_name:
            return _ready(hit[1]) if inspect.iscoroutinefunction(body) else hit[1]
        return super()._dispatch(body, arguments)

    def settle(self, result: object) -> ValidationResult:
        if isinstance(result, ToolFailure):
            self.scope.monitor.report_failure(self.action, self.scope.state)
        return super().settle(result)

    def as_result(self, refusal: str) -> object:
        # Unlike text, a failure is neither cached nor taken for the final answer.
        return ToolFailure(message=refusal) if self.scope.in_agent else refusal

    def with_notice(self, result: Any, notice: str) -> object:
        return super().with_notice(str(result) if self.scope.in_agent else result, notice)

    def is_dispatched(self) -> bool:
        return True


async def _ready(result: Any) -> Any:
    return result


def _decide_cache_hits() -> None:
    """A hit is reported as a miss, so that the call is validated and decided. The hit then stands in for the body."""
    read = CacheHandler.read

    def guarded_read(cache: CacheHandler, tool: str, input: str) -> Any:
        result = read(cache, tool, input)
        # `@CrewBase` memoizes its methods in a cache of the same class.
        if current.get() is None or (
            (caller := inspect.currentframe())
            and caller.f_back
            and caller.f_back.f_globals["__name__"] == "crewai.project.utils"
        ):
            return result
        _cached.set([] if result is None else [(_sanitized(tool), result)])
        return None

    type.__setattr__(CacheHandler, "read", guarded_read)


def _count_tokens() -> None:
    track = BaseLLM._track_token_usage_internal

    def counting(model: Any, *args: Any, **kwargs: Any) -> None:
        before = model._token_usage["total_tokens"]
        track(model, *args, **kwargs)
        count(model._token_usage["total_tokens"] - before)

    type.__setattr__(BaseLLM, "_track_token_usage_internal", counting)


def _carry_refusals() -> None:
    """CrewAI's own threads pass on only ordinary exceptions. A lost refusal would hang a crew or cut its stream."""
    execute, kickoff, akickoff = Task._execute_task_async, Crew.kickoff, Crew.akickoff

    def execute_async(task: Task, agent: Any, context: Any, tools: Any, future: Any) -> None:
        try:
            execute(task, agent, context, tools, future)
        except Abort as abort:
            future.set_exception(abort)

    def outcome(abort: Abort) -> BaseException:
        return abort if (scope := current.get()) and scope.depth else abort.refusal

    @functools.wraps(kickoff)
    def unwrapping_kickoff(crew: Crew, *args: Any, **kwargs: Any) -> Any:
        try:
            return kickoff(crew, *args, **kwargs)
        except Abort as abort:
            raise outcome(abort) from None

    @functools.wraps(akickoff)
    async def unwrapping_akickoff(crew: Crew, *args: Any, **kwargs: Any) -> Any:
        try:
            return await akickoff(crew, *args, **kwargs)
        except Abort as abort:
            raise outcome(abort) from None

    type.__setattr__(Task, "_execute_task_async", execute_async)
    type.__setattr__(Crew, "kickoff", unwrapping_kickoff)
    type.__setattr__(Crew, "akickoff", unwrapping_akickoff)
