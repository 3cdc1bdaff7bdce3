"""Guards function tools, which include MCP tools and agents used as tools.

The SDK's guardrails see raw JSON and are set tool by tool. So the guard goes around its one dispatcher, outside the
tool's timeout, validates the arguments itself, and hands the SDK the checked ones.
"""

import asyncio
import copy
import inspect
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

from agents import FunctionTool
from agents import tool as sdk
from agents.exceptions import ModelBehaviorError
from agents.run_internal import tool_execution

from gate._functions import Signature
from gate._guard import Arguments, GuardedCall, refuse_outside_run
from gate._native import ToolCall, ValidationResult
from gate._scope import Scope, current
from gate.adapters._arguments import coerced_boolean
from gate.adapters._deferrals import Deferrals
from gate.adapters._tokens import count_total
from gate.adapters._wrapped import owner

_Outcome = sdk._FunctionToolInvocationResult


def install() -> None:
    dispatch, invoke = sdk._invoke_function_tool_with_metadata, sdk._FailureHandlingFunctionToolInvoker.__call__
    explain, approve = (
        sdk.maybe_invoke_function_tool_failure_error_function,
        tool_execution._FunctionToolBatchExecutor._maybe_execute_tool_approval,
    )

    def guarded_dispatch(
        *, function_tool: FunctionTool, context: Any, arguments: str, **options: Any
    ) -> Awaitable[Any]:
        def body(arguments: str) -> Any:
            return dispatch(function_tool=function_tool, context=context, arguments=arguments, **options)

        return _guard(function_tool, context, arguments, body, is_dispatched=True)

    async def guarded_invoke(invoker: Any, context: Any, arguments: str) -> Any:
        tool = invoker._function_tool
        if (running := _running(tool)) and not running.has_started:
            # This is the SDK's own step from its dispatcher into the tool.
            running.has_started = True
            return await invoke(invoker, context, arguments)

        async def body(arguments: str) -> Any:
            return _Outcome(await invoke(invoker, context, arguments))

        return (await _guard(tool, context, arguments, body, is_dispatched=False)).output

    async def noting_failure(*, function_tool: FunctionTool, **details: Any) -> Any:
        if running := _running(function_tool):
            running.has_failed = True
        return await explain(function_tool=function_tool, **details)

    def guarded_approval(executor: Any, **call: Any) -> Any:
        scope = current.get()
        return (
            pausing_approval(scope, scope.pauses, executor, **call)
            if scope and isinstance(scope.pauses, Deferrals)
            else approve(executor, **call)
        )

    async def pausing_approval(
        scope: Scope, pauses: Deferrals, executor: Any, *, func_tool: FunctionTool, **call: Any
    ) -> Any:
        """The SDK can set a call aside only before it starts, so a run that may pause decides here."""
        if (outcome := await approve(executor, func_tool=func_tool, **call)) is not None:
            return outcome
        context = call["tool_context"]
        try:
            decided = context._gate_call = FunctionCall(scope, func_tool, context, call["tool_call"].arguments, True)
        except Exception:  # Dispatch meets the same error, and reports it as the tool's settings say.
            return None
        verdict = decided.verdict = (
            await asyncio.to_thread(decided._decide) if decided.may_block() else decided._decide()
        )
        if verdict.request_id and verdict._held:
            asking = copy.copy(func_tool)
            asking.needs_approval = True
            call["approval_evaluation"] = None
            if outcome := await approve(executor, func_tool=asking, **call):
                pauses.held[decided.slot] = verdict.request_id
        return outcome

    for module in (sdk, tool_execution):
        vars(module)["_invoke_function_tool_with_metadata"] = guarded_dispatch
    vars(sdk)["maybe_invoke_function_tool_failure_error_function"] = noting_failure
    type.__setattr__(sdk._FailureHandlingFunctionToolInvoker, "__call__", guarded_invoke)
    type.__setattr__(tool_execution._FunctionToolBatchExecutor, "_maybe_execute_tool_approval", guarded_approval)


def _running(tool: FunctionTool) -> "FunctionCall | None":
    call = scope.call if (scope := current.get()) else None
    return call if type(call) is FunctionCall and call.tool is tool else None


def _guard(
    tool: FunctionTool, context: Any, arguments: str, body: Callable[[str], Awaitable[Any]], is_dispatched: bool
) -> Awaitable[Any]:
    if (scope := current.get()) is None:
        refuse_outside_run(owner(tool), tool.name)
        return body(arguments)
    try:
        call = vars(context).pop("_gate_call", None) or FunctionCall(scope, tool, context, arguments, is_dispatched)
    except Exception as error:
        return _explain(tool, context, error)
    return call.arun(body, call.restore)


async def _explain(tool: FunctionTool, context: Any, error: Exception) -> Any:
    """Arguments that do not validate are the model's slip, and no call. Dispatch could validate them differently."""
    message = await sdk.maybe_invoke_function_tool_failure_error_function(
        function_tool=tool, context=context, error=error
    )
    if message is None:
        raise error
    return _Outcome(message, is_sdk_generated_error=True)


class FunctionCall(GuardedCall):
    __slots__ = (
        "_arguments",
        "_context",
        "_is_dispatched",
        "_prepared",
        "_rebind",
        "_start",
        "has_failed",
        "has_started",
        "tool",
        "verdict",
    )

    def __init__(self, scope: Scope, tool: FunctionTool, context: Any, arguments: str, is_dispatched: bool) -> None:
        self.tool, self._context, self._arguments, self._is_dispatched = tool, context, arguments, is_dispatched
        count_total(getattr(context, "usage", None))
        self.has_failed, self.has_started = False, not is_dispatched
        self.verdict: ValidationResult | None = None
        """Set where the call was decided ahead of its dispatch."""
        name, self._prepared = tool.qualified_name, None
        if (parts := _parts(tool)) is None:
            try:
                action = ToolCall(name, dict(json.loads(arguments or "{}").items()))
            except (ValueError, AttributeError):
                raise ModelBehaviorError(f"Invalid JSON input for tool {name}") from None
            super().__init__(scope, action, ())
            return
        validate, function, signature, takes_context = parts
        self._prepared = prepared = validate(arguments, tool.name)
        action, self._rebind = signature.propose(name, (*[context] * takes_context, *prepared.args), prepared.kwargs)
        could_coerce = "true" in arguments or "false" in arguments
        refused = coerced_boolean(name, action.tool_args, arguments) if could_coerce else None
        super().__init__(scope, refused or action, (function,))

    def restore(self, checked: Any) -> Arguments:
        self._start = time.monotonic()
        if self._prepared is None:
            # Written anew, so that no other parser can read a repeated key its own way.
            return (self._arguments if checked is None else json.dumps(checked),), {}
        args, self._prepared.kwargs = self._rebind(checked)
        self._prepared.args = list(args[1:] if args and args[0] is self._context else args)
        self._context._function_tool_arguments = self._prepared
        return (self._arguments,), {}

    def _decide(self) -> ValidationResult:
        return super()._decide() if self.verdict is None else self.verdict

    def settle(self, result: Any) -> ValidationResult:
        timeout = self.tool.timeout_seconds
        has_timed_out = timeout is not None and time.monotonic() - self._start >= timeout
        if self.has_failed or has_timed_out or result.is_sdk_generated_error:
            self.scope.monitor.report_failure(self.action, self.scope.state)
        return super().settle(result.output)

    def as_result(self, refusal: str) -> object:
        return _Outcome(refusal, is_sdk_generated_error=True)

    def with_notice(self, result: Any, notice: str) -> object:
        is_free_form = self.tool.output_json_schema is None and isinstance(result.output, list | dict | tuple)
        return _Outcome(
            super().with_notice(str(result.output) if is_free_form and self._is_dispatched else result.output, notice)
        )

    @property
    def slot(self) -> str:
        return str(getattr(self._context, "tool_call_id", ""))

    def is_dispatched(self) -> bool:
        return self._is_dispatched


def _parts(tool: FunctionTool) -> tuple[Any, Any, Signature, bool] | None:
    """The validator, function and signature of a tool that `@function_tool` made, and whether it takes the context."""
    closure = getattr(tool.on_invoke_tool, "_invoke_tool_impl", None)
    if closure is None or not hasattr(closure, "__agents_prepare_arguments__"):
        return None
    if not hasattr(closure, "_gate_parts"):
        found = inspect.getclosurevars(closure).nonlocals
        function, schema = found["the_func"], found["schema"]
        ignored = list(schema.signature.parameters)[: schema.takes_context]
        closure._gate_parts = found["_prepare_arguments"], function, Signature(function, ignored), schema.takes_context
    return closure._gate_parts  # type: ignore[no-any-return]
