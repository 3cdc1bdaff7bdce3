"""The steps around a tool's body, shared by `@monitor.tool` and every adapter."""

from collections.abc import Awaitable, Callable
from typing import Any

from gate._errors import Abort, blocked
from gate._monitor import GateMonitor
from gate._native import ToolCall, ValidationResult
from gate._scope import Scope, current, guards_off


def refuse_outside_run(monitor: GateMonitor | None, tool_name: str) -> None:
    """Raise for a tool that is called with no run open, if a monitor guards it."""
    if monitor is not None and not guards_off.get() and not (verdict := monitor._refuse_unscoped(ToolCall(tool_name))):
        raise blocked(verdict)


class GuardedCall:
    """One call, from its decision to its result. An adapter overrides how refusals and results look."""

    __slots__ = ("_token", "action", "layers", "scope")

    def __init__(self, scope: Scope, action: ToolCall, layers: tuple[object, ...]) -> None:
        self.scope = scope
        self.action = action
        self.layers = layers

    def run(self, body: Callable[[Any], Any]) -> Any:
        """`body` takes the checked arguments."""
        verdict = self._decide()
        if verdict:
            with self:
                result = body(verdict.tool_args)
            if verdict := self.settle(result):
                return result
            # Error reporters print the locals of every frame.
            del result
        return self._refuse(verdict)

    async def arun(self, body: Callable[[Any], Awaitable[Any]]) -> Any:
        verdict = self._decide()
        if verdict:
            with self:
                result = await body(verdict.tool_args)
            if verdict := self.settle(result):
                return result
            del result
        return self._refuse(verdict)

    def settle(self, result: object) -> ValidationResult:
        return self.scope.monitor.validate_result(self.action, result, self.scope.state)

    def as_result(self, refusal: str) -> object:
        """The refusal as the model gets it."""
        return refusal

    def is_dispatched(self) -> bool:
        """Whether the framework made the call, and so would catch what it raises."""
        return False

    def _decide(self) -> ValidationResult:
        return self.scope.monitor.validate_action(self.action, self.scope.state, self.scope.depth)

    def _refuse(self, verdict: ValidationResult) -> object:
        if self.scope.monitor.config._policy.tells_model and not verdict.ends_run:
            return self.as_result(verdict.message)
        must_stop_agent = self.is_dispatched() or verdict.code in ("TOO_MANY_REFUSALS", "DEADLINE_PASSED")
        if self.scope.in_agent and must_stop_agent and verdict.code != "RUN_ENDED":
            raise Abort(blocked(verdict))
        raise blocked(verdict)

    def __enter__(self) -> None:
        scope = self.scope
        self._token = current.set(Scope(scope.monitor, scope.state, scope.depth + 1, scope.in_agent, self.layers))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        current.reset(self._token)
        # A cancelled or interrupted call may have had its effect, so its outcome stays unknown.
        if isinstance(error, Exception | Abort):
            self.scope.monitor.report_failure(self.action, self.scope.state)
