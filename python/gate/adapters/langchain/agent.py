"""The wrapped agent."""

import contextlib
import functools
from collections.abc import AsyncIterator, Generator, Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from gate.adapters._invocation import Invocation
from gate.adapters._turns import Turn
from gate.adapters._wrapped import Wrapped


def _delegated(name: str) -> Any:
    return property(lambda self: getattr(self.agent, name))


class SecureAgent(Wrapped, Runnable[Any, Any]):
    """Runs the agent under a monitor. It is a Runnable itself, so `batch`, `|` and `add_node` stay guarded."""

    _UNGUARDED_ENTRIES = ("run", "arun", "iter", "copy")

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        invocation = self._invocation(input, config)
        with self._turn(invocation, config):
            input, config = self._prepare(invocation, input, config)
            with invocation:
                return invocation.call(lambda: self.agent.invoke(input, config, **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        invocation = self._invocation(input, config)
        async with self._turn(invocation, config):
            input, config = await self._aprepare(invocation, input, config)
            with invocation:
                return await invocation.acall(lambda: self.agent.ainvoke(input, config, **kwargs))

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        return self._stream(self._invocation(input, config), self.agent.stream, input, config, kwargs)

    def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        return self._astream(self._invocation(input, config), self.agent.astream, input, config, kwargs)

    def stream_events(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if kwargs.get("version") == "v3":
            return self._stream_v3("_pregel_stream_v3", input, config, kwargs)
        return self._stream(self._invocation(input, config), self.agent.stream_events, input, config, kwargs)

    def astream_events(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if kwargs.get("version") == "v3":
            return self._stream_v3("_apregel_stream_v3", input, config, kwargs)
        return self._astream(self._invocation(input, config), self.agent.astream_events, input, config, kwargs)

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> "SecureAgent":
        return SecureAgent(self.agent.with_config(config, **kwargs), self.monitor, self._coverage)

    # Runnable defines these itself, so `__getattr__` would never see them.
    name = _delegated("name")
    InputType = _delegated("InputType")
    OutputType = _delegated("OutputType")
    config_specs = _delegated("config_specs")
    get_name = _delegated("get_name")
    get_graph = _delegated("get_graph")
    get_input_schema = _delegated("get_input_schema")
    get_output_schema = _delegated("get_output_schema")
    get_input_jsonschema = _delegated("get_input_jsonschema")
    get_output_jsonschema = _delegated("get_output_jsonschema")

    def _stream_v3(self, method: str, input: Any, config: RunnableConfig | None, kwargs: dict[str, Any]) -> Any:
        """This stream is an object that drives `stream` later, so it is built on the wrapper and not on the graph."""
        build = functools.partial(getattr(type(self.agent), method), self, input, config)
        return build(**{key: value for key, value in kwargs.items() if key != "version"})

    def _stream(
        self, invocation: Invocation, method: Any, input: Any, config: RunnableConfig | None, kwargs: dict[str, Any]
    ) -> Iterator[Any]:
        with self._turn(invocation, config) as turn:
            input, config = self._prepare(invocation, input, config)
            with contextlib.closing(invocation.stream(lambda: method(input, config, **kwargs))) as items:
                for item in items:
                    with turn.idle():
                        yield item

    async def _astream(
        self, invocation: Invocation, method: Any, input: Any, config: RunnableConfig | None, kwargs: dict[str, Any]
    ) -> AsyncIterator[Any]:
        async with self._turn(invocation, config) as turn:
            input, config = await self._aprepare(invocation, input, config)
            async with contextlib.aclosing(invocation.astream(lambda: method(input, config, **kwargs))) as items:
                async for item in items:
                    with turn.idle():
                        yield item

    def _prepare(self, invocation: Invocation, input: Any, config: RunnableConfig | None) -> Any:
        steps, state = self._preparation(invocation, input, config), None
        try:
            while True:
                state = self.agent.get_state(steps.send(state))
        except StopIteration as done:
            return done.value

    async def _aprepare(self, invocation: Invocation, input: Any, config: RunnableConfig | None) -> Any:
        steps, state = self._preparation(invocation, input, config), None
        try:
            while True:
                state = await self.agent.aget_state(steps.send(state))
        except StopIteration as done:
            return done.value

    def _preparation(
        self, invocation: Invocation, input: Any, config: RunnableConfig | None
    ) -> Generator[RunnableConfig, Any, Any]:
        if self._thread(invocation, config) is None:
            return input, config
        from gate.adapters.langchain.threads import RESUMED_BY, prepare

        input = yield from prepare(
            self.agent, self.monitor, invocation, input, {"configurable": self._configurable(config)}
        )
        if invocation.resumes:
            given = config or {}
            config = {**given, "metadata": {**given.get("metadata", {}), RESUMED_BY: invocation.resumes}}
        return input, config

    def _turn(self, invocation: Invocation, config: RunnableConfig | None) -> Turn:
        return Turn(self.monitor, self._thread(invocation, config))

    def _thread(self, invocation: Invocation, config: RunnableConfig | None) -> str | None:
        """The thread's id, where this is the outermost graph and keeps checkpoints."""
        if invocation.is_nested or not hasattr(getattr(self.agent, "checkpointer", None), "serde"):
            return None
        configurable = self._configurable(config)
        is_outermost = "thread_id" in configurable and "__pregel_task_id" not in configurable
        return str(configurable["thread_id"]) if is_outermost else None

    def _invocation(self, input: Any, config: RunnableConfig | None) -> Invocation:
        configurable = self._configurable(config)
        conversation = configurable.get("thread_id", configurable.get("session_id"))
        messages = _messages(input)
        said = [str(message.text) for message in messages if isinstance(message, HumanMessage)]
        invocation = Invocation(
            self.monitor,
            said[-1] if said else None,
            None if conversation is None else str(conversation),
            self._coverage,
        )
        is_kept_elsewhere = "session_id" in configurable or (
            isinstance(input, Mapping) and bool(input.get("chat_history"))
        )
        invocation.said = said
        invocation.has_history = is_kept_elsewhere or any(
            message.type not in ("human", "system") for message in messages
        )
        return invocation

    def _configurable(self, config: RunnableConfig | None) -> dict[str, Any]:
        bound = getattr(self.agent, "config", None) or {}
        return {**bound.get("configurable", {}), **ensure_config(config).get("configurable", {})}


def _messages(input: Any) -> list[BaseMessage]:
    """Those in the input. Plain text is the user's."""
    if isinstance(input, Mapping):
        input = input.get("messages", input.get("input"))
    else:
        input = getattr(input, "messages", input)
    messages = []
    for item in input if isinstance(input, list) else [input]:
        with contextlib.suppress(ValueError, NotImplementedError, KeyError):
            messages += convert_to_messages([item])
    return messages
