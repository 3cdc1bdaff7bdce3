"""What the guard adds to a no-op call in each framework's own loop."""

import contextlib
import logging
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.timing import Figure, medians, versus

ROOT = Path(__file__).parent.parent
FRAMEWORKS = ("langgraph", "langchain", "openai-agents", "pydantic-ai", "crewai-native")
EXTRA_CALLS = 40


def driver_for(name: str) -> Any:
    sys.path += [str(ROOT / "tests" / folder) for folder in ("", "adapters", "langchain_suite")]
    from drivers import DRIVERS

    logging.disable(logging.WARNING)
    return DRIVERS[name]


def asking(driver: Any, agent: Any) -> float:
    with contextlib.redirect_stdout(sys.stderr):
        start = time.process_time()
        driver.ask(agent)
        return time.process_time() - start


def side_by_side(module: str, name: str, *args: str, rounds: int) -> dict[str, float]:
    """Adapters change their framework's classes, so each contender has a process of its own."""
    python = ROOT / ".venv-crewai/bin/python" if name.startswith("crewai") else sys.executable
    with contextlib.ExitStack() as stack:
        samples = {}
        for kind in ("bare", "guarded"):
            command = [python, "-m", module, name, kind, *args]
            child = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            )
            samples[kind] = lambda child=child: child.stdin.write(b"\n") and float(child.stdout.readline())
        return medians(samples, rounds)


def serve(name: str, is_guarded: bool) -> None:
    driver = driver_for(name)
    from drivers import SMALL, payer, paying
    from helpers import config

    def timed(calls: int) -> float:
        tools, turns = [payer([])], [paying(*range(calls))]
        agent = (
            driver.wrap(tools, turns, config(tools=SMALL))
            if is_guarded
            else driver.agent([driver.tool(tools[0])], turns)
        )
        return asking(driver, agent)

    for _ in sys.stdin:
        print((timed(1 + EXTRA_CALLS) - timed(1)) / EXTRA_CALLS, flush=True)


def figures() -> Iterator[Figure]:
    for name in FRAMEWORKS:
        times = side_by_side(__name__, name, rounds=301)
        detail = versus(times["guarded"], times["bare"])
        yield Figure(f"{name}: guarded / bare", times["guarded"] / times["bare"], "<=", 1.05, detail)


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2] == "guarded")
