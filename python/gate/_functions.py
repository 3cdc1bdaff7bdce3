"""Guards plain functions."""

import functools
import inspect
import typing
from collections.abc import Callable, Collection
from inspect import Parameter
from types import FunctionType
from typing import Any

from gate._guard import Arguments, GuardedCall, refuse_outside_run
from gate._monitor import GateMonitor
from gate._native import ToolCall
from gate._scope import current, entered

Function = Callable[..., Any]
Proposal = tuple[ToolCall, Callable[[Any], Arguments]]
"""A call as the engine sees it, and the way from its checked arguments back to the function's."""


def guard_function(monitor: GateMonitor, function: Function, name: str | None, ignore: Collection[str]) -> Function:
    name = name or getattr(function, "__name__", None)
    if not callable(function) or not name:
        raise TypeError("monitor.tool takes a function; name it with @monitor.tool(name=...)")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name} is a generator, so its output would leave unchecked; return a list")
    signature = Signature(function, ignore)
    guarded = guard(function, name, lambda: monitor, lambda args, kwargs: signature.propose(name, args, kwargs))

    # `functools.wraps` would leave the bare function in `__wrapped__`, which is also where hints get their globals.
    functools.update_wrapper(guarded, function, updated=())
    del vars(guarded)["__wrapped__"]
    guarded.__annotations__ = resolved_hints(function)
    guarded.__name__ = name
    vars(guarded).update(__signature__=signature.resolved(guarded.__annotations__), _gate_enforcement=monitor)
    return guarded


def guard(
    function: Function,
    name: str,
    owner: Callable[[], GateMonitor | None],
    propose: Callable[[tuple[Any, ...], dict[str, Any]], Proposal],
    tool: object = None,
    kind: type[GuardedCall] = GuardedCall,
) -> Function:
    """Wrap a function so that the current run decides each call. `tool` is the object whose body it is."""
    layers = (function,) if tool is None else (function, tool)

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> entered | tuple[GuardedCall, Function]:
        scope = current.get()
        if scope is None:
            refuse_outside_run(owner(), name)
            return entered(None)
        if scope.clears(name, guarded) or scope.clears(name, tool):
            return entered(scope.past(name, layers))
        action, restore = propose(args, kwargs)
        return kind(scope, action, layers), restore

    def guarded_sync(*args: Any, **kwargs: Any) -> Any:
        step = begin(args, kwargs)
        if isinstance(step, entered):
            with step:
                return function(*args, **kwargs)
        return step[0].run(function, step[1])

    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        step = begin(args, kwargs)
        if isinstance(step, entered):
            with step:
                return await function(*args, **kwargs)
        return await step[0].arun(function, step[1])

    guarded: Function = guarded_async if _is_async(function) else guarded_sync
    return guarded


def _is_async(function: Function) -> bool:
    if type(function) is FunctionType and not function.__dict__:
        # The usual case, without the cost of `inspect`.
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def resolved_hints(function: Function) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function, include_extras=True)
    except Exception:  # A hint can be any expression, and may name what only a type checker sees.
        return getattr(function, "__annotations__", {})


class Signature:
    """Gives each argument of a call its name, defaults included."""

    def __init__(self, function: Function, ignore: Collection[str]) -> None:
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        self._rest = next((name for name, p in parameters.items() if p.kind is Parameter.VAR_KEYWORD), None)
        receiver = {"self", "cls"}.intersection(list(parameters)[:1])
        self._ignored = receiver.union([ignore] if isinstance(ignore, str) else ignore)
        is_simple = not self._ignored and all(p.kind is Parameter.POSITIONAL_OR_KEYWORD for p in parameters.values())
        self._simple_names = tuple(parameters) if is_simple else None

    def propose(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Proposal:
        if (names := self._simple_names) is not None and len(args) == len(names) and not kwargs:
            return ToolCall(name, dict(zip(names, args, strict=True))), lambda checked: (
                tuple([checked[key] for key in names]) if checked else args,
                {},
            )
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            return ToolCall._malformed(name, str(error)), lambda _: (args, kwargs)
        bound.apply_defaults()
        values = bound.arguments
        extra = values.pop(self._rest) if self._rest else {}
        if repeated := extra.keys() & values.keys():
            return ToolCall._malformed(name, f"two arguments are named {min(repeated)!r}"), lambda _: (args, kwargs)

        def restore(checked: dict[str, Any]) -> Arguments:
            for key, value in checked.items():
                (values if key in values else extra)[key] = value
            if self._rest:
                values[self._rest] = extra
            return bound.args, bound.kwargs

        return ToolCall(name, {k: v for k, v in (values | extra).items() if k not in self._ignored}), restore

    def resolved(self, hints: dict[str, Any]) -> inspect.Signature:
        parameters = [
            p.replace(annotation=hints.get(p.name, p.annotation)) for p in self._signature.parameters.values()
        ]
        return self._signature.replace(parameters=parameters)
