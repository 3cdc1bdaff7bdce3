"""Finds the tools that an agent can reach, and which of a tool's methods do its work."""

import dis
import functools
import inspect
import itertools
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from gate.adapters._wrapped import Wrapped

# The walk is bounded because it can wander into the application's data. A tool that it misses is still guarded in runs.
_MAX_OBJECTS = 200_000
_MAX_ITEMS = 5_000
_STORAGE = frozenset({"checkpointer", "store", "cache", "client", "async_client", "_gate_enforcement"})
_LEAVES = (str, bytes, int, float, type, ModuleType, Wrapped, type(None))
_LIBRARIES = ("langchain", "langgraph", "pydantic", "crewai", "openai", "gate")


def reachable(*roots: object) -> list[Any]:
    seen: dict[int, object] = {}
    waiting = deque(roots)
    while waiting and len(seen) < _MAX_OBJECTS:
        item = waiting.popleft()
        if id(item) not in seen and not issubclass(type(item), _LEAVES):
            seen[id(item)] = item
            waiting.extend(itertools.islice(_parts(item), _MAX_ITEMS))
    return list(seen.values())


def instances(items: list[Any], kind: type) -> list[Any]:
    return [item for item in items if issubclass(type(item), kind) and isinstance(item, kind)]


def arm_subclasses(base: type, arm: Callable[[Any], None]) -> None:
    """Call `arm` on each subclass, those that are made later too."""
    waiting: list[type] = base.__subclasses__()
    while waiting:
        arm(kind := waiting.pop())
        waiting += kind.__subclasses__()
    original = inspect.getattr_static(base, "__init_subclass__")

    def arming(kind: type, /, **options: Any) -> None:
        original.__get__(None, kind)(**options)
        arm(kind)

    type.__setattr__(base, "__init_subclass__", classmethod(arming))


def delegates(entry: Any, bodies: Collection[str], bases: Collection[str]) -> bool:
    """Whether an override of a tool's entry goes on to one of its bodies. One that does not is a body itself."""
    code = getattr(inspect.unwrap(entry), "__code__", None)
    if code is None or "super" in code.co_names:
        return code is not None
    receivers = (*code.co_varnames[:1], *bases)
    steps = itertools.pairwise(step.argval for step in dis.get_instructions(code))
    return any(receiver in receivers and isinstance(name, str) and name in bodies for receiver, name in steps)


def _parts(item: Any) -> Iterable[object]:
    # By `type`, since a lazy proxy would run the application's code to answer `isinstance`.
    kind = type(item)
    if issubclass(kind, dict):
        return list(itertools.islice(dict.values(item), _MAX_ITEMS))
    if kind in (list, tuple, set, frozenset):
        return list(itertools.islice(item, _MAX_ITEMS))
    if kind is FunctionType:
        return _referenced(item)
    if kind is MethodType:
        return item.__self__, item.__func__
    if kind is functools.partial:
        return item.func, item.args, item.keywords
    if kind.__module__.partition(".")[0] in sys.stdlib_module_names:
        return ()
    try:
        attributes = object.__getattribute__(item, "__dict__")
    except AttributeError:
        return ()
    return [value for name, value in list(attributes.items()) if name not in _STORAGE]


def _referenced(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            continue
    yield function.__defaults__
    # A library's globals hold no tool of the application's.
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package not in sys.stdlib_module_names and not package.startswith(_LIBRARIES):
        yield from (function.__globals__.get(name) for name in _names(function.__code__))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
