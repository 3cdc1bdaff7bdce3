"""A whole run in each framework, at each large size: ten calls, or one with a large result."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from benchmarks.dimensions import LARGE, Size
from benchmarks.loops import FRAMEWORKS, asking, driver_for, side_by_side
from benchmarks.timing import Figure, versus
from gate import GateConfig, GateMonitor, ToolCall, wrap_agent


def function(name: str, result: str) -> Callable[..., str]:
    def body(order: str, n: int, size: int) -> str:
        """Reads."""
        return result

    body.__name__ = name
    return body


def used_monitor(size: Size) -> GateMonitor:
    monitor = GateMonitor(GateConfig.from_dict(size.policy()))
    for conversation, calls in [("own", size.history), *((str(n), 1) for n in range(size.conversations))]:
        with monitor.run(conversation=conversation) as state:
            for n in range(calls):
                action = ToolCall("read", size.args(n))
                assert monitor.validate_action(action, state) and monitor.validate_result(action, "ok", state)
    return monitor


def serve(name: str, is_guarded: bool, size: Size) -> None:
    driver, monitor = driver_for(name), used_monitor(size)
    tools = [driver.tool(function(tool, size.result())) for tool in size.policy()["agent_profile"]["allowed_tools"]]
    calls = 1 if size.result_bytes > 10**5 else 10
    for _ in sys.stdin:
        agent = driver.agent(tools, [[("read", size.args(n)) for n in range(calls)]])
        # Without an adapter the run does nothing.
        agent = wrap_agent(agent, driver.name, monitor=monitor) if is_guarded else agent
        with monitor.run(conversation="own") as state:
            print(asking(driver, agent), flush=True)
            assert state.step_count == calls * is_guarded


def figures() -> Iterator[Figure]:
    for label in LARGE:
        for name in FRAMEWORKS:
            times = side_by_side(__name__, name, label, rounds=9)
            detail = versus(times["guarded"], times["bare"])
            yield Figure(f"{label}: {name}, guarded / bare", times["guarded"] / times["bare"], detail=detail)


if __name__ == "__main__":
    field, large, _ = LARGE[sys.argv[3]]
    serve(sys.argv[1], sys.argv[2] == "guarded", replace(Size(), **{field: large}))
