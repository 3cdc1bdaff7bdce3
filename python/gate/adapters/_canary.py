"""Proves that an adapter's interception works on the installed version of its framework."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gate._config import AgentProfile, GateConfig
from gate._errors import Abort, ToolExecutionBlocked
from gate._monitor import GateMonitor

Body = Callable[[int], str]
Path = Callable[[Body, dict[str, Any]], object]
"""Makes a tool of the body and has the framework call it with the arguments. It may be async."""


def prove(paths: list[Path]) -> None:
    """Raises unless, on each path, one call is let through and one is refused on its validated argument."""
    # A new thread has no event loop and no run.
    with ThreadPoolExecutor(1, "gate-canary") as pool:
        for path in paths:
            pool.submit(_try, path).result()


def _try(path: Path) -> None:
    ran = []

    def canary(number: int) -> str:
        """Checks the guard."""
        ran.append(number)
        return "ran"

    rules = {"canary": {"require": {"one": "args.number == 1"}}}
    monitor = GateMonitor(GateConfig(AgentProfile("canary", ["canary"]), tools=rules))
    for number in ("1", "2"):
        with monitor.run(), contextlib.suppress(ToolExecutionBlocked, Abort):
            if asyncio.iscoroutine(work := path(canary, {"number": number})):
                asyncio.run(work)
    if ran != [1]:
        raise RuntimeError(f"a test tool should have run with [1], but ran with {ran}")
