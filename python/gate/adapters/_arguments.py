"""Reading what a model sent."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from gate._native import ToolCall

_SCALARS = frozenset({str, int, float, type(None)})


def validated_call(name: str, validated: Mapping[str, Any], raw: object) -> ToolCall:
    return coerced_boolean(name, validated, raw) or ToolCall(name, validated)


def coerced_boolean(name: str, validated: Mapping[str, Any], raw: object) -> ToolCall | None:
    """A call that must be refused, if validation has passed `true` on as 1. `raw` is a mapping or its JSON."""
    if isinstance(raw, str) and ("true" in raw or "false" in raw):
        raw = json.loads(raw)
    if not isinstance(raw, dict) or _SCALARS.issuperset(map(type, raw.values())):
        return None
    # A model sends the fields of a tool's one structured argument as if they were its arguments.
    is_flattened = len(validated) == 1 and not validated.keys() & raw.keys()
    path = _coerced(dict.fromkeys(validated, raw) if is_flattened else raw, validated)
    return None if path is None else ToolCall._malformed(name, f"args{path} is a boolean, not a number")


def _coerced(raw: object, validated: Any) -> str | None:
    if isinstance(raw, dict):
        fields = validated if isinstance(validated, Mapping) else getattr(validated, "__dict__", {})
        parts = [(key, value, fields.get(key)) for key, value in raw.items()]
    elif isinstance(raw, list) and isinstance(validated, list | tuple):
        parts = [(n, *pair) for n, pair in enumerate(zip(raw, validated, strict=False))]
    else:
        return "" if type(raw) is bool and type(validated) in (int, float, Decimal) else None
    for key, given, result in parts:
        if isinstance(given, bool | dict | list) and (path := _coerced(given, result)) is not None:
            return f".{key}{path}"
    return None


def user_texts(messages: object) -> list[str]:
    """The user's messages, from text or from a list of chat messages as dicts."""
    items = messages if isinstance(messages, list) else [{"role": "user", "content": messages}]
    said = [item.get("content") for item in items if isinstance(item, Mapping) and item.get("role") == "user"]
    return [
        text
        if isinstance(text, str)
        else "\n".join(part["text"] for part in text if isinstance(part, Mapping) and "text" in part)
        for text in said
        if isinstance(text, str | list)
    ]


def has_earlier_turns(messages: object) -> bool:
    given = ("user", "system", "developer")
    return isinstance(messages, list) and not all(
        isinstance(item, Mapping) and item.get("role") in given for item in messages
    )
