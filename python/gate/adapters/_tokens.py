"""Passes on the tokens that a framework reports, for `max_tokens`."""

from typing import Any

from gate._scope import current


def count(tokens: int) -> None:
    if tokens > 0 and (scope := current.get()) and scope.monitor.config._policy.limits_tokens:
        scope.state.add_tokens(tokens)


def count_total(usage: Any) -> None:
    """For a running total, of which only the part that is new counts."""
    if (scope := current.get()) and scope.monitor.config._policy.limits_tokens and usage is not None:
        counted, vars(usage)["_gate_counted"] = vars(usage).get("_gate_counted", 0), usage.total_tokens
        count(usage.total_tokens - counted)
