"""The steps around a tool's body, shared by `@monitor.tool` and every adapter."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from types import CoroutineType
from typing import Any, NoReturn, Protocol

from gate._approvals import await_, wait
from gate._errors import Abort, blocked
from gate._monitor import GateMonitor
from gate._native import StoreError, ToolCall, ValidationResult
from gate._scope import Scope, current, guards_off

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
MARK = "gate_approval"
"""The `type` of what a framework is given when it pauses for an approval."""


def refuse_outside_run(monitor: GateMonitor | None, tool_name: str) -> None:
    """Raise for a tool that is called with no run open, if a monitor guards it."""
    if monitor is not None and not guards_off.get() and not (verdict := monitor._refuse_unscoped(ToolCall(tool_name))):
        raise blocked(verdict)


class Silence(Protocol):
    """Keeps what a tool's body does out of a framework's streams and callbacks while its result may be withheld."""

    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...
    def arguments(self, kwargs: dict[str, Any]) -> dict[str, Any]: ...
    def finish(self, deliver: bool) -> None: ...


class Step(Protocol):
    """One call in a unit of work that the framework can pause, and runs again from its start on resume."""

    is_finished: bool
    """The call finished before the pause, and must not run twice."""

    def replay(self) -> object: ...
    def running(self) -> AbstractContextManager[None]: ...
    def finish(self, result: object) -> object: ...
    def pause(self, verdict: ValidationResult) -> NoReturn: ...
    async def apause(self, verdict: ValidationResult) -> NoReturn: ...


class Pauses(Protocol):
    def step(self, call: "GuardedCall") -> Step | None: ...
    def close(self, error: BaseException | None) -> None: ...


silences: list[Callable[[], Silence]] = []
"""Adapters add theirs when they are installed."""


class GuardedCall:
    """One call, from its decision to its result. An adapter overrides how refusals and results look."""

    __slots__ = ("_cleared", "_silences", "_token", "action", "scope")

    def __init__(self, scope: Scope, action: ToolCall, layers: tuple[object, ...]) -> None:
        self.scope, self.action, name = scope, action, action.tool_name
        self._cleared = (name, *map(id, layers))
        self._silences = [make() for make in silences] if silences and scope.monitor._may_withhold(name) else ()

    def run(self, body: Callable[..., Any], restore: Callable[[Any], Arguments]) -> Any:
        """`restore` turns the checked arguments into the body's."""
        step = self.scope.pauses and self.scope.pauses.step(self)
        if not step:
            return self._run(body, restore, None)
        if step.is_finished:
            return step.replay()
        with step.running():
            return step.finish(self._run(body, restore, step))

    def arun(self, body: Callable[..., Awaitable[Any]], restore: Callable[[Any], Arguments]) -> Awaitable[Any]:
        step = self.scope.pauses and self.scope.pauses.step(self)
        return self._arun_step(body, restore, step) if step else self._arun(body, restore, None)

    async def _arun_step(self, body: Callable[..., Any], restore: Callable[[Any], Arguments], step: Step) -> Any:
        if step.is_finished:
            return step.replay()
        with step.running():
            return step.finish(await self._arun(body, restore, step))

    def _run(self, body: Callable[..., Any], restore: Callable[[Any], Arguments], step: Step | None) -> Any:
        verdict = self._decide()
        if verdict._held:
            verdict = step.pause(verdict) if step else wait(self.scope.monitor, verdict)
        if verdict:
            with self:
                result = self._dispatch(body, restore(verdict.tool_args))
            if isinstance(result, CoroutineType):
                return self._arun(body, restore, None, result)
            if verdict := self._check(result):
                return self.with_notice(result, verdict.notice) if verdict.notice else result
            # Error reporters print the locals of every frame.
            del result
        return self._refuse(verdict)

    async def _arun(
        self,
        body: Callable[..., Any],
        restore: Callable[[Any], Arguments],
        step: Step | None,
        started: Awaitable[Any] | None = None,
    ) -> Any:
        """`started` is what a sync body gave in place of its result."""
        may_block = self.may_block()
        if started is None:
            verdict = await asyncio.to_thread(self._decide) if may_block else self._decide()
            if verdict._held:
                verdict = await (step.apause(verdict) if step else await_(self.scope.monitor, verdict))
            if not verdict:
                return self._refuse(verdict)
            arguments = restore(verdict.tool_args)
        with self:
            result = await (started or self._dispatch(body, arguments))
        if verdict := await asyncio.to_thread(self._check, result) if may_block else self._check(result):
            return self.with_notice(result, verdict.notice) if verdict.notice else result
        del result, started
        return self._refuse(verdict)

    def may_block(self) -> bool:
        """Whether a check can wait on the network, and so must stay off the event loop."""
        return self.scope.monitor._may_block(self.action.tool_name)

    def _dispatch(self, body: Callable[..., Any], arguments: Arguments) -> Any:
        args, kwargs = arguments
        for silence in self._silences:
            kwargs = silence.arguments(kwargs)
        return body(*args, **kwargs)

    def _check(self, result: object) -> ValidationResult:
        verdict = self.settle(result)
        for silence in self._silences:
            silence.finish(deliver=verdict.is_allowed)
        return verdict

    def settle(self, result: object) -> ValidationResult:
        return self.scope.monitor.validate_result(self.action, result, self.scope.state)

    def as_result(self, refusal: str) -> object:
        """The refusal as the model gets it."""
        return refusal

    def with_notice(self, result: Any, notice: str) -> object:
        """The result, with what the model must be told about it. Data that code will read is left as it is."""
        if isinstance(result, str):
            return f"{result}\n{notice}"
        logging.getLogger("gate").warning("%s: %s", self.action.tool_name, notice)
        return result

    @property
    def slot(self) -> str:
        """The framework's id for the call, so that an approval cannot go to an equal call beside it."""
        return ""

    def is_dispatched(self) -> bool:
        """Whether the framework made the call, and so would catch what it raises."""
        return False

    def _decide(self) -> ValidationResult:
        return self.scope.monitor.validate_action(self.action, self.scope.state, self.scope.depth, self.slot)

    def _refuse(self, verdict: ValidationResult) -> object:
        if self.scope.monitor.config._policy.tells_model and not verdict.ends_run:
            return self.as_result(verdict.message)
        # An enclosing tool could be retried, and would then repeat a withheld call's side effect.
        could_repeat = verdict.post_execution and self.scope.depth > 0
        must_stop_agent = self.is_dispatched() or could_repeat or verdict.ends_run
        if self.scope.in_agent and must_stop_agent and verdict.code != "RUN_ENDED":
            raise Abort(blocked(verdict))
        raise blocked(verdict)

    def __enter__(self) -> None:
        outer = self.scope
        self._token = current.set(
            Scope(outer.monitor, outer.state, outer.depth + 1, outer.in_agent, self._cleared, self)
        )
        for silence in self._silences:
            silence.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for silence in self._silences:
            silence.__exit__()
        current.reset(self._token)
        # A cancelled or interrupted call may have had its effect, so its outcome stays unknown.
        if error is not None and isinstance(error, Exception | Abort):
            # The tool's own exception matters more than a store that is down.
            with suppress(StoreError):
                self.scope.monitor.report_failure(self.action, self.scope.state)
