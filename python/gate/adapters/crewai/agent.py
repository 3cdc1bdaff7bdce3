"""The wrapped crew, agent or flow."""

import asyncio
import contextlib
import contextvars
from typing import Any, Self

from crewai import Agent, Crew
from crewai.types.usage_metrics import UsageMetrics
from crewai.utilities.string_utils import interpolate_only

from gate.adapters._arguments import has_earlier_turns, user_texts
from gate.adapters._invocation import Invocation
from gate.adapters._wrapped import Wrapped


class SecureCrew(Wrapped):
    _UNGUARDED_ENTRIES = (
        *("aexecute_task", "execute_task", "message", "test", "train", "astream", "stream_events", "chat"),
        *("answer_from_history_turn", "converse_turn", "handle_turn", "route_turn", "stream_turn"),
    )

    def kickoff(self, *args: Any, **options: Any) -> Any:
        if isinstance(self.agent, Agent) and asyncio._get_running_loop():
            # There an agent's own `kickoff` gives a coroutine.
            return self.kickoff_async(*args, **options)
        return self._call("kickoff", args, options)

    def resume(self, *args: Any, **options: Any) -> Any:
        return self._call("resume", args, options)

    async def resume_async(self, *args: Any, **options: Any) -> Any:
        return await self._acall("resume_async", args, options)

    async def kickoff_async(self, *args: Any, **options: Any) -> Any:
        return await self._acall("kickoff_async", args, options)

    async def akickoff(self, *args: Any, **options: Any) -> Any:
        return await self._acall("akickoff", args, options)

    def replay(self, *args: Any, **options: Any) -> Any:
        return self._call("replay", args, options)

    invoke, ainvoke = kickoff, akickoff

    def kickoff_for_each(self, inputs: list[dict[str, Any]], **options: Any) -> Any:
        """Each input is a run of its own."""
        return self._totalled([self.copy().kickoff(each, **options) for each in inputs])

    async def kickoff_for_each_async(self, inputs: list[dict[str, Any]], **options: Any) -> Any:
        return await self._for_each("kickoff_async", "kickoff_for_each_async", inputs, options)

    async def akickoff_for_each(self, inputs: list[dict[str, Any]], **options: Any) -> Any:
        return await self._for_each("akickoff", "akickoff_for_each", inputs, options)

    def copy(self) -> Self:
        return type(self)(self.agent.copy(), self.monitor, self._coverage)

    async def _for_each(self, one: str, many: str, inputs: list[dict[str, Any]], options: dict[str, Any]) -> Any:
        if self.agent.stream:
            return await self._acall(many, (inputs,), options)
        return self._totalled(await asyncio.gather(*(self.copy()._acall(one, (each,), options) for each in inputs)))

    def _totalled(self, outputs: list[Any]) -> list[Any]:
        if not self.agent.stream:
            self.agent.usage_metrics = total = UsageMetrics()
            for output in outputs:
                total.add_usage_metrics(output.token_usage)
        return outputs

    def _call(self, method: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        invocation = self._invocation(args, options)
        if self._streams_later():
            return _guard_stream(invocation, getattr(self.agent, method)(*args, **options))
        with invocation:
            # A refusal skips CrewAI's closing events, whose scopes would pile up in the caller's context.
            return invocation.call(
                lambda: contextvars.copy_context().run(getattr(self.agent, method), *args, **options)
            )

    async def _acall(self, method: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        invocation = self._invocation(args, options)
        if self._streams_later():
            return _guard_stream(invocation, await getattr(self.agent, method)(*args, **options))
        with invocation:
            return await invocation.acall(lambda: asyncio.create_task(getattr(self.agent, method)(*args, **options)))

    def _streams_later(self) -> bool:
        if getattr(self.agent, "stream", False) is True and not isinstance(self.agent, Crew):
            raise TypeError("only a Crew can stream under GATE; set stream=False")
        return isinstance(self.agent, Crew) and self.agent.stream

    def _invocation(self, args: tuple[Any, ...], options: dict[str, Any]) -> Invocation:
        given = args[0] if args else options.get("inputs", options.get("messages"))
        invocation = Invocation(self.monitor, _request(self.agent, given), None, self._coverage)
        members = [self.agent, *getattr(self.agent, "agents", ())]
        recalls = any(getattr(member, source, None) for member in members for source in ("memory", "knowledge_sources"))
        invocation.said, invocation.has_history = user_texts(given), recalls or has_earlier_turns(given)
        return invocation


def _guard_stream(invocation: Invocation, output: Any) -> Any:
    """A streaming crew starts work only when its output is read."""
    if (chunks := output._sync_iterator) is not None:
        output._sync_iterator = invocation.stream(lambda: chunks)
    if (async_chunks := output._async_iterator) is not None:
        output._async_iterator = invocation.astream(lambda: async_chunks)
    return output


def _request(agent: Any, given: Any) -> str | None:
    """A crew's tasks with the inputs filled in, a flow's inputs, or an agent's last user message."""
    inputs = given if isinstance(given, dict) else {}
    if not isinstance(agent, Crew):
        return "\n".join(map(str, inputs.values())) or next(reversed(user_texts(given)), None)
    # An earlier kickoff has filled its own inputs into `description`.
    tasks = "\n".join(task._original_description or task.description for task in agent.tasks)
    with contextlib.suppress(KeyError, ValueError):
        return str(interpolate_only(tasks, inputs)) if inputs else tasks
    return tasks
