"""Guards Pydantic AI's tool calls, once for the process.

A capability would miss agents inside tools, and can be overridden. So the guard goes where the tool manager hands a
call to its toolsets, after every hook. A second, next to the function, catches output functions and direct calls.
"""

from collections.abc import Awaitable, Iterable
from dataclasses import replace
from typing import Any, NoReturn

from pydantic_ai import ApprovalRequired, ModelRetry, ToolReturn
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models import Model
from pydantic_ai.native_tools import AbstractNativeTool
from pydantic_ai.tool_manager import ToolManager, ValidatedToolCall

from gate._guard import MARK, Arguments, GuardedCall, refuse_outside_run
from gate._native import ToolCall, ValidationResult
from gate._scope import Scope, current
from gate.adapters._arguments import validated_call
from gate.adapters._tokens import count_total
from gate.adapters._wrapped import offer_hosted, owner

# The provider only asks for these; a local tool does the work.
_CLIENT_SIDE = frozenset({"computer", "memory", "tool_search"})


def install() -> None:
    execute, call_function, prepare_request = ToolManager._raw_execute, FunctionSchema.call, Model.prepare_request

    def guarded_execute(manager: ToolManager[Any], validated: ValidatedToolCall[Any], **options: Any) -> Awaitable[Any]:
        if (scope := current.get()) is None:
            return execute(manager, validated, **options)
        count_total(validated.ctx.usage)
        call = _ModelCall(scope, manager, validated, options)
        return call.arun(execute, call.restore)

    def guarded_function(schema: FunctionSchema, args: dict[str, Any], context: Any) -> Awaitable[Any]:
        if (scope := current.get()) is None:
            refuse_outside_run(owner(schema), schema.name)
            return call_function(schema, args, context)
        name, admitted = schema.name, scope.call
        if type(admitted) is _ModelCall and admitted.dispatched is not None:
            dispatched, admitted.dispatched = admitted.dispatched, None
            # A toolset on the way may have changed the arguments, and then they are decided afresh.
            if args == dispatched:
                scope.cleared += (id(schema.function),)
                return call_function(schema, args, context)
            name = admitted.action.tool_name
        call = _FunctionCall(scope, ToolCall(name, args), (schema.function,))
        return call.arun(call_function, lambda checked: ((schema, checked or args, context), {}))

    def checked_request(model: Model, *args: Any, **kwargs: Any) -> Any:
        settings, parameters = prepare_request(model, *args, **kwargs)
        offer_hosted(hosted(parameters.native_tools))
        return settings, parameters

    type.__setattr__(ToolManager, "_raw_execute", guarded_execute)
    type.__setattr__(FunctionSchema, "call", guarded_function)
    type.__setattr__(Model, "prepare_request", checked_request)


def hosted(tools: Iterable[AbstractNativeTool]) -> list[str]:
    return [tool.unique_id for tool in tools if tool.kind not in _CLIENT_SIDE]


class _FunctionCall(GuardedCall):
    __slots__ = ()

    def settle(self, result: object) -> ValidationResult:
        if isinstance(result, ToolReturn):
            both = {"return_value": result.return_value, "content": result.content}
            result = both if result.content else result.return_value
        return super().settle(result)

    def with_notice(self, result: Any, notice: str) -> object:
        told = result if isinstance(result, ToolReturn) else ToolReturn(result)
        content = [told.content] if isinstance(told.content, str) else list(told.content or ())
        return replace(told, content=[*content, notice]) if self.slot else super().with_notice(result, notice)

    def as_result(self, refusal: str) -> NoReturn:
        # Returned, it would be taken for the agent's output.
        raise ModelRetry(refusal)

    def is_dispatched(self) -> bool:
        return True


class _ModelCall(_FunctionCall):
    __slots__ = ("_manager", "_options", "_part", "_validated", "dispatched")

    def __init__(
        self, scope: Scope, manager: ToolManager[Any], validated: ValidatedToolCall[Any], options: dict[str, Any]
    ) -> None:
        self._manager, self._validated, self._part, self._options = manager, validated, validated.call, options
        self.dispatched: dict[str, Any] | None = None
        """The checked arguments, while the toolsets are running and until a function takes them."""
        action = validated_call(self._part.tool_name, validated.validated_args or {}, self._part.args)
        super().__init__(scope, action, ())

    def restore(self, checked: Any) -> Arguments:
        validated = self._validated
        args = checked or validated.validated_args or {}
        # `replace` is slow, and only a rewrite makes the checked copy differ.
        if args != validated.validated_args:
            validated = replace(validated, validated_args=args)
        self.dispatched, validated.validated_args = dict(args), args
        return (self._manager, validated), self._options

    @property
    def slot(self) -> str:
        return self._part.tool_call_id

    def as_result(self, refusal: str) -> NoReturn:
        failure = ToolFailed(refusal)
        raise (
            self._manager._wrap_error_as_failed(self._part.tool_name, self._part, failure)
            if self._options.get("wrap_validation_errors", True)
            else failure
        )

    def deferral(self, verdict: ValidationResult) -> BaseException:
        return ApprovalRequired({"type": MARK, "request_id": verdict.request_id, "reason": verdict.reason})
