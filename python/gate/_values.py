"""How the engine sees Python objects that are not plain types. The native reader calls this for each one."""

import copy
import dataclasses
import datetime
import ipaddress
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set, ValuesView
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

_PLAIN = (type(None), bool, int, float, str, bytes, list, tuple, dict)
_AS_TEXT = (
    UUID,
    PurePath,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)


def plain(value: Any) -> object:
    """The value as a plain type or a Decimal, one level deep; unchanged if it cannot be read."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Enum):
        return plain(value.value)
    # The base class's own conversion, so that a subclass cannot show the guard something else.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, Decimal):
        return Decimal(value)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    if isinstance(value, _AS_TEXT) or _is(value, "pydantic.networks", "_BaseUrl", "_BaseMultiHostUrl", "NameEmail"):
        return str(value)
    if _is(value, "numpy", "generic"):
        return value.item()
    return _collection(value)


def _collection(value: Any) -> object:
    if isinstance(value, Mapping) or _is(value, "sqlite3", "Row"):
        return dict(value)
    if _is(value, "pydantic.root_model", "RootModel"):
        return plain(value.root)
    if _is(value, "pydantic.main", "BaseModel") or _is(value, "pydantic.v1.main", "BaseModel"):
        return dict(iter(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if isinstance(value, list | tuple | deque | ValuesView):
        return list(value)
    return value


def _is(value: object, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: if the module is not loaded, the value cannot be from it."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(value, getattr(loaded, name, ())) for name in classes)


def snapshot(args: object, opaque: Iterable[object]) -> object:
    """A deep copy that keeps the unreadable objects, such as connections, as they are."""
    if isinstance(args, Mapping):
        args = dict(args)
    return copy.deepcopy(args, {id(kept): kept for kept in (*opaque, *_private(args))})


def _private(value: object) -> Iterator[object]:
    """Pydantic's private attributes, which rules never see and which are often locks or clients."""
    view = plain(value)
    if isinstance(view, dict | list | tuple):
        yield from (getattr(value, "__pydantic_private__", None) or {}).values()
        for item in view.values() if isinstance(view, dict) else view:
            yield from _private(item)
