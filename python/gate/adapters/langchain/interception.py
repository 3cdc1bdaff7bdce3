"""Puts a guard around every LangChain tool's body, once for the process.

Middleware and callbacks miss nested agents, see arguments before validation, or fail open. So the guard goes on the
classes: `_run` and `_arun`, and the `func` and `coroutine` attributes. The current run selects the monitor; with no
run, a tool that no wrapper has marked behaves as if none of this were here.
"""

import functools
import inspect
import threading
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool, StructuredTool, Tool

from gate._functions import Function, guard, resolved_hints
from gate._guard import refuse_outside_run, silences
from gate._scope import current
from gate.adapters._discovery import arm_subclasses, delegates
from gate.adapters._tokens import count
from gate.adapters._wrapped import owner
from gate.adapters.langchain import calls
from gate.adapters.langchain.quiet import Quiet

_BODIES = ("_run", "_arun")
_ENTRIES = ("invoke", "ainvoke", "run", "arun")

# The tool that `run` is dispatching with its call id and raw input, until a guard takes them.
_dispatch: ContextVar[list[Any] | None] = ContextVar("gate_dispatch", default=None)
# Tools with an admitted `_arun` under way. Many hand their `_run` to an executor, which loses the run.
_awaiting: Counter[int] = Counter()
_lock = threading.RLock()


def install() -> None:
    for kind in (StructuredTool, Tool):
        for name in ("func", "coroutine"):
            setattr(kind, name, _GuardedFunction(name))
    arm_subclasses(BaseTool, _arm)
    _note_dispatches()
    _count_tokens()
    silences.append(Quiet)


def _count_tokens() -> None:
    """At the chat models themselves, since callbacks are cut off inside a tool that runs quietly."""
    generate, agenerate = BaseChatModel._generate_with_cache, BaseChatModel._agenerate_with_cache

    def counted(result: Any) -> Any:
        usages = (getattr(generation.message, "usage_metadata", None) for generation in result.generations[:1])
        count(sum(usage["total_tokens"] for usage in usages if usage))
        return result

    def counting(*args: Any, **kwargs: Any) -> Any:
        return counted(generate(*args, **kwargs))

    async def acounting(*args: Any, **kwargs: Any) -> Any:
        return counted(await agenerate(*args, **kwargs))

    type.__setattr__(BaseChatModel, "_generate_with_cache", counting)
    type.__setattr__(BaseChatModel, "_agenerate_with_cache", acounting)


def _note_dispatches() -> None:
    run, arun = BaseTool.run, BaseTool.arun

    def begin(tool: BaseTool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not _is_guard(tool._run) or "_arun" in vars(tool):
            _arm_instance(tool)
        return _dispatch.set([tool, kwargs.get("tool_call_id"), args[0] if args else None])

    def noting_run(tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        token = begin(tool, args, kwargs)
        try:
            return run(tool, *args, **kwargs)
        finally:
            _dispatch.reset(token)

    async def noting_arun(tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        token = begin(tool, args, kwargs)
        try:
            return await arun(tool, *args, **kwargs)
        finally:
            _dispatch.reset(token)

    type.__setattr__(BaseTool, "arun", _as_guard(noting_arun, arun))
    type.__setattr__(BaseTool, "run", _as_guard(noting_run, run))


def _arm(kind: type[BaseTool]) -> None:
    for name in _BODIES + _ENTRIES:
        method = inspect.getattr_static(kind, name)
        if _is_guard(method) or method is inspect.getattr_static(BaseTool, name):
            continue
        if name in _BODIES:
            type.__setattr__(kind, name, _guard_method(name, method, calls.BodyCall))
        elif not delegates(method, _BODIES + _ENTRIES, ("BaseTool", "StructuredTool", "Tool")):
            type.__setattr__(kind, name, _guard_method(name, method, calls.EntryCall))


def _arm_instance(tool: BaseTool) -> None:
    """For a body that was replaced after its class was made."""
    with _lock:
        _arm(type(tool))
        for name in _BODIES:
            if name in vars(tool) and not _is_guard(body := vars(tool)[name]):
                vars(tool)[name] = _guard_method(name, staticmethod(body), calls.BodyCall).__get__(tool)


def _guard_method(name: str, method: Any, kind: type[calls.BodyCall]) -> Any:
    function = getattr(method, "__func__", method)

    def begin(tool: BaseTool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> calls.BodyCall | None:
        scope, dispatch = current.get(), _dispatch.get()
        is_fresh = dispatch is not None and dispatch[0] is tool
        if scope is None:
            if is_fresh or id(tool) not in _awaiting:
                refuse_outside_run(owner(tool), tool.name)
            return None
        if dispatch is not None and is_fresh:
            dispatch[0] = None
            return kind(scope, tool, function, args, kwargs, *dispatch[1:])
        # `_arun` calls `_run`, and a subclass its parent's: all one call.
        return None if scope.clears(tool.name, tool) else kind(scope, tool, function, args, kwargs)

    def guarded(tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        body = method.__get__(tool, type(tool))
        if (call := begin(tool, args, kwargs)) is None:
            return body(*args, **kwargs)
        return call.run(body, call.restore)

    async def guarded_async(tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        body = method.__get__(tool, type(tool))
        if (call := begin(tool, args, kwargs)) is None:
            return await body(*args, **kwargs)
        with _lock:
            _awaiting[id(tool)] += 1
        try:
            return await call.arun(body, call.restore)
        finally:
            with _lock:
                _awaiting[id(tool)] -= 1
                if not _awaiting[id(tool)]:
                    del _awaiting[id(tool)]

    return _as_guard(guarded_async if name in ("_arun", "arun", "ainvoke") else guarded, function)


def _as_guard(wrapper: Function, original: Function) -> Function:
    """LangChain reads the signature and hints on every call, to pass `config` and `run_manager`: resolve them once."""
    functools.update_wrapper(wrapper, original)
    wrapper.__annotations__ = resolved_hints(original)
    vars(wrapper).update(_gate_guard=wrapper, __signature__=inspect.signature(original))
    return wrapper


def _is_guard(method: Any) -> bool:
    # By identity, since `functools.wraps` copies attributes onto someone else's wrapper.
    return getattr(method, "_gate_guard", None) is getattr(method, "__func__", method)


class _GuardedFunction:
    """Stands in for the `func` or `coroutine` field, so that `tool.func(...)` is decided like any other call."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, tool: BaseTool | None, kind: object = None) -> Callable[..., Any] | None:
        if tool is None or self._name not in vars(tool):
            # Pydantic would take anything found on the class for the field's default.
            raise AttributeError(self._name)
        function, scope = vars(tool)[self._name], current.get()
        if function is None or (scope.clears(tool.name, tool) if scope else owner(tool) is None):
            return function  # type: ignore[no-any-return]
        propose = functools.partial(calls.propose_direct, tool, function)
        guarded = guard(function, tool.name, lambda: owner(tool), propose, tool)
        return functools.update_wrapper(guarded, function, updated=())

    def __set__(self, tool: BaseTool, function: object) -> None:
        vars(tool)[self._name] = function
