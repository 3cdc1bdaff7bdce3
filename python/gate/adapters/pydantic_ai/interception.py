"""Guards Pydantic AI's tool calls, once for the process.

A capability would miss agents inside tools, and can be overridden. So the guard goes where the tool manager hands a
call to its toolsets, after every hook. A second, next to the function, catches output functions and direct calls.
"""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NoReturn

from pydantic_ai import ApprovalRequired, ModelRetry, ToolReturn
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models import Model
from pydantic_ai.native_tools import AbstractNativeTool
from pydantic_ai.tool_manager import ToolManager, ValidatedToolCall

from gate._guard import MARK, GuardedCall, refuse_outside_run
from gate._native import ToolCall, ValidationResult
from gate._scope import Scope, current
from gate.adapters._arguments import validated_call
from gate.adapters._tokens import count_total
from gate.adapters._wrapped import offer_hosted, owner

# The provider only asks for these; a local tool does the work.
_CLIENT_SIDE = frozenset({"computer", "memory", "tool_search"})
# The admitted call whose toolsets are running, until a function takes it.
_dispatch: ContextVar[list["_ModelCall"]] = ContextVar("gate_dispatch")


def install() -> None:
    execute, call_function, prepare_request = ToolManager._raw_execute, FunctionSchema.call, Model.prepare_request

    async def guarded_execute(manager: ToolManager[Any], validated: ValidatedToolCall[Any], **options: Any) -> Any:
        if (scope := current.get()) is None:
            return await execute(manager, validated, **options)
        count_total(validated.ctx.usage)
        call = _ModelCall(scope, manager, validated, options.get("wrap_validation_errors", True))

        async def body(args: dict[str, Any]) -> Any:
            # `replace` is slow, and only a rewrite makes the checked copy differ.
            checked = validated if args == validated.validated_args else replace(validated, validated_args=args)
            call.dispatched, checked.validated_args = dict(args), args
            token = _dispatch.set([call])
            try:
                return await execute(manager, checked, **options)
            finally:
                _dispatch.reset(token)

        return await call.arun(body, lambda checked: ((checked or validated.validated_args,), {}))

    async def guarded_function(schema: FunctionSchema, args: dict[str, Any], context: Any) -> Any:
        if (scope := current.get()) is None:
            refuse_outside_run(owner(schema), schema.name)
            return await call_function(schema, args, context)
        waiting, name, layers = _dispatch.get([]), schema.name, (schema.function,)
        if waiting:
            admitted = waiting.pop()
            # A toolset on the way may have changed the arguments, and then they are decided afresh.
            if args == admitted.dispatched:
                scope.cleared += (id(schema.function),)
                return await call_function(schema, args, context)
            name = admitted.action.tool_name
        call = _FunctionCall(scope, ToolCall(name, args), layers)
        return await call.arun(call_function, lambda checked: ((schema, checked or args, context), {}))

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
    __slots__ = ("_manager", "_part", "_wraps_errors", "dispatched")
    dispatched: dict[str, Any]

    def __init__(
        self, scope: Scope, manager: ToolManager[Any], validated: ValidatedToolCall[Any], wraps_errors: bool
    ) -> None:
        self._manager, self._part, self._wraps_errors = manager, validated.call, wraps_errors
        action = validated_call(self._part.tool_name, validated.validated_args or {}, self._part.args)
        super().__init__(scope, action, ())

    @property
    def slot(self) -> str:
        return self._part.tool_call_id

    def as_result(self, refusal: str) -> NoReturn:
        failure = ToolFailed(refusal)
        raise (
            self._manager._wrap_error_as_failed(self._part.tool_name, self._part, failure)
            if self._wraps_errors
            else failure
        )

    def deferral(self, verdict: ValidationResult) -> BaseException:
        return ApprovalRequired({"type": MARK, "request_id": verdict.request_id, "reason": verdict.reason})
