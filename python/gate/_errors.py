"""What a refusal raises."""

from __future__ import annotations

from gate._native import ValidationResult


# A RuntimeError, because frameworks' default retry policies leave those alone.
class ToolExecutionBlocked(RuntimeError):
    """A call was refused or, with `post_execution`, it ran and its result was withheld.

    `result` is the verdict, never the tool's output.
    """

    def __init__(self, message: str, tool_name: str, result: ValidationResult, post_execution: bool = False) -> None:
        super().__init__(message)
        self.tool_name = tool_name
        self.result = result
        self.post_execution = post_execution

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Task queues send exceptions between processes; the verdict stays in this one.
        return type(self), (str(self), self.tool_name, None, self.post_execution)


class DeadlinePassed(ToolExecutionBlocked, TimeoutError):
    """A call came after the run's deadline."""


class Abort(BaseException):
    """Carries a refusal past a framework's `except Exception`, which would swallow it or run the tool again.

    The wrapped agent unwraps it, so callers see `ToolExecutionBlocked`.
    """

    def __init__(self, refusal: ToolExecutionBlocked) -> None:
        super().__init__(str(refusal))
        self.refusal = refusal


def blocked(verdict: ValidationResult) -> ToolExecutionBlocked:
    kind = DeadlinePassed if verdict.code == "DEADLINE_PASSED" else ToolExecutionBlocked
    return kind(verdict.message, verdict.tool_name, verdict, verdict.post_execution)


def timed_out() -> TimeoutError:
    return TimeoutError("the run took longer than the policy's timeout_seconds; its later tool calls are refused")
