"""Pausing, in frameworks that keep finished calls' results themselves and run only the held ones on resume."""

import contextlib
import json
from typing import NoReturn, Protocol, Self, runtime_checkable

from gate._guard import GuardedCall
from gate._native import AgentState, ValidationResult


@runtime_checkable
class Deferrable(Protocol):
    def deferral(self, verdict: ValidationResult) -> BaseException:
        """What makes the framework set the call aside."""


class Deferrals:
    """The held calls of one call of an agent."""

    def __init__(self, state: AgentState) -> None:
        self.state = state
        self.held: dict[str, str] = {}
        """Request ids, by the framework's call id."""

    def earlier(self) -> dict[str, str]:
        """`held`, as it was when the run paused."""
        return dict(json.loads(self.state._parked() or "{}"))

    def step(self, call: GuardedCall) -> "Deferral | None":
        return Deferral(self, call) if isinstance(call, Deferrable) else None

    def close(self, error: BaseException | None) -> None:
        if self.held and error is None:
            self.state._pause(json.dumps(self.held).encode())


class Deferral(contextlib.nullcontext[None]):
    is_finished = False

    def __init__(self, deferrals: Deferrals, call: GuardedCall) -> None:
        super().__init__()
        self._held, self._call = deferrals.held, call

    def running(self) -> Self:
        return self

    def replay(self) -> NoReturn:
        raise NotImplementedError("the framework keeps finished calls' results")

    def finish(self, result: object) -> object:
        return result

    def pause(self, verdict: ValidationResult) -> NoReturn:
        assert verdict.request_id and isinstance(self._call, Deferrable)
        self._held[self._call.slot] = verdict.request_id
        raise self._call.deferral(verdict)

    async def apause(self, verdict: ValidationResult) -> NoReturn:
        self.pause(verdict)
