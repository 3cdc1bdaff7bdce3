"""The wrapped agent."""

import contextlib
import uuid
from collections.abc import AsyncGenerator
from typing import Any

from pydantic_ai import DeferredToolRequests, ToolApproved
from pydantic_ai._output import _flatten_output_spec
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.messages import TextContent

from gate._guard import MARK
from gate._monitor import GateMonitor
from gate.adapters._deferrals import Deferrals
from gate.adapters._invocation import Invocation
from gate.adapters._wrapped import Coverage, Wrapped


class SecureAgent(Wrapped, WrapperAgent[Any, Any]):
    """An agent itself. Each of its ways to run goes through `iter`."""

    def __init__(self, agent: Any, monitor: GateMonitor, coverage: Coverage) -> None:
        Wrapped.__init__(self, agent, monitor, coverage)
        WrapperAgent.__init__(self, agent)

    invoke = WrapperAgent.run_sync
    ainvoke = WrapperAgent.run

    @contextlib.asynccontextmanager
    async def iter(self, user_prompt: Any = None, **options: Any) -> AsyncGenerator[Any, None]:
        invocation = Invocation(self.monitor, _request(user_prompt), _conversation(options), self._coverage)
        if (
            DeferredToolRequests in _flatten_output_spec(options.get("output_type") or self.output_type)
            and not invocation.is_nested
        ):
            invocation.make_pauses = Deferrals
        invocation.has_history = bool(options.get("message_history") or options.get("conversation"))
        invocation.resumes = self._held_request(options.get("deferred_tool_results"))
        with invocation:
            async with invocation.active(), self.wrapped.iter(user_prompt, **options) as run:
                yield run

    def _held_request(self, results: Any) -> str | None:
        """One of the requests that paused the run. Those whose calls the host has denied are withdrawn."""
        if results is None or self.approval_queue is None:
            return None
        held = {call: found["request_id"] for call, found in results.metadata.items() if found.get("type") == MARK}
        for call, request_id in held.items():
            if (answer := results.approvals.get(call)) is not True and not isinstance(answer, ToolApproved):
                self.approval_queue.cancel(request_id)
        return next(iter(held.values()), None)


def _request(prompt: Any) -> str | None:
    parts = [prompt] if isinstance(prompt, str) else prompt or ()
    return "\n".join(getattr(part, "content", part) for part in parts if isinstance(part, str | TextContent)) or None


def _conversation(options: dict[str, Any]) -> str:
    """A new conversation gets its id here, since later turns will find that id in their history."""
    if options.get("conversation") is not None:
        return str(options["conversation"].conversation_id)
    known = (message.conversation_id for message in reversed(options.get("message_history") or ()))
    name = options.get("conversation_id") or next(filter(None, known), "new")
    options["conversation_id"] = name = str(uuid.uuid4()) if name == "new" else name
    return str(name)
