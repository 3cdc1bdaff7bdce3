"""What wrapping adds to a no-op LangChain tool."""

import contextlib
import multiprocessing
from collections.abc import Iterator
from multiprocessing.connection import Connection

from langchain_core.tools import tool

from benchmarks.timing import Figure, medians, per_call, versus
from gate import AgentProfile, GateConfig, wrap_agent


def serve(pipe: Connection, guarded: bool) -> None:
    """The guard changes LangChain's classes, so the bare contender needs a process that has never seen it."""

    @tool
    def noop(order_id: str, amount: int) -> str:
        """Does nothing."""
        return "ok"

    config = GateConfig(AgentProfile("bench", ["noop"]))
    run = wrap_agent(noop, "langchain", config).monitor.run if guarded else contextlib.nullcontext
    while pipe.recv():
        with run():
            pipe.send(per_call(lambda n: noop.invoke({"order_id": "17", "amount": n}), 50))


def figures() -> Iterator[Figure]:
    pipes = {}
    for name in ("bare", "guarded"):
        pipes[name], child = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(target=serve, args=(child, name == "guarded"), daemon=True).start()
    times = medians({name: lambda pipe=pipe: pipe.send(True) or pipe.recv() for name, pipe in pipes.items()}, 201)
    for pipe in pipes.values():
        pipe.send(False)
    detail = versus(times["guarded"], times["bare"])
    yield Figure("guarded tool.invoke / bare", times["guarded"] / times["bare"], "<=", 1.1, detail)
