"""Pauses a graph by interrupt while a call waits for approval.

LangGraph runs an interrupted task again from its start, and a plain ToolNode is one task for all of its calls. So a
pause waits for the task's other calls to finish, and keeps their outcomes in GATE's store to be replayed on resume.
"""

import asyncio
import base64
import contextlib
import json
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Interrupt

from gate._errors import ToolExecutionBlocked
from gate._guard import MARK, GuardedCall
from gate._native import AgentState, StoreError, ValidationResult

_POLL_SECONDS = 0.01


@dataclass
class _Task:
    running: int = 0
    finished: dict[str, tuple[str, object]] = field(default_factory=dict)
    interrupts: dict[str, Interrupt] = field(default_factory=dict)
    has_paused: bool = False


class Pauses:
    """The pauses of one call of a graph."""

    def __init__(self, serde: Any, state: AgentState, is_resumed: bool) -> None:
        self.serde, self.state = serde, state
        self.parked: dict[str, list[str]] = json.loads((is_resumed and state._parked()) or "{}")
        self._is_resumed = is_resumed
        self.lock = threading.Lock()
        self._tasks: defaultdict[str, _Task] = defaultdict(_Task)
        self._seen: Counter[str] = Counter()

    def step(self, call: GuardedCall) -> "Step | None":
        configurable = (var_child_runnable_config.get() or {}).get("configurable", {})
        if not configurable.get("__pregel_checkpointer"):
            return None
        task = configurable["checkpoint_ns"]
        key = f"{task} {call.slot} {hash(call.action)}"
        with self.lock:
            self._seen[key] += 1
            return Step(self, self._tasks[task], f"{key} {self._seen[key]}")

    def close(self, error: BaseException | None) -> None:
        """A resumed run that fails can be tried again, so it stays paused, with what it has finished."""
        if self._is_resumed and isinstance(error, Exception) and not isinstance(error, ToolExecutionBlocked):
            finished = (item for task in self._tasks.values() for item in task.finished.items())
            with contextlib.suppress(StoreError):
                self.park({key: outcome for key, outcome in finished if outcome[0] != "error"})

    def park(self, finished: dict[str, tuple[str, object]]) -> None:
        self.parked.update({key: self._encode(*outcome) for key, outcome in finished.items()})
        self.state._pause(json.dumps(self.parked).encode())

    def outcome(self, key: str) -> tuple[str, Any]:
        kind, encoding, data = self.parked[key]
        return kind, self.serde.loads_typed((encoding, base64.b64decode(data)))

    def outcome_of_call(self, call_id: str) -> tuple[str, Any] | None:
        return next((self.outcome(key) for key in reversed(self.parked) if f" {call_id} " in key), None)

    def _encode(self, kind: str, outcome: object) -> list[str]:
        try:
            encoding, data = self.serde.dumps_typed(outcome)
        except TypeError:
            # The model would have been given its text anyway.
            text = (str(outcome[0]), None) if isinstance(outcome, tuple) and len(outcome) == 2 else str(outcome)
            kind, (encoding, data) = "tuple" if isinstance(text, tuple) else "value", self.serde.dumps_typed(text)
        return [kind, encoding, base64.b64encode(data).decode()]


class Step:
    """One call in a task."""

    def __init__(self, pauses: Pauses, task: _Task, key: str) -> None:
        self._pauses, self._task, self._key = pauses, task, key
        self.is_finished = key in pauses.parked

    def replay(self) -> object:
        kind, outcome = self._pauses.outcome(self._key)
        if kind == "error":
            raise RuntimeError(outcome)
        return tuple(outcome) if kind == "tuple" else outcome

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self._pauses.lock:
            if self._task.has_paused:
                raise GraphInterrupt(tuple(self._task.interrupts.values()))
            self._task.running += 1
        try:
            yield
        except Exception as error:
            was_refused = isinstance(error, ToolExecutionBlocked) and not error.post_execution
            if not was_refused and not isinstance(error, GraphBubbleUp):
                self._task.finished[self._key] = "error", repr(error)
            raise
        finally:
            with self._pauses.lock:
                self._task.running -= 1

    def finish(self, result: object) -> object:
        self._task.finished[self._key] = "tuple" if isinstance(result, tuple) else "value", result
        return result

    def pause(self, verdict: ValidationResult) -> NoReturn:
        self._announce(verdict)
        while True:
            time.sleep(_POLL_SECONDS)
            self._interrupt_if_quiet()

    async def apause(self, verdict: ValidationResult) -> NoReturn:
        self._announce(verdict)
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self._interrupt_if_quiet()

    def _announce(self, verdict: ValidationResult) -> None:
        # The checkpoint is not encrypted, so it gets the request's id and no more of its contents than the graph has.
        value = {
            "type": MARK,
            "request_id": verdict.request_id,
            "tool_name": verdict.tool_name,
            "reason": verdict.reason,
        }
        with self._pauses.lock:
            self._task.interrupts[self._key] = Interrupt(value, f"{verdict.request_id:0>32}")

    def _interrupt_if_quiet(self) -> None:
        pauses, task = self._pauses, self._task
        with pauses.lock:
            if not task.has_paused:
                if task.running > len(task.interrupts):
                    return
                pauses.park(task.finished)
                task.has_paused = True
            raise GraphInterrupt(tuple(task.interrupts.values()))
