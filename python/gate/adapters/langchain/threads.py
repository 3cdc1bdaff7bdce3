"""Looks at a checkpointed thread before the graph runs, to resume a paused run or to close one that was left."""

import dataclasses
from collections.abc import Generator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.types import Command, Interrupt, StateSnapshot

from gate._guard import MARK
from gate._monitor import GateMonitor
from gate.adapters._invocation import Invocation
from gate.adapters.langchain.pauses import Pauses

RESUMED_BY = "gate_request_id"
"""Goes in the metadata of a resumed run's checkpoints, so that a retry finds the run again."""
_UNANSWERED = "This call was refused or cancelled, and the user has moved on."


def prepare(
    graph: Any, monitor: GateMonitor, invocation: Invocation, input: Any, config: RunnableConfig
) -> Generator[RunnableConfig, StateSnapshot, Any]:
    """Yields each config whose state it needs, so that it serves sync and async callers. Returns the input to use."""
    snapshot = yield config
    invocation.has_history |= bool(snapshot.values)
    ours, continues, queue = _ours(snapshot), input is None or isinstance(input, Command), monitor.approval_queue
    request_id = (yield from _paused_by(snapshot)) if queue else None
    if request_id and queue and not ours and queue.get_request(request_id) is None:
        request_id = None
    if queue:
        invocation.resumes = request_id if continues else None
        invocation.make_pauses = lambda state: Pauses(graph.checkpointer.serde, state, bool(invocation.resumes))
    if continues:
        return _without_wake_up(input, {i.id for i in ours}, len(ours) == len(snapshot.interrupts)) if ours else input
    left = None
    if request_id and queue and queue.get_request(request_id):
        left = Pauses(graph.checkpointer.serde, monitor._resume(request_id), is_resumed=True)
        monitor._abandon(request_id)
        left.state._end("REJECTED")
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
    return {**input, "messages": [*_missing_answers(saved, snapshot, given, left), *given]}


def _ours(snapshot: StateSnapshot) -> list[Interrupt]:
    return [i for i in snapshot.interrupts if isinstance(i.value, dict) and i.value.get("type") == MARK]


def _paused_by(snapshot: StateSnapshot) -> Generator[RunnableConfig, StateSnapshot, str | None]:
    """A request of the run that the thread is in the middle of."""
    while snapshot.next:
        if ours := _ours(snapshot):
            return str(ours[0].value["request_id"])
        metadata: Mapping[str, Any] = snapshot.metadata or {}
        if metadata.get("source") != "update" or snapshot.parent_config is None:
            return metadata.get(RESUMED_BY)
        snapshot = yield snapshot.parent_config
    return None


def _without_wake_up(input: Any, ours: set[str], only_ours: bool) -> Any:
    """The queue holds the answer. Left in, the resume value could reach some other `interrupt()`."""
    if input is None:
        return None
    resume = None if only_ours else input.resume
    if isinstance(resume, dict):
        resume = {key: value for key, value in resume.items() if key not in ours} or None
    return dataclasses.replace(input, resume=resume) if resume is not None or input.update or input.goto else None


def _missing_answers(
    saved: StateSnapshot, latest: StateSnapshot, given: list[Any], left: Pauses | None
) -> list[ToolMessage]:
    """Providers refuse a history in which a tool call has no answer."""

    def answers(messages: list[Any]) -> dict[str, ToolMessage]:
        return {message.tool_call_id: message for message in messages if isinstance(message, ToolMessage)}

    history = saved.values.get("messages", [])
    last = next((message for message in reversed(history) if not isinstance(message, ToolMessage)), None)
    answered, finished = answers([*history, *given]), answers(latest.values.get("messages", []))

    def answer(call_id: str, name: str) -> ToolMessage:
        kind, outcome = (left and left.outcome_of_call(call_id)) or ("error", _UNANSWERED)
        content = outcome[0] if kind == "tuple" and len(outcome) == 2 else outcome
        if isinstance(content, ToolMessage):
            return content
        return ToolMessage(
            str(content), tool_call_id=call_id, name=name, status="error" if kind == "error" else "success"
        )

    return [
        finished.get(call["id"]) or answer(call["id"], call["name"])
        for call in (last.tool_calls if isinstance(last, AIMessage) else ())
        if call["id"] and call["id"] not in answered
    ]
