"""The wrapped agent."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator
from typing import Any, TypeVar

from agents import Runner, RunResult, RunResultStreaming, RunState

from gate._errors import ToolExecutionBlocked
from gate._scope import entered
from gate.adapters._arguments import has_earlier_turns, user_texts
from gate.adapters._deferrals import Deferrals
from gate.adapters._invocation import Invocation
from gate.adapters._wrapped import Wrapped

Result = TypeVar("Result", RunResult, RunResultStreaming)


class SecureAgent(Wrapped):
    """Has `Runner`'s methods, without their first argument. With `pause`, an escalation interrupts the run."""

    _UNGUARDED_ENTRIES = ("as_tool", "clone")

    async def run(self, input: Any, *, pause: bool = False, **options: Any) -> RunResult:
        with self._invocation(input, options, pause) as invocation:
            return await self._run(invocation, input, options)

    invoke = ainvoke = run

    def run_sync(self, input: Any, *, pause: bool = False, **options: Any) -> RunResult:
        with self._invocation(input, options, pause) as invocation:
            return _noting_requests(invocation, invocation.call(lambda: Runner.run_sync(self.agent, input, **options)))

    def run_streamed(self, input: Any, *, pause: bool = False, **options: Any) -> RunResultStreaming:
        invocation = self._invocation(input, options, pause)
        with contextlib.ExitStack() as on_error:
            on_error.enter_context(invocation)
            with entered(invocation.scope):
                result = Runner.run_streamed(self.agent, input, **options)
            on_error.pop_all()

        def end(task: asyncio.Task[Any]) -> None:
            # The run goes on in its own task, whether or not anyone reads its events.
            error = None if task.cancelled() else task.exception()
            with contextlib.suppress(ToolExecutionBlocked):
                invocation.__exit__(None, error, None)

        async def stream_events(events: Any = result.stream_events) -> AsyncIterator[Any]:
            with invocation.unwrapping_refusals():
                async with contextlib.aclosing(invocation.items(events)) as items:
                    async for event in items:
                        yield event

        assert result.run_loop_task is not None
        result.run_loop_task.add_done_callback(end)
        vars(result)["stream_events"] = stream_events
        return _noting_requests(invocation, result)

    async def resume(self, state: RunState[Any], request_id: str, **options: Any) -> RunResult:
        """Take up the run that the request paused. Calls whose requests are still pending stay interrupted."""
        invocation = self._invocation(state, options, pause=True)
        invocation.resumes = request_id
        with invocation:
            deferrals, queue = invocation.scope.pauses, self.approval_queue
            assert isinstance(deferrals, Deferrals)
            held = deferrals.earlier()
            for item in state.get_interruptions():
                if queue and (call_id := item.call_id) in held:
                    if (request := queue.get_request(held[call_id])) and request.status == "pending":
                        deferrals.held[call_id] = request.request_id
                    else:
                        # This only wakes the call. It is then decided again, and the queue has the answer.
                        state.approve(item)
            return await self._run(invocation, state, options)

    async def _run(self, invocation: Invocation, input: Any, options: dict[str, Any]) -> RunResult:
        return _noting_requests(invocation, await invocation.acall(lambda: Runner.run(self.agent, input, **options)))

    def _invocation(self, input: Any, options: dict[str, Any], pause: bool) -> Invocation:
        config = options.get("run_config")
        group = config.get("group_id") if isinstance(config, dict) else getattr(config, "group_id", None)
        conversation = getattr(options.get("session"), "session_id", None) or options.get("conversation_id") or group
        if pause and conversation is None:
            # A run without a conversation would keep nothing to resume.
            conversation = uuid.uuid4()
        said = user_texts(input._original_input if isinstance(input, RunState) else input)
        invocation = Invocation(self.monitor, said[-1] if said else None, conversation, self._coverage)
        kept_elsewhere = any(
            options.get(key) is not None for key in ("session", "conversation_id", "previous_response_id")
        )
        invocation.said = said
        invocation.has_history = kept_elsewhere or isinstance(input, RunState) or has_earlier_turns(input)
        invocation.make_pauses = Deferrals if pause and not invocation.is_nested else None
        return invocation


def _noting_requests(invocation: Invocation, result: Result) -> Result:
    pauses = invocation.scope.pauses
    vars(result)["approval_requests"] = pauses.held if isinstance(pauses, Deferrals) else {}
    return result
