"""Finds the tools that an agent can reach, so that they can be refused outside a run and listed."""

import functools
import itertools
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from langchain_core.tools import BaseTool

from gate.adapters.langchain.agent import SecureAgent

# The walk is bounded because it can wander into the application's data. A tool that it misses is still guarded in runs.
_MAX_OBJECTS = 200_000
_MAX_ITEMS = 5_000
_STORAGE = frozenset({"checkpointer", "store", "cache", "client", "async_client", "_gate_enforcement"})
_LEAVES = (str, bytes, int, float, type, ModuleType, SecureAgent, type(None))


def find_tools(*roots: object) -> list[BaseTool]:
    seen: dict[int, object] = {}
    waiting = deque(roots)
    while waiting and len(seen) < _MAX_OBJECTS:
        item = waiting.popleft()
        if id(item) not in seen and not issubclass(type(item), _LEAVES):
            seen[id(item)] = item
            waiting.extend(itertools.islice(_parts(item), _MAX_ITEMS))
    return [item for item in seen.values() if issubclass(type(item), BaseTool) and isinstance(item, BaseTool)]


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
    if package not in sys.stdlib_module_names and not package.startswith(
        ("langchain", "langgraph", "pydantic", "gate")
    ):
        yield from (function.__globals__.get(name) for name in _names(function.__code__))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
