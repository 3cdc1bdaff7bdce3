"""Looks at a checkpointed thread before the graph runs, to resume a paused run or to close one that was left."""

import dataclasses
from collections.abc import Generator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.types import Command, StateSnapshot

from gate._monitor import GateMonitor
from gate.adapters._invocation import Invocation
from gate.adapters.langchain.pauses import MARK, Pauses

_UNANSWERED = "This call was refused or cancelled, and the user has moved on."


def prepare(
    graph: Any, monitor: GateMonitor, invocation: Invocation, input: Any, config: RunnableConfig
) -> Generator[RunnableConfig, StateSnapshot, Any]:
    """Yields each config whose state it needs, so that it serves sync and async callers. Returns the input to use."""
    snapshot = yield config
    ours = [i for i in snapshot.interrupts if isinstance(i.value, dict) and i.value.get("type") == MARK]
    request_id = ours[0].value["request_id"] if ours else None
    continues = input is None or isinstance(input, Command)
    if monitor.approval_queue is not None:
        invocation.resumes = request_id if continues else None
        invocation.make_pauses = lambda state: Pauses(graph.checkpointer.serde, state, continues and bool(ours))
    if continues:
        return _without_wake_up(input, {i.id for i in ours}, len(ours) == len(snapshot.interrupts)) if ours else input
    if request_id:
        monitor._abandon(request_id)
    if not snapshot.next or len(ours) < len(snapshot.interrupts):
        return input
    if (
        not isinstance(input, Mapping)
        or "messages" not in input
        or isinstance(graph.channels.get("messages"), LastValue | None)
    ):
        return input
    # New input drops what the unfinished step had written, so only the checkpoint itself counts.
    saved = yield snapshot.config
    given = input["messages"] if isinstance(input["messages"], list) else [input["messages"]]
    return {**input, "messages": [*_missing_answers(saved, snapshot, given), *given]}


def _without_wake_up(input: Any, ours: set[str], only_ours: bool) -> Any:
    """The queue holds the answer. Left in, the resume value could reach some other `interrupt()`."""
    if input is None:
        return None
    resume = None if only_ours else input.resume
    if isinstance(resume, dict):
        resume = {key: value for key, value in resume.items() if key not in ours} or None
    return dataclasses.replace(input, resume=resume) if resume is not None or input.update or input.goto else None


def _missing_answers(saved: StateSnapshot, latest: StateSnapshot, given: list[Any]) -> list[ToolMessage]:
    """Providers refuse a history in which a tool call has no answer."""

    def answers(messages: list[Any]) -> dict[str, ToolMessage]:
        return {message.tool_call_id: message for message in messages if isinstance(message, ToolMessage)}

    history = saved.values.get("messages", [])
    last = next((message for message in reversed(history) if not isinstance(message, ToolMessage)), None)
    answered, finished = answers([*history, *given]), answers(latest.values.get("messages", []))
    return [
        finished.get(call["id"]) or ToolMessage(_UNANSWERED, tool_call_id=call["id"], name=call["name"], status="error")
        for call in (last.tool_calls if isinstance(last, AIMessage) else ())
        if call["id"] and call["id"] not in answered
    ]
