"""Reading what a model sent."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from gate._native import ToolCall


def validated_call(name: str, validated: Mapping[str, Any], raw: object) -> ToolCall:
    return coerced_boolean(name, validated, raw) or ToolCall(name, validated)


def coerced_boolean(name: str, validated: Mapping[str, Any], raw: object) -> ToolCall | None:
    """A call that must be refused, if validation has passed `true` on as 1. `raw` is a mapping or its JSON."""
    if isinstance(raw, str) and ("true" in raw or "false" in raw):
        raw = json.loads(raw)
    for key, value in raw.items() if isinstance(raw, dict) else ():
        if type(value) is bool and type(validated.get(key)) in (int, float, Decimal):
            return ToolCall._malformed(name, f"args.{key} is a boolean, not a number")
    return None


def last_user_text(messages: object) -> str | None:
    """The user's words, from text or from a list of chat messages as dicts."""
    if isinstance(messages, list):
        said = [item.get("content") for item in messages if isinstance(item, Mapping) and item.get("role") == "user"]
        messages = said[-1] if said else None
    if isinstance(messages, list):
        messages = "\n".join(part["text"] for part in messages if isinstance(part, Mapping) and "text" in part)
    return messages if isinstance(messages, str) else None
